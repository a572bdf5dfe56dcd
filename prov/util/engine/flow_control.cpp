#include "prov/util/engine/flow_control.hpp"

#include "prov/util/os/memory_limit.hpp"
#include "src/log.hpp"
#include "src/settings.hpp"

namespace weft {
namespace {

constexpr uint64_t largest_byte_loan = 4 << 20;
constexpr uint64_t largest_message_loan = 16384;
// An UnexpectedMessage with a small payload, and its share of the match indexes.
constexpr size_t memory_per_message = 256;

// A queue of this many entries is one that its program is keeping up with.
constexpr uint64_t short_backlog = 256;
constexpr size_t longest_run = 256;

// Of the time between two polls no more than this counts as waiting: the rest was spent computing.
constexpr milliseconds longest_step(25);
constexpr milliseconds wait_before_growing(200);
// Senders whose RTSs add up to more than the whole budget are seldom waiting for each send in turn.
constexpr milliseconds wait_before_growing_for_many_rts(5000);

} // namespace

BudgetLimits BudgetLimits::from_settings() noexcept {
    return {{settings::unexpected_bytes.get(), settings::unexpected_bytes.is_set()},
            {settings::unexpected_messages.get(), settings::unexpected_messages.is_set()}};
}

FlowControl::FlowControl(Scheduler& scheduler, Peers& peers, const BudgetLimits& limits) noexcept
    : scheduler_(scheduler),
      peers_(peers), bytes_{{limits.bytes.size, limits::inject_size, smallest_byte_loan, largest_byte_loan},
                            settings::unexpected_bytes.name(),
                            1,
                            !limits.bytes.fixed},
      messages_{{limits.messages.size, 1, smallest_message_loan, largest_message_loan},
                settings::unexpected_messages.name(),
                memory_per_message,
                !limits.messages.fixed} {}

bool FlowControl::reject_overdraft(Channel& channel) noexcept {
    scheduler_.violation(channel, "it sent more than its credit");
    return false;
}

void FlowControl::lend_soon(Channel& channel) noexcept {
    scheduler_.mark_busy(channel);
}

Credit FlowControl::lend(Channel& channel) noexcept {
    Loan& bytes = channel.receiving.byte_loan;
    Loan& messages = channel.receiving.message_loan;
    if (!bytes.is_low() && !messages.is_low())
        return {};
    const Peer* peer = channel.peer;
    const Credit grant{bytes.is_low() ? bytes_.budget.top_up(bytes, peer->held_bytes) : 0,
                       messages.is_low() ? messages_.budget.top_up(messages, peer->held_messages) : 0};
    channel.receiving.count_offset += grant.messages;
    channel.receiving.messages_granted += grant.messages;
    if (!channel.receiving.sender_stalled) [[likely]]
        return grant;
    List<Channel, StalledSenderTag>::exclude(channel);
    // After any grant the sender says again if it is still stalled.
    channel.receiving.sender_stalled = grant.bytes == 0 && grant.messages == 0;
    if (channel.receiving.sender_stalled) {
        Resource& lacking = messages.remaining == 0 ? messages_ : bytes_;
        lacking.stalled.push_back(channel);
        if (!lacking.may_grow)
            log_limit(lacking);
    }
    return grant;
}

void FlowControl::record_loan(Channel& channel, const Credit& loan) noexcept {
    ReceiveState& receiving = channel.receiving;
    bytes_.budget.lend(receiving.byte_loan, receiving.byte_loan.window = loan.bytes);
    messages_.budget.lend(receiving.message_loan, receiving.message_loan.window = loan.messages);
    receiving.count_offset += loan.messages;
    receiving.messages_granted += loan.messages;
}

void FlowControl::on_stall(Channel& channel, const Credit& left) noexcept {
    const uint64_t bytes = channel.receiving.byte_loan.remaining;
    const uint64_t messages = channel.receiving.message_loan.remaining;
    const bool grant_in_flight = bytes > left.bytes || messages > left.messages;
    if (grant_in_flight || (messages != 0 && bytes >= limits::inject_size))
        return;
    channel.receiving.sender_stalled = true;
    release_read();
    retry(channel);
}

void FlowControl::retry(Channel& channel) noexcept {
    List<Channel, StalledSenderTag>::exclude(channel);
    (channel.receiving.message_loan.remaining == 0 ? channel.receiving.message_loan : channel.receiving.byte_loan)
        .ask_for_more();
    lend_soon(channel);
}

void FlowControl::retry_stalled() noexcept {
    for (Resource* resource : {&bytes_, &messages_})
        while (!resource->stalled.empty() && resource->budget.has_room())
            retry(resource->stalled.front());
}

void FlowControl::widen_loan(Channel& channel, uint64_t payload) noexcept {
    if (!bytes_.budget.has_room())
        return;
    Loan& loan = channel.receiving.byte_loan;
    loan.wanted = std::max(loan.wanted, 2 * (payload + 2 * limits::inject_size));
    loan.window = std::max(loan.window, 2 * payload);
    loan.ask_for_more();
    lend_soon(channel);
}

void FlowControl::forget(Channel& channel) noexcept {
    List<Channel, StalledSenderTag>::exclude(channel);
    bytes_.budget.forget(channel.receiving.byte_loan);
    messages_.budget.forget(channel.receiving.message_loan);
}

void FlowControl::release(Peer& peer, size_t messages, size_t bytes) noexcept {
    messages_.budget.release(messages);
    bytes_.budget.release(bytes);
    peer.held_messages -= messages;
    peer.held_bytes -= bytes;
    // A message that came alone and just before its receive says nothing about the backlog.
    if (peer.held_messages != 0)
        program_is_taking_ = true;
    else if (!peer.primary)
        peers_.may_be_idle(peer);
    if (bytes_.stalled.empty() && messages_.stalled.empty()) [[likely]]
        return;
    for (Channel& channel : peer.channels) {
        if (channel.receiving.sender_stalled) {
            program_is_taking_ = true;
            retry(channel);
        }
    }
    retry_stalled();
}

void FlowControl::hold_until_read(Channel& channel, const RxContext& rx) noexcept {
    const CompletionQueue::Position position = rx.queue->position();
    if (position.written - position.read <= short_backlog)
        return;
    auto unread = std::ranges::find(unread_, &rx, &Unread::rx);
    try {
        if (unread == unread_.end())
            unread = unread_.insert(unread, {&rx, {}});
    } catch (const std::bad_alloc&) {
        return;
    }
    Fifo<UnreadRun>& runs = unread->runs;
    if (!runs.empty() && runs.back().peer == channel.peer && runs.back().count != longest_run)
        runs.back() = {channel.peer, position.written, runs.back().count + 1};
    else if (runs.reserve(1))
        runs.push() = {channel.peer, position.written, 1};
    else
        return;
    hold(*channel.peer, wire::cq_data_cost);
    note_kept(channel, wire::cq_data_cost);
}

void FlowControl::release_runs(Unread& unread, uint64_t read) noexcept {
    for (; !unread.runs.empty() && unread.runs.front().end <= read; unread.runs.pop()) {
        const UnreadRun& run = unread.runs.front();
        release(*run.peer, run.count, run.count * wire::cq_data_cost);
    }
}

void FlowControl::release_read() noexcept {
    for (Unread& unread : unread_)
        if (!unread.runs.empty())
            release_runs(unread, unread.rx->queue ? unread.rx->queue->position().read : UINT64_MAX);
}

void FlowControl::release_unread() noexcept {
    for (Unread& unread : unread_)
        release_runs(unread, UINT64_MAX);
}

bool FlowControl::wants_more(const Resource& resource, uint64_t unanswered) const noexcept {
    return !resource.stalled.empty() || (&resource == &bytes_ && unanswered != 0);
}

bool FlowControl::tick(Time now, uint64_t unanswered) noexcept {
    release_read();
    const Clock::duration step = std::min<Clock::duration>(now - std::exchange(last_tick_, now), longest_step);
    const bool stuck = wants_more(bytes_, unanswered) || wants_more(messages_, unanswered);
    stuck_for_ = std::exchange(program_is_taking_, false) || !stuck ? Clock::duration() : stuck_for_ + step;
    if (stuck_for_ < wait_before_growing)
        return false;
    if (unanswered > bytes_.budget.limit() && stuck_for_ < wait_before_growing_for_many_rts)
        unanswered = 0;
    if (wants_more(messages_, unanswered))
        grow(messages_);
    const bool more_bytes = wants_more(bytes_, unanswered) && grow(bytes_);
    retry_stalled();
    return more_bytes;
}

Time FlowControl::next_deadline(uint64_t unanswered) const noexcept {
    const auto is_due = [&](const Resource& resource) {
        return wants_more(resource, unanswered) && (resource.may_grow || !resource.limit_logged);
    };
    // Another thread may read a queue without waking this one.
    const bool awaits_reader = (!bytes_.stalled.empty() || !messages_.stalled.empty()) &&
                               std::ranges::any_of(unread_, [](const Unread& each) { return !each.runs.empty(); });
    return is_due(bytes_) || is_due(messages_) || awaits_reader ? coarse_now() + longest_step / 2 : Time::max();
}

bool FlowControl::grow(Resource& resource) noexcept {
    resource.may_grow = resource.may_grow && resource.budget.grow(memory_limit() / 4 / resource.cost);
    if (!resource.may_grow) {
        log_limit(resource);
        return false;
    }
    stuck_for_ = {};
    notice(scheduler_.provider(), FI_LOG_EP_DATA,
           "senders are waiting for this program to take %zu unexpected messages of %zu bytes; raising %s to %zu",
           static_cast<size_t>(messages_.budget.held()), static_cast<size_t>(bytes_.budget.held()), resource.variable,
           static_cast<size_t>(resource.budget.limit()));
    return true;
}

void FlowControl::log_limit(Resource& resource) noexcept {
    if (!std::exchange(resource.limit_logged, true))
        notice(scheduler_.provider(), FI_LOG_EP_DATA,
               "%zu unexpected messages of %zu bytes have reached the limit of %zu for %s, so senders must wait",
               static_cast<size_t>(messages_.budget.held()), static_cast<size_t>(bytes_.budget.held()),
               static_cast<size_t>(resource.budget.limit()), resource.variable);
}

} // namespace weft
