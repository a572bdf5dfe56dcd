// A link's start and end.
#include "prov/verbs/transport.hpp"

#include <arpa/inet.h>
#include <thread>

namespace weft::verbs {
namespace {

// For a refusal or a goodbye that is followed at once by the link's destruction.
constexpr milliseconds linger(50);
// fi_shutdown is a close in good order.
constexpr milliseconds linger_of_connection(950);
constexpr milliseconds linger_at_exit(250);
// For a peer that tcp can reach too.
constexpr milliseconds patience_with_a_choice(2000);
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
    const ibv_device_attr& limits = hub_->device().limits();
    return {.private_data = &data,
            .private_data_len = sizeof data,
            .responder_resources = read_depth(limits.max_qp_rd_atom),
            .initiator_depth = read_depth(limits.max_qp_init_rd_atom),
            .retry_count = retries,
            .rnr_retry_count = retries};
}

VerbsLink::VerbsLink(VerbsTransport& transport, Owned<rdma_cm_id> id, const SockAddr& peer, const Suit& suit)
    : Link(link_traits), transport_(transport), stage_(Stage::dialling), id_(std::move(id)), suit_(suit) {
    transport.channel().adopt(*id_, *this);
    transport.channel().resolve(*id_, peer);
    if (transport.service() == Service::automatic)
        scout_ = std::make_unique<Scout>(transport.channel(), local_address(*id_), peer, patience_with_a_choice);
    else if (id_->verbs && id_->verbs->device->transport_type != IBV_TRANSPORT_IWARP)
        scout_due_ = coarse_now() + half_timeout();
    transport.add(*this);
}

VerbsLink::VerbsLink(VerbsTransport& transport, CmEvent& request, const Suit& suit)
    : Link(link_traits), transport_(transport), stage_(Stage::accepted), suit_(suit) {
    rdma_cm_id& id = *request.request;
    transport.channel().adopt(id, *this);
    create_queue_pair(id);
    const Answer own{introduction(), std::exchange(suit_.data, {})};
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
    if (!suit_.sponsor)
        meet(request.data_as<Introduction>());
}

VerbsLink::~VerbsLink() {
    if (hub_ && !birthplace_.inherited()) {
        const Time deadline =
            Clock::now() + (transport_.service() == Service::connection ? linger_of_connection : linger);
        while (!transport_.draining() && !settle() && Clock::now() < deadline)
            std::this_thread::yield();
        // This also stops the queue pair.
        cm.disconnect(id_.get());
    }
    lane_.reset();
    responder_.reset();
    if (hub_)
        destroy_queue_pair(*id_);
    while (!fetches_.empty())
        std::default_delete<Fetch>()(&fetches_.pop_front());
    transport_.remove(*this);
}

void VerbsLink::create_queue_pair(rdma_cm_id& id) {
    Hub& hub = transport_.hub_for(id.verbs);
    max_read_ = std::min<size_t>(hub.device().port(id.port_num).max_msg_sz, size_t{1} << 30);
    lease_ = hub.join(id, *this);
    hub_ = &hub;
    sends_.emplace(hub.device(), *id.qp, hub.outgoing());
}

void VerbsLink::destroy_queue_pair(rdma_cm_id& id) noexcept {
    {
        const std::scoped_lock lock(fork_mutex());
        List<VerbsLink, ProcessTag>::exclude(*this);
    }
    if (birthplace_.inherited())
        return;
    while (!inbox_.empty())
        hub_->recycle(inbox_.pop_front());
    hub_->leave(id, lease_, heard_goodbye_ || peer_.window == 0);
    hub_->unbook(answers_booked_ - Hub::standing_answers);
    if (open_)
        hub_->outgoing().give(*open_);
    sends_.reset();
}

Introduction VerbsLink::introduction() const noexcept {
    Introduction own{.service = transport_.service(), .window = static_cast<uint16_t>(lease_.window)};
    own.grants = transport_.grants() && !hub_->device().is_iwarp() ? 1 : 0;
    hub_->describe_beacon(own);
    return own;
}

void VerbsLink::meet(const Introduction& peer) noexcept {
    peer_ = peer;
    credits_ = peer.window;
    const std::scoped_lock lock(fork_mutex());
    all_links().push_back(*this);
}

std::array<char, 64> VerbsLink::origin() const noexcept {
    std::array<char, 64> text{"an unknown address"};
    if (const SockAddr peer = peer_address(*id_); peer.family() != AF_UNSPEC)
        inet_ntop(peer.family(), peer.host().data(), text.data(), text.size());
    return text;
}

bool VerbsLink::came_in_by(const Name& name) const noexcept {
    return to_sockaddr(name).reaches(local_address(*id_));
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
        if (scout_ && scout_->has_answer())
            return end(transport_.service() == Service::connection ? FI_ECONNRESET : FI_EAGAIN, "its program did not answer the connection request");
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
        const Introduction own = introduction();
        rdma_conn_param request = suit_.sponsor ? parameters(suit_.data) : parameters(own);
        if (cm.connect(id_.get(), &request) != 0)
            throw_verbs_errno("connect");
    } else {
        const auto answer = event.data_as<Answer>();
        require(answer.introduction.suits(transport_.service()), FI_ECONNABORTED, not_weft);
        scout_.reset();
        meet(answer.introduction);
        suit_.data = answer.data;
        if (suit_.sponsor)
            introduce_in_packet();
        stage_ = Stage::open;
        transport_.activate(*this);
        if (!suit_.sponsor)
            transport_.engine().on_connected(*this);
    }
}

