#include "prov/verbs/cm_connection.hpp"

#include "src/log.hpp"

namespace weft::verbs {
namespace {

// How long to wait for a probe when tcp can reach the peer too.
constexpr milliseconds timeout_with_a_choice(2000);
// The most that the protocol allows, for retry_count and rnr_retry_count. For the latter it means no limit.
constexpr uint8_t retries = 7;
// InfiniBand's reason for rejecting a request that seems to belong to an earlier connection.
constexpr int stale_connection = 10;

uint8_t read_depth(int limit) noexcept {
    return static_cast<uint8_t>(std::clamp(limit, 1, 16));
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

void CmConnection::dial(Owned<rdma_cm_id> id, const SockAddr& peer) {
    id_ = std::move(id);
    channel_.adopt(*id_, *this);
    channel_.resolve(*id_, peer);
    if (service_ == Service::automatic)
        probe_ = std::make_unique<ReachabilityProbe>(channel_, local_address(*id_), peer, timeout_with_a_choice);
    else if (id_->verbs && id_->verbs->device->transport_type != IBV_TRANSPORT_IWARP)
        probe_due_ = coarse_now() + half_timeout();
}

void CmConnection::accept(CmEvent& request) {
    state_ = State::accepted;
    rdma_cm_id& id = *request.request;
    channel_.adopt(id, *this);
    const Device& device = owner_.create_queue_pair(id);
    const Answer own{owner_.connect_info(), std::exchange(params_.data, {})};
    rdma_conn_param answer = parameters(device, own);
    const rdma_conn_param& asked = request.parameters.conn;
    answer.responder_resources = std::min(answer.responder_resources, asked.responder_resources);
    answer.initiator_depth = std::min(answer.initiator_depth, asked.initiator_depth);
    if (cm.accept(&id, &answer) != 0)
        throw_verbs_errno("accept a connection");
    id_ = std::move(request.request);
}

void CmConnection::on_event(CmEvent& event) noexcept {
    switch (event.type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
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
    case RDMA_CM_EVENT_ROUTE_ERROR:
        return end(FI_EHOSTUNREACH, "no RDMA device has a route to it");
    case RDMA_CM_EVENT_UNREACHABLE:
        // If the peer's kernel has answered the probe, the request timed out only because its program is busy.
        if (probe_ && probe_->has_answer())
            return end(service_ == Service::connection ? FI_ECONNRESET : FI_EAGAIN,
                       "its program did not answer the connection request");
        return end(FI_ETIMEDOUT, "it did not answer the connection request; packets may be dropped");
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

void CmConnection::continue_dial(const CmEvent& event) {
    if (event.type == RDMA_CM_EVENT_ADDR_RESOLVED) {
        if (cm.resolve_route(id_.get(), channel_.timeout_ms()) != 0)
            throw_verbs_errno("resolve the route");
    } else if (event.type == RDMA_CM_EVENT_ROUTE_RESOLVED) {
        const Device& device = owner_.create_queue_pair(*id_);
        const ConnectInfo own = owner_.connect_info();
        rdma_conn_param request = has_listener() ? parameters(device, params_.data) : parameters(device, own);
        if (cm.connect(id_.get(), &request) != 0)
            throw_verbs_errno("connect");
    } else {
        const auto answer = event.data_as<Answer>();
        require(answer.connect_info.is_for(service_), FI_ECONNABORTED, not_weft);
        probe_.reset();
        params_.data = answer.data;
        owner_.on_answer(answer.connect_info);
    }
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
    declined_ = reject_reason == RejectReason::by_program;
    params_.data = answer.data;
    end(FI_ECONNREFUSED, not_weft);
}

void CmConnection::end(int error, const char* cause) noexcept {
    if (error_ != 0)
        return;
    // The engine repeats a dial that ends in FI_ECONNRESET, and auto then moves on to its next route.
    const bool has_choice = state_ == State::dialling && service_ == Service::automatic;
    error_ = has_choice && error != FI_EAGAIN ? FI_ECONNRESET : error;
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
                std::make_unique<ReachabilityProbe>(channel_, local_address(*id_), peer_address(*id_), half_timeout());
        }
    } catch (const std::exception&) {
        // The connection manager's own time limit remains.
        log_exception(&provider, FI_LOG_EP_CTRL);
    }
    if (!probe_)
        return probe_due_;
    if (now >= probe_->deadline())
        end(FI_ETIMEDOUT, "its host does not answer RDMA (FI_PEER_TIMEOUT_MS); packets may be dropped");
    return probe_->deadline();
}

} // namespace weft::verbs
