// A process that exits takes its queue pairs with it, and any sends that are still in them. So the exit handler waits
// a moment for those of each link to arrive.
#pragma once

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
    void enable(const SendQueue& sends, const ibv_sge& target, const ConnectInfo& peer) noexcept;
    // Must come before the queue pair is destroyed.
    void disable() noexcept;
    void note_sent() noexcept { has_sent_.store(true, std::memory_order_relaxed); }

    // The exit handler. Other threads may still be using the links, or closing them.
    static void run_all() noexcept;

private:
    static bool poll_all() noexcept;
    bool poll() noexcept;

    std::atomic<bool> has_sent_{false};
    bool posted_ = false;
    const SendQueue* sends_ = nullptr;
    ibv_sge target_{};
    uint64_t flush_address_ = 0;
    uint32_t flush_key_ = 0;
    ForkGuard fork_guard_;
};

} // namespace weft::verbs
