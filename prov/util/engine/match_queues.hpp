// A receive context's queues, and the receive calls' rules: peek, claim, discard, cancel, multi-receive, truncation.
#pragma once

#include "prov/util/base/pool.hpp"
#include "prov/util/engine/match.hpp"

#include <map>

namespace weft {

class MatchQueues;

// Whoever keeps unexpected messages. Both calls consume one that is off its queue.
class UnexpectedOwner {
public:
    virtual void deliver(UnexpectedMessage& message, Receive& receive) noexcept = 0;
    virtual void discard(UnexpectedMessage& message) noexcept = 0;

protected:
    ~UnexpectedOwner() = default;
};

// Where messages to one receive context of one engine are matched and reported. Any queue or counter may be null.
struct RxContext {
    // Several receive contexts have the same match queues when they share a receive context.
    MatchQueues* match_queues = nullptr;
    // Null for the shared context itself, which takes receives but no messages.
    UnexpectedOwner* owner = nullptr;
    CompletionQueue* queue = nullptr;
    Counter* receives = nullptr;
    Counter* remote_reads = nullptr;
    Counter* remote_writes = nullptr;
    bool shared = false;
    bool selective = false;
    bool source_errors = false;
    // Its connection has ended, so a receive that finds no message is cancelled.
    bool ended = false;

    // Whether a receive with these flags, posted here, would be plain.
    bool reports_plainly(uint64_t flags) const noexcept {
        return queue && owner && !receives && !source_errors && !shared && (!selective || (flags & FI_COMPLETION) != 0);
    }
};

class MatchQueues {
public:
    struct Queues {
        PostedQueue posted;
        UnexpectedQueue unexpected;
    };

    // The last FI_PEEK, if it found nothing. The rest is SnapshotTaker's.
    struct MissedPeek {
        Filter filter{};
        uint64_t flags = 0;
        bool repeated = false;
        SeenAt since = 0;
        SeenAt last = 0;
    };

    MatchQueues() = default;
    MatchQueues(const MatchQueues&) = delete;
    MatchQueues& operator=(const MatchQueues&) = delete;
    // Every receive context must have been purged.
    ~MatchQueues() { drop_receives(); }

    Queues& queues(uint64_t flags) noexcept { return queues_[(flags & FI_TAGGED) != 0 ? 1 : 0]; }
    MissedPeek& missed_peek() noexcept { return missed_peek_; }

    // The common case, which needs no ReceiveRequest and no allocation. Returns false, having done nothing, otherwise.
    [[gnu::always_inline]] bool try_post(RxContext& rx, void* buffer, size_t size, const Filter& filter, uint64_t flags,
                                         void* context, bool plain) noexcept {
        if (!receives_.has_spare()) [[unlikely]]
            return false;
        Queues& queue = queues(flags);
        Receive& receive = receives_.make();
        receive.filter = filter;
        receive.flags = flags;
        receive.context = context;
        receive.buffers.assign(buffer, size);
        receive.rx = &rx;
        receive.plain = plain;
        if (queue.unexpected.empty()) [[likely]]
            queue.posted.push(receive);
        else
            match_or_post(receive);
        return true;
    }

    void post(RxContext& rx, const ReceiveRequest& request);
    bool cancel(void* context) noexcept;
    void fail_directed(fi_addr_t source, const Failure& failure) noexcept;
    void fail_all(const Failure& failure) noexcept;
    // All, or those that were posted through one context.
    void drop_receives(const RxContext* only = nullptr) noexcept;
    // For a context that has been given a counter.
    void make_none_plain() noexcept;
    // Drops the unexpected messages that came through an receive context.
    void purge(const RxContext& rx) noexcept;

    // Takes a posted receive, or a piece of it, for a message. If it throws, nothing has changed.
    Receive& take(Receive& posted, size_t size) {
        if ((posted.flags & FI_MULTI_RECV) != 0) [[unlikely]]
            return take_piece(posted, size);
        queues(posted.flags).posted.remove(posted);
        return posted;
    }

    // The message has landed. Frees the receive.
    void finish(Receive& receive, const Envelope& envelope) noexcept {
        if (receive.plain && envelope.size <= receive.buffers.size())
            finish_plain(receive, envelope);
        else
            end(receive, envelope, nullptr);
    }

    [[gnu::always_inline]] void finish_plain(Receive& receive, const Envelope& envelope) noexcept {
        envelope.rx->queue->push(completion_of(receive.context, nullptr, envelope));
        receives_.free(receive);
    }

    // Ends a matched receive in any way. Frees it.
    void end(Receive& receive, const Envelope& envelope, const Failure* failure) noexcept;

    [[gnu::always_inline]] static Completion completion_of(void* context, void* buffer,
                                                           const Envelope& envelope) noexcept {
        return {{context, FI_RECV | envelope.flags, envelope.size, buffer, envelope.data, envelope.tag},
                envelope.peer->entry.user_id};
    }

private:
    Pool<Receive>::Owned make_receive(RxContext& rx, const ReceiveRequest& request);
    void match_or_post(Receive& receive) noexcept;
    void post_multi(Receive& whole) noexcept;
    Receive& take_piece(Receive& whole, size_t size);
    void release_whole(Receive& whole, const RxContext& rx) noexcept;
    void peek(RxContext& rx, const ReceiveRequest& request);
    void claim(RxContext& rx, const ReceiveRequest& request);
    void fail_posted(Receive& receive, const Failure& failure) noexcept;

    Pool<Receive> receives_;
    std::array<Queues, 2> queues_;
    // By context alone: Open MPI passes no true address or tag with FI_CLAIM.
    std::multimap<void*, UnexpectedMessage*> claims_;
    MissedPeek missed_peek_;
};

// Tells the program that a receive ended without a message.
void report_unmatched(const RxContext& rx, const ReceiveRequest& request, const Failure& failure) noexcept;

} // namespace weft
