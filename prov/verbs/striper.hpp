// Rendezvous payloads over a stream's rails. The sender registers its buffers with each rail's device, and the key of
// a segment holds the first rail's rkey in its low half and the second's in its high half, or 0 for none. The
// receiver reads half of a large payload over each.
#pragma once

#include "prov/util/engine/remote_memory.hpp"
#include "prov/verbs/rail.hpp"

namespace weft::verbs {

class Striper {
public:
    // Smaller payloads take one rail.
    static constexpr size_t least_size = 128 << 10;

    explicit Striper(const Rails& rails) noexcept : rails_(rails) {}

    // Null if the buffers can't be registered. It must not outlive this. `region_mr` is as in PinnedBuffers.
    std::unique_ptr<SendRegistration> register_send(const Buffers& buffers, Use<DeviceMr> region_mr,
                                                    bool stripe) noexcept;
    // Returns false if no rail can read it.
    bool fetch(const wire::RmaIov& from, const Buffers& to, Use<DeviceMr> region_mr) noexcept;

    // Notes the reads that have finished on this rail, and starts those that have waited for room.
    void collect(size_t rail) noexcept;
    // The rail's queue pair has been destroyed, so its unfinished reads have failed.
    void on_rail_lost(size_t rail) noexcept;
    // If the oldest fetch has ended, returns whether it has succeeded, and forgets it.
    std::optional<bool> take_finished() noexcept;

    bool is_fetching() const noexcept { return !fetches_.empty(); }
    // Whether either side's device may still touch the program's buffers.
    bool exposes_buffers() const noexcept { return is_fetching() || registrations_ != 0; }

private:
    struct Fetch {
        // By rail.
        std::array<bool, 2> reading;
        bool failed;
    };

    bool is_open(size_t rail) const noexcept { return rails_[rail] && rails_[rail]->is_open(); }

    const Rails& rails_;
    Fifo<Fetch> fetches_;
    size_t registrations_ = 0;
};

} // namespace weft::verbs
