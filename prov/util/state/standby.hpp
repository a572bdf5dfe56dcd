// Keeps the progress thread from an endpoint that the program is polling itself, where it would only be woken for each
// message and compete for the lock. It looks in after each period instead. If the program has stopped polling by then,
// work may have waited that long, so no new period starts for many times as long.
#pragma once

#include "prov/util/os/clock.hpp"

#include <algorithm>
#include <cstdint>
#include <utility>

namespace weft {

class Standby {
public:
    bool is_on() const noexcept { return period_ != Clock::duration(); }
    Time until() const noexcept { return since_ + period_; }

    // `polls` is the program's total. The more `endpoints` it polls, in turn or from threads that share the cores, the
    // longer are the gaps between each one's polls, and the less a gap says that it has stopped.
    void update(int64_t polls, Time now, size_t endpoints) noexcept {
        if (is_on() && now < until())
            return;
        const int shares = static_cast<int>(std::clamp<size_t>(endpoints, 1, most_shares));
        const int64_t recent = polls - std::exchange(polls_, polls);
        const bool polling = recent > 1 && recent * shares * longest_gap >= now - since_;
        since_ = now;
        if (polling && now >= barred_until_)
            period_ = std::min<Clock::duration>(is_on() ? 2 * period_ : shares * shortest_period, longest_period);
        else if (is_on())
            barred_until_ = now + penalty / shares * std::exchange(period_, {});
    }

private:
    // Between the polls of a program that is waiting for something, on average.
    static constexpr std::chrono::microseconds longest_gap{20};
    static constexpr std::chrono::microseconds shortest_period{125};
    static constexpr std::chrono::microseconds longest_period{1000};
    static constexpr int penalty = 50;
    static constexpr size_t most_shares = 32;

    Time since_;
    Clock::duration period_{};
    Time barred_until_;
    int64_t polls_ = 0;
};

// How many endpoints have been active lately: in this tick of the coarse clock, or the one before.
class ActiveCount {
public:
    // `counted_in` belongs to one endpoint.
    void note(Time& counted_in, Time tick) noexcept {
        if (std::exchange(tick_, tick) != tick)
            before_ = std::exchange(count_, 0);
        count_ += std::exchange(counted_in, tick) != tick ? 1 : 0;
    }

    size_t value() const noexcept { return std::max(count_, before_); }

private:
    Time tick_;
    size_t count_ = 0;
    size_t before_ = 0;
};

} // namespace weft
