// The life of the program's sends, RMA and atomics: how each is accepted, what it waits for, and how it ends.
#pragma once

#include "prov/util/base/pool.hpp"
#include "prov/util/engine/stager.hpp"

namespace weft {

class Transmitter {
public:
    Transmitter(Scheduler& scheduler, Stager& stager) noexcept : scheduler_(scheduler), stager_(stager) {}

    // Puts a request at the end of its peer's queue. It may still refer to memory that the caller will reuse.
    Operation& enqueue(Peer& peer, TxContext& tx, const Request& request);
    // Copies that memory, or the payload of an early message.
    void keep_copy(Operation& operation);
    // For a fenced atomic that may now start.
    void gather_operands_again(Operation& operation);
    // Takes a queued request back, unreported.
    void withdraw(Peer& peer, Operation& operation) noexcept;
    // Only a request of which nothing has been sent can be cancelled.
    bool cancel(Peer& peer, const TxContext& tx, void* context) noexcept;

    // Whether track() can do without the heap.
    bool has_spare() const noexcept { return operations_.has_spare(); }
    // For a send or write that has been committed without an Operation, and must wait to complete.
    void track(Channel& channel, TxContext& tx, bool wants_ack, uint64_t flags, void* context, size_t size) noexcept;
    // The same for an atomic that fetches.
    void track_fetch(Channel& channel, TxContext& tx, const SimpleAtomic& atomic) noexcept;

    // The one place where an operation changes its state, and with that its list.
    static void move_to(Channel& channel, Operation& operation, Operation::State state) noexcept;
    // The operation's last byte has been committed.
    void on_written(Channel& channel, Operation& operation) noexcept;
    // Reports it and frees it. `failure` is null for success.
    void complete(Channel& channel, Operation& operation, const Failure* failure = nullptr) noexcept;
    // The same for an operation whose record the protocol still needs. Its buffers are the program's again.
    static void report_early(Operation& operation, const Failure* failure) noexcept;
    // Returns whether there were any.
    bool complete_departed(Channel& channel) noexcept;

    // A message may be the answer to a send, which must then be reported first. So this comes before it is matched.
    [[gnu::always_inline]] void on_piggybacked_ack(Channel& channel, uint32_t count) noexcept {
        if (count != 0 && count != channel.sending.acks_seen)
            on_acknowledged(channel, count);
    }

    void on_acknowledged(Channel& channel, uint32_t count) noexcept;
    void on_rejected(Channel& channel, uint32_t number, int error) noexcept;
    void on_cts(Channel& channel, uint64_t id, uint64_t size) noexcept;
    void on_fin(Channel& channel, uint64_t id) noexcept;
    // The peer has the early copies of the messages up to this number.
    void on_early_ack(Peer& peer, uint32_t number) noexcept;
    void on_accessed(Channel& channel) noexcept;
    // They go back to the head of the queue, and the target's engine will say what is wrong.
    void on_accesses_undone(Channel& channel) noexcept;

    // Stream::reply, which answers reads and fetching atomics.
    MutableBytes reply_buffer(Channel& channel) noexcept;
    void on_reply(Channel& channel, Bytes bytes) noexcept;
    void on_reply_aborted(Channel& channel, int error) noexcept;

    // Ends all that has started on a channel. Returns how far the requests go that had succeeded.
    wire::DeliveryCounts abandon(Channel& channel, const Failure& failure) noexcept;
    // Reports them as failed and gives their buffers back, but keeps their records, since the channel may yet go on.
    void fail_in_place(Channel& channel, const Failure& failure) noexcept;
    // Those of which nothing has been written, and the one at the head if its channel has gone.
    void fail_queued(Peer& peer, const Failure& failure) noexcept;
    void fail_started_request(Peer& peer, const Failure& failure) noexcept;
    // For closing a transmit context. The second returns false if the channel still uses that context's buffers.
    void drop_queued(Peer& peer, const TxContext& tx) noexcept;
    static bool disown(Channel& channel, const TxContext& tx) noexcept;

private:
    Operation& make_written(TxContext& tx, uint64_t flags, void* context, size_t size) noexcept;
    void copy_payload(Operation& operation);
    void on_staged_reply(Channel& channel, Operation& operation, Bytes bytes) noexcept;
    void complete_request(Peer& peer, Operation& operation, const Failure* failure) noexcept;

    Scheduler& scheduler_;
    Stager& stager_;
    Pool<Operation> operations_;
    // An atomic's operands, gathered while it is being submitted.
    std::array<std::byte, 2 * limits::atomic_size> operands_; // NOLINT(*-member-init)
};

} // namespace weft
