// Whether a link may hold output back. Holding saves a system call for each write that it merges, and delays the
// output until the program next polls. The balance of the two is kept also while the link writes at once.
#pragma once

#include "prov/util/os/clock.hpp"

#include <algorithm>

namespace weft::tcp {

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
    }

    void note_merge() noexcept { ++merged_; }
    // Time in a write that holding would have spared is no delay of the program's.
    void exclude(Clock::duration writing) noexcept { since_ += writing; }

    void close(Time now) noexcept {
        const Clock::duration gain = merged_ * write_cost - (now - std::exchange(since_, now));
        balance_ = std::clamp(balance_ + std::min(gain, most), least, most);
        open_ = holds_ = false;
    }

    // The Flusher has had to write.
    void forfeit() noexcept {
        balance_ = least;
        holds_ = false;
    }

private:
    static constexpr Clock::duration write_cost = std::chrono::microseconds(4);
    static constexpr Clock::duration most = std::chrono::microseconds(100);
    // The Flusher's delay.
    static constexpr Clock::duration least = -milliseconds(2);
    // After a pause a program may be in another phase, such as its last.
    static constexpr Clock::duration lapse = milliseconds(10);

    Clock::duration balance_ = -most;
    Time since_;
    int64_t merged_ = 0;
    bool open_ = false;
    bool holds_ = false;
};

} // namespace weft::tcp
