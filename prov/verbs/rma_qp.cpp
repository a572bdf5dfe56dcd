#include "prov/verbs/rma_qp.hpp"

#include "prov/util/os/random.hpp"

namespace weft::verbs {
namespace {

constexpr uint32_t sequence_mask = 0xffffff;
// A target doesn't announce that it has closed a region. So at this many grants all are dropped, and asked for again.
constexpr size_t max_grants = 1024;

Owned<ibv_qp> create_pair(LinkGroup& group, unsigned depth) {
    const Device& device = group.device();
    ibv_qp_init_attr wanted{.qp_context = Device::expendable_pair(),
                            .send_cq = group.completions().get(),
                            .recv_cq = group.completions().get(),
                            .cap = {SendQueue::depth_on(device, depth), 1, 1, 1, device.max_inline()},
                            .qp_type = IBV_QPT_RC};
    return Owned<ibv_qp>(
        device.create_queue("create a queue pair for RMA", [&] { return ibv.create_qp(device.domain(), &wanted); }));
}

void connect_pair(ibv_qp& pair, rdma_cm_id& link, QpAddress other, unsigned access) {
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

RmaResponder::RmaResponder(LinkGroup& group, rdma_cm_id& link, QpAddress initiator)
    : pair_(create_pair(group, 1)), initiator_(initiator) {
    connect_pair(*pair_, link, initiator, IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE);
}

RmaQp::RmaQp(LinkGroup& group, rdma_cm_id& link, size_t max_size, std::function<void()> on_news)
    : group_(group), link_(link), max_size_(max_size), on_news_(std::move(on_news)),
      sequence_(random_value<uint32_t>()), pair_(create_pair(group, SendQueue::rma_depth)),
      sends_(group.device(), *pair_, group.outgoing(), SendQueue::rma_depth) {
    group.attach(*pair_, *this);
}

RmaQp::~RmaQp() {
    if (!fork_guard_.inherited())
        group_.detach(std::move(pair_));
    while (finished_ != started_)
        forget_oldest();
}

void RmaQp::learn(const Grant& grant) {
    // The grant may answer the Ask of a queue pair that has since been replaced.
    if (grant.rma_qp.sequence != sequence_)
        return;
    if (grant.access != 0 && !std::exchange(connected_, true))
        connect_pair(*pair_, link_, grant.rma_qp, 0);
    if (grants_.size() == max_grants)
        grants_.clear();
    grants_.insert_or_assign(grant.key, grant);
}

const Grant* RmaQp::find(const fi_rma_iov& remote) const noexcept {
    const auto found = grants_.find(remote.key);
    const Grant* grant = found != grants_.end() ? &found->second : nullptr;
    return grant && remote.addr >= grant->base && remote.addr - grant->base <= grant->size &&
                   remote.len <= grant->size - (remote.addr - grant->base)
               ? grant
               : nullptr;
}

RemoteMemory::Start RmaQp::start(const fi_rma_iov& remote, const Buffers& local, bool read,
                                 Use<DeviceMr> region_mr) noexcept {
    if (local.size() > max_size_)
        return RemoteMemory::Start::refused;
    if (failure_ != IBV_WC_SUCCESS || sends_.room() <= local.pieces().size() ||
        started_ - finished_ == accesses_.size())
        return RemoteMemory::Start::busy;
    const Grant& grant = *find(remote);
    const uint64_t address = grant.address + (remote.addr - grant.base);
    Access& access = accesses_[started_ % accesses_.size()];
    access.local = local;
    if (local.size() <= packet_size) {
        Packet* packet = group_.take_packet();
        if (!packet)
            return RemoteMemory::Start::busy;
        start_small(access, *packet, address, grant.rkey, read);
    } else if (access.pins.pin(group_.device(), local, read ? group_.device().read_target_access() : 0,
                               std::move(region_mr))) {
        start_large(access, address, grant.rkey, read);
    } else {
        access.pins = {};
        return RemoteMemory::Start::refused;
    }
    access.last_request = sends_.issued();
    ++started_;
    return RemoteMemory::Start::started;
}

// An adapter acknowledges a write that is still on its way to memory, but answers no later read until it is there.
// start() has left room for this request.
void RmaQp::flush_write(const ConnectInfo& peer) noexcept {
    sends_.rdma(IBV_WR_RDMA_READ, group_.flush_buffer(), peer.flush_address, peer.flush_key);
    accesses_[(started_ - 1) % accesses_.size()].last_request = sends_.issued();
}

void RmaQp::start_small(Access& access, Packet& packet, uint64_t address, uint32_t key, bool read) noexcept {
    packet.size = static_cast<uint32_t>(access.local.size());
    if (read) {
        access.bounce = &packet;
        return keep_order(sends_.rdma(IBV_WR_RDMA_READ, packet.span(packet.size), address, key));
    }
    access.local.gather(packet.data);
    ibv_send_wr& request = sends_.send(packet);
    request.opcode = IBV_WR_RDMA_WRITE;
    request.wr.rdma = {address, key};
    sends_.signal();
    keep_order(request);
}

void RmaQp::start_large(const Access& access, uint64_t address, uint32_t key, bool read) noexcept {
    for (size_t index = 0; index != access.local.pieces().size(); ++index) {
        const auto [data, size] = access.local.pieces()[index];
        if (size != 0)
            keep_order(sends_.rdma(read ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE, access.pins.local(index, data, size),
                                   address, key));
        address += size;
    }
}

// A reliable queue pair keeps every order but that of a write after a read.
void RmaQp::keep_order(ibv_send_wr& request) noexcept {
    if (request.opcode == IBV_WR_RDMA_READ)
        last_read_ = request.wr_id;
    else if (std::exchange(last_read_, 0) > sends_.completed())
        request.send_flags |= IBV_SEND_FENCE;
}

void RmaQp::post() noexcept {
    sends_.post();
    if (sends_.error() != 0) [[unlikely]]
        on_failed(IBV_WC_GENERAL_ERR, 1);
}

bool RmaQp::take_finished() noexcept {
    const Access& access = accesses_[finished_ % accesses_.size()];
    if (finished_ == started_ || access.last_request > sends_.completed())
        return false;
    if (access.bounce)
        access.local.scatter(0, {access.bounce->data, access.local.size()});
    forget_oldest();
    return true;
}

void RmaQp::forget_oldest() noexcept {
    Access& access = accesses_[finished_++ % accesses_.size()];
    if (access.bounce)
        group_.outgoing().give(*std::exchange(access.bounce, nullptr));
    access.pins = {};
}

void RmaQp::on_sent(uint64_t number) noexcept {
    sends_.complete(number);
    on_news_();
}

// Requests complete in order, so those before the first failure have succeeded.
void RmaQp::on_failed(ibv_wc_status status, uint64_t number) noexcept {
    if (failure_ != IBV_WC_SUCCESS)
        return;
    failure_ = status;
    on_sent(number - 1);
}

} // namespace weft::verbs
