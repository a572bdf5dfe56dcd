// Whether a link may hold output back. Holding saves a system call for each write that it merges, and delays the
// output until the program next polls. The balance of the two is kept also while the link writes at once.
#pragma once

#include "prov/util/os/clock.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <thread>
#include <utility>

namespace weft::tcp {

// The time that a thread has spent writing small output, on any link. It is no delay of the program's making: the less
// that links hold, the more of it there is.
class alignas(64) WritingTime {
public:
    // Threads may share one, which only blurs it. A thread_local would end the process if it couldn't be allocated.
    static WritingTime& of_this_thread() noexcept {
        constexpr size_t slots = 61;
        constinit static std::array<WritingTime, slots> times;
        return times[std::hash<std::thread::id>()(std::this_thread::get_id()) % slots];
    }

    Clock::duration total() const noexcept { return total_.load(std::memory_order_relaxed); }
    // Of one write.
    Clock::duration usual() const noexcept { return quickest + above_quickest_.load(std::memory_order_relaxed); }

    void add(Clock::duration write) noexcept {
        total_.store(total() + write, std::memory_order_relaxed);
        above_quickest_.store((7 * usual() + std::clamp(write, quickest, 4 * quickest)) / 8 - quickest,
                              std::memory_order_relaxed);
    }

private:
    static constexpr Clock::duration quickest = std::chrono::microseconds(4);

    std::atomic<Clock::duration> total_{};
    std::atomic<Clock::duration> above_quickest_{};
};

class HoldBalance {
public:
    // An interval lasts from the first output that could be held until the call that would have written it.
    bool is_open() const noexcept { return open_; }
    // For the open interval.
    bool holds() const noexcept { return holds_; }

    void open(Time now) noexcept {
        holds_ = balance_ > Clock::duration() && now - since_ < lapse;
        open_ = true;
        since_ = now;
        merged_ = 0;
        opener_ = &WritingTime::of_this_thread();
        written_before_ = opener_->total();
    }

    void note_merge() noexcept { ++merged_; }

    void close(Time now) noexcept {
        const WritingTime& writing = WritingTime::of_this_thread();
        const Clock::duration excluded = &writing == opener_ ? writing.total() - written_before_ : Clock::duration();
        const Clock::duration delay = std::max(now - std::exchange(since_, now) - excluded, Clock::duration());
        // The polls of other endpoints may come first, so any merge is allowed the time of two more writes.
        const Clock::duration gain = (merged_ != 0 ? merged_ + 2 : 0) * writing.usual() - delay;
        balance_ = std::clamp(balance_ + std::min(gain, most), least, most);
        open_ = holds_ = false;
    }

    // The Flusher has had to write.
    void forfeit() noexcept {
        balance_ = least;
        holds_ = false;
    }

private:
    static constexpr Clock::duration most = std::chrono::microseconds(100);
    // The Flusher's delay.
    static constexpr Clock::duration least = -milliseconds(2);
    // After a pause a program may be in another phase, such as its last.
    static constexpr Clock::duration lapse = milliseconds(10);

    Clock::duration balance_ = -most;
    Time since_;
    const WritingTime* opener_ = nullptr;
    Clock::duration written_before_{};
    int64_t merged_ = 0;
    bool open_ = false;
    bool holds_ = false;
};

} // namespace weft::tcp
