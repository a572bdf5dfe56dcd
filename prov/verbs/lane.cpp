#include "prov/verbs/lane.hpp"

#include "prov/util/os/random.hpp"

namespace weft::verbs {
namespace {

constexpr uint32_t sequence_mask = 0xffffff;
// Nothing tells of a region's closing, so grants are forgotten wholesale, and asked for again.
constexpr size_t max_grants = 1024;

Owned<ibv_qp> create_pair(Hub& hub, unsigned depth) {
    const Device& device = hub.device();
    ibv_qp_init_attr wanted{.send_cq = hub.completions().get(),
                            .recv_cq = hub.completions().get(),
                            .cap = {SendQueue::depth_on(device, depth), 1, 1, 1, device.max_inline()},
                            .qp_type = IBV_QPT_RC};
    return Owned<ibv_qp>(created(ibv.create_qp(device.domain(), &wanted), "create a queue pair for RMA"));
}

void connect_pair(ibv_qp& pair, rdma_cm_id& link, LaneEnd other, unsigned access) {
    for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
        ibv_qp_attr attributes{.qp_state = state};
        int mask = 0;
        if (cm.init_qp_attr(&link, &attributes, &mask) != 0)
            throw_verbs_errno("look up a link's path");
        attributes.qp_access_flags = access;
        attributes.dest_qp_num = other.pair;
        attributes.rq_psn = attributes.sq_psn = other.sequence & sequence_mask;
        errno = ibv.modify_qp(&pair, &attributes, mask);
        if (errno != 0)
            throw_verbs_errno("connect a queue pair for RMA");
    }
}

} // namespace

Responder::Responder(Hub& hub, rdma_cm_id& link, LaneEnd initiator)
    : pair_(create_pair(hub, 1)), initiator_(initiator) {
    connect_pair(*pair_, link, initiator, IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE);
}

Lane::Lane(Hub& hub, rdma_cm_id& link, size_t max_size, std::function<void()> on_news)
    : hub_(hub), link_(link), max_size_(max_size), on_news_(std::move(on_news)), sequence_(random_value<uint32_t>()),
      pair_(create_pair(hub, SendQueue::lane_depth)),
      sends_(hub.device(), *pair_, hub.outgoing(), SendQueue::lane_depth) {
    hub.attach(*pair_, *this);
}

Lane::~Lane() {
    if (!birthplace_.inherited())
        hub_.detach(std::move(pair_));
    while (finished_ != started_)
        forget_oldest();
}

void Lane::learn(const Grant& grant) {
    // It may answer an earlier lane's question.
    if (grant.lane.sequence != sequence_)
        return;
    if (grant.access != 0 && !std::exchange(connected_, true))
        connect_pair(*pair_, link_, grant.lane, 0);
    if (grants_.size() == max_grants)
        grants_.clear();
    grants_.insert_or_assign(grant.key, grant);
}

const Grant* Lane::find(const wire::Terms::Term& remote) const noexcept {
    const auto found = grants_.find(remote.key);
    const Grant* grant = found != grants_.end() ? &found->second : nullptr;
    return grant && remote.addr >= grant->base && remote.addr - grant->base <= grant->size &&
                   remote.len <= grant->size - (remote.addr - grant->base)
               ? grant
               : nullptr;
}

Link::Start Lane::start(const wire::Terms::Term& remote, const Buffers& local, bool read) noexcept {
    if (local.size() > max_size_)
        return Link::Start::refused;
    if (failure_ != IBV_WC_SUCCESS || sends_.room() < local.pieces().size() || started_ - finished_ == accesses_.size())
        return Link::Start::busy;
    const Grant& grant = *find(remote);
    const uint64_t address = grant.address + (remote.addr - grant.base);
    Access& access = accesses_[started_ % accesses_.size()];
    access.local = local;
    if (local.size() <= packet_size) {
        Packet* packet = hub_.take_packet();
        if (!packet)
            return Link::Start::busy;
        start_small(access, *packet, address, grant.rkey, read);
    } else if (hub_.device().pin(local, read ? hub_.device().read_target_access() : 0, access.pins)) {
        start_large(access, address, grant.rkey, read);
    } else {
        access.pins = {};
        return Link::Start::refused;
    }
    access.last_request = sends_.issued();
    ++started_;
    return Link::Start::started;
}

void Lane::start_small(Access& access, Packet& packet, uint64_t address, uint32_t key, bool read) noexcept {
    packet.size = static_cast<uint32_t>(access.local.size());
    if (read) {
        access.landing = &packet;
        return keep_order(sends_.rdma(IBV_WR_RDMA_READ, packet.span(packet.size), address, key));
    }
    access.local.gather(packet.data);
    ibv_send_wr& request = sends_.send(packet);
    request.opcode = IBV_WR_RDMA_WRITE;
    request.wr.rdma = {address, key};
    sends_.signal();
    keep_order(request);
}

void Lane::start_large(const Access& access, uint64_t address, uint32_t key, bool read) noexcept {
    const auto* pin = access.pins.begin();
    for (const iovec& piece : access.local.pieces()) {
        if (piece.iov_len != 0) {
            const ibv_sge local{reinterpret_cast<uintptr_t>(piece.iov_base), static_cast<uint32_t>(piece.iov_len),
                                pin->region()->lkey};
            keep_order(sends_.rdma(read ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE, local, address, key));
        }
        address += piece.iov_len;
        ++pin;
    }
}

// A reliable queue pair keeps every order but that of a write after a read.
void Lane::keep_order(ibv_send_wr& request) noexcept {
    if (request.opcode == IBV_WR_RDMA_READ)
        last_read_ = request.wr_id;
    else if (std::exchange(last_read_, 0) > sends_.completed())
        request.send_flags |= IBV_SEND_FENCE;
}

void Lane::post() noexcept {
    sends_.post();
    if (sends_.error() != 0) [[unlikely]]
        on_failed(IBV_WC_GENERAL_ERR, 1);
}

bool Lane::take_finished() noexcept {
    const Access& access = accesses_[finished_ % accesses_.size()];
    if (finished_ == started_ || access.last_request > sends_.completed())
        return false;
    if (access.landing)
        access.local.scatter(0, {access.landing->data, access.local.size()});
    forget_oldest();
    return true;
}

void Lane::forget_oldest() noexcept {
    Access& access = accesses_[finished_++ % accesses_.size()];
    if (access.landing)
        hub_.outgoing().give(*std::exchange(access.landing, nullptr));
    access.pins = {};
}

void Lane::on_sent(uint64_t number) noexcept {
    sends_.complete(number);
    on_news_();
}

// Requests complete in order, so those before the first failure have succeeded.
void Lane::on_failed(ibv_wc_status status, uint64_t number) noexcept {
    if (failure_ != IBV_WC_SUCCESS)
        return;
    failure_ = status;
    on_sent(number - 1);
}

} // namespace weft::verbs
