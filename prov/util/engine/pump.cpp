// Turns a channel's queues into frames. Control frames go first; requests and replies take turns.
#include "prov/util/engine/engine.hpp"

namespace weft {
namespace {

// One pump sends about this much, so that a fast reader can't keep the sender from its own input.
constexpr size_t pump_budget = 512 << 10;
constexpr size_t frame_cost = 256;

void spend(size_t& budget, size_t amount) noexcept {
    budget -= std::min(budget, amount);
}

// Sends `fixed`, then what `fill` adds.
template <class Fixed, class Fill>
bool send_frame(Link& link, const Fixed& fixed, size_t more, Fill fill) noexcept {
    std::byte* out = link.reserve(sizeof fixed + more);
    if (!out)
        return false;
    fill(put(out, fixed));
    link.commit(sizeof fixed + more);
    return true;
}

template <class Fixed>
bool send_frame(Link& link, const Fixed& fixed) noexcept {
    return send_frame(link, fixed, 0, [](std::byte*) {});
}

wire::Message message_of(const Channel& channel, const Operation& operation) noexcept {
    return {wire::with_acknowledgement(operation.header, channel.acks_sent), operation.tag, operation.data};
}

// The frame that starts an RMA operation or an atomic: its fixed part, its segments, then `payload`.
bool send_access(Link& link, const Operation& operation, const Buffers& payload) noexcept {
    const size_t more = operation.remote.wire_size() + payload.size();
    const auto fill = [&](std::byte* out) { payload.gather(operation.remote.write(out)); };
    if (operation.header.kind == wire::Kind::atomic)
        return send_frame(link, wire::Atomic{operation.header, operation.data}, more, fill);
    return send_frame(link, wire::Access{operation.header, operation.data, operation.size}, more, fill);
}

// The device tells the target nothing, and can't send again from a buffer that the program has got back.
bool suits_device(const Operation& operation) noexcept {
    const wire::Header& header = operation.header;
    return (header.kind == wire::Kind::write || header.kind == wire::Kind::read) && header.iov_count == 1 &&
           header.context == 0 && operation.size != 0 && !operation.undone &&
           (operation.flags & (FI_INJECT | FI_REMOTE_CQ_DATA | FI_COMMIT_COMPLETE)) == 0;
}

bool awaits_target(const Channel& channel) noexcept {
    return channel.reads_outstanding != 0 || channel.last_write - channel.acks_seen - 1 < channel.unacknowledged_count;
}

void push(Channel& channel, Urgency urgency) noexcept {
    if (!channel.departing.empty())
        channel.link->watch_departure();
    channel.link->push(urgency);
}

} // namespace

Transmitter::Backlog Transmitter::pump(Channel& channel, Urgency urgency, bool& worked) noexcept {
    Link& link = *channel.link;
    bool wrote = std::exchange(channel.needs_push, false);
    bool full = send_controls(channel, wrote) == Step::link_full;
    size_t budget = pump_budget;
    while (!full && budget != 0) {
        const bool replies_first = channel.replies_first = !channel.replies_first;
        Step step = replies_first ? advance_reply(channel, budget) : advance_request(channel, budget);
        if (step == Step::idle)
            step = replies_first ? advance_request(channel, budget) : advance_reply(channel, budget);
        if (step == Step::idle)
            break;
        full = step == Step::link_full;
        wrote |= !full;
    }
    // A request that lacks credit has queued a report of that.
    full = full || send_controls(channel, wrote) == Step::link_full;

    // An acknowledgement must not overtake a rejection.
    const bool acknowledging = channel.acks_sent != channel.acks_owed && channel.rejects_queued == 0;
    if (acknowledging)
        link.acknowledge(channel.acks_sent = channel.acks_owed);
    if (wrote || acknowledging)
        push(channel, wrote ? urgency : Urgency::acknowledgement);

    const bool departed = complete_departed(channel);
    worked |= wrote || acknowledging || departed;
    // A fence may have been waiting for the departure.
    if (budget == 0 || (departed && !full && !channel.peer->requests.empty()))
        return Backlog::ready;
    return full || !channel.departing.empty() ? Backlog::blocked : Backlog::none;
}

bool Transmitter::send_alone(Channel& channel, Operation& operation) noexcept {
    if (channel.error != 0 || !channel.controls.empty() || channel.peer->request_count != 1 ||
        operation.size > channel.link->traits.inline_limit)
        return false;
    const Urgency urgency = urgency_of(operation.flags);
    size_t budget = pump_budget;
    if (advance_request(channel, budget) != Step::sent)
        return false;
    push(channel, urgency);
    // The link may have chosen to take the payload as bulk data.
    return channel.peer->requests.empty();
}

Transmitter::Step Transmitter::send_controls(Channel& channel, bool& wrote) noexcept {
    for (; !channel.controls.empty(); channel.controls.pop()) {
        const wire::Control& control = channel.controls.front();
        if (!send_frame(*channel.link, control))
            return Step::link_full;
        if (control.header.kind == wire::Kind::reject || control.header.kind == wire::Kind::keep)
            --channel.rejects_queued;
        wrote = true;
    }
    return Step::idle;
}

Transmitter::Step Transmitter::advance_request(Channel& channel, size_t& budget) noexcept {
    Peer& peer = *channel.peer;
    if (peer.primary != &channel || peer.requests.empty())
        return Step::idle;
    Operation& operation = peer.requests.front();
    if (operation.stage == Operation::Stage::streaming) {
        const Step step = stream(channel, operation, wire::Stream::request, budget);
        if (operation.sent == operation.to_send)
            finish_request(channel, operation);
        return step;
    }
    spend(budget, frame_cost + std::min<size_t>(operation.size, limits::inject_size));
    try {
        return start(channel, operation);
    } catch (const std::bad_alloc&) {
        const Failure failure{log_exception(engine_.provider(), FI_LOG_EP_DATA), "out of memory"};
        dequeue(peer, operation);
        complete(operation, &failure);
        return Step::sent;
    }
}

Transmitter::Step Transmitter::start(Channel& channel, Operation& operation) {
    if (((operation.flags & FI_FENCE) != 0 && !channel.is_quiet()) ||
        channel.unacknowledged_count >= wire::max_unacknowledged)
        return Step::idle;
    if (const std::optional<Step> step =
            channel.link->traits.device_rma ? start_on_device(channel, operation) : std::nullopt)
        return *step;
    if (operation.header.kind == wire::Kind::message)
        return start_message(channel, operation);
    const bool has_data = (operation.header.flags & wire::has_data) != 0;
    if (has_data && !channel.credit.covers(wire::cq_data_cost, true))
        return wait_for_credit(channel);
    const bool answered = (operation.flags & FI_READ) != 0;
    const Step step = answered ? start_read(channel, operation) : start_write(channel, operation);
    if (has_data && step == Step::sent)
        channel.spend_uncounted(wire::cq_data_cost);
    return step;
}

// The receiver can't tell a sender that has stalled from one that has finished, so it is told, once per grant.
Transmitter::Step Transmitter::wait_for_credit(Channel& channel) noexcept {
    if (!std::exchange(channel.stall_reported, true))
        engine_.control(channel, wire::Kind::stall, channel.credit.bytes, channel.credit.messages);
    return Step::idle;
}

std::optional<Transmitter::Step> Transmitter::start_on_device(Channel& channel, Operation& operation) noexcept {
    const bool read = operation.header.kind == wire::Kind::read;
    Link::Start start = Link::Start::refused;
    if (suits_device(operation) && channel.link->may_access(operation.remote.all().front(), read)) {
        if (awaits_target(channel))
            return Step::idle;
        start = channel.link->access(operation.remote.all().front(), operation.local, read);
    }
    if (start == Link::Start::refused)
        return channel.on_device.empty() ? std::nullopt : std::optional(Step::idle);
    if (start == Link::Start::busy)
        return Step::link_full;
    dequeue(*channel.peer, operation);
    channel.on_device.push_back(operation);
    return Step::sent;
}

Transmitter::Step Transmitter::continue_request(Channel& channel, Operation& operation, bool whole) noexcept {
    if (whole) {
        finish_request(channel, operation);
    } else {
        operation.stage = Operation::Stage::streaming;
        operation.sent = 0;
        operation.to_send = operation.size;
    }
    return Step::sent;
}

void Transmitter::finish_request(Channel& channel, Operation& operation) noexcept {
    if (operation.header.kind != wire::Kind::message)
        channel.last_write = channel.acks_seen + static_cast<uint32_t>(channel.unacknowledged_count) + 1;
    else if (operation.stage == Operation::Stage::streaming)
        ++channel.sent_offset;
    dequeue(*channel.peer, operation);
    retire(channel, operation);
}

Transmitter::Step Transmitter::start_message(Channel& channel, Operation& operation) {
    Link& link = *channel.link;
    if (channel.credit.messages == 0)
        return wait_for_credit(channel);
    if (wants_ack(operation.flags, link.traits))
        operation.header.flags |= wire::wants_ack;
    const bool inject = (operation.flags & FI_INJECT) != 0;
    const bool until_matched = (operation.flags & FI_MATCH_COMPLETE) != 0;
    if (until_matched || operation.size > link.traits.eager_limit || !channel.credit.covers(operation.size, inject)) {
        // An inject can be offered only once it has its own copy of the payload.
        return inject && !operation.copy ? wait_for_credit(channel)
                                         : start_offer(channel, operation, until_matched ? wire::until_matched : 0);
    }

    const bool whole = link.sends_whole(operation.size);
    if (!whole && link.prefers_offer(operation.size))
        return start_offer(channel, operation, wire::by_choice);
    wire::Message message = message_of(channel, operation);
    message.header.kind = whole ? wire::Kind::message : wire::Kind::long_message;
    if (whole ? !send_frame(link, message, operation.size, [&](std::byte* out) { operation.local.gather(out); })
              : !send_frame(link, wire::LongMessage{message, operation.size}))
        return Step::link_full;
    if (whole)
        channel.credit.spend(operation.size);
    else
        channel.spend_uncounted(operation.size);
    return continue_request(channel, operation, whole);
}

Transmitter::Step Transmitter::start_offer(Channel& channel, Operation& operation, uint8_t flags) {
    Link& link = *channel.link;
    if (operation.size > link.traits.inline_limit && !operation.registration)
        operation.registration = link.register_send(operation.local);
    const wire::RmaIov iov = operation.registration ? operation.registration->iov : wire::RmaIov();
    wire::Offer offer{message_of(channel, operation), operation.size, channel.next_offer_id};
    offer.message.header.kind = wire::Kind::offer;
    offer.message.header.iov_count = iov.count();
    offer.message.header.flags |= flags;

    const auto entry = channel.offers.emplace(offer.id, &operation).first;
    if (!send_frame(link, offer, iov.wire_size(), [&](std::byte* out) { iov.write(out); })) {
        channel.offers.erase(entry);
        // The request may yet move to another link.
        operation.registration.reset();
        return Step::link_full;
    }
    channel.spend_uncounted(0);
    operation.stage = Operation::Stage::offered;
    operation.mark = channel.next_offer_id++;
    dequeue(*channel.peer, operation);
    channel.offered.push_back(operation);
    return Step::sent;
}

// An RMA write, or an atomic that fetches nothing.
Transmitter::Step Transmitter::start_write(Channel& channel, Operation& operation) noexcept {
    Link& link = *channel.link;
    operation.header.flags |= wire::wants_ack;
    const bool atomic = operation.header.kind == wire::Kind::atomic;
    const bool whole = atomic || link.sends_whole(operation.size);
    const Buffers payload =
        atomic ? Buffers(operation.operands.data(), operation.operands.size()) : (whole ? operation.local : Buffers());
    if (!send_access(link, operation, payload))
        return Step::link_full;
    return continue_request(channel, operation, whole);
}

// An RMA read, or an atomic that fetches. Its Inbound holds it until the answer has come.
Transmitter::Step Transmitter::start_read(Channel& channel, Operation& operation) {
    if (channel.reads_outstanding == wire::max_reads)
        return Step::idle;
    Link& link = *channel.link;
    auto answer = engine_.receiver().expect(channel, operation);
    if (!send_access(link, operation, {operation.operands.data(), operation.operands.size()}))
        return Step::link_full;
    dequeue(*channel.peer, operation);
    ++channel.reads_outstanding;
    channel.awaiting.push_back(*answer.release());
    return Step::sent;
}

Transmitter::Step Transmitter::advance_reply(Channel& channel, size_t& budget) noexcept {
    if (channel.replies.empty())
        return Step::idle;
    Operation& operation = channel.replies.front();
    const bool offer = operation.header.kind != wire::Kind::reply;
    spend(budget, frame_cost);
    if (operation.stage == Operation::Stage::streaming) {
        const Step step = stream(channel, operation, wire::Stream::reply, budget);
        if (operation.sent == operation.to_send)
            end_reply(channel, operation);
        return step;
    }
    const auto fill = [&](std::byte* out) { copy_bytes(out, operation.copy.get(), operation.size); };
    if (operation.stage == Operation::Stage::queued
            ? !send_frame(*channel.link, operation.header, operation.size, fill)
            : !send_frame(*channel.link, wire::Control{{wire::Kind::abort}, offer ? 0 : operation.mark, 0}))
        return Step::link_full;
    end_reply(channel, operation);
    return Step::sent;
}

void Transmitter::end_reply(Channel& channel, Operation& operation) noexcept {
    List<Operation>::remove(operation);
    const bool streamed = operation.stage == Operation::Stage::streaming;
    if (operation.header.kind == wire::Kind::reply) {
        --channel.reads_owed;
        if (streamed)
            engine_.target().on_read_served(operation.header, operation.remote, operation.size);
        return operations_.free(operation);
    }
    channel.offers.erase(operation.mark);
    if (!streamed)
        return complete(operation);
    ++channel.sent_offset;
    retire(channel, operation);
}

Transmitter::Step Transmitter::stream(Channel& channel, Operation& operation, wire::Stream stream,
                                      size_t& budget) noexcept {
    Bytes bytes;
    if (operation.header.kind != wire::Kind::reply) {
        bytes = operation.local.at(operation.sent);
    } else if (bytes = engine_.target().memory_at(operation.remote, operation.sent, FI_REMOTE_READ); bytes.empty()) {
        // The region has been closed since the read began.
        operation.stage = Operation::Stage::aborting;
        operation.mark = FI_ENOKEY;
        return Step::sent;
    }
    bytes = bytes.first(std::min<size_t>(bytes.size(), operation.to_send - operation.sent));
    const size_t sent = channel.link->send_bulk(stream, bytes, operation.to_send);
    operation.sent += sent;
    spend(budget, sent);
    return sent != 0 ? Step::sent : Step::link_full;
}

} // namespace weft