// It takes no credit, because the peer has a receive booked for it.
void VerbsLink::introduce_in_packet() {
    Packet* packet = hub_->take_packet();
    require(packet, FI_ENOMEM, "out of registered memory");
    packet->size = static_cast<uint32_t>(put(packet->data, introduction()) - packet->data);
    sends_->send(*packet);
    sends_->post();
}

void VerbsLink::report_to_sponsor() noexcept {
    if (peer_.window == 0 && !inbox_.empty() && stage_ != Stage::dialling) {
        Introduction peer;
        if (Bytes first(inbox_.front().data, inbox_.front().size); take(first, peer) && peer.suits(Service::connection))
            meet(peer);
        else
            end(FI_ECONNABORTED, not_weft);
        hub_->recycle(inbox_.pop_front());
    }
    const ConnectionData data = suit_.data;
    if (peer_.window != 0) {
        transport_.activate(*this);
        std::exchange(suit_.sponsor, nullptr)->on_established(data.view());
    } else if (declined_) {
        suit_.sponsor->on_declined(data.view());
    } else if (error_ != 0) {
        suit_.sponsor->on_broken(error_, cause_.data());
    }
}

void VerbsLink::on_rejected(const CmEvent& event) noexcept {
    const auto answer = event.data_as<Answer>();
    const Refusal refusal = answer.introduction.refusal;
    if (stage_ != Stage::dialling || event.status == stale_connection)
        return end(FI_ECONNRESET, "the connection was given up");
    if (answer.introduction.magic != Introduction::expected_magic)
        return end(FI_ECONNREFUSED, fi_strerror(FI_ECONNREFUSED));
    if (refusal == Refusal::no_resources)
        return end(FI_ECONNABORTED, "it has no resources for a queue pair; see its log, and its limit ulimit -l");
    declined_ = refusal == Refusal::by_program;
    suit_.data = answer.data;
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
    if (!hub_)
        return;
    ibv_qp_attr state{};
    ibv_qp_init_attr unused{};
    if (hub_->broken())
        end(FI_EIO, "the RDMA device has failed");
    else if (ibv.query_qp(id_->qp, &state, IBV_QP_STATE, &unused) != 0 || state.qp_state == IBV_QPS_ERR)
        end(FI_ECONNABORTED, "the device has ended the connection");
}

milliseconds VerbsLink::half_timeout() const noexcept {
    return milliseconds(transport_.channel().timeout_ms()) / 2;
}

Time VerbsLink::check_scout(Time now) noexcept {
    if (stage_ != Stage::dialling || error_ != 0)
        return Time::max();
    try {
        if (now >= scout_due_) {
            scout_due_ = Time::max();
            scout_ =
                std::make_unique<Scout>(transport_.channel(), local_address(*id_), peer_address(*id_), half_timeout());
        }
    } catch (const std::exception&) {
        // The connection manager's own time limit remains.
        log_exception(transport_.engine().provider(), FI_LOG_EP_CTRL);
    }
    if (!scout_)
        return scout_due_;
    if (now >= scout_->deadline())
        end(FI_ETIMEDOUT, "its host does not answer RDMA (FI_PEER_TIMEOUT_MS); packets may be dropped");
    return scout_->deadline();
}

void VerbsLink::read_beacon() noexcept {
    sends_->rdma(IBV_WR_RDMA_READ, hub_->beacon_landing(), peer_.beacon_address, peer_.beacon_key);
    sends_->post();
}

void VerbsLink::probe() noexcept {
    if (!std::exchange(heard_, false) && stage_ == Stage::open && sends_->room() > kept_requests)
        read_beacon();
}

void VerbsLink::say_goodbye() noexcept {
    if (stage_ != Stage::open)
        return;
    seal();
    sends_->signal();
    send_bare(PacketHeader::goodbye, 0);
    // There a send completes before it has arrived.
    if (hub_->device().is_iwarp())
        read_beacon();
    sends_->post();
    stage_ = Stage::closing;
}

bool VerbsLink::settle() noexcept {
    if (!hub_)
        return true;
    hub_->reap_all();
    if (error_ != 0 || sends_->error() != 0 || sends_->completed() == sends_->issued())
        return true;
    // A peer that has said goodbye may have gone already.
    PacketHeader last{};
    if (Bytes bytes = inbox_.empty() ? Bytes() : Bytes(inbox_.back().data, inbox_.back().size);
        take(bytes, last) && (last.flags & PacketHeader::goodbye) != 0)
        return true;
    if (!sends_->ends_signalled() && sends_->room() != 0)
        read_beacon();
    return false;
}

// Other threads may still be using the links, so this leaves their state and their completions alone. It posts one
// more read, which is answered after all that came before it, and watches the memory that it lands in.
void VerbsLink::finish_all() noexcept {
    const Time deadline = Clock::now() + linger_at_exit;
    const std::scoped_lock lock(fork_mutex());
    for (VerbsLink& link : all_links()) {
        if (link.birthplace_.inherited() || !link.has_sent_.load(std::memory_order_relaxed))
            continue;
        ibv_sge landing = link.hub_->beacon_landing();
        auto& landed = *reinterpret_cast<volatile char*>(landing.addr); // NOLINT(performance-no-int-to-ptr)
        landed = 0;
        ibv_send_wr request{.sg_list = &landing, .num_sge = 1, .opcode = IBV_WR_RDMA_READ};
        request.wr.rdma = {link.peer_.beacon_address, link.peer_.beacon_key};
        if (link.sends_->post_aside(request) == 0)
            while (landed == 0 && Clock::now() < deadline)
                std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
}

} // namespace weft::verbs
