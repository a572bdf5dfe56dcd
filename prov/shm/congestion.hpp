#pragma once

#include "prov/util/os/clock.hpp"

#include <algorithm>
#include <utility>

namespace weft::shm {

// A period in which the kernel passes none of an endpoint's descriptors. It refuses while the user, in all processes
// together, has more than RLIMIT_NOFILE in flight; and those of a dial stay in flight until the peer polls.
class Congestion {
public:
    void note_pass() noexcept { *this = {}; }

    // True once in such a period, when it is time to tell the user.
    bool note_refusal(Time now) noexcept {
        first_ = std::min(first_, now);
        last_ = now;
        return length() >= std::chrono::seconds(1) && !std::exchange(told_, true);
    }

    bool refused_at(Time now) const noexcept { return last_ == now; }
    Time::duration length() const noexcept { return first_ < last_ ? last_ - first_ : Time::duration(); }

private:
    Time first_ = Time::max();
    Time last_ = Time::min();
    bool told_ = false;
};

} // namespace weft::shm
