#include "prov/util/engine/receiver.hpp"
#include "src/log.hpp"

namespace weft {
namespace {

Receive* find_receive(const Envelope& envelope) noexcept {
    return envelope.rx->match_queues->queues(envelope.flags).posted.find(envelope.tag, envelope.peer->entry.address);
}

Receive* take_receive(const Envelope& envelope) {
    Receive* posted = find_receive(envelope);
    return posted ? &envelope.rx->match_queues->take(*posted, envelope.size) : nullptr;
}

} // namespace

class Receiver::RepeatCheck {
public:
    RepeatCheck(DuplicateFilter& filter, const Channel& channel, const wire::Header& header)
        : entry_((header.flags & wire::repeated) != 0 ? &filter.of(channel.sender_id()) : nullptr),
          number_(header.extra) {}

    bool is_duplicate() const noexcept { return entry_ && entry_->has_seen(number_); }

    void note(Channel& channel, uint64_t size) const noexcept {
        if (is_duplicate())
            --channel.receiving.messages_granted;
        else
            channel.receiving.message_bytes += size;
        if (entry_)
            entry_->note(number_, false);
    }

private:
    DuplicateFilter::Entry* entry_;
    uint32_t number_;
};

inline Envelope Receiver::open(Peer& peer, const wire::Message& message, uint64_t size) {
    peer.in_table();
    return {&peer, &contexts_.rx(message.header.context), message.tag, message.data,
            size,  completion_flags(message.header.flags)};
}

inline void Receiver::land(Receive& receive, const Envelope& envelope, Bytes payload) noexcept {
    if (!receive.buffers.on_gpu()) [[likely]] {
        receive.buffers.scatter(0, payload);
    } else if (const CopyFailure copy = stager_.scatter(receive.buffers, 0, payload)) {
        const Failure failure = copy.describe();
        return envelope.rx->match_queues->end(receive, envelope, &failure);
    }
    envelope.rx->match_queues->finish(receive, envelope);
}

inline bool Receiver::match_whole(const Envelope& envelope, Bytes payload) {
    Receive* receive = take_receive(envelope);
    if (receive)
        land(*receive, envelope, payload);
    else
        copy_bytes(store_.keep(envelope, payload.size()).payload(), payload.data(), payload.size());
    return receive != nullptr;
}

bool Receiver::match_announced(Channel& channel, const wire::Message& message, Payload& payload, size_t room) {
    const Envelope envelope = open(*channel.peer, message, payload.size);
    if (Receive* receive = take_receive(envelope)) {
        receive->envelope = envelope;
        payload.target = receive;
        return true;
    }
    UnexpectedMessage& unexpected = store_.keep(envelope, room);
    unexpected.pending = &payload;
    payload.target = &unexpected;
    FlowControl::note_kept(channel, room);
    return false;
}

bool Receiver::is_long_and_unexpected(const Channel& channel, Bytes frame) noexcept {
    wire::Message message{};
    return take(frame, message) && message.header.kind == wire::Kind::long_message && message.header.context == 0 &&
           !find_receive(open(*channel.peer, message, 0));
}

void Receiver::on_message(Channel& channel, const wire::Message& message, Bytes payload) {
    if (!flow_.admits(channel, payload.size()))
        return;
    const RepeatCheck repeat(duplicates_, channel, message.header);
    if (!repeat.is_duplicate() && !match_whole(open(*channel.peer, message, payload.size()), payload))
        FlowControl::note_kept(channel, payload.size());
    repeat.note(channel, payload.size());
    flow_.charge(channel, payload.size());
    if ((message.header.flags & wire::wants_ack) != 0)
        scheduler_.owe_ack(channel);
}

void Receiver::on_long_message(Channel& channel, const wire::LongMessage& message) {
    if (message.size == 0)
        return scheduler_.violation(channel, "it sent a long message of no length");
    if (!flow_.admits(channel, message.size))
        return;
    const RepeatCheck repeat(duplicates_, channel, message.message.header);
    auto payload = payloads_.make(channel, message.size, message.message.header.flags);
    if (!repeat.is_duplicate())
        match_announced(channel, message.message, *payload, message.size);
    repeat.note(channel, message.size);
    PayloadReceiver::expect_eager(*payload.release());
    flow_.charge_uncounted(channel, message.size);
}

void Receiver::on_rts(Channel& channel, const wire::Rts& rts, Bytes rest) {
    if (!flow_.admits(channel, 0))
        return;
    const wire::Header& header = rts.message.header;
    auto payload = payloads_.make(channel, rts.size, header.flags);
    payload->rts_id = rts.id;
    if (header.iov_count != 0 && channel.link->remote_memory)
        payload->source = std::make_unique<wire::RmaIov>();
    const bool has_segments = header.iov_count == 0 && !rest.empty();
    if (has_segments)
        payload->ipc = IpcCopier::parse(rest, rts.size);
    if (rts.size > limits::max_msg_size || (has_segments && !payload->ipc) ||
        (payload->source && !payload->source->read_source(rest, header.iov_count, rts.size)))
        return scheduler_.violation(channel, "it sent a malformed RTS");

    const RepeatCheck repeat(duplicates_, channel, header);
    // Nothing would ever match one that was meant for an earlier endpoint of this name.
    const bool stale =
        header.context == wire::collective_context && rts.message.data != 0 && rts.message.data != incarnation_;
    if (stale || repeat.is_duplicate() || match_announced(channel, rts.message, *payload, 0))
        payloads_.answer(*payload.release());
    else
        payloads_.keep_unanswered(*payload.release(), header.flags);
    repeat.note(channel, rts.size);
    flow_.charge_uncounted(channel, 0);
    if ((header.flags & wire::lacked_credit) != 0)
        flow_.widen_loan(channel, rts.size);
}

bool Receiver::on_early_message(Peer& peer, uint64_t sender_id, uint32_t number, const wire::Message& message,
                                Bytes payload) {
    DuplicateFilter::Entry& entry = duplicates_.of(sender_id);
    if (entry.last_repeat >= number)
        return false;
    if (entry.has_seen(number))
        return true;
    if (!flow_.has_room_for_early(peer, payload.size()))
        return false;
    match_whole(open(peer, message, payload.size()), payload);
    entry.note(number, true);
    scheduler_.count_early(peer, {.received_messages = 1, .received_bytes = payload.size()});
    return true;
}

void Receiver::on_peer_lost(Peer& peer, const Failure& failure) noexcept {
    notice(scheduler_.provider(), FI_LOG_EP_CTRL, "lost %.*s", static_cast<int>(failure.detail.size()),
           failure.detail.data());
    if (const fi_addr_t address = peer.in_table().address; address != FI_ADDR_NOTAVAIL)
        contexts_.for_each_rx([&](RxContext& rx) { rx.match_queues->fail_directed(address, failure); });
}

void Receiver::deliver(UnexpectedMessage& message, Receive& receive) noexcept {
    const Envelope& envelope = message.envelope;
    envelope.peer->in_table();
    Payload* pending = message.pending;
    if (message.lost) {
        const Failure failure{FI_ECONNRESET, "the sender was lost before its message had arrived"};
        envelope.rx->match_queues->end(receive, envelope, &failure);
    } else if (!pending) {
        land(receive, envelope, {message.payload(), envelope.size});
    } else {
        if (receive.buffers.on_gpu())
            pending->failure = stager_.scatter(receive.buffers, 0, {message.payload(), pending->done});
        else
            receive.buffers.scatter(0, {message.payload(), pending->done});
        receive.envelope = envelope;
    }
    store_.release(message);
    if (pending)
        payloads_.redirect(*pending, &receive);
}

void Receiver::discard(UnexpectedMessage& message) noexcept {
    Payload* pending = message.pending;
    store_.release(message);
    if (pending)
        payloads_.redirect(*pending, nullptr);
}

} // namespace weft
