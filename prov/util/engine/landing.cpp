// Payloads on their way in: asking for them, and putting their bytes in place.
#include "prov/util/engine/engine.hpp"

namespace weft {
namespace {

// A sender that is polling answers a pull many times faster than this.
constexpr std::chrono::microseconds stall(25);
// A sender that comes back wastes at most one step.
constexpr size_t steal_step = 256 << 10;

List<Inbound>& stream_of(Session& session, wire::Stream stream) noexcept {
    return stream == wire::Stream::request ? session.body : session.awaiting;
}

const Buffers* buffers_of(const Inbound& inbound) noexcept {
    if (inbound.receive)
        return &inbound.receive->buffers;
    return inbound.operation ? &inbound.operation->local : nullptr;
}

void finish_receive(Inbound& inbound) noexcept {
    Receive& receive = *std::exchange(inbound.receive, nullptr);
    const Envelope envelope = receive.envelope;
    envelope.peer->in_table();
    envelope.inbox->mailbox->finish(receive, envelope);
}

} // namespace

Pool<Inbound>::Owned Receiver::expect(Session& session, Operation& operation) {
    auto inbound = inbounds_.make_owned();
    inbound->session = &session;
    inbound->operation = &operation;
    inbound->size = operation.size;
    return inbound;
}

// The offer has been matched. No more is asked for than fits.
void Receiver::request_payload(Inbound& inbound) noexcept {
    Session& session = *inbound.session;
    inbound.size = std::min<uint64_t>(inbound.size, inbound.receive->buffers.size());
    inbound.only_offered = false;
    if (inbound.size == 0) {
        engine_.control(session, wire::Kind::taken, inbound.offer_id);
        finish_receive(inbound);
        inbounds_.free(inbound);
    } else if (inbound.exposed && session.error == 0 &&
               session.link->fetch(*inbound.exposed, inbound.receive->buffers.slice(0, inbound.size))) {
        session.fetching.push_back(inbound);
    } else {
        pull(inbound);
    }
}

void Receiver::pull(Inbound& inbound) noexcept {
    inbound.only_offered = false;
    inbound.session->awaiting.push_back(inbound);
    engine_.control(*inbound.session, wire::Kind::pull, inbound.offer_id, inbound.size);
}

void Receiver::on_fetched(Session& session, bool succeeded) noexcept {
    Inbound& inbound = session.fetching.pop_front();
    if (!succeeded)
        return pull(inbound);
    engine_.control(session, wire::Kind::taken, inbound.offer_id);
    finish_receive(inbound);
    inbounds_.free(inbound);
}

MutableBytes Receiver::landing(Session& session, wire::Stream stream) noexcept {
    const List<Inbound>& list = stream_of(session, stream);
    if (list.empty())
        return {};
    const Inbound& inbound = list.front();
    const size_t left = inbound.size - inbound.done;
    if (inbound.arrival)
        return {inbound.arrival->payload() + inbound.done, left};
    const Buffers* buffers = buffers_of(inbound);
    const MutableBytes run = buffers ? buffers->at(inbound.done) : MutableBytes();
    return run.first(std::min(run.size(), left));
}

void Receiver::on_bulk(Session& session, wire::Stream stream, Bytes bytes) noexcept {
    const List<Inbound>& list = stream_of(session, stream);
    if (list.empty() || bytes.size() > list.front().size - list.front().done)
        return engine_.violation(session, "it sent data that nobody asked for");
    Inbound& inbound = list.front();
    if (const Buffers* buffers = buffers_of(inbound))
        buffers->scatter(inbound.done, bytes);
    else if (inbound.arrival)
        Buffers(inbound.arrival->payload(), inbound.size).scatter(inbound.done, bytes);
    inbound.done += bytes.size();
    session.stalled_since = {};
    if (inbound.done == inbound.size)
        finish(inbound);
}

void Receiver::finish(Inbound& inbound) noexcept {
    Session& session = *inbound.session;
    session.received_offset += inbound.operation ? 0 : 1;
    if (inbound.receive)
        finish_receive(inbound);
    else if (inbound.arrival)
        inbound.arrival->inbound = nullptr;
    else if (inbound.operation)
        engine_.transmitter().on_answered(session, *inbound.operation, nullptr);
    if (inbound.wants_ack)
        engine_.owe_ack(session);
    List<Inbound>::remove(inbound);
    inbounds_.free(inbound);
}

void Receiver::on_abort(Session& session, int error) noexcept {
    if (session.awaiting.empty())
        return engine_.violation(session, "it ended a reply that nobody asked for");
    Inbound& inbound = session.awaiting.front();
    if (inbound.receive || inbound.arrival)
        return engine_.violation(session, "it withheld a message that it had offered");
    const Explanation text(*session.peer, describe_access_error(error));
    fail(inbound, {error, text});
}

void Receiver::fail(Inbound& inbound, const Failure& failure) noexcept {
    if (Receive* receive = inbound.receive) {
        const Envelope envelope = receive->envelope;
        envelope.peer->in_table();
        envelope.inbox->mailbox->end(*receive, envelope, &failure);
    } else if (Arrival* arrival = inbound.arrival; arrival && arrival->claimed) {
        arrival->inbound = nullptr;
        arrival->lost = true;
    } else if (arrival) {
        arrival->envelope.inbox->mailbox->queues(arrival->envelope.flags).unexpected.remove(*arrival);
        release(*arrival);
    } else if (inbound.operation) {
        engine_.transmitter().on_answered(*inbound.session, *inbound.operation, &failure);
    }
    unlist(inbound);
    inbounds_.free(inbound);
}

bool Receiver::may_steal(const Session& session) noexcept {
    return !session.awaiting.empty() && session.awaiting.back().exposed && session.awaiting.back().receive;
}

// A stolen payload keeps its place in `awaiting`, with nowhere to land, until the sender aborts or finishes it.
bool Receiver::steal_if_stalled(Session& session) noexcept {
    const Time now = Clock::now();
    if (session.stalled_since == Time())
        session.stalled_since = now;
    if (now - session.stalled_since < stall || !session.controls.empty())
        return false;
    for (Inbound& inbound : session.awaiting) {
        if (!inbound.exposed || !inbound.receive)
            continue;
        // A payload that was pulled before its match may be longer than the receive.
        const uint64_t end = std::min<uint64_t>(inbound.size, inbound.receive->buffers.size());
        for (uint64_t at = inbound.done; at < end;) {
            const wire::Terms::Term from = inbound.exposed->at(at);
            const MutableBytes to = inbound.receive->buffers.at(at);
            const size_t size = std::min({from.len, to.size(), end - at, steal_step});
            if (!session.link->steal(from, to.first(size))) {
                inbound.exposed.reset();
                session.stalled_since = {};
                return false;
            }
            at += size;
        }
        engine_.control(session, wire::Kind::taken, inbound.offer_id);
        finish_receive(inbound);
        return true;
    }
    return false;
}

bool Receiver::lands_in(Session& session, const Inbox& inbox) noexcept {
    for (List<Inbound>* list : {&session.body, &session.awaiting, &session.fetching})
        for (const Inbound& inbound : *list)
            if (inbound.receive && inbound.receive->envelope.inbox == &inbox)
                return true;
    return false;
}

} // namespace weft
