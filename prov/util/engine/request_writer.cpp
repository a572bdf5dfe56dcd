#include "prov/util/engine/request_writer.hpp"

#include "prov/util/base/error.hpp"
#include "prov/util/engine/explanation.hpp"

namespace weft {
namespace {

using State = Operation::State;

// The eager limit of a link with a long round trip. Beyond it, a rendezvous adds little to the time of the transfer.
constexpr size_t long_link_eager_limit = 8 << 20;

// A write with CQ data costs a round trip more on the device, so a smaller one is copied.
constexpr size_t least_placed_write = 64 << 10;

// The start of a `message`, `long_message` or `rts` frame.
std::byte* put_message(std::byte* out, const Channel& channel, const Operation& operation, wire::Kind kind,
                       uint8_t more_flags = 0, uint8_t iov_count = 0) noexcept {
    const bool repeated = operation.early_number != 0;
    const auto flags = static_cast<uint8_t>(operation.header.flags | more_flags | (repeated ? wire::repeated : 0));
    const uint32_t extra = repeated ? operation.early_number : channel.controls.acks_sent;
    return wire::put_message(out, {kind, flags, operation.header.context, iov_count, extra}, operation.tag,
                             operation.data);
}

// The frame that starts an RMA operation or an atomic.
bool send_access(Link& link, const Operation& operation, const Buffers& payload) noexcept {
    const bool atomic = operation.header.kind == wire::Kind::atomic;
    const size_t fixed_size = atomic ? sizeof(wire::Atomic) : sizeof(wire::Access);
    return send_frame(link, fixed_size + operation.remote.wire_size() + payload.size(), [&](std::byte* out) {
        out = atomic ? wire::put_atomic(out, operation.header, operation.data)
                     : wire::put_access(out, operation.header, operation.data, operation.size);
        payload.gather(operation.remote.write(out));
    });
}

bool send_abort(Link& link, const Operation& operation, wire::Stream stream) noexcept {
    const uint64_t error = operation.copy_failed ? FI_EIO : 0;
    return send_control(link, {{wire::Kind::abort}, error, static_cast<uint64_t>(stream)});
}

// The device can't send again from a buffer that the program has got back.
bool suits_device(const Operation& operation) noexcept {
    const wire::Header& header = operation.header;
    return (header.kind == wire::Kind::write || header.kind == wire::Kind::read) && header.iov_count == 1 &&
           header.context == 0 && operation.size != 0 && !operation.refused_by_device && !operation.local.on_gpu() &&
           (operation.flags & (FI_INJECT | FI_COMMIT_COMPLETE)) == 0 &&
           ((operation.flags & FI_REMOTE_CQ_DATA) == 0 ||
            (header.kind == wire::Kind::write && operation.size >= least_placed_write));
}

// Whether the target's engine has yet to serve an earlier read, write or atomic. The numbers wrap around, so a write
// is outstanding if its number is among the `unacknowledged_count` that follow `acks_seen`.
bool awaits_target(const SendState& sending) noexcept {
    return !sending.awaiting_reply.empty() || sending.last_write - sending.acks_seen - 1 < sending.unacknowledged_count;
}

bool awaits_completions(const SendState& sending, const Operation& operation) noexcept {
    return ((operation.flags & FI_FENCE) != 0 && !sending.is_quiet()) ||
           sending.unacknowledged_count >= wire::max_unacknowledged ||
           ((operation.flags & FI_READ) != 0 && sending.awaiting_reply_count == wire::max_reads);
}

} // namespace

Retry RequestWriter::obstacle(const Channel& channel, const Operation& operation) noexcept {
    if (awaits_completions(channel.sending, operation) || !channel.sending.on_device.empty())
        return Retry::awaiting_completions;
    return channel.sending.stall_reported ? Retry::no_credit : Retry::link_full;
}

WriteStep RequestWriter::send_payload(Channel& channel, Operation& operation, wire::Stream stream,
                                      size_t& written) noexcept {
    const size_t left = operation.to_transfer - operation.transferred;
    const bool staged = operation.local.on_gpu();
    Bytes bytes;
    try {
        bytes = staged ? stager_.read(operation.staged_as, operation.local.slice(operation.transferred, left))
                       : operation.local.at(operation.transferred);
    } catch (const std::exception&) {
        const CopyFailure copy = CopyFailure::current();
        const Failure failure = copy.describe();
        Transmitter::report_early(operation, &failure);
        operation.copy_failed = true;
        Transmitter::move_to(channel, operation,
                             stream == wire::Stream::request ? State::aborting_payload : State::aborting_rendezvous);
        return WriteStep::wrote;
    }
    // A FIN would complete a registered send, and with it free its buffers, before they had departed.
    const size_t sent = channel.link->send_bulk(stream, bytes.first(std::min(bytes.size(), left)),
                                                operation.to_transfer, !operation.registration && !staged);
    operation.transferred += sent;
    written += sent;
    return sent != 0 ? WriteStep::wrote : WriteStep::link_full;
}

WriteStep RequestWriter::write_request(Channel& channel, size_t& written) noexcept {
    Peer& peer = *channel.peer;
    if (peer.primary != &channel || peer.requests.empty())
        return WriteStep::idle;
    Operation& operation = peer.requests.front();
    if (operation.state == State::sending_payload) {
        const WriteStep step = send_payload(channel, operation, wire::Stream::request, written);
        if (operation.transferred == operation.to_transfer)
            finish_request(channel, operation);
        return step;
    }
    if (operation.state == State::aborting_payload) {
        if (!send_abort(*channel.link, operation, wire::Stream::request))
            return WriteStep::link_full;
        transmitter_.complete(channel, operation);
        return WriteStep::wrote;
    }
    written += std::min<size_t>(operation.size, limits::inject_size);
    try {
        // Starting it may complete it.
        const wire::Header header = operation.header;
        const uint64_t size = operation.size;
        const uint64_t credit = channel.sending.credit.messages;
        const bool is_repeat = operation.refused_by_device;
        const WriteStep step = start(channel, operation);
        const bool spent = channel.sending.credit.messages != credit;
        if (header.kind == wire::Kind::message)
            channel.sending.message_bytes += spent ? size : 0;
        else if (step == WriteStep::wrote && !is_repeat)
            channel.sending.count_access(size, spent);
        else if (spent)
            --channel.sending.messages_granted;
        return step;
    } catch (const std::exception&) {
        log_exception(scheduler_.provider(), FI_LOG_EP_DATA);
        const CopyFailure cause = CopyFailure::current();
        const Failure failure = cause.describe();
        transmitter_.complete(channel, operation, &failure);
        return WriteStep::wrote;
    }
}

WriteStep RequestWriter::start(Channel& channel, Operation& operation) {
    if (awaits_completions(channel.sending, operation))
        return WriteStep::idle;
    if (operation.operand_buffers) [[unlikely]]
        transmitter_.gather_operands_again(operation);
    if (const std::optional<WriteStep> step =
            channel.link->traits.device_rma ? start_on_device(channel, operation) : std::nullopt)
        return *step;
    if (operation.header.kind == wire::Kind::message)
        return start_message(channel, operation);
    if (DirectInitiator::try_now(channel, operation)) {
        transmitter_.complete(channel, operation);
        return WriteStep::wrote;
    }
    const bool has_data = (operation.header.flags & wire::has_data) != 0;
    if (has_data && !channel.sending.credit.covers(wire::cq_data_cost, true))
        return wait_for_credit(channel);
    const WriteStep step =
        (operation.flags & FI_READ) != 0 ? start_read(channel, operation) : start_write(channel, operation);
    if (has_data && step == WriteStep::wrote)
        channel.sending.spend_uncounted(wire::cq_data_cost);
    return step;
}

bool RequestWriter::bypass_full_link(Channel& channel) noexcept {
    Peer& peer = *channel.peer;
    if (peer.primary != &channel || peer.requests.empty())
        return false;
    Operation& operation = peer.requests.front();
    if (operation.state != State::queued || operation.header.kind == wire::Kind::message || operation.operand_buffers ||
        awaits_completions(channel.sending, operation) || !direct_.try_blocked(channel, operation))
        return false;
    channel.sending.count_access(operation.size, false);
    transmitter_.complete(channel, operation);
    return true;
}

// The receiver can't tell a sender that has stalled from one that has finished, so it is told, and again after each
// credit frame.
WriteStep RequestWriter::wait_for_credit(Channel& channel) noexcept {
    SendState& sending = channel.sending;
    if (!std::exchange(sending.stall_reported, true)) {
        ++scheduler_.statistics().credit_stalls;
        scheduler_.control(channel, wire::Kind::stall, sending.credit.bytes, sending.credit.messages);
    }
    return WriteStep::idle;
}

std::optional<WriteStep> RequestWriter::start_on_device(Channel& channel, Operation& operation) noexcept {
    using Start = RemoteMemory::Start;
    RemoteMemory& device = *channel.link->remote_memory;
    const bool read = operation.header.kind == wire::Kind::read;
    Start start = Start::refused;
    if (suits_device(operation) && device.may_access(operation.remote.all().front(), read)) {
        const List<Operation>& started = channel.sending.on_device;
        if (awaits_target(channel.sending) || (!started.empty() && (started.back().flags & FI_REMOTE_CQ_DATA) != 0))
            return WriteStep::idle;
        start = device.access(operation.remote.all().front(), operation.local, read);
    }
    // Frames must not overtake what the device has yet to finish.
    if (start == Start::refused)
        return channel.sending.on_device.empty() ? std::nullopt : std::optional(WriteStep::idle);
    if (start == Start::busy)
        return WriteStep::link_full;
    if (!read && (operation.flags & (FI_DELIVERY_COMPLETE | FI_REMOTE_CQ_DATA)) != 0)
        device.flush_write();
    Transmitter::move_to(channel, operation, State::on_device);
    return WriteStep::wrote;
}

WriteStep RequestWriter::after_frame(Channel& channel, Operation& operation, bool whole) noexcept {
    if (whole) {
        finish_request(channel, operation);
    } else {
        operation.transferred = 0;
        operation.to_transfer = operation.size;
        Transmitter::move_to(channel, operation, State::sending_payload);
    }
    return WriteStep::wrote;
}

void RequestWriter::finish_request(Channel& channel, Operation& operation) noexcept {
    SendState& sending = channel.sending;
    if (operation.header.kind != wire::Kind::message) {
        sending.last_write = sending.acks_seen + static_cast<uint32_t>(sending.unacknowledged_count) + 1;
        direct_.on_sent(channel, operation);
    } else if (operation.state == State::sending_payload) {
        ++sending.count_offset;
    }
    transmitter_.on_written(channel, operation);
}

WriteStep RequestWriter::start_message(Channel& channel, Operation& operation) {
    Link& link = *channel.link;
    SendState& sending = channel.sending;
    if (operation.early_receiver != 0 && operation.early_receiver != channel.incarnation) [[unlikely]] {
        const Explanation text(*channel.peer, "it has been restarted");
        const Failure failure{FI_ECONNRESET, text};
        transmitter_.complete(channel, operation, &failure);
        return WriteStep::wrote;
    }
    // The confirmation of its early message may complete it at any point.
    if (operation.early_number != 0) [[unlikely]]
        transmitter_.keep_copy(operation);
    if (sending.credit.messages == 0)
        return wait_for_credit(channel);
    if (wants_ack(operation.flags, link.traits))
        operation.header.flags |= wire::wants_ack;
    const bool inject = (operation.flags & FI_INJECT) != 0;
    const bool until_matched = (operation.flags & FI_MATCH_COMPLETE) != 0;
    if (until_matched)
        return start_rendezvous(channel, operation, wire::until_matched);
    if (operation.size > link.traits.eager_limit && (operation.size > long_link_eager_limit || !link.is_long()))
        return start_rendezvous(channel, operation, 0);
    // An inject can go by rendezvous only if it has its own copy of the payload, and a completion to wait for.
    if (!sending.credit.covers(operation.size, inject))
        return (inject && !operation.copy) || is_silent_inject(operation.flags)
                   ? wait_for_credit(channel)
                   : start_rendezvous(channel, operation, wire::lacked_credit);

    const bool staged = operation.local.on_gpu();
    if (!staged && link.sends_whole(operation.size)) {
        if (!send_frame(link, sizeof(wire::Message) + operation.size, [&](std::byte* out) {
                operation.local.gather(put_message(out, channel, operation, wire::Kind::message));
            }))
            return WriteStep::link_full;
        sending.credit.spend(operation.size);
        return after_frame(channel, operation, true);
    }
    const bool continues = !sending.awaiting_cts.empty() && sending.awaiting_cts.back().size <= link.traits.eager_limit;
    if (!staged && link.remote_memory && link.remote_memory->prefers_rendezvous(operation.size, continues))
        return start_rendezvous(channel, operation, wire::by_choice);
    if (!send_frame(link, sizeof(wire::LongMessage), [&](std::byte* out) {
            put(put_message(out, channel, operation, wire::Kind::long_message), operation.size);
        }))
        return WriteStep::link_full;
    sending.spend_uncounted(operation.size);
    return after_frame(channel, operation, false);
}

WriteStep RequestWriter::start_rendezvous(Channel& channel, Operation& operation, uint8_t flags) {
    Link& link = *channel.link;
    SendState& sending = channel.sending;
    // It is the operation's only once the RTS has gone, because until then the request may move to another link.
    std::unique_ptr<SendRegistration> registration;
    if (operation.local.on_gpu())
        registration = ipc_.register_send(link, operation.local);
    else if (link.remote_memory && operation.size > link.traits.inline_limit)
        registration = link.remote_memory->register_send(operation.local);
    const wire::RmaIov iov = registration ? registration->iov : wire::RmaIov();
    const Bytes segments = registration ? std::as_bytes(std::span(registration->segments)) : Bytes();
    flags |= registration && registration->prefers_fetch ? wire::prefers_fetch : 0;

    const auto entry = sending.by_rts_id.emplace(sending.next_rts_id, &operation).first;
    const size_t size = sizeof(wire::Rts) + wire::RmaIov::source_size(iov.count()) + segments.size();
    if (!send_frame(link, size, [&](std::byte* out) {
            out = put_message(out, channel, operation, wire::Kind::rts, flags, iov.count());
            std::ranges::copy(segments, iov.write_source(put(put(out, operation.size), sending.next_rts_id)));
        })) {
        sending.by_rts_id.erase(entry);
        return WriteStep::link_full;
    }
    sending.spend_uncounted(0);
    operation.registration = std::move(registration);
    operation.rts_id = sending.next_rts_id++;
    Transmitter::move_to(channel, operation, State::awaiting_cts);
    ++scheduler_.statistics().rendezvous_sends;
    return WriteStep::wrote;
}

// An RMA write, or an atomic that fetches nothing.
WriteStep RequestWriter::start_write(Channel& channel, Operation& operation) noexcept {
    Link& link = *channel.link;
    operation.header.flags |= wire::wants_ack;
    if (operation.placed_by == channel.sending_id) {
        // It touches no memory, so the device's next access needn't wait for it.
        operation.header.flags |= wire::placed;
        const bool sent = send_access(link, operation, {});
        operation.header.flags &= ~wire::placed;
        if (sent)
            transmitter_.on_written(channel, operation);
        return sent ? WriteStep::wrote : WriteStep::link_full;
    }
    const bool atomic = operation.header.kind == wire::Kind::atomic;
    const bool whole = atomic || (!operation.local.on_gpu() && link.sends_whole(operation.size));
    const Buffers payload =
        atomic ? Buffers(operation.operands.data(), operation.operands.size()) : (whole ? operation.local : Buffers());
    if (!send_access(link, operation, payload))
        return WriteStep::link_full;
    if (!whole)
        direct_.on_sent(channel, operation);
    return after_frame(channel, operation, whole);
}

// An RMA read, or an atomic that fetches.
WriteStep RequestWriter::start_read(Channel& channel, Operation& operation) noexcept {
    if (!send_access(*channel.link, operation, {operation.operands.data(), operation.operands.size()}))
        return WriteStep::link_full;
    operation.transferred = 0;
    Transmitter::move_to(channel, operation, State::awaiting_reply);
    direct_.on_sent(channel, operation);
    return WriteStep::wrote;
}

WriteStep RequestWriter::write_rendezvous(Channel& channel, size_t& written) noexcept {
    SendState& sending = channel.sending;
    if (sending.rendezvous.empty())
        return WriteStep::idle;
    Operation& operation = sending.rendezvous.front();
    if (operation.state == State::aborting_rendezvous) {
        if (!send_abort(*channel.link, operation, wire::Stream::rendezvous))
            return WriteStep::link_full;
        sending.by_rts_id.erase(operation.rts_id);
        transmitter_.complete(channel, operation);
        return WriteStep::wrote;
    }
    const WriteStep step = send_payload(channel, operation, wire::Stream::rendezvous, written);
    if (operation.transferred == operation.to_transfer) {
        sending.by_rts_id.erase(operation.rts_id);
        ++sending.count_offset;
        transmitter_.on_written(channel, operation);
    }
    return step;
}

} // namespace weft
