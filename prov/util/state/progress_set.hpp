// A domain's enabled engines, for the counters that any of them may move though none is bound to them: a memory
// region's, and deferred work's. Reading such a counter must drive them all.
#pragma once

#include "prov/util/state/waitable.hpp"

namespace weft {

class ProgressSet {
public:
    // A source may be added more than once, and is then removed as often.
    void add_source(Pollable& source);
    void remove_source(Pollable& source) noexcept;
    // After a change that engines notice only when they run.
    void wake_sources() noexcept;
    // These may be repeated.
    void add_counter(Waitable& counter);
    void remove_counter(Waitable& counter) noexcept;

private:
    std::mutex mutex_;
    std::vector<Pollable*> sources_;
    std::vector<Waitable*> counters_;
};

} // namespace weft
