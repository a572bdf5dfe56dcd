// A process that exits takes its queue pairs with it, and any sends that are still in them. So the exit handler waits
// for those of each rail to arrive.
#pragma once

#include "prov/util/net/sockaddr.hpp"
#include "prov/verbs/send_queue.hpp"
#include "prov/verbs/wire.hpp"

namespace weft::verbs {

class ExitFlush : public ListNode<ExitFlush> {
public:
    ExitFlush() = default;
    ExitFlush(const ExitFlush&) = delete;
    ExitFlush& operator=(const ExitFlush&) = delete;
    ~ExitFlush() { disable(); }

    // `target` is a registered byte, into which the peer's flush word can be read.
    void enable(rdma_cm_id& id, const SendQueue& sends, const ibv_sge& target, const ConnectInfo& peer) noexcept;
    // Must come before the queue pair is destroyed.
    void disable() noexcept;
    // Whether the peer may lack anything that it needs.
    void set_pending(bool pending) noexcept { pending_.store(pending, std::memory_order_relaxed); }

    // Waits until FI_PEER_TIMEOUT_MS after `start` at most. Other threads may still be using the rails, or closing
    // them.
    static void run_all(Time start) noexcept;

private:
    enum class Outcome : uint8_t { settled, waiting, failed };

    static bool poll_all(Time start) noexcept;
    Outcome poll() noexcept;

    std::atomic<bool> pending_{false};
    Time posted_at_;
    milliseconds timeout_{};
    rdma_cm_id* id_ = nullptr;
    const SendQueue* sends_ = nullptr;
    ibv_sge target_{};
    uint64_t flush_address_ = 0;
    uint32_t flush_key_ = 0;
    ForkGuard fork_guard_;
};

// The notice of an endpoint that has closed, or of a process that is ending.
void report_lost_sends(const SockAddr& peer, const char* cause) noexcept;

} // namespace weft::verbs
