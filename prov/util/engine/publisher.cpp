#include "prov/util/engine/publisher.hpp"

#include "prov/util/engine/stall_notice.hpp"
#include "prov/util/state/snapshot_file.hpp"
#include "prov/util/state/totals_report.hpp"
#include "src/log.hpp"
#include "src/settings.hpp"

namespace weft {
namespace {

constexpr milliseconds shortest_pause(20);
constexpr std::chrono::microseconds pause_per_step(20);
// A snapshot of no more steps costs less than the system calls of a sleep.
constexpr size_t small_snapshot = 32;
constexpr unsigned max_spare_snapshots = 16;
// What the pause after a large snapshot grows by while the process mostly doesn't run.
constexpr milliseconds idle_pause(200);

std::chrono::microseconds processor_time() noexcept {
    static_assert(CLOCKS_PER_SEC == std::micro::den);
    return std::chrono::microseconds(std::clock());
}

} // namespace

struct Publisher::State {
    Clock::duration pause() const noexcept { return shortest_pause + work * pause_per_step; }
    bool is_large() const noexcept { return work > small_snapshot; }

    // With more ranks than cores, a process has run for only a little of each pause.
    bool has_earned_snapshot(Time now) const noexcept {
        return !is_large() || now >= taken_at + pause() + idle_pause ||
               processor_time() - processor_time_then >= work * pause_per_step;
    }

    const fi_provider* provider;
    SnapshotSlot slot{};
    snapshot::Endpoint endpoint{};
    std::optional<TotalsReport> report{};
    StallNotice stall_notice{};
    ForkGuard fork_guard{};
    size_t work = 0;
    // Of the last large snapshot.
    Time taken_at{};
    std::chrono::microseconds processor_time_then{};
    Time next_poll_snapshot{};
    Time next_sleep_snapshot{};
    bool has_failed = false;
};

Publisher::Publisher(const SnapshotTaker::Parts& parts) noexcept : taker_(parts), peers_(parts.peers) {}

Publisher::~Publisher() = default;

void Publisher::start(const fi_provider* provider, uint64_t incarnation, const Name& name) noexcept {
    try {
        std::unique_ptr<State> state(new State{provider});
        snapshot::Endpoint& endpoint = state->endpoint;
        endpoint.summary.id = incarnation;
        endpoint.summary.provider.assign(provider->name);
        if (!name.empty())
            endpoint.summary.name.assign(peers_.addressing().label(name));
        // An endpoint with few peers never allocates for a snapshot again.
        endpoint.peers.reserve(2);
        endpoint.entries.reserve(8);
        taker_.count(endpoint.summary);
        for (int extent = 0; extent != 2; ++extent)
            state->slot.write(endpoint, coarse_now());
        if (const std::string_view directory = settings::report_dir.view(); !directory.empty())
            state->report.emplace(directory).update(endpoint.summary);
        state_ = std::move(state);
        spare_snapshots_ = max_spare_snapshots;
    } catch (const std::exception& error) {
        WEFT_LOG(provider, FI_LOG_WARN, FI_LOG_EP_CTRL, "fi_top won't see this endpoint: %s", error.what());
    }
}

void Publisher::publish(Time now) noexcept {
    State& state = *state_;
    try {
        state.work = taker_.take(state.endpoint, now);
        if (state.report)
            state.report->update(state.endpoint.summary);
        state.slot.write(state.endpoint, now);
        state.stall_notice.check(state.provider, state.endpoint, now);
    } catch (const std::exception& error) {
        if (!std::exchange(state.has_failed, true))
            WEFT_LOG(state.provider, FI_LOG_WARN, FI_LOG_EP_CTRL, "fi_top has an old snapshot of this endpoint: %s",
                     error.what());
    }
    state.next_poll_snapshot = now + state.pause();
    if (state.is_large()) {
        spare_snapshots_ = 0;
        state.taken_at = now;
        state.processor_time_then = processor_time();
    }
}

void Publisher::publish_spare() noexcept {
    --spare_snapshots_;
    publish(coarse_now());
}

void Publisher::on_poll(Time now) noexcept {
    if (!state_)
        return;
    if (now >= state_->next_poll_snapshot) {
        state_->next_poll_snapshot = now + shortest_pause;
        if (state_->has_earned_snapshot(now)) {
            spare_snapshots_ = std::min(spare_snapshots_ + 1, max_spare_snapshots);
            publish(now);
        }
    }
    state_->slot.note_poll(now, false);
}

Time Publisher::before_sleep() noexcept {
    if (!state_)
        return Time::max();
    State& state = *state_;
    const Time now = coarse_now();
    const bool due = !state.is_large() || now >= state.next_sleep_snapshot;
    if (due) {
        publish(now);
        state.next_sleep_snapshot = now + state.pause() + idle_pause;
    }
    state.slot.note_poll(now, true);
    return due ? state.stall_notice.next_deadline() : state.next_sleep_snapshot;
}

void Publisher::stop() noexcept {
    if (state_ && state_->report && !state_->fork_guard.inherited()) {
        taker_.count(state_->endpoint.summary);
        state_->report->finish(state_->endpoint.summary);
    }
    spare_snapshots_ = 0;
    state_.reset();
}

} // namespace weft
