// Spaces out the system calls of polls that keep finding nothing, so that a program which polls between short pieces of
// work doesn't pay for one each time. It adds under 1% to the average wait, and never more than 2 µs.
#pragma once

#include "prov/util/os/clock.hpp"

#include <algorithm>

namespace weft::tcp {

class ReadPacer {
public:
    // Something has been read or written, or the next poll follows a sleep.
    void reset() noexcept {
        idle_polls_ = 0;
        pausing_ = false;
    }

    // Counts a poll, and returns whether it should make no system call.
    template <class Now>
    bool step(Now now) noexcept {
        if (!is_pacing()) {
            if (++idle_polls_ == unpaced_polls)
                idle_since_ = next_read_ = now();
            return false;
        }
        const Time time = now();
        pausing_ = time < next_read_;
        if (!pausing_)
            next_read_ = time + std::min((time - idle_since_) / 64, longest_pause);
        return pausing_;
    }

    bool is_pacing() const noexcept { return idle_polls_ == unpaced_polls; }
    // What step() has last returned.
    bool is_pausing() const noexcept { return pausing_; }

private:
    // These don't read the clock, and cover a round trip on a quick network.
    static constexpr unsigned unpaced_polls = 64;
    static constexpr Clock::duration longest_pause = std::chrono::microseconds(2);

    unsigned idle_polls_ = 0;
    bool pausing_ = false;
    Time idle_since_;
    Time next_read_;
};

} // namespace weft::tcp
