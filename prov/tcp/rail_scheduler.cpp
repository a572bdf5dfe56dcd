#include "prov/tcp/rail_scheduler.hpp"

#include <algorithm>

namespace weft::tcp {
namespace {

using Seconds = std::chrono::duration<double>;

constexpr milliseconds measuring_period(2);
// Several time slices of a process that shares its core, in seconds.
constexpr double longest_queue = 0.03;
constexpr double chunk_time = 0.002;
constexpr size_t smallest_chunk = smallest_borrowed;
constexpr size_t largest_chunk = 1 << 20;
// The kernel counts time in ticks of up to 10 ms, so a rate is taken over many.
constexpr double memory = 0.2;
// A new rail is taken to have delivered this, which earns it a first chunk or two.
constexpr double assumed_bytes = 16 << 10;
constexpr double assumed_seconds = 0.004;
constexpr double trial_time = 0.016;
// A shorter transfer would feel a slow rail's trial.
constexpr size_t smallest_trial = 256 << 10;
// A rail that is too slow to be chosen is tried anew, after this many times as long as a chunk takes on it.
constexpr double retrial_factor = 100;

} // namespace

double RailScheduler::Rail::rate() const noexcept {
    return (bytes + assumed_bytes) / (seconds + assumed_seconds);
}

// A rate that is too low would keep a rail from the traffic that corrects it. So until a rail has been measured for
// long enough, it gets a chunk whenever its queue is short. The chunks grow with what it delivers.
bool RailScheduler::Rail::wants_trial(size_t queued, Time now) noexcept {
    if (static_cast<double>(queued) >= std::max(rate() * chunk_time, assumed_bytes))
        return false;
    if (Seconds(now - chosen_at).count() > std::max(1.0, retrial_factor * smallest_chunk / rate()))
        bytes = seconds = 0;
    return seconds < trial_time;
}

bool RailScheduler::wants_measurements(Time now) noexcept {
    if (now - measured_at_ < measuring_period)
        return false;
    measured_at_ = now;
    return true;
}

void RailScheduler::measure(size_t index, const SocketStatistics& statistics, size_t queued) noexcept {
    Rail& rail = rails_[index];
    const std::optional<SocketStatistics> last = std::exchange(rail.last, statistics);
    const size_t given = std::exchange(rail.given, queued);
    rail.delay = std::min(Seconds(statistics.least_round_trip).count() / 2, 1.0);
    if (!last)
        return;
    // Small messages wait for delayed acknowledgements, and say nothing of the rate.
    const uint64_t delivered = statistics.bytes_acknowledged - last->bytes_acknowledged;
    if (given < smallest_chunk / 4 || delivered > 2 * given)
        return;
    rail.bytes += static_cast<double>(delivered);
    rail.seconds += std::max(Seconds(statistics.sending - last->sending).count(), 0.0);
    if (rail.seconds > memory) {
        rail.bytes /= 2;
        rail.seconds /= 2;
    }
}

std::optional<RailScheduler::Chunk> RailScheduler::choose(std::span<const size_t> queued, size_t left, size_t total,
                                                          Time now) noexcept {
    double all_rates = 0;
    for (const Rail& rail : std::span(rails_).first(queued.size()))
        all_rates += rail.rate();
    // A short transfer is shared out whole, and a long one in chunks that take about the same time on every rail.
    const double time = std::min(chunk_time, static_cast<double>(total) / all_rates);

    Chunk best{};
    double soonest = 0;
    for (size_t index = 0; index != queued.size(); ++index) {
        Rail& rail = rails_[index];
        const bool is_tried = total >= smallest_trial && rail.wants_trial(queued[index], now);
        size_t size = std::clamp(static_cast<size_t>(rail.rate() * time), smallest_chunk, largest_chunk);
        if (left < size + smallest_chunk)
            size = left;
        const double arrival = is_tried ? 0 : static_cast<double>(queued[index] + size) / rail.rate() + rail.delay;
        if (index == 0 || arrival < soonest) {
            best = {index, size};
            soonest = arrival;
        }
    }
    Rail& rail = rails_[best.rail];
    if (queued[best.rail] >= smallest_chunk &&
        static_cast<double>(queued[best.rail]) > rail.rate() * (longest_queue + 4 * rail.delay))
        return {};
    rail.given += best.size;
    rail.chosen_at = chosen_at_ = now;
    return best;
}

// The wait doubles while a peer that computes keeps the queues full.
Time RailScheduler::next_deadline(Time now) const noexcept {
    return now + std::min<Clock::duration>(now - chosen_at_, milliseconds(250));
}

} // namespace weft::tcp
