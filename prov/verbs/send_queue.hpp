// The send side of a queue pair. Requests are staged, posted in one call, and mostly unsignalled: they are numbered
// from 1, and a completion stands for all before it.
//
// Soft-iWARP departs from that in two ways, so there every request that isn't inline is signalled. It completes a send
// ahead of an earlier read, and it leaves an unsignalled send's bytes in our packet until the peer has taken them.
#pragma once

#include "prov/verbs/packets.hpp"

#include <bitset>

namespace weft::verbs {

class SendQueue {
public:
    static constexpr unsigned max_depth = 128;

    static constexpr unsigned rma_depth = 64;

    static unsigned depth_on(const Device& device, unsigned wanted = max_depth) noexcept {
        return std::min<unsigned>(wanted, device.limits().max_qp_wr);
    }

    SendQueue(const Device& device, ibv_qp& pair, PacketPool& pool, unsigned wanted = max_depth) noexcept
        : pair_(pair), pool_(pool), depth_(depth_on(device, wanted)), max_inline_(device.max_inline()),
          soft_iwarp_(device.is_soft_iwarp()) {}
    SendQueue(const SendQueue&) = delete;
    SendQueue& operator=(const SendQueue&) = delete;
    // The queue pair must have stopped.
    ~SendQueue() {
        awaited_.reset();
        complete(issued_);
    }

    unsigned room() const noexcept { return depth_ - static_cast<unsigned>(issued_ - completed_); }
    uint64_t issued() const noexcept { return issued_; }
    uint64_t completed() const noexcept { return completed_; }
    // Whether a completion will come for the last request.
    bool ends_signalled() const noexcept { return signalled_ == issued_; }
    // The errno of a post that failed. Nothing is posted after it.
    int error() const noexcept { return error_; }

    // These need room. The packet goes back to the pool, and the request stays open to changes until post().
    ibv_send_wr& send(Packet& packet) noexcept;
    ibv_send_wr& rdma(ibv_wr_opcode opcode, const ibv_sge& local, uint64_t address, uint32_t key) noexcept;

    // The last request of the next post will have a completion.
    void signal() noexcept { signal_due_ = true; }
    void post() noexcept;
    void complete(uint64_t number) noexcept;

    // Posts at once and keeps no account, so any thread may call it. Returns an errno.
    int post_aside(ibv_send_wr& first) const noexcept;

private:
    static constexpr unsigned batch = 16;

    ibv_send_wr& stage(ibv_wr_opcode opcode, const ibv_sge& piece, Packet* packet) noexcept;

    ibv_qp& pair_;
    PacketPool& pool_;
    unsigned depth_;
    uint32_t max_inline_;
    bool soft_iwarp_;
    uint64_t issued_ = 0;
    uint64_t signalled_ = 0;
    uint64_t reported_ = 0;
    uint64_t completed_ = 0;
    unsigned staged_ = 0;
    bool signal_due_ = false;
    int error_ = 0;
    std::array<ibv_send_wr, batch> requests_{};
    std::array<ibv_sge, batch> pieces_{};
    // By number, the packets that the device has yet to read.
    std::array<Packet*, max_depth> lent_{};
    // By number, the requests that only their own completion can finish.
    std::bitset<max_depth> awaited_;
};

} // namespace weft::verbs
