// The queue pairs of a link's RMA. A key that has gone stale kills the pair that it is used on, so RMA has its own,
// one for each direction, which can be replaced. They follow the link's path, and are connected through its packets.
#pragma once

#include "prov/util/engine/transport.hpp"
#include "prov/verbs/link_group.hpp"
#include "prov/verbs/pinned_buffers.hpp"

#include <functional>

namespace weft::verbs {

// The target's end. The device alone serves it.
class RmaResponder {
public:
    RmaResponder(LinkGroup& group, rdma_cm_id& link, QpAddress initiator);

    QpAddress end() const noexcept { return {pair_->qp_num, initiator_.sequence}; }
    bool serves(QpAddress initiator) const noexcept { return initiator == initiator_; }

private:
    Owned<ibv_qp> pair_;
    QpAddress initiator_;
};

// The initiator's end, and the regions that it has been granted.
class RmaQp final : QpHandler {
public:
    // `on_news` is called, as a QpHandler is, when take_finished() or failure() may have changed.
    RmaQp(LinkGroup& group, rdma_cm_id& link, size_t max_size, std::function<void()> on_news);
    RmaQp(const RmaQp&) = delete;
    RmaQp& operator=(const RmaQp&) = delete;
    ~RmaQp();

    QpAddress end() const noexcept { return {pair_->qp_num, sequence_}; }
    void learn(const Grant& grant);
    // Null if the range is in no region that it has heard of.
    const Grant* find(const fi_rma_iov& remote) const noexcept;

    // Needs a grant that allows it. post() must follow. `region_mr` is as in PinnedBuffers.
    RemoteMemory::Start start(const fi_rma_iov& remote, const Buffers& local, bool read,
                              Use<DeviceMr> region_mr) noexcept;
    // Makes the write that has just started end only once its bytes are in the target's memory.
    void flush_write(const ConnectInfo& peer) noexcept;
    void post() noexcept;
    // Returns whether the oldest access has succeeded, and then forgets it.
    bool take_finished() noexcept;
    bool has_unfinished() const noexcept { return finished_ != started_; }
    // After a failure, the accesses that have not succeeded never will.
    ibv_wc_status failure() const noexcept { return failure_; }

private:
    struct Access {
        uint64_t last_request = 0;
        PinnedBuffers pins;
        // A small read goes through a packet, which is cheaper than a registration.
        Packet* bounce = nullptr;
        Buffers local;
    };

    void start_small(Access& access, Packet& packet, uint64_t address, uint32_t key, bool read) noexcept;
    void start_large(const Access& access, uint64_t address, uint32_t key, bool read) noexcept;
    void keep_order(ibv_send_wr& request) noexcept;
    void forget_oldest() noexcept;
    // No receive is ever posted to it.
    void on_received(Packet& /*packet*/) noexcept override {}
    void on_sent(uint64_t number) noexcept override;
    void on_failed(ibv_wc_status status, uint64_t number) noexcept override;

    LinkGroup& group_;
    rdma_cm_id& link_;
    size_t max_size_;
    std::function<void()> on_news_;
    uint32_t sequence_;
    Owned<ibv_qp> pair_;
    SendQueue sends_;
    bool connected_ = false;
    ibv_wc_status failure_ = IBV_WC_SUCCESS;
    uint64_t last_read_ = 0;
    std::unordered_map<uint64_t, Grant> grants_;
    // A ring: each has at least one request in the queue until take_finished().
    std::array<Access, SendQueue::rma_depth> accesses_;
    size_t started_ = 0;
    size_t finished_ = 0;
    ForkGuard fork_guard_;
};

} // namespace weft::verbs
