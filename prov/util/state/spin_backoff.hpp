// Whether a waiter should spin before it sleeps. A spin that finds nothing is followed by waits with none, the more of
// them the more often that has happened. So a waiter whose peer has no core to run on, or nothing to send, sleeps.
#pragma once

#include <algorithm>
#include <chrono>

namespace weft {

class SpinBackoff {
public:
    // Long enough for a peer to wake from its own sleep and answer, so that both can go on to spin.
    static constexpr std::chrono::microseconds spin_time{60};

    // Counts a wait.
    bool allows() noexcept {
        if (to_skip_ == 0)
            return true;
        --to_skip_;
        return false;
    }

    void note_success() noexcept { level_ -= std::min(level_, 1U); }

    void note_failure() noexcept {
        to_skip_ = (1U << level_) - 1;
        level_ = std::min(level_ + 2, highest_level);
    }

private:
    static constexpr unsigned highest_level = 8;

    unsigned level_ = 0;
    unsigned to_skip_ = 0;
};

} // namespace weft
