// A link's start and end.
#include "prov/verbs/transport.hpp"

#include <thread>

namespace weft::verbs {
namespace {

// For a refusal or a goodbye that is followed at once by the link's destruction.
constexpr milliseconds linger(50);
// fi_shutdown is a close in good order.
constexpr milliseconds linger_of_connection(950);
constexpr milliseconds linger_at_exit(250);
// For a peer that tcp can reach too.
constexpr milliseconds timeout_with_a_choice(2000);
// The most that the protocol allows, which for the second means no limit.
constexpr uint8_t retries = 7;
// InfiniBand's reason for rejecting a request that seems to belong to an earlier connection.
constexpr int stale_connection = 10;
constexpr const char* not_weft = "it is another kind of endpoint, or not this version of Weft";

// Every link that has a queue pair, under fork_mutex(). It has no destructor, so it lasts through exit.
List<VerbsLink, ProcessTag>& all_links() noexcept {
    static List<VerbsLink, ProcessTag> links;
    return links;
}

uint8_t read_depth(int limit) noexcept {
    return static_cast<uint8_t>(std::clamp(limit, 1, 16));
}

} // namespace

template <class Data>
rdma_conn_param VerbsLink::parameters(const Data& data) const noexcept {
    const ibv_device_attr& limits = group_->device().limits();
    return {.private_data = &data,
            .private_data_len = sizeof data,
            .responder_resources = read_depth(limits.max_qp_rd_atom),
            .initiator_depth = read_depth(limits.max_qp_init_rd_atom),
            .retry_count = retries,
            .rnr_retry_count = retries};
}

VerbsLink::VerbsLink(VerbsTransport& transport, Owned<rdma_cm_id> id, const SockAddr& peer, const CmParams& cm_params)
    : Link(link_traits), transport_(transport), stage_(Stage::dialling), id_(std::move(id)), cm_params_(cm_params) {
    remote_memory = this;
    transport.channel().adopt(*id_, *this);
    transport.channel().resolve(*id_, peer);
    if (transport.service() == Service::automatic)
        probe_ =
            std::make_unique<ReachabilityProbe>(transport.channel(), local_address(*id_), peer, timeout_with_a_choice);
    else if (id_->verbs && id_->verbs->device->transport_type != IBV_TRANSPORT_IWARP)
        probe_due_ = coarse_now() + half_timeout();
    transport.add(*this);
}

VerbsLink::VerbsLink(VerbsTransport& transport, CmEvent& request, const CmParams& cm_params)
    : Link(link_traits), transport_(transport), stage_(Stage::accepted), cm_params_(cm_params) {
    remote_memory = this;
    rdma_cm_id& id = *request.request;
    transport.channel().adopt(id, *this);
    create_queue_pair(id);
    const Answer own{connect_info(), std::exchange(cm_params_.data, {})};
    rdma_conn_param answer = parameters(own);
    const rdma_conn_param& asked = request.parameters.conn;
    answer.responder_resources = std::min(answer.responder_resources, asked.responder_resources);
    answer.initiator_depth = std::min(answer.initiator_depth, asked.initiator_depth);
    if (cm.accept(&id, &answer) != 0) {
        const int error = errno;
        destroy_queue_pair(id);
        transport.remove(*this);
        errno = error;
        throw_verbs_errno("accept a connection");
    }
    id_ = std::move(request.request);
    transport.add(*this);
    if (!cm_params_.listener)
        meet(request.data_as<ConnectInfo>());
}

VerbsLink::~VerbsLink() {
    if (group_ && !fork_guard_.inherited()) {
        const Time deadline =
            Clock::now() + (transport_.service() == Service::connection ? linger_of_connection : linger);
        while (!transport_.draining() && !is_drained() && Clock::now() < deadline)
            std::this_thread::yield();
        // This also stops the queue pair.
        cm.disconnect(id_.get());
    }
    rma_qp_.reset();
    responder_.reset();
    if (group_)
        destroy_queue_pair(*id_);
    while (!fetches_.empty())
        std::default_delete<Fetch>()(&fetches_.pop_front());
    transport_.remove(*this);
}

void VerbsLink::create_queue_pair(rdma_cm_id& id) {
    SrqGroup& group = transport_.group_for(id.verbs);
    max_read_ = std::min<size_t>(group.device().port(id.port_num).max_msg_sz, size_t{1} << 30);
    lease_ = group.join(id, *this);
    group_ = &group;
    sends_.emplace(group.device(), *id.qp, group.outgoing());
}

void VerbsLink::destroy_queue_pair(rdma_cm_id& id) noexcept {
    {
        const std::scoped_lock lock(fork_mutex());
        List<VerbsLink, ProcessTag>::exclude(*this);
    }
    if (fork_guard_.inherited())
        return;
    while (!received_.empty())
        group_->recycle(received_.pop_front());
    group_->leave(id, lease_, heard_goodbye_ || peer_.window == 0);
    group_->unbook(answers_booked_ - SrqGroup::standing_answers);
    if (open_)
        group_->outgoing().give(*open_);
    sends_.reset();
}

ConnectInfo VerbsLink::connect_info() const noexcept {
    ConnectInfo own{.service = transport_.service(), .window = static_cast<uint16_t>(lease_.window)};
    own.grants = transport_.grants() && !group_->device().is_iwarp() ? 1 : 0;
    group_->describe_flush_word(own);
    return own;
}

void VerbsLink::meet(const ConnectInfo& peer) noexcept {
    peer_ = peer;
    credits_ = peer.window;
    const std::scoped_lock lock(fork_mutex());
    all_links().push_back(*this);
}

void VerbsLink::on_event(CmEvent& event) noexcept {
    switch (event.type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
    case RDMA_CM_EVENT_ESTABLISHED:
        try {
            if (stage_ == Stage::dialling && error_ == 0)
                advance(event);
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
        // The kernel has tired of waiting for a program that is busy.
        if (probe_ && probe_->has_answer())
            return end(transport_.service() == Service::connection ? FI_ECONNRESET : FI_EAGAIN,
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

void VerbsLink::advance(const CmEvent& event) {
    if (event.type == RDMA_CM_EVENT_ADDR_RESOLVED) {
        if (cm.resolve_route(id_.get(), transport_.channel().timeout_ms()) != 0)
            throw_verbs_errno("resolve the route");
    } else if (event.type == RDMA_CM_EVENT_ROUTE_RESOLVED) {
        create_queue_pair(*id_);
        const ConnectInfo own = connect_info();
        rdma_conn_param request = cm_params_.listener ? parameters(cm_params_.data) : parameters(own);
        if (cm.connect(id_.get(), &request) != 0)
            throw_verbs_errno("connect");
    } else {
        const auto answer = event.data_as<Answer>();
        require(answer.connect_info.suits(transport_.service()), FI_ECONNABORTED, not_weft);
        probe_.reset();
        meet(answer.connect_info);
        cm_params_.data = answer.data;
        if (cm_params_.listener)
            send_connect_info();
        stage_ = Stage::open;
        transport_.activate(*this);
        if (!cm_params_.listener)
            transport_.events().on_connected(*this);
    }
}

// It takes no credit, because the peer has a receive booked for it.
void VerbsLink::send_connect_info() {
    Packet* packet = group_->take_packet();
    require(packet, FI_ENOMEM, "out of registered memory");
    packet->size = static_cast<uint32_t>(put(packet->data, connect_info()) - packet->data);
    sends_->send(*packet);
    sends_->post();
}

void VerbsLink::report_to_listener() noexcept {
    if (peer_.window == 0 && !received_.empty() && stage_ != Stage::dialling) {
        ConnectInfo peer;
        if (Bytes first(received_.front().data, received_.front().size);
            take(first, peer) && peer.suits(Service::connection))
            meet(peer);
        else
            end(FI_ECONNABORTED, not_weft);
        group_->recycle(received_.pop_front());
    }
    const ConnectionData data = cm_params_.data;
    if (peer_.window != 0) {
        transport_.activate(*this);
        std::exchange(cm_params_.listener, nullptr)->on_established(data.view());
    } else if (declined_) {
        cm_params_.listener->on_declined(data.view());
    } else if (error_ != 0) {
        cm_params_.listener->on_broken(error_, cause_.data());
    }
}

void VerbsLink::on_rejected(const CmEvent& event) noexcept {
    const auto answer = event.data_as<Answer>();
    const RejectReason reject_reason = answer.connect_info.reject_reason;
    if (stage_ != Stage::dialling || event.status == stale_connection)
        return end(FI_ECONNRESET, "the connection was given up");
    if (answer.connect_info.magic != ConnectInfo::expected_magic)
        return end(FI_ECONNREFUSED, fi_strerror(FI_ECONNREFUSED));
    if (reject_reason == RejectReason::no_resources)
        return end(FI_ECONNABORTED, "it has no resources for a queue pair; see its log, and its limit ulimit -l");
    declined_ = reject_reason == RejectReason::by_program;
    cm_params_.data = answer.data;
    end(FI_ECONNREFUSED, not_weft);
}

void VerbsLink::on_failed(ibv_wc_status status, uint64_t /*number*/) noexcept {
    if (status == IBV_WC_WR_FLUSH_ERR)
        end(FI_ECONNRESET, "it has died, or its connection has broken");
    else if (status == IBV_WC_RETRY_EXC_ERR)
        end(FI_ETIMEDOUT, "its adapter has stopped answering");
    else
        end(FI_ECONNABORTED, ibv.wc_status_str(status));
}

void VerbsLink::end(int error, const char* cause) noexcept {
    if (error_ != 0)
        return;
    // A dial that is reset is tried again, and then there is another transport to try.
    const bool has_choice = stage_ == Stage::dialling && transport_.service() == Service::automatic;
    error_ = has_choice && error != FI_EAGAIN ? FI_ECONNRESET : error;
    std::snprintf(cause_.data(), cause_.size(), "%s", cause);
    if (stage_ != Stage::dialling)
        stage_ = Stage::closing;
    transport_.activate(*this);
}

void VerbsLink::check() noexcept {
    if (!group_)
        return;
    ibv_qp_attr state{};
    ibv_qp_init_attr unused{};
    if (group_->broken())
        end(FI_EIO, "the RDMA device has failed");
    else if (ibv.query_qp(id_->qp, &state, IBV_QP_STATE, &unused) != 0 || state.qp_state == IBV_QPS_ERR)
        end(FI_ECONNABORTED, "the device has ended the connection");
}

milliseconds VerbsLink::half_timeout() const noexcept {
    return milliseconds(transport_.channel().timeout_ms()) / 2;
}

Time VerbsLink::check_reachability(Time now) noexcept {
    if (stage_ != Stage::dialling || error_ != 0)
        return Time::max();
    try {
        if (now >= probe_due_) {
            probe_due_ = Time::max();
            probe_ = std::make_unique<ReachabilityProbe>(transport_.channel(), local_address(*id_), peer_address(*id_),
                                                         half_timeout());
        }
    } catch (const std::exception&) {
        // The connection manager's own time limit remains.
        log_exception(transport_.events().provider(), FI_LOG_EP_CTRL);
    }
    if (!probe_)
        return probe_due_;
    if (now >= probe_->deadline())
        end(FI_ETIMEDOUT, "its host does not answer RDMA (FI_PEER_TIMEOUT_MS); packets may be dropped");
    return probe_->deadline();
}

void VerbsLink::read_flush_word() noexcept {
    sends_->rdma(IBV_WR_RDMA_READ, group_->flush_buffer(), peer_.flush_address, peer_.flush_key);
    sends_->post();
}

void VerbsLink::send_keepalive() noexcept {
    if (!std::exchange(heard_, false) && stage_ == Stage::open && sends_->room() > kept_requests)
        read_flush_word();
}

void VerbsLink::say_goodbye() noexcept {
    if (stage_ != Stage::open)
        return;
    seal();
    sends_->signal();
    send_bare(PacketHeader::goodbye, 0);
    // There a send completes before it has arrived.
    if (group_->device().is_iwarp())
        read_flush_word();
    sends_->post();
    stage_ = Stage::closing;
}

bool VerbsLink::is_drained() noexcept {
    if (!group_)
        return true;
    group_->reap_all();
    if (error_ != 0 || sends_->error() != 0 || sends_->completed() == sends_->issued())
        return true;
    // A peer that has said goodbye may have gone already.
    PacketHeader last{};
    if (Bytes bytes = received_.empty() ? Bytes() : Bytes(received_.back().data, received_.back().size);
        take(bytes, last) && (last.flags & PacketHeader::goodbye) != 0)
        return true;
    if (!sends_->ends_signalled() && sends_->room() != 0)
        read_flush_word();
    return false;
}

// Other threads may still be using the links, so this leaves their state and their completions alone. It posts one
// more read, which is answered after all that came before it, and watches the memory that it lands in.
void VerbsLink::finish_all() noexcept {
    const Time deadline = Clock::now() + linger_at_exit;
    const std::scoped_lock lock(fork_mutex());
    for (VerbsLink& link : all_links()) {
        if (link.fork_guard_.inherited() || !link.has_sent_.load(std::memory_order_relaxed))
            continue;
        ibv_sge bounce = link.group_->flush_buffer();
        auto& landed = *reinterpret_cast<volatile char*>(bounce.addr); // NOLINT(performance-no-int-to-ptr)
        landed = 0;
        ibv_send_wr request{.sg_list = &bounce, .num_sge = 1, .opcode = IBV_WR_RDMA_READ};
        request.wr.rdma = {link.peer_.flush_address, link.peer_.flush_key};
        if (link.sends_->post_aside(request) == 0)
            while (landed == 0 && Clock::now() < deadline)
                std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
}

} // namespace weft::verbs
