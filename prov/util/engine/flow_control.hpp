// The receiving side of flow control: an endpoint's budgets for what its program has yet to take, the credit that it
// lends out of them, and their growth when nothing else would free a stalled sender.
#pragma once

#include "prov/util/engine/mailbox.hpp"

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
    bool admits(Session& session, size_t payload) noexcept {
        return (session.message_loan.remaining != 0 && credit_cost(payload) <= session.byte_loan.remaining) ||
               reject_overdraft(session);
    }

    void charge(Session& session, size_t payload) noexcept {
        --session.message_loan.remaining;
        const size_t cost = credit_cost(payload);
        session.byte_loan.remaining -= cost;
        if (session.message_loan.is_low() || (cost != 0 && session.byte_loan.is_low())) [[unlikely]]
            lend_soon(session);
    }

    // Returns what to add to the peer's credit.
    Credit lend(Session& session) noexcept;
    // For a link that skips the handshake.
    void assume_first_loan(Session& session) noexcept;
    void on_stall(Session& session, const Credit& left) noexcept;
    // The sender has offered a payload that it would have sent at once if it had had the credit.
    void widen_loan(Session& session, uint64_t payload) noexcept;
    void forget(Session& session) noexcept;

    // An unexpected message with so many bytes of payload is being kept, or no longer is.
    void hold(Session& session, size_t payload) noexcept {
        const size_t cost = credit_cost(payload);
        ++session.peer->held_messages;
        session.peer->held_bytes += cost;
        messages_.budget.hold(1);
        bytes_.budget.hold(cost);
        ++session.message_loan.kept;
        session.byte_loan.kept += cost;
    }
    void release(Peer& peer, size_t messages, size_t bytes) noexcept;

    // The payloads of offers that are pulled before their match. These leave a quarter of the budget to eager messages.
    uint64_t early_pull_limit() const noexcept { return bytes_.budget.limit() / 4 * 3; }
    bool has_room_to_pull(uint64_t size) const noexcept { return bytes_.budget.held() + size <= early_pull_limit(); }
    void hold_pulled(uint64_t size) noexcept { bytes_.budget.hold(size); }
    void release_pulled(uint64_t size) noexcept { bytes_.budget.release(size); }

    // A write with CQ data has added an entry to the inbox's queue. If the program has fallen behind, the write's credit
    // stays held until the entry has been read.
    void hold_until_read(Session& session, const Inbox& inbox) noexcept;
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
        // Stalled sessions that wait for room in this budget.
        List<Session, StalledSenderTag> stalled;
    };

    // Consecutive entries of one peer, the last of which is at `end` in the queue.
    struct UnreadRun {
        Peer* peer;
        uint64_t end;
        size_t count;
    };

    struct Unread {
        const Inbox* inbox;
        Fifo<UnreadRun> runs;
    };

    bool reject_overdraft(Session& session) noexcept;
    void lend_soon(Session& session) noexcept;
    void retry(Session& session) noexcept;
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
