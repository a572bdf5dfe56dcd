#include "prov/util/engine/direct_initiator.hpp"

namespace weft {
namespace {

using namespace std::chrono_literals;

// A target that polls soon makes room.
constexpr milliseconds patience_when_full(1);

bool is_access(const Operation& operation) noexcept {
    return (operation.flags & (FI_RMA | FI_ATOMIC)) != 0;
}

wire::Kind kind_of(const Operation& operation) noexcept {
    if ((operation.flags & FI_ATOMIC) != 0)
        return wire::Kind::atomic;
    return (operation.flags & FI_READ) != 0 ? wire::Kind::read : wire::Kind::write;
}

// CQ data and other receive contexts need the target's engine.
bool is_plain(const wire::Header& header) noexcept {
    return header.iov_count == 1 && header.context == 0 && (header.flags & wire::has_data) == 0;
}

// An operation that has nobody to report to has lost its buffers too.
bool has_host_buffers(const Operation& operation) noexcept {
    return operation.tx && !operation.local.on_gpu();
}

std::optional<DirectAccess> on_segment(const fi_rma_iov& segment, uint64_t size, DirectAccess access) noexcept {
    access.remote = {segment.addr, size, segment.key};
    return size != 0 && segment.len == size ? std::optional(access) : std::nullopt;
}

// For an operation that was queued. An atomic's operands last only until it is sent.
std::optional<DirectAccess> from_operation(const Operation& operation) noexcept {
    const wire::Header& header = operation.header;
    if (operation.remote.count() != 1 || !is_plain(header) || !has_host_buffers(operation))
        return std::nullopt;
    return on_segment(
        operation.remote.all().front(), operation.size,
        {header.kind, {}, operation.local, std::bit_cast<wire::AtomicCode>(header.extra), operation.operands});
}

// The fast path keeps no record of what is in a frame, and an inject's payload is nowhere else.
std::optional<DirectAccess> from_frame(const Operation& operation, Bytes frame) noexcept {
    const wire::Kind kind = kind_of(operation);
    fi_rma_iov segment{};
    if (wire::Atomic atomic{}; kind == wire::Kind::atomic) {
        const bool fetches = (operation.flags & FI_READ) != 0;
        if (!take(frame, atomic) || !is_plain(atomic.header) || !take(frame, segment) ||
            (fetches && !has_host_buffers(operation)))
            return std::nullopt;
        return on_segment(segment, operation.size,
                          {kind,
                           {},
                           fetches ? operation.local : Buffers(),
                           std::bit_cast<wire::AtomicCode>(atomic.header.extra),
                           frame});
    }
    if (wire::Access write{}; kind == wire::Kind::write && take(frame, write) && is_plain(write.header) &&
                              take(frame, segment) && frame.size() == operation.size)
        return on_segment(segment, operation.size, {kind, {}, {frame.data(), frame.size()}});
    return (operation.flags & FI_INJECT) == 0 ? from_operation(operation) : std::nullopt;
}

// The oldest access that the target has yet to serve in full, or null.
Operation* first_pending(Channel& channel, uint32_t served, uint32_t sent) noexcept {
    Operation* first = nullptr;
    uint32_t least_lead = sent - served;
    for (List<Operation>* list : {&channel.sending.unacknowledged, &channel.sending.awaiting_reply}) {
        for (Operation& operation : *list) {
            if (!is_access(operation))
                continue;
            if (const uint32_t lead = operation.direct_end - served - 1; lead < least_lead) {
                first = &operation;
                least_lead = lead;
                break;
            }
        }
    }
    const List<Operation>& requests = channel.peer->requests;
    if (first || channel.peer->primary != &channel || requests.empty() ||
        requests.front().state != Operation::State::sending_payload || !is_access(requests.front()))
        return first;
    return &requests.front();
}

// An obstacle may go with no word: a target that was descheduled in its poll, or a region yet to come.
void put_off(DirectState& state, Time now) noexcept {
    state.retry_at = now + std::clamp<Clock::duration>((now - state.idle_since) / 2, 1ms, 500ms);
}

} // namespace

bool DirectInitiator::try_now(Channel& channel, const Operation& operation) noexcept {
    DirectState& state = channel.sending.direct;
    if (!state.target_was_away)
        return false;
    DirectRma& link = *channel.link->direct_rma;
    const std::optional<DirectAccess> access = link.target_is_away() ? from_operation(operation) : std::nullopt;
    if (access && link.access_now(*access))
        return true;
    state.target_was_away = state.spares_link = false;
    return false;
}

bool DirectInitiator::try_blocked(Channel& channel, const Operation& operation) noexcept {
    DirectRma* link = channel.link->direct_rma;
    if (!link)
        return false;
    DirectState& state = channel.sending.direct;
    const std::optional<DirectAccess> access =
        state.overdue && link->served() == state.served ? from_operation(operation) : std::nullopt;
    if (access && link->access_now(*access))
        return true;
    state.overdue = false;
    state.blocked = true;
    watch(channel);
    return false;
}

bool DirectInitiator::has_waited(const Channel& channel, Clock::duration patience, Time now) noexcept {
    const DirectState& state = channel.sending.direct;
    const Time due = channel.link->direct_rma->target_is_away() ? state.retry_at
                                                                : std::max(state.retry_at, state.idle_since + patience);
    if (now < due)
        deadline_ = std::min(deadline_, due);
    return now >= due;
}

bool DirectInitiator::take_over() noexcept {
    waits_ = 0;
    deadline_ = Time::max();
    if (waiting_.empty())
        return false;
    bool any = false;
    const Time now = Clock::now();
    for (Channel& channel : waiting_)
        any |= take_over(channel, now);
    return any;
}

bool DirectInitiator::take_over(Channel& channel, Time now) noexcept {
    DirectRma& link = *channel.link->direct_rma;
    DirectState& state = channel.sending.direct;
    const uint32_t served = link.served();
    if (std::exchange(state.served, served) != served || state.idle_since == Time()) {
        state.idle_since = state.retry_at = now;
        state.overdue = false;
    }

    if (state.target_was_away && !link.target_is_away())
        state.target_was_away = state.spares_link = false;

    bool any = false;
    Operation* operation = nullptr;
    while (channel.state == Channel::State::open && (operation = first_pending(channel, served, link.sent()))) {
        if (!has_waited(channel, link.patience(kind_of(*operation), operation->size), now))
            break;
        const uint32_t end = operation->is_request() ? link.sent() : operation->direct_end;
        const std::optional<Bytes> frame = link.pending_frame(end);
        const std::optional<DirectAccess> access = frame ? from_frame(*operation, *frame) : std::nullopt;
        if (access && link.take_over(end, *access)) {
            transmitter_.complete(channel, *operation);
            any = true;
        } else {
            put_off(state, now);
        }
    }
    bool is_overdue = false;
    if (!operation && !state.blocked) {
        List<Channel, AccessingTag>::remove(channel);
    } else if (!operation && has_waited(channel, patience_when_full, now)) {
        // Its next offer makes the attempt. The channel stays listed, so that failures are spaced out.
        state.blocked = false;
        is_overdue = state.overdue = true;
        put_off(state, now);
    }
    if (any) {
        state.target_was_away = true;
        state.spares_link = link.is_half_full();
        channel.update_readiness();
        scheduler_.resume_requests(channel);
    }
    return any || is_overdue;
}

} // namespace weft
