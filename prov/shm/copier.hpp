// How a link writes to its cells. Ordinary stores are best while the reader shares a cache with the writer. Between
// chiplets or sockets they are up to ten times slower than streaming stores, which go through memory. Schedulers and
// hypervisors move processes, and a guest can't see the topology, so the distance is measured as data flows.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace weft::shm {

[[gnu::always_inline]] inline void prefetch_for_write(const void* at) noexcept {
#ifdef __x86_64__
    // The builtin would ask only for a shared copy, unless the whole build were for newer processors.
    asm("prefetchw %0" : : "m"(*static_cast<const char*>(at)));
#else
    __builtin_prefetch(at, 1);
#endif
}

class Copier {
public:
    // Reads the reader's count, and now and then times that: if it has changed, its line comes from the reader's cache.
    uint32_t read_count(const std::atomic<uint32_t>& count) noexcept;

    uint32_t last_count() const noexcept { return last_count_; }
    bool is_far() const noexcept { return far_; }

    // If not, data of this size may as well be built in place.
    bool streams(size_t size) const noexcept { return far_ && size >= shortest_stream; }
    // `to` starts a line, and has room up to the end of its last one. A release store may follow at once.
    void copy(std::byte* to, const std::byte* from, size_t size) const noexcept;
    // Readies the place of the next write.
    static void prepare(const std::byte* to, size_t size) noexcept;

private:
    static constexpr size_t shortest_stream = 256;

    bool far_ = false;
    // That the reader is far away: slow cache misses raise it, and quick ones lower it.
    unsigned evidence_ = 0;
    unsigned until_timing_ = 0;
    uint32_t last_count_ = 0;
};

} // namespace weft::shm
