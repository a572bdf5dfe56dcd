// The process's memfd of snapshots, which lasts as long as any endpoint uses it. A forked child makes its own.
#pragma once

#include "prov/util/os/clock.hpp"
#include "prov/util/os/mapping.hpp"
#include "src/snapshot/layout.hpp"

namespace weft {

class SnapshotFile;

// One endpoint's place in it. In a forked child it may only be destroyed.
class SnapshotSlot {
public:
    // Throws if there is no descriptor or memory for it.
    SnapshotSlot();
    SnapshotSlot(const SnapshotSlot&) = delete;
    SnapshotSlot& operator=(const SnapshotSlot&) = delete;
    ~SnapshotSlot();

    // If it throws for want of room, the last snapshot stays.
    void write(const snapshot::Endpoint& endpoint, Time now);
    // It follows a write().
    void note_poll(Time now, bool asleep) noexcept;

private:
    struct Extent {
        snapshot::ExtentHeader* header = nullptr;
        size_t capacity = 0;
    };

    void release(Extent& extent) noexcept;

    std::shared_ptr<SnapshotFile> file_;
    // The newer is the first.
    std::array<Extent, 2> extents_;
    uint64_t serial_ = 0;
    uint64_t opened_at_;
    uint64_t polled_at_ = 0;
    bool asleep_ = false;
};

} // namespace weft
