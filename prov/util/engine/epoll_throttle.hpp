// When a polling engine should stop to look at its Reactor. That is a system call, so it is made on each tick of the
// coarse clock, and as the transport asks. Even reading that clock costs as much as a poll, so every second poll does.
#pragma once

#include "prov/util/engine/transport.hpp"

#include <algorithm>
#include <climits>

namespace weft {

class EpollThrottle {
public:
    // Counts a poll. If it returns true, ask reactor_due().
    [[gnu::always_inline]] bool step(bool worked) noexcept {
        if (worked)
            worked_ = true;
        return (countdown_ -= worked ? working_step_ : full_step) <= 0;
    }

    bool reactor_due() noexcept {
        if (counts_polls_) {
            polls_ += stride_;
            idle_polls_ = std::exchange(worked_, false) ? 0 : idle_polls_ + stride_;
            if (polls_ >= budget_.total || idle_polls_ >= budget_.idle)
                return true;
        }
        if (coarse_now() != looked_at_)
            return true;
        working_step_ = budget_.total == UINT_MAX ? 1 : full_step;
        restart();
        return false;
    }

    void looked(Time now, PollBudget poll_budget) noexcept {
        // A program that polls less often than every millisecond gets a look every time.
        if (now - std::exchange(looked_at_, now) > stride_ * milliseconds(1) + milliseconds(2))
            stride_ = 0;
        budget_ = poll_budget;
        counts_polls_ = std::min(budget_.idle, budget_.total) != UINT_MAX;
        most_stride_ = std::min({longest_stride, budget_.idle, budget_.total});
        // Where only new links come by the Reactor, polls that find work read the clock less often.
        working_step_ = poll_budget.total == UINT_MAX && stride_ != 0 ? 1 : full_step;
        polls_ = 0;
        idle_polls_ = 0;
        restart();
    }

    void look_next_time() noexcept {
        budget_ = {1, 1};
        counts_polls_ = true;
        countdown_ = 0;
    }

private:
    static constexpr unsigned longest_stride = 2;
    static constexpr int full_step = 8;

    void restart() noexcept {
        stride_ = std::min(stride_ + 1, most_stride_);
        countdown_ = static_cast<int>(stride_) * full_step;
    }

    int countdown_ = 0;
    int working_step_ = full_step;
    bool worked_ = false;
    bool counts_polls_ = true;
    unsigned stride_ = 1;
    unsigned most_stride_ = 1;
    unsigned polls_ = 0;
    unsigned idle_polls_ = 0;
    PollBudget budget_{1, 1};
    Time looked_at_;
};

} // namespace weft
