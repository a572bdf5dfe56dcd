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

    // `polls` is the program's total.
    void update(int64_t polls, Time now) noexcept {
        if (is_on() && now < until())
            return;
        const int64_t recent = polls - std::exchange(polls_, polls);
        const bool polling = recent > 1 && recent * longest_gap >= now - since_;
        since_ = now;
        if (polling && now >= barred_until_)
            period_ = std::clamp<Clock::duration>(2 * period_, shortest_period, longest_period);
        else if (is_on())
            barred_until_ = now + penalty * std::exchange(period_, {});
    }

private:
    // Between the polls of a program that is waiting for something, on average.
    static constexpr std::chrono::microseconds longest_gap{20};
    static constexpr std::chrono::microseconds shortest_period{125};
    static constexpr std::chrono::microseconds longest_period{1000};
    static constexpr int penalty = 50;

    Time since_;
    Clock::duration period_{};
    Time barred_until_;
    int64_t polls_ = 0;
};

} // namespace weft
