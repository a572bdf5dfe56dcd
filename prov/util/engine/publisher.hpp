// Says when an engine takes a snapshot, and passes it on: to fi_top, to weft-run's report and to the stall notice. The
// larger a snapshot is, the longer the pause after it, so they take about a thousandth of the engine's time.
#pragma once

#include "prov/util/engine/snapshot_taker.hpp"

namespace weft {

class Publisher {
public:
    explicit Publisher(const SnapshotTaker::Parts& parts) noexcept;
    ~Publisher();

    // The other calls do nothing before this one, or if it fails, which only the log says.
    void start(const fi_provider* provider, uint64_t incarnation, const Name& name) noexcept;
    // For a poll that has read the clock.
    void on_poll(Time now) noexcept;
    // An operation has been posted on a slow path. The program may not poll again, so a few get a snapshot at once.
    void on_posted() noexcept {
        if (spare_snapshots_ != 0) [[unlikely]]
            publish_spare();
    }
    // The engine is about to be armed. Returns when it should be woken, for a snapshot or a notice that isn't due yet.
    Time before_sleep() noexcept;
    // The engine is about to shut down.
    void stop() noexcept;

    void count(snapshot::Summary& summary) const noexcept { taker_.count(summary); }

private:
    struct State;

    void publish(Time now) noexcept;
    void publish_spare() noexcept;

    unsigned spare_snapshots_ = 0;
    SnapshotTaker taker_;
    Peers& peers_;
    std::unique_ptr<State> state_;
};

} // namespace weft
