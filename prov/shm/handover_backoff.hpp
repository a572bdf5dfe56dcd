#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>

namespace weft::shm {

// Spaces out a link's handovers while they don't pay. Each setback in a row doubles the bytes that go through cells
// before the next attempt.
class HandoverBackoff {
public:
    bool allows() const noexcept { return cells_first_ == 0; }
    void note_cells(size_t size) noexcept { cells_first_ -= std::min(cells_first_, size); }

    void note_quick() noexcept {
        setbacks_ = 0;
        warmed_ = false;
    }

    // The reader didn't start its copy in time.
    void note_refused(size_t size) noexcept { put_off(size); }

    // Only a second slow copy is a setback: the first may bring a buffer that never changes into the reader's cache.
    void note_slow(size_t size) noexcept {
        if (std::exchange(warmed_, true))
            put_off(4 * size);
    }

private:
    static constexpr unsigned most_doublings = 6;

    void put_off(size_t size) noexcept {
        cells_first_ = size << setbacks_;
        setbacks_ = std::min(setbacks_ + 1, most_doublings);
        warmed_ = false;
    }

    size_t cells_first_ = 0;
    unsigned setbacks_ = 0;
    bool warmed_ = false;
};

} // namespace weft::shm
