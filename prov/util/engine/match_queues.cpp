#include "prov/util/engine/match_queues.hpp"

#include "prov/util/base/error.hpp"

namespace weft {
namespace {

using Lending = Receive::Lending;

void count(const RxContext& rx, const ReceiveRequest& request, bool succeeded, size_t bytes) noexcept {
    if (rx.receives && (request.flags & flag_uncounted) == 0 && rx.receives != request.counter.get())
        rx.receives->count(succeeded, bytes);
    if (request.counter)
        request.counter->count(succeeded, bytes);
}

Completion unmatched_completion(const ReceiveRequest& request) noexcept {
    const uint64_t flags = FI_RECV | (request.flags & (FI_MSG | FI_TAGGED | FI_MULTI_RECV));
    return {{request.context, flags, 0, nullptr, 0, request.filter.tag}, FI_ADDR_NOTAVAIL};
}

// A peek or a discard: the program learns of the message, and gets no data.
void report_envelope(const ReceiveRequest& request, const Envelope& envelope) noexcept {
    envelope.peer->in_table();
    if (envelope.rx->queue)
        envelope.rx->queue->push(MatchQueues::completion_of(request.context, nullptr, envelope));
}

UnexpectedOwner& owner_of(const UnexpectedMessage& unexpected) noexcept {
    return *unexpected.envelope.rx->owner;
}

} // namespace

void report_unmatched(const RxContext& rx, const ReceiveRequest& request, const Failure& failure) noexcept {
    if (rx.queue)
        rx.queue->push(unmatched_completion(request), failure);
    count(rx, request, false, 0);
}

Pool<Receive>::Owned MatchQueues::make_receive(RxContext& rx, const ReceiveRequest& request) {
    auto receive = receives_.make_owned();
    static_cast<ReceiveRequest&>(*receive) = request;
    receive->rx = &rx;
    receive->plain = rx.reports_plainly(request.flags) && request.buffers.pieces().size() == 1 &&
                     !request.buffers.on_gpu() && (request.flags & (FI_MULTI_RECV | flag_deferred)) == 0;
    return receive;
}

void MatchQueues::post(RxContext& rx, const ReceiveRequest& request) {
    if ((request.flags & FI_PEEK) != 0)
        peek(rx, request);
    else if ((request.flags & FI_CLAIM) != 0)
        claim(rx, request);
    else if ((request.flags & FI_MULTI_RECV) != 0)
        post_multi(*make_receive(rx, request).release());
    else
        match_or_post(*make_receive(rx, request).release());
}

void MatchQueues::match_or_post(Receive& receive) noexcept {
    Queues& queue = queues(receive.flags);
    UnexpectedMessage* unexpected = queue.unexpected.find(receive.filter);
    if (!unexpected)
        return queue.posted.push(receive);
    queue.unexpected.remove(*unexpected);
    owner_of(*unexpected).deliver(*unexpected, receive);
}

void MatchQueues::post_multi(Receive& whole) noexcept {
    Queues& queue = queues(whole.flags);
    whole.pieces = 0;
    whole.used = 0;
    whole.lending = Lending::open;
    queue.posted.push(whole);
    try {
        // The last piece may take the buffer's record with it.
        for (bool open = true; open;) {
            UnexpectedMessage* unexpected = queue.unexpected.find(whole.filter);
            if (!unexpected)
                return;
            Receive& piece = take_piece(whole, unexpected->envelope.size);
            open = whole.lending == Lending::open;
            queue.unexpected.remove(*unexpected);
            owner_of(*unexpected).deliver(*unexpected, piece);
        }
    } catch (const std::bad_alloc&) {
        // Left posted, it would let later messages overtake the waiting one.
        fail_posted(whole, {FI_ENOMEM, "out of memory"});
    }
}

Receive& MatchQueues::take_piece(Receive& whole, size_t size) {
    Receive& piece = *make_receive(*whole.rx, whole).release();
    piece.whole = &whole;
    piece.buffers = whole.buffers.slice(whole.used, size);
    if (piece.buffers.size() == 0)
        piece.buffers.assign(whole.buffers.at(whole.used).data(), 0);
    ++whole.pieces;
    whole.used += piece.buffers.size();
    if (whole.buffers.size() - whole.used < std::max<size_t>(whole.min_space, 1)) {
        queues(whole.flags).posted.remove(whole);
        whole.lending = Lending::used_up;
    }
    return piece;
}

void MatchQueues::end(Receive& receive, const Envelope& envelope, const Failure* failure) noexcept {
    const RxContext& rx = *envelope.rx;
    Receive* released = receive.whole;
    if (released && (--released->pieces != 0 || released->lending == Lending::open))
        released = nullptr;

    Completion completion = completion_of(receive.context, receive.whole ? receive.buffers.start() : nullptr, envelope);
    Failure problem = failure ? *failure : Failure{};
    const size_t room = receive.buffers.size();
    if (failure) {
        completion.entry.len = 0;
    } else if (envelope.size > room) {
        completion.entry.len = room;
        problem = {FI_ETRUNC, "the message is longer than the receive's buffer", envelope.size - room};
    } else if (rx.source_errors && envelope.peer->entry.address == FI_ADDR_NOTAVAIL) {
        problem = {FI_EADDRNOTAVAIL, envelope.peer->name};
    }

    const bool asked = (receive.flags & FI_COMPLETION) != 0;
    const bool reported = asked || (!rx.selective && (receive.flags & flag_uncounted) == 0);
    if (rx.queue && problem.error != 0) {
        rx.queue->push(completion, problem);
    } else if (rx.queue && reported) {
        if (released && released->lending == Lending::used_up) {
            completion.entry.flags |= FI_MULTI_RECV;
            receives_.free(*std::exchange(released, nullptr));
        }
        rx.queue->push(completion);
    }
    count(rx, receive, problem.error == 0 || problem.error == FI_EADDRNOTAVAIL, envelope.size);
    receives_.free(receive);
    if (released)
        release_whole(*released, rx);
}

void MatchQueues::release_whole(Receive& whole, const RxContext& rx) noexcept {
    if (whole.lending == Lending::failed)
        report_unmatched(rx, whole, {whole.error, {}});
    else if (rx.queue)
        rx.queue->push({{whole.context, FI_MULTI_RECV, 0, nullptr, 0, 0}, FI_ADDR_NOTAVAIL});
    receives_.free(whole);
}

void MatchQueues::peek(RxContext& rx, const ReceiveRequest& request) {
    UnexpectedQueue& queue = queues(request.flags).unexpected;
    UnexpectedMessage* unexpected = queue.find(request.filter);
    if (unexpected || request.filter.tag != missed_peek_.filter.tag ||
        request.filter.source != missed_peek_.filter.source)
        missed_peek_ = {request.filter, request.flags};
    if (!unexpected) {
        missed_peek_.flags = request.flags;
        missed_peek_.filter.ignore = request.filter.ignore;
        missed_peek_.repeated = true;
        if (rx.queue)
            rx.queue->push(unmatched_completion(request), {FI_ENOMSG, {}});
        return;
    }
    const bool discard = (request.flags & FI_DISCARD) != 0;
    if (!discard && (request.flags & FI_CLAIM) != 0) {
        claims_.emplace(request.context, unexpected);
        unexpected->claimed = true;
    }
    report_envelope(request, unexpected->envelope);
    if (discard || unexpected->claimed)
        queue.remove(*unexpected);
    if (discard)
        owner_of(*unexpected).discard(*unexpected);
}

void MatchQueues::claim(RxContext& rx, const ReceiveRequest& request) {
    const auto claimed = claims_.lower_bound(request.context);
    require(claimed != claims_.end() && claimed->first == request.context, FI_EINVAL,
            "no message was claimed with this context");
    UnexpectedMessage& unexpected = *claimed->second;
    if ((request.flags & FI_DISCARD) != 0) {
        report_envelope(request, unexpected.envelope);
        owner_of(unexpected).discard(unexpected);
    } else {
        owner_of(unexpected).deliver(unexpected, *make_receive(rx, request).release());
    }
    claims_.erase(claimed);
}

void MatchQueues::fail_posted(Receive& receive, const Failure& failure) noexcept {
    queues(receive.flags).posted.remove(receive);
    if ((receive.flags & FI_MULTI_RECV) != 0 && receive.pieces != 0) {
        receive.lending = Lending::failed;
        receive.error = failure.error;
        return;
    }
    report_unmatched(*receive.rx, receive, failure);
    receives_.free(receive);
}

bool MatchQueues::cancel(void* context) noexcept {
    for (Queues& queue : queues_) {
        for (Receive& receive : queue.posted.all()) {
            if (receive.context == context) {
                fail_posted(receive, {FI_ECANCELED, {}});
                return true;
            }
        }
    }
    return false;
}

void MatchQueues::fail_directed(fi_addr_t source, const Failure& failure) noexcept {
    for (Queues& queue : queues_)
        for (Receive& receive : queue.posted.all())
            if (receive.filter.directed() && receive.filter.source == source)
                fail_posted(receive, failure);
}

void MatchQueues::fail_all(const Failure& failure) noexcept {
    for (Queues& queue : queues_)
        for (Receive& receive : queue.posted.all())
            fail_posted(receive, failure);
}

void MatchQueues::make_none_plain() noexcept {
    for (Queues& queue : queues_)
        for (Receive& receive : queue.posted.all())
            receive.plain = false;
}

void MatchQueues::drop_receives(const RxContext* only) noexcept {
    RxContext nowhere;
    for (Queues& queue : queues_) {
        for (Receive& receive : queue.posted.all()) {
            if (only && receive.rx != only)
                continue;
            receive.rx = &nowhere;
            receive.counter = {};
            fail_posted(receive, {FI_ECANCELED, {}});
        }
    }
}

void MatchQueues::purge(const RxContext& rx) noexcept {
    for (Queues& queue : queues_) {
        for (UnexpectedMessage& unexpected : queue.unexpected.all()) {
            if (unexpected.envelope.rx == &rx) {
                queue.unexpected.remove(unexpected);
                rx.owner->discard(unexpected);
            }
        }
    }
    std::erase_if(claims_, [&](const auto& claim) {
        const bool ours = claim.second->envelope.rx == &rx;
        if (ours)
            rx.owner->discard(*claim.second);
        return ours;
    });
}

} // namespace weft
