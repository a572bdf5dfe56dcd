// How long something has gone unused, for uses that are too frequent to read a clock.
#pragma once

#include "prov/util/os/clock.hpp"

#include <utility>

namespace weft {

class IdleClock {
public:
    void note_use() noexcept { used_ = true; }

    // Returns whether there has been a use since the last tick.
    bool tick(Time now) noexcept {
        if (used_)
            idle_since_ = now;
        return std::exchange(used_, false);
    }

    void restart(Time now) noexcept { idle_since_ = now; }
    Time idle_since() const noexcept { return used_ ? coarse_now() : idle_since_; }

private:
    bool used_ = false;
    // The tick that followed the last use.
    Time idle_since_;
};

} // namespace weft
