// The receiving side of flow control: an endpoint's budgets for what its program has yet to take, the credit that it
// lends out of them, and their growth when nothing else would free a stalled sender.
#pragma once

#include "prov/util/engine/match_queues.hpp"
#include "prov/util/engine/peers.hpp"
#include "prov/util/engine/scheduler.hpp"

namespace weft {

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
    FlowControl(Scheduler& scheduler, Peers& peers, const BudgetLimits& limits) noexcept;

    const Budget& byte_budget() const noexcept { return bytes_.budget; }
    const Budget& message_budget() const noexcept { return messages_.budget; }

    // Whether the sender had the credit for a message with this payload. If not, its link is dropped.
    bool admits(Channel& channel, size_t payload) noexcept {
        return (channel.receiving.message_loan.remaining != 0 &&
                credit_cost(payload) <= channel.receiving.byte_loan.remaining) ||
               reject_overdraft(channel);
    }

    void charge(Channel& channel, size_t payload) noexcept {
        --channel.receiving.message_loan.remaining;
        const size_t cost = credit_cost(payload);
        channel.receiving.byte_loan.remaining -= cost;
        if (channel.receiving.message_loan.is_low() || (cost != 0 && channel.receiving.byte_loan.is_low())) [[unlikely]]
            lend_soon(channel);
    }

    // For a request that is not a whole message.
    void charge_uncounted(Channel& channel, size_t payload) noexcept {
        charge(channel, payload);
        --channel.receiving.count_offset;
    }

    // The credit that a new channel of the peer starts with, and its record once that exists.
    Credit first_loan(const Peer& peer) const noexcept {
        return {bytes_.budget.first_loan(peer.held_bytes), messages_.budget.first_loan(peer.held_messages)};
    }
    void record_loan(Channel& channel, const Credit& loan) noexcept;
    // An early message has no credit, so it is taken only if a first loan would cover it.
    bool has_room_for_early(const Peer& peer, size_t payload) const noexcept {
        const Credit loan = first_loan(peer);
        return loan.messages != 0 && loan.bytes >= credit_cost(payload);
    }

    // Returns what to add to the peer's credit.
    Credit lend(Channel& channel) noexcept;
    void on_stall(Channel& channel, const Credit& left) noexcept;
    // The sender has sent an RTS for what would have gone eagerly if it had had the credit.
    void widen_loan(Channel& channel, uint64_t payload) noexcept;
    void forget(Channel& channel) noexcept;

    // An unexpected message with so many bytes of payload is being kept, or no longer is.
    void hold(Peer& peer, size_t payload) noexcept {
        const size_t cost = credit_cost(payload);
        ++peer.held_messages;
        peer.held_bytes += cost;
        messages_.budget.hold(1);
        bytes_.budget.hold(cost);
    }
    void release(Peer& peer, size_t messages, size_t bytes) noexcept;

    // Credit that went to such a message is not lent again for free.
    static void note_kept(Channel& channel, size_t payload) noexcept {
        ++channel.receiving.message_loan.kept;
        channel.receiving.byte_loan.kept += credit_cost(payload);
    }

    // The payloads of RTSs that are answered before their match. These leave a quarter of the budget to eager messages.
    uint64_t rendezvous_limit() const noexcept { return bytes_.budget.limit() / 4 * 3; }
    bool has_room_for_rendezvous(uint64_t size) const noexcept {
        return bytes_.budget.held() + size <= rendezvous_limit();
    }
    void hold_rendezvous(uint64_t size) noexcept { bytes_.budget.hold(size); }
    void release_rendezvous(uint64_t size) noexcept { bytes_.budget.release(size); }

    // A write with CQ data has added an entry to the receive context's queue. If the program has fallen behind, the
    // write's credit stays held until the entry has been read.
    void hold_until_read(Channel& channel, const RxContext& rx) noexcept;
    // Releases what has been read, and all that was for a queue that has gone.
    void release_read() noexcept;
    void release_unread() noexcept;

    // `unanswered` is the size of the RTSs that there is no room to answer. Returns whether the budget for bytes
    // has grown.
    bool tick(Time now, uint64_t unanswered) noexcept;
    Time next_deadline(uint64_t unanswered) const noexcept;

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
    bool wants_more(const Resource& resource, uint64_t unanswered) const noexcept;
    bool grow(Resource& resource) noexcept;
    void log_limit(Resource& resource) noexcept;

    Scheduler& scheduler_;
    Peers& peers_;
    Resource bytes_;
    Resource messages_;
    std::vector<Unread> unread_;
    // How long the program has polled while senders waited, and taken nothing that would help them.
    Clock::duration stuck_for_{};
    Time last_tick_;
    bool program_is_taking_ = false;
};

} // namespace weft
