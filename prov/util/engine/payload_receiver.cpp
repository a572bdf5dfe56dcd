#include "prov/util/engine/payload_receiver.hpp"

#include "prov/util/base/assert.hpp"
#include "prov/util/engine/explanation.hpp"

namespace weft {
namespace {

using State = Payload::State;

// A sender that is polling answers a CTS many times faster than this.
constexpr std::chrono::microseconds stall(25);
// A sender that comes back wastes at most one step.
constexpr size_t fetch_step = 256 << 10;

List<Payload>& list_of(Channel& channel, wire::Stream stream) noexcept {
    return stream == wire::Stream::request ? channel.receiving.eager : channel.receiving.rendezvous;
}

bool may_fetch_now(const Payload& payload) noexcept {
    const Receive* receive = payload.target_as<Receive>();
    return payload.source && receive && !receive->buffers.on_gpu();
}

// Ends the payload's receive, if it has one. Whatever still comes is dropped.
void end_receive(Payload& payload, const Failure* failure = nullptr) noexcept {
    Receive* receive = payload.target_as<Receive>();
    if (!receive)
        return;
    payload.target = Payload::Nowhere();
    const Envelope envelope = receive->envelope;
    envelope.peer->in_table();
    envelope.rx->match_queues->end(*receive, envelope, failure);
}

} // namespace

Pool<Payload>::Owned PayloadReceiver::make(Channel& channel, uint64_t size, uint8_t wire_flags) {
    auto payload = payloads_.make_owned();
    payload->channel = &channel;
    payload->size = size;
    payload->wants_ack = (wire_flags & wire::wants_ack) != 0;
    payload->prefers_fetch = (wire_flags & wire::prefers_fetch) != 0;
    return payload;
}

void PayloadReceiver::unlist(Payload& payload) noexcept {
    if (!payload.linked())
        return;
    unanswered_bytes_ -= payload.state == State::awaiting_room ? payload.size : 0;
    List<Payload>::remove(payload);
}

void PayloadReceiver::move_to(Payload& payload, State state) noexcept {
    WEFT_ASSERT(state != State::eager &&
                (!payload.linked() || payload.is_unanswered() || payload.state >= State::fetching));
    unlist(payload);
    payload.state = state;
    if (state == State::awaiting_room) {
        unanswered_bytes_ += payload.size;
        (payload.size > flow_.rendezvous_limit() ? too_large_ : awaiting_room_).push_back(payload);
    } else if (state == State::awaiting_match) {
        awaiting_match_.push_back(payload);
    } else if (state == State::importing) {
        payload.channel->receiving.importing.push_back(payload);
    } else if (state == State::read) {
        payload.channel->receiving.read.push_back(payload);
    } else {
        ReceiveState& receiving = payload.channel->receiving;
        (state == State::fetching ? receiving.fetching : receiving.rendezvous).push_back(payload);
    }
}

void PayloadReceiver::expect_eager(Payload& payload) noexcept {
    WEFT_ASSERT(payload.state == State::eager && !payload.channel->mid_request());
    payload.channel->receiving.eager.push_back(payload);
}

void PayloadReceiver::answer(Payload& payload) noexcept {
    Channel& channel = *payload.channel;
    const Receive* receive = payload.target_as<Receive>();
    unlist(payload);
    payload.size = receive ? std::min<uint64_t>(payload.size, receive->buffers.size()) : 0;
    if (payload.size == 0) {
        end_read(payload, true);
    } else if (payload.ipc && ipc_.accepts(*channel.link, receive->buffers)) {
        move_to(payload, State::importing);
        scheduler_.mark_busy(channel);
    } else if (payload.source && payload.prefers_fetch && !channel.has_failed() && !receive->buffers.on_gpu() &&
               channel.link->remote_memory->fetch(*payload.source, receive->buffers.slice(0, payload.size))) {
        move_to(payload, State::fetching);
    } else {
        send_cts(payload);
    }
}

void PayloadReceiver::keep_unanswered(Payload& payload, uint8_t wire_flags) noexcept {
    payload.announced_at = coarse_now();
    move_to(payload, (wire_flags & wire::until_matched) != 0 ? State::awaiting_match : State::awaiting_room);
    if ((wire_flags & wire::by_choice) != 0)
        buffer_early(payload);
}

void PayloadReceiver::redirect(Payload& payload, Receive* receive) noexcept {
    Channel& channel = *payload.channel;
    if (receive)
        payload.target = receive;
    else
        payload.target = Payload::Nowhere();
    if (payload.is_unanswered()) {
        answer(payload);
        Scheduler::send_controls_now(channel);
    } else if (payload.state == State::rendezvous && !receive) {
        // Its sender would otherwise wait for this side to read it all.
        scheduler_.control(channel, wire::Kind::fin, payload.rts_id);
        Scheduler::send_controls_now(channel);
    } else if (payload.state == State::rendezvous && may_fetch_now(payload)) {
        channel.receiving.has_fetchable = true;
        scheduler_.mark_busy(channel);
    }
}

void PayloadReceiver::send_cts(Payload& payload) noexcept {
    move_to(payload, State::rendezvous);
    payload.channel->receiving.has_fetchable |= may_fetch_now(payload);
    scheduler_.control(*payload.channel, wire::Kind::cts, payload.rts_id, payload.size);
}

void PayloadReceiver::on_fetched(Channel& channel, bool succeeded) noexcept {
    end_read(channel.receiving.fetching.front(), succeeded);
}

void PayloadReceiver::import(Channel& channel) noexcept {
    Payload& payload = channel.receiving.importing.front();
    const IpcCopier::Step step = ipc_.advance(payload, payload.target_as<Receive>()->buffers);
    if (step != IpcCopier::Step::working)
        end_read(payload, step == IpcCopier::Step::done);
}

void PayloadReceiver::on_exported(Channel& channel, bool succeeded) noexcept {
    if (!std::exchange(channel.receiving.awaits_export, false))
        return scheduler_.violation(channel, "it exported GPU memory that nobody asked for");
    Payload& payload = channel.receiving.importing.front();
    ipc_.on_exported(payload, payload.target_as<Receive>()->buffers, succeeded);
    scheduler_.mark_busy(channel);
}

void PayloadReceiver::end_read(Payload& payload, bool succeeded) noexcept {
    if (!succeeded)
        return send_cts(payload);
    Channel& channel = *payload.channel;
    payload.fin_position = channel.controls.queue.popped() + channel.controls.queue.size();
    scheduler_.control(channel, wire::Kind::fin, payload.rts_id);
    move_to(payload, State::read);
}

bool PayloadReceiver::finish_reads(Channel& channel) noexcept {
    const size_t committed = channel.has_failed() ? SIZE_MAX : channel.controls.queue.popped();
    bool any = false;
    for (List<Payload>& read = channel.receiving.read; !read.empty() && read.front().fin_position < committed;) {
        Payload& payload = read.pop_front();
        end_receive(payload);
        payloads_.free(payload);
        any = true;
    }
    return any;
}

MutableBytes PayloadReceiver::rx_buffer(Channel& channel, wire::Stream stream) noexcept {
    const List<Payload>& list = list_of(channel, stream);
    if (list.empty())
        return {};
    Payload& payload = list.front();
    const size_t left = payload.size - payload.done;
    if (auto* message = payload.target_as<UnexpectedMessage>())
        return {message->payload() + payload.done, left};
    const Receive* receive = payload.target_as<Receive>();
    if (receive && receive->buffers.on_gpu()) [[unlikely]]
        return stager_.room(receive->buffers.slice(payload.done, left), payload.failure);
    const MutableBytes run = receive ? receive->buffers.at(payload.done) : MutableBytes();
    return run.first(std::min(run.size(), left));
}

void PayloadReceiver::on_bulk(Channel& channel, wire::Stream stream, Bytes bytes) noexcept {
    const List<Payload>& list = list_of(channel, stream);
    if (list.empty() || bytes.size() > list.front().size - list.front().done)
        return scheduler_.violation(channel, "it sent data that nobody asked for");
    Payload& payload = list.front();
    const Receive* receive = payload.target_as<Receive>();
    if (receive && receive->buffers.on_gpu()) [[unlikely]]
        stager_.write(receive->buffers.slice(payload.done, payload.size - payload.done), bytes, payload.failure);
    else if (receive)
        receive->buffers.scatter(payload.done, bytes);
    else if (auto* message = payload.target_as<UnexpectedMessage>())
        Buffers(message->payload(), payload.size).scatter(payload.done, bytes);
    payload.done += bytes.size();
    channel.receiving.stalled_since = {};
    if (payload.done == payload.size)
        finish(payload);
}

void PayloadReceiver::finish(Payload& payload) noexcept {
    Channel& channel = *payload.channel;
    ++channel.receiving.count_offset;
    if (auto* message = payload.target_as<UnexpectedMessage>())
        message->pending = nullptr;
    if (const Receive* receive = payload.target_as<Receive>()) {
        if (receive->buffers.on_gpu())
            stager_.finish();
        channel.receiving.round = ReceiveState::Round::completed;
        scheduler_.mark_busy(channel);
    }
    const Failure failure = payload.failure ? payload.failure.describe() : Failure{};
    end_receive(payload, payload.failure ? &failure : nullptr);
    if (payload.wants_ack)
        scheduler_.owe_ack(channel);
    unlist(payload);
    payloads_.free(payload);
}

// After a FIN the payload has no target left, and nothing is reported.
void PayloadReceiver::on_aborted(Channel& channel, wire::Stream stream, bool copy_failed) noexcept {
    const List<Payload>& list = list_of(channel, stream);
    if (list.empty())
        return scheduler_.violation(channel, "it ended a payload that nobody asked for");
    const Explanation text(*channel.peer, copy_failed ? describe_access_error(FI_EIO)
                                                      : "it gave its message up while the network was away");
    fail(list.front(), {copy_failed ? FI_EIO : FI_ECONNRESET, text});
}

void PayloadReceiver::fail(Payload& payload, const Failure& failure) noexcept {
    if (auto* message = payload.target_as<UnexpectedMessage>(); message && message->claimed) {
        message->pending = nullptr;
        message->lost = true;
    } else if (message) {
        message->envelope.rx->match_queues->queues(message->envelope.flags).unexpected.remove(*message);
        store_.release(*message);
    }
    end_receive(payload, &failure);
    unlist(payload);
    payloads_.free(payload);
}

bool PayloadReceiver::buffer_unmatched(Time announced_by) noexcept {
    bool any = false;
    while (!awaiting_room_.empty() && awaiting_room_.front().announced_at <= announced_by &&
           buffer_early(awaiting_room_.front()))
        any = true;
    return any;
}

bool PayloadReceiver::buffer_early(Payload& payload) noexcept {
    if (!flow_.has_room_for_rendezvous(payload.size))
        return false;
    OwnedBytes& buffer = payload.target_as<UnexpectedMessage>()->rendezvous_payload;
    buffer.reset(new (std::nothrow) std::byte[payload.size]);
    if (!buffer)
        return false;
    flow_.hold_rendezvous(payload.size);
    send_cts(payload);
    return true;
}

uint64_t PayloadReceiver::waiting_bytes() const noexcept {
    const bool blocked =
        !too_large_.empty() || (!awaiting_room_.empty() && !flow_.has_room_for_rendezvous(awaiting_room_.front().size));
    return blocked ? unanswered_bytes_ : 0;
}

void PayloadReceiver::on_budget_grown() noexcept {
    for (Payload& payload : too_large_)
        if (payload.size <= flow_.rendezvous_limit())
            move_to(payload, State::awaiting_room);
}

// While control frames wait for room, it is the peer's next poll that ends a sleep.
Time PayloadReceiver::next_fetch(const Channel& channel) noexcept {
    const bool waits = may_fetch_instead(channel) && channel.controls.queue.empty();
    return waits ? channel.receiving.stalled_since + stall : Time::max();
}

// The payload keeps its place in the stream, with no target, until the sender aborts or finishes it.
bool PayloadReceiver::fetch_if_stalled(Channel& channel) noexcept {
    Time& stalled_since = channel.receiving.stalled_since;
    const Time now = Clock::now();
    if (stalled_since == Time())
        stalled_since = now;
    if (now - stalled_since < stall || !channel.controls.queue.empty())
        return false;
    for (Payload& payload : channel.receiving.rendezvous) {
        if (!may_fetch_now(payload))
            continue;
        const Receive* receive = payload.target_as<Receive>();
        // A payload that had its CTS before its match may be longer than the receive.
        const uint64_t end = std::min<uint64_t>(payload.size, receive->buffers.size());
        for (uint64_t at = payload.done; at < end;) {
            const fi_rma_iov from = payload.source->at(at);
            const MutableBytes to = receive->buffers.at(at);
            const size_t size = std::min({from.len, to.size(), end - at, fetch_step});
            if (!channel.link->remote_memory->fetch_now(from, to.first(size))) {
                payload.source.reset();
                stalled_since = {};
                return false;
            }
            at += size;
        }
        scheduler_.control(channel, wire::Kind::fin, payload.rts_id);
        end_receive(payload);
        return true;
    }
    channel.receiving.has_fetchable = false;
    return false;
}

void PayloadReceiver::abandon(Channel& channel, const Failure& failure) noexcept {
    finish_reads(channel);
    for (List<Payload>* list : channel.receiving.lists())
        while (!list->empty())
            fail(list->front(), failure);
    for (List<Payload>* list : {&awaiting_room_, &too_large_, &awaiting_match_})
        for (Payload& payload : *list)
            if (payload.channel == &channel)
                fail(payload, failure);
}

void PayloadReceiver::fail_in_place(Channel& channel, const Failure& failure) noexcept {
    for (List<Payload>* list : channel.receiving.lists())
        for (Payload& payload : *list)
            end_receive(payload, &failure);
}

bool PayloadReceiver::lands_in(Channel& channel, const RxContext& rx) noexcept {
    for (List<Payload>* list : channel.receiving.lists())
        for (const Payload& payload : *list)
            if (const Receive* receive = payload.target_as<Receive>(); receive && receive->envelope.rx == &rx)
                return true;
    return false;
}

} // namespace weft
