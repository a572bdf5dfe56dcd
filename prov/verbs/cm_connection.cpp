#include "prov/verbs/cm_connection.hpp"

#include "src/log.hpp"

namespace weft::verbs {
namespace {

// When tcp can reach the peer too: how long a request goes without a probe, and the probe's time limit before and
// after some host has been silent.
constexpr milliseconds probe_delay_with_a_choice(1000);
constexpr milliseconds timeout_with_a_choice(15000);
constexpr milliseconds timeout_after_silence(2000);
constexpr unsigned max_route_queries = 3;
constexpr const char* no_route = "no RDMA device has a route to it";
// The most that the protocol allows, for retry_count and rnr_retry_count. For the latter it means no limit.
constexpr uint8_t retries = 7;
// InfiniBand's reason for rejecting a request that seems to belong to an earlier connection.
constexpr int stale_connection = 10;

uint8_t read_depth(int limit) noexcept {
    return static_cast<uint8_t>(std::clamp(limit, 1, 16));
}

// How long a peer waits to repeat a send that found no receive. The connection manager leaves it at 655 ms.
void shorten_rnr_timer(const rdma_cm_id& id) noexcept {
    constexpr uint8_t code_for_640_us = 12;
    ibv_qp_attr attributes{.qp_state = IBV_QPS_RTS, .min_rnr_timer = code_for_640_us};
    if (id.verbs->device->transport_type != IBV_TRANSPORT_IWARP &&
        ibv.modify_qp(id.qp, &attributes, IBV_QP_STATE | IBV_QP_MIN_RNR_TIMER) != 0)
        WEFT_LOG(&provider, FI_LOG_INFO, FI_LOG_EP_CTRL, "the device keeps its RNR timer");
}

// The result points into `data`.
template <class Data>
rdma_conn_param parameters(const Device& device, const Data& data) noexcept {
    return {.private_data = &data,
            .private_data_len = sizeof data,
            .responder_resources = read_depth(device.limits().max_qp_rd_atom),
            .initiator_depth = read_depth(device.limits().max_qp_init_rd_atom),
            .retry_count = retries,
            .rnr_retry_count = retries};
}

} // namespace

void CmConnection::dial(Owned<rdma_cm_id> id, const SockAddr& source, const SockAddr& peer) {
    id_ = std::move(id);
    dialled_ = true;
    channel_.adopt(*id_, *this);
    set_option(*id_, RDMA_OPTION_ID_ACK_TIMEOUT, settings::verbs_ack_timeout);
    channel_.resolve(*id_, source, peer);
}

void CmConnection::accept(CmEvent& request) {
    state_ = State::accepted;
    rdma_cm_id& id = *request.request;
    channel_.adopt(id, *this);
    set_option(id, RDMA_OPTION_ID_ACK_TIMEOUT, settings::verbs_ack_timeout);
    const Device& device = owner_.create_queue_pair(id);
    const Answer own{owner_.connect_info(), std::exchange(params_.data, {})};
    rdma_conn_param answer = parameters(device, own);
    const rdma_conn_param& asked = request.parameters.conn;
    answer.responder_resources = std::min(answer.responder_resources, asked.responder_resources);
    answer.initiator_depth = std::min(answer.initiator_depth, asked.initiator_depth);
    if (cm.accept(&id, &answer) != 0)
        throw_verbs_errno("accept a connection");
    shorten_rnr_timer(id);
    id_ = std::move(request.request);
}

void CmConnection::on_event(CmEvent& event) noexcept {
    switch (event.type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
    case RDMA_CM_EVENT_ROUTE_ERROR:
    case RDMA_CM_EVENT_ESTABLISHED:
        try {
            if (state_ == State::dialling && error_ == 0)
                continue_dial(event);
        } catch (const Error& error) {
            end(error.code(), error.what());
        } catch (const std::exception& error) {
            end(FI_ENOMEM, error.what());
        }
        return;
    case RDMA_CM_EVENT_ADDR_ERROR:
        return end(FI_EHOSTUNREACH, no_route);
    case RDMA_CM_EVENT_UNREACHABLE:
        return on_unreachable();
    case RDMA_CM_EVENT_REJECTED:
        return on_rejected(event);
    case RDMA_CM_EVENT_CONNECT_ERROR:
        return end(FI_ECONNRESET, "the connection could not be completed");
    case RDMA_CM_EVENT_DISCONNECTED:
        return end(FI_ECONNRESET, "it has died, or exited without closing its endpoint");
    case RDMA_CM_EVENT_DEVICE_REMOVAL:
        return end(FI_ENODEV, "the RDMA device has been removed");
    default:
        return;
    }
}

void CmConnection::on_unreachable() noexcept {
    // If the peer's kernel has answered the probe, the request timed out only because its program is busy.
    if (probe_ && probe_->has_answer())
        return end(service_ == Service::connection ? FI_ECONNRESET : FI_EAGAIN,
                   "its program did not answer the connection request");
    // With no verdict from a probe, both programs may have been busy.
    end(has_choice() ? FI_ECONNRESET : FI_ETIMEDOUT,
        "it did not answer the connection request; packets may be dropped");
}

void CmConnection::continue_dial(const CmEvent& event) {
    if (event.type == RDMA_CM_EVENT_ADDR_RESOLVED) {
        resolve_route();
    } else if (event.type == RDMA_CM_EVENT_ROUTE_ERROR) {
        require(event.status == -ETIMEDOUT, FI_EHOSTUNREACH, no_route);
        require(route_queries_ < max_route_queries, FI_ETIMEDOUT, "the subnet administrator does not answer");
        resolve_route();
    } else if (event.type == RDMA_CM_EVENT_ROUTE_RESOLVED) {
        connect();
    } else {
        const auto answer = event.data_as<Answer>();
        require(answer.connect_info.is_for(service_), FI_ECONNABORTED, not_weft);
        probe_.reset();
        params_.data = answer.data;
        shorten_rnr_timer(*id_);
        owner_.on_answer(answer.connect_info);
    }
}

// A query that fails leaves the address resolved, so it can be repeated.
void CmConnection::resolve_route() {
    ++route_queries_;
    if (cm.resolve_route(id_.get(), channel_.timeout_ms()) != 0)
        throw_verbs_errno("resolve the route");
}

void CmConnection::connect() {
    const Device& device = owner_.create_queue_pair(*id_);
    const ConnectInfo own = owner_.connect_info();
    rdma_conn_param request = has_listener() ? parameters(device, params_.data) : parameters(device, own);
    if (cm.connect(id_.get(), &request) != 0)
        throw_verbs_errno("connect");
    if (!device.is_iwarp())
        probe_due_ =
            coarse_now() + (has_choice() ? std::min(probe_delay_with_a_choice, half_timeout()) : half_timeout());
}

// The kernel repeats a lost path query after 3 s, and a lost look-up after 4 s. One loss must not cost the route.
milliseconds CmConnection::probe_timeout() const noexcept {
    if (!has_choice())
        return half_timeout();
    return std::min(channel_.has_met_silence() ? timeout_after_silence : timeout_with_a_choice, half_timeout());
}

void CmConnection::report_to_listener(bool established) noexcept {
    const ConnectionData data = params_.data;
    if (established)
        std::exchange(params_.listener, nullptr)->on_established(data.view());
    else if (declined_)
        params_.listener->on_declined(data.view());
    else if (error_ != 0)
        params_.listener->on_broken(error_, cause_.data());
}

void CmConnection::on_rejected(const CmEvent& event) noexcept {
    const auto answer = event.data_as<Answer>();
    const RejectReason reject_reason = answer.connect_info.reject_reason;
    if (state_ != State::dialling || event.status == stale_connection)
        return end(FI_ECONNRESET, "the connection was given up");
    if (answer.connect_info.magic != ConnectInfo::expected_magic)
        return end(FI_ECONNREFUSED, fi_strerror(FI_ECONNREFUSED));
    if (reject_reason == RejectReason::no_resources)
        return end(FI_ECONNABORTED, "it has no resources for a queue pair; see its log, and its limit ulimit -l");
    if (reject_reason == RejectReason::has_rail)
        return end(FI_EAGAIN, "it has a second rail already, or is dialling one");
    declined_ = reject_reason == RejectReason::by_program;
    params_.data = answer.data;
    end(FI_ECONNREFUSED, not_weft);
}

void CmConnection::end(int error, const char* cause) noexcept {
    if (error_ != 0)
        return;
    // The engine repeats a dial that ends in one of these two, which lets auto take its next route.
    rules_out_verbs_ = state_ == State::dialling && has_choice() && error != FI_EAGAIN && error != FI_ECONNRESET;
    error_ = rules_out_verbs_ ? FI_ECONNRESET : error;
    std::snprintf(cause_.data(), cause_.size(), "%s", cause);
    if (state_ != State::dialling)
        state_ = State::closing;
    owner_.on_ended();
}

Time CmConnection::check_reachability(Time now) noexcept {
    if (state_ != State::dialling || error_ != 0)
        return Time::max();
    try {
        if (now >= probe_due_) {
            probe_due_ = Time::max();
            probe_ =
                std::make_unique<ReachabilityProbe>(channel_, local_address(*id_), peer_address(*id_), probe_timeout());
        }
    } catch (const std::exception&) {
        // The connection manager's own time limit remains.
        log_exception(&provider, FI_LOG_EP_CTRL);
    }
    if (!probe_)
        return probe_due_;
    if (now >= probe_->deadline()) {
        if (!is_second_rail())
            channel_.note_silence();
        end(FI_ETIMEDOUT, "its host does not answer RDMA (FI_PEER_TIMEOUT_MS); packets may be dropped");
    }
    return probe_->deadline();
}

} // namespace weft::verbs
