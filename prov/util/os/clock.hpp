#pragma once

#include <chrono>
#include <ctime>

namespace weft {

using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;
using std::chrono::milliseconds;

// How far coarse_now() may be behind.
inline constexpr milliseconds coarse_lag(10);

// Clock's time at the kernel's last tick. It costs a quarter as much to read.
inline Time coarse_now() noexcept {
    timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return Time(std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec));
}

} // namespace weft
