// Keeps freed blocks of any size while more keep being asked for. malloc would give a burst's blocks back to the
// kernel, and faulting them in again for the next burst costs several times as much as filling them.
#pragma once

#include "prov/util/os/idle_clock.hpp"

#include <array>
#include <cstddef>
#include <span>

namespace weft {

class SpareBlocks {
public:
    // A smaller block is left to malloc.
    static constexpr size_t smallest = 1 << 10;
    static constexpr size_t most_bytes = 4 << 20;
    static constexpr milliseconds idle_time{100};

    SpareBlocks() = default;
    SpareBlocks(const SpareBlocks&) = delete;
    SpareBlocks& operator=(const SpareBlocks&) = delete;
    ~SpareBlocks() { clear(); }

    // The block is at most a quarter larger than `size`. Throws std::bad_alloc.
    std::span<std::byte> take(size_t size);
    void give(std::span<std::byte> block) noexcept;

    // Frees them all once none has been taken for idle_time.
    void tick(Time now) noexcept;
    Time next_deadline() const noexcept;
    size_t bytes() const noexcept { return bytes_; }

private:
    struct Spare {
        Spare* next;
        size_t size;
    };

    // Four for each power of two from `smallest` to `most_bytes`.
    static constexpr size_t size_classes = 4 * 13;

    Spare*& list_for(size_t size) noexcept;
    std::span<std::byte> pop(Spare*& list) noexcept;
    void clear() noexcept;

    std::array<Spare*, size_classes> lists_{};
    size_t bytes_ = 0;
    IdleClock takes_;
};

} // namespace weft
