// The receiving side of flow control: an endpoint's budgets for what its program has yet to take, the credit that it
// lends out of them, and their growth when nothing else would free a stalled sender.
#pragma once

#include "prov/util/engine/match_queues.hpp"

namespace weft {

class Engine;

struct BudgetLimit {
    uint64_t size;
    // The user has set it, so it never grows.
    bool fixed;
};

struct BudgetLimits {
    // FI_UNEXPECTED_BYTES and FI_UNEXPECTED_MESSAGES.
    static BudgetLimits from_settings() noexcept;

    BudgetLimit bytes;
    BudgetLimit messages;
};

class FlowControl {
public:
    FlowControl(Engine& engine, const BudgetLimits& limits) noexcept;

    // Whether the sender had the credit for a message with this payload. If not, its link is dropped.
    bool admits(Channel& channel, size_t payload) noexcept {
        return (channel.message_loan.remaining != 0 && credit_cost(payload) <= channel.byte_loan.remaining) ||
               reject_overdraft(channel);
    }

    void charge(Channel& channel, size_t payload) noexcept {
        --channel.message_loan.remaining;
        const size_t cost = credit_cost(payload);
        channel.byte_loan.remaining -= cost;
        if (channel.message_loan.is_low() || (cost != 0 && channel.byte_loan.is_low())) [[unlikely]]
            lend_soon(channel);
    }

    // Returns what to add to the peer's credit.
    Credit lend(Channel& channel) noexcept;
    // For a link that skips the handshake.
    void assume_first_loan(Channel& channel) noexcept;
    void on_stall(Channel& channel, const Credit& left) noexcept;
    // The sender has offered a payload that it would have sent at once if it had had the credit.
    void widen_loan(Channel& channel, uint64_t payload) noexcept;
    void forget(Channel& channel) noexcept;

    // An unexpected message with so many bytes of payload is being kept, or no longer is.
    void hold(Channel& channel, size_t payload) noexcept {
        const size_t cost = credit_cost(payload);
        ++channel.peer->held_messages;
        channel.peer->held_bytes += cost;
        messages_.budget.hold(1);
        bytes_.budget.hold(cost);
        ++channel.message_loan.kept;
        channel.byte_loan.kept += cost;
    }
    void release(Peer& peer, size_t messages, size_t bytes) noexcept;

    // The payloads of offers that are pulled before their match. These leave a quarter of the budget to eager messages.
    uint64_t early_pull_limit() const noexcept { return bytes_.budget.limit() / 4 * 3; }
    bool has_room_to_pull(uint64_t size) const noexcept { return bytes_.budget.held() + size <= early_pull_limit(); }
    void hold_pulled(uint64_t size) noexcept { bytes_.budget.hold(size); }
    void release_pulled(uint64_t size) noexcept { bytes_.budget.release(size); }

    // A write with CQ data has added an entry to the receive context's queue. If the program has fallen behind, the write's credit
    // stays held until the entry has been read.
    void hold_until_read(Channel& channel, const RxContext& rx) noexcept;
    // Releases what has been read, and all that was for a queue that has gone.
    void release_read() noexcept;
    void release_unread() noexcept;

    // `waiting_offers` is the size of the offers that there is no room to pull. Returns whether the budget for bytes
    // has grown.
    bool tick(Time now, uint64_t waiting_offers) noexcept;
    Time next_deadline(uint64_t waiting_offers) const noexcept;

private:
    struct Resource {
        Budget budget;
        const char* variable;
        // The memory that one unit takes.
        size_t cost;
        bool may_grow;
        bool limit_logged = false;
        // Stalled channels that wait for room in this budget.
        List<Channel, StalledSenderTag> stalled;
    };

    // Consecutive entries of one peer, the last of which is at `end` in the queue.
    struct UnreadRun {
        Peer* peer;
        uint64_t end;
        size_t count;
    };

    struct Unread {
        const RxContext* rx;
        Fifo<UnreadRun> runs;
    };

    bool reject_overdraft(Channel& channel) noexcept;
    void lend_soon(Channel& channel) noexcept;
    void retry(Channel& channel) noexcept;
    void retry_stalled() noexcept;
    void release_runs(Unread& unread, uint64_t read) noexcept;
    bool wants_more(const Resource& resource, uint64_t waiting_offers) const noexcept;
    bool grow(Resource& resource) noexcept;
    void log_limit(Resource& resource) noexcept;

    Engine& engine_;
    Resource bytes_;
    Resource messages_;
    std::vector<Unread> unread_;
    // How long the program has polled while senders waited, and taken nothing that would help them.
    Clock::duration stuck_for_{};
    Time last_tick_;
    bool program_is_taking_ = false;
};

} // namespace weft
