#pragma once

#include <algorithm>
#include <cstddef>

namespace weft::shm {

// Spaces out a link's handovers while they don't pay. Each setback in a row doubles the bytes that go through cells
// before the next attempt.
class HandoverBackoff {
public:
    bool allows() const noexcept { return cells_first_ == 0; }
    void note_cells(size_t size) noexcept { cells_first_ -= std::min(cells_first_, size); }

    void note_quick() noexcept {
        setbacks_ = 0;
        slow_in_a_row_ = 0;
    }

    // The reader didn't start its copy in time.
    void note_refused(size_t size) noexcept { put_off(size); }

    // The first slow copy is no setback: it may bring a buffer that never changes into the reader's cache. For a far
    // reader that takes up to three, and each loses more time.
    void note_slow(size_t size, bool far = false) noexcept {
        if (++slow_in_a_row_ >= (far ? 4 : 2))
            put_off((far ? 32 : 4) * size);
    }

private:
    static constexpr unsigned most_doublings = 6;

    void put_off(size_t size) noexcept {
        cells_first_ = size << setbacks_;
        setbacks_ = std::min(setbacks_ + 1, most_doublings);
        slow_in_a_row_ = 0;
    }

    size_t cells_first_ = 0;
    unsigned setbacks_ = 0;
    unsigned slow_in_a_row_ = 0;
};

} // namespace weft::shm
