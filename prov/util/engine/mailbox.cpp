#include "prov/util/engine/mailbox.hpp"

#include "prov/util/base/error.hpp"
#include "prov/util/engine/receiver.hpp"

namespace weft {
namespace {

// Receive::ending, for a multi-receive buffer that is full. Other values are errors.
constexpr int used_up = -1;

void count(const Inbox& inbox, const ReceiveRequest& request, bool succeeded, size_t bytes) noexcept {
    if (inbox.receives && (request.flags & flag_uncounted) == 0 && inbox.receives != request.counter.get())
        inbox.receives->count(succeeded, bytes);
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
    if (envelope.inbox->queue)
        envelope.inbox->queue->push(Mailbox::completion_of(request.context, nullptr, envelope));
}

Receiver& receiver_of(const Arrival& arrival) noexcept {
    return *arrival.envelope.inbox->receiver;
}

} // namespace

void report_unmatched(const Inbox& inbox, const ReceiveRequest& request, const Failure& failure) noexcept {
    if (inbox.queue)
        inbox.queue->push(unmatched_completion(request), failure);
    count(inbox, request, false, 0);
}

Pool<Receive>::Owned Mailbox::make_receive(Inbox& inbox, const ReceiveRequest& request) {
    auto receive = receives_.make_owned();
    static_cast<ReceiveRequest&>(*receive) = request;
    receive->inbox = &inbox;
    receive->plain = inbox.reports_plainly(request.flags) && request.buffers.pieces().size() == 1 &&
                     (request.flags & (FI_MULTI_RECV | flag_deferred)) == 0;
    return receive;
}

void Mailbox::post(Inbox& inbox, const ReceiveRequest& request) {
    if ((request.flags & FI_PEEK) != 0)
        peek(inbox, request);
    else if ((request.flags & FI_CLAIM) != 0)
        claim(inbox, request);
    else if ((request.flags & FI_MULTI_RECV) != 0)
        post_multi(*make_receive(inbox, request).release());
    else
        match_or_post(*make_receive(inbox, request).release());
}

void Mailbox::match_or_post(Receive& receive) noexcept {
    Queues& queue = queues(receive.flags);
    Arrival* arrival = queue.unexpected.find(receive.filter);
    if (!arrival)
        return queue.posted.push(receive);
    queue.unexpected.remove(*arrival);
    receiver_of(*arrival).deliver(*arrival, receive);
}

void Mailbox::post_multi(Receive& whole) noexcept {
    Queues& queue = queues(whole.flags);
    whole.pieces = 0;
    whole.used = 0;
    whole.ending = 0;
    queue.posted.push(whole);
    try {
        // The last piece may take the buffer's record with it.
        for (bool open = true; open;) {
            Arrival* arrival = queue.unexpected.find(whole.filter);
            if (!arrival)
                return;
            Receive& piece = take_piece(whole, arrival->envelope.size);
            open = whole.ending == 0;
            queue.unexpected.remove(*arrival);
            receiver_of(*arrival).deliver(*arrival, piece);
        }
    } catch (const std::bad_alloc&) {
        // Left posted, it would let later messages overtake the waiting one.
        fail_posted(whole, {FI_ENOMEM, "out of memory"});
    }
}

Receive& Mailbox::take_piece(Receive& whole, size_t size) {
    Receive& piece = *make_receive(*whole.inbox, whole).release();
    piece.whole = &whole;
    piece.buffers = whole.buffers.slice(whole.used, size);
    if (piece.buffers.size() == 0)
        piece.buffers.assign(whole.buffers.at(whole.used).data(), 0);
    ++whole.pieces;
    whole.used += piece.buffers.size();
    if (whole.buffers.size() - whole.used < std::max<size_t>(whole.min_space, 1)) {
        queues(whole.flags).posted.remove(whole);
        whole.ending = used_up;
    }
    return piece;
}

void Mailbox::end(Receive& receive, const Envelope& envelope, const Failure* failure) noexcept {
    const Inbox& inbox = *envelope.inbox;
    Receive* released = receive.whole;
    if (released && (--released->pieces != 0 || released->ending == 0))
        released = nullptr;

    Completion completion = completion_of(receive.context, receive.whole ? receive.buffers.start() : nullptr, envelope);
    Failure problem = failure ? *failure : Failure{};
    const size_t room = receive.buffers.size();
    if (failure) {
        completion.entry.len = 0;
    } else if (envelope.size > room) {
        completion.entry.len = room;
        problem = {FI_ETRUNC, "the message is longer than the receive's buffer", envelope.size - room};
    } else if (inbox.source_errors && envelope.peer->entry.address == FI_ADDR_NOTAVAIL) {
        problem = {FI_EADDRNOTAVAIL, envelope.peer->name};
    }

    const bool asked = (receive.flags & FI_COMPLETION) != 0;
    const bool reported = asked || (!inbox.selective && (receive.flags & flag_uncounted) == 0);
    if (inbox.queue && problem.error != 0) {
        inbox.queue->push(completion, problem);
    } else if (inbox.queue && reported) {
        if (released && released->ending == used_up) {
            completion.entry.flags |= FI_MULTI_RECV;
            receives_.free(*std::exchange(released, nullptr));
        }
        inbox.queue->push(completion);
    }
    count(inbox, receive, problem.error == 0 || problem.error == FI_EADDRNOTAVAIL, envelope.size);
    receives_.free(receive);
    if (released)
        release_whole(*released, inbox);
}

void Mailbox::release_whole(Receive& whole, const Inbox& inbox) noexcept {
    if (whole.ending != used_up)
        report_unmatched(inbox, whole, {whole.ending, {}});
    else if (inbox.queue)
        inbox.queue->push({{whole.context, FI_MULTI_RECV, 0, nullptr, 0, 0}, FI_ADDR_NOTAVAIL});
    receives_.free(whole);
}

void Mailbox::peek(Inbox& inbox, const ReceiveRequest& request) {
    UnexpectedQueue& unexpected = queues(request.flags).unexpected;
    Arrival* arrival = unexpected.find(request.filter);
    if (!arrival) {
        if (inbox.queue)
            inbox.queue->push(unmatched_completion(request), {FI_ENOMSG, {}});
        return;
    }
    const bool discard = (request.flags & FI_DISCARD) != 0;
    if (!discard && (request.flags & FI_CLAIM) != 0) {
        claims_.emplace(request.context, arrival);
        arrival->claimed = true;
    }
    report_envelope(request, arrival->envelope);
    if (discard || arrival->claimed)
        unexpected.remove(*arrival);
    if (discard)
        receiver_of(*arrival).discard(*arrival);
}

void Mailbox::claim(Inbox& inbox, const ReceiveRequest& request) {
    const auto claimed = claims_.lower_bound(request.context);
    require(claimed != claims_.end() && claimed->first == request.context, FI_EINVAL,
            "no message was claimed with this context");
    Arrival& arrival = *claimed->second;
    if ((request.flags & FI_DISCARD) != 0) {
        report_envelope(request, arrival.envelope);
        receiver_of(arrival).discard(arrival);
    } else {
        receiver_of(arrival).deliver(arrival, *make_receive(inbox, request).release());
    }
    claims_.erase(claimed);
}

void Mailbox::fail_posted(Receive& receive, const Failure& failure) noexcept {
    queues(receive.flags).posted.remove(receive);
    if ((receive.flags & FI_MULTI_RECV) != 0 && receive.pieces != 0) {
        receive.ending = failure.error;
        return;
    }
    report_unmatched(*receive.inbox, receive, failure);
    receives_.free(receive);
}

bool Mailbox::cancel(void* context) noexcept {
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

void Mailbox::fail_directed(fi_addr_t source, const Failure& failure) noexcept {
    for (Queues& queue : queues_)
        for (Receive& receive : queue.posted.all())
            if (receive.filter.directed() && receive.filter.source == source)
                fail_posted(receive, failure);
}

void Mailbox::fail_all(const Failure& failure) noexcept {
    for (Queues& queue : queues_)
        for (Receive& receive : queue.posted.all())
            fail_posted(receive, failure);
}

void Mailbox::drop_receives() noexcept {
    Inbox nowhere;
    for (Queues& queue : queues_) {
        for (Receive& receive : queue.posted.all()) {
            receive.inbox = &nowhere;
            receive.counter = {};
            fail_posted(receive, {FI_ECANCELED, {}});
        }
    }
}

void Mailbox::purge(const Inbox& inbox) noexcept {
    for (Queues& queue : queues_) {
        for (Arrival& arrival : queue.unexpected.all()) {
            if (arrival.envelope.inbox == &inbox) {
                queue.unexpected.remove(arrival);
                inbox.receiver->discard(arrival);
            }
        }
    }
    std::erase_if(claims_, [&](const auto& claim) {
        const bool ours = claim.second->envelope.inbox == &inbox;
        if (ours)
            inbox.receiver->discard(*claim.second);
        return ours;
    });
}

} // namespace weft
