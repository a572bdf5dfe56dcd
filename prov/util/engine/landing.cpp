// Payloads on their way in: asking for them, and putting their bytes in place.
#include "prov/util/engine/engine.hpp"

namespace weft {
namespace {

// A sender that is polling answers a pull many times faster than this.
constexpr std::chrono::microseconds stall(25);
// A sender that comes back wastes at most one step.
constexpr size_t steal_step = 256 << 10;

List<Inbound>& stream_of(Channel& channel, wire::Stream stream) noexcept {
    return stream == wire::Stream::request ? channel.body : channel.awaiting;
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
    envelope.rx->match_queues->finish(receive, envelope);
}

} // namespace

Pool<Inbound>::Owned Receiver::expect(Channel& channel, Operation& operation) {
    auto inbound = inbounds_.make_owned();
    inbound->channel = &channel;
    inbound->operation = &operation;
    inbound->size = operation.size;
    return inbound;
}

// The offer has been matched. No more is asked for than fits.
void Receiver::request_payload(Inbound& inbound) noexcept {
    Channel& channel = *inbound.channel;
    inbound.size = std::min<uint64_t>(inbound.size, inbound.receive->buffers.size());
    inbound.only_offered = false;
    if (inbound.size == 0) {
        engine_.control(channel, wire::Kind::taken, inbound.offer_id);
        finish_receive(inbound);
        inbounds_.free(inbound);
    } else if (inbound.source && channel.error == 0 &&
               channel.link->fetch(*inbound.source, inbound.receive->buffers.slice(0, inbound.size))) {
        channel.fetching.push_back(inbound);
    } else {
        pull(inbound);
    }
}

void Receiver::pull(Inbound& inbound) noexcept {
    inbound.only_offered = false;
    inbound.channel->awaiting.push_back(inbound);
    engine_.control(*inbound.channel, wire::Kind::pull, inbound.offer_id, inbound.size);
}

void Receiver::on_fetched(Channel& channel, bool succeeded) noexcept {
    Inbound& inbound = channel.fetching.pop_front();
    if (!succeeded)
        return pull(inbound);
    engine_.control(channel, wire::Kind::taken, inbound.offer_id);
    finish_receive(inbound);
    inbounds_.free(inbound);
}

MutableBytes Receiver::rx_buffer(Channel& channel, wire::Stream stream) noexcept {
    const List<Inbound>& list = stream_of(channel, stream);
    if (list.empty())
        return {};
    const Inbound& inbound = list.front();
    const size_t left = inbound.size - inbound.done;
    if (inbound.unexpected)
        return {inbound.unexpected->payload() + inbound.done, left};
    const Buffers* buffers = buffers_of(inbound);
    const MutableBytes run = buffers ? buffers->at(inbound.done) : MutableBytes();
    return run.first(std::min(run.size(), left));
}

void Receiver::on_bulk(Channel& channel, wire::Stream stream, Bytes bytes) noexcept {
    const List<Inbound>& list = stream_of(channel, stream);
    if (list.empty() || bytes.size() > list.front().size - list.front().done)
        return engine_.violation(channel, "it sent data that nobody asked for");
    Inbound& inbound = list.front();
    if (const Buffers* buffers = buffers_of(inbound))
        buffers->scatter(inbound.done, bytes);
    else if (inbound.unexpected)
        Buffers(inbound.unexpected->payload(), inbound.size).scatter(inbound.done, bytes);
    inbound.done += bytes.size();
    channel.stalled_since = {};
    if (inbound.done == inbound.size)
        finish(inbound);
}

void Receiver::finish(Inbound& inbound) noexcept {
    Channel& channel = *inbound.channel;
    channel.received_offset += inbound.operation ? 0 : 1;
    if (inbound.receive)
        finish_receive(inbound);
    else if (inbound.unexpected)
        inbound.unexpected->inbound = nullptr;
    else if (inbound.operation)
        engine_.transmitter().on_answered(channel, *inbound.operation, nullptr);
    if (inbound.wants_ack)
        engine_.owe_ack(channel);
    List<Inbound>::remove(inbound);
    inbounds_.free(inbound);
}

void Receiver::on_abort(Channel& channel, int error) noexcept {
    if (channel.awaiting.empty())
        return engine_.violation(channel, "it ended a reply that nobody asked for");
    Inbound& inbound = channel.awaiting.front();
    if (inbound.receive || inbound.unexpected)
        return engine_.violation(channel, "it withheld a message that it had offered");
    const Explanation text(*channel.peer, describe_access_error(error));
    fail(inbound, {error, text});
}

void Receiver::fail(Inbound& inbound, const Failure& failure) noexcept {
    if (Receive* receive = inbound.receive) {
        const Envelope envelope = receive->envelope;
        envelope.peer->in_table();
        envelope.rx->match_queues->end(*receive, envelope, &failure);
    } else if (UnexpectedMessage* unexpected = inbound.unexpected; unexpected && unexpected->claimed) {
        unexpected->inbound = nullptr;
        unexpected->lost = true;
    } else if (unexpected) {
        unexpected->envelope.rx->match_queues->queues(unexpected->envelope.flags).unexpected.remove(*unexpected);
        release(*unexpected);
    } else if (inbound.operation) {
        engine_.transmitter().on_answered(*inbound.channel, *inbound.operation, &failure);
    }
    unlist(inbound);
    inbounds_.free(inbound);
}

bool Receiver::may_steal(const Channel& channel) noexcept {
    return !channel.awaiting.empty() && channel.awaiting.back().source && channel.awaiting.back().receive;
}

// A stolen payload keeps its place in `awaiting`, with nowhere to land, until the sender aborts or finishes it.
bool Receiver::steal_if_stalled(Channel& channel) noexcept {
    const Time now = Clock::now();
    if (channel.stalled_since == Time())
        channel.stalled_since = now;
    if (now - channel.stalled_since < stall || !channel.controls.empty())
        return false;
    for (Inbound& inbound : channel.awaiting) {
        if (!inbound.source || !inbound.receive)
            continue;
        // A payload that was pulled before its match may be longer than the receive.
        const uint64_t end = std::min<uint64_t>(inbound.size, inbound.receive->buffers.size());
        for (uint64_t at = inbound.done; at < end;) {
            const wire::RmaIov::Segment from = inbound.source->at(at);
            const MutableBytes to = inbound.receive->buffers.at(at);
            const size_t size = std::min({from.len, to.size(), end - at, steal_step});
            if (!channel.link->steal(from, to.first(size))) {
                inbound.source.reset();
                channel.stalled_since = {};
                return false;
            }
            at += size;
        }
        engine_.control(channel, wire::Kind::taken, inbound.offer_id);
        finish_receive(inbound);
        return true;
    }
    return false;
}

bool Receiver::lands_in(Channel& channel, const RxContext& rx) noexcept {
    for (List<Inbound>* list : {&channel.body, &channel.awaiting, &channel.fetching})
        for (const Inbound& inbound : *list)
            if (inbound.receive && inbound.receive->envelope.rx == &rx)
                return true;
    return false;
}

} // namespace weft
