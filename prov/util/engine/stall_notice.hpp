// FI_STALL_NOTICE_MS: tells the user, once, of each operation that has waited for so long.
#pragma once

#include "prov/util/os/clock.hpp"
#include "src/snapshot/records.hpp"

#include <rdma/fabric.h>
#include <rdma/providers/fi_prov.h>

namespace weft {

class StallNotice {
public:
    StallNotice() noexcept;

    void check(const fi_provider* provider, const snapshot::Endpoint& endpoint, Time now);
    // When the next wait of the last snapshot will be old enough.
    Time next_deadline() const noexcept { return deadline_; }

private:
    // 0 if notices are off.
    milliseconds patience_;
    // Waits that began by then have been told of.
    Time told_until_;
    Time deadline_ = Time::max();
};

} // namespace weft
