// How a link writes to its cells. Ordinary stores are best while the reader shares a cache with the writer. Between
// chiplets or sockets they are up to ten times slower than streaming stores, which go through memory. Schedulers and
// hypervisors move processes, and a guest can't see the topology, so now and then both ways are timed on real data.
#pragma once

#include "prov/util/os/clock.hpp"

#include <cstddef>

namespace weft::shm {

// Asks for a line in order to write it.
inline void prefetch_for_write(const void* line) noexcept {
#ifdef __x86_64__
    asm("prefetchw %0" : : "m"(*static_cast<const char*>(line)));
#else
    __builtin_prefetch(line, 1);
#endif
}

class Copier {
public:
    // Whether data of this size must go through copy(). Otherwise it may be built in place, followed by passed().
    bool wants(size_t size) const noexcept {
        return streaming_ ? size >= shortest_stream : size >= shortest_trial && until_trial_ == 0;
    }

    void passed(size_t size) noexcept {
        if (size >= shortest_trial && until_trial_ != 0)
            --until_trial_;
    }

    // `to` starts a line, and has room up to the end of its last one. A release store may follow at once.
    void copy(std::byte* to, const std::byte* from, size_t size) noexcept;
    // Whether the next destination is worth fetching ahead.
    bool likes_prefetch() const noexcept { return !streaming_ && until_trial_ != 0; }

private:
    static constexpr size_t shortest_stream = 256;
    static constexpr size_t shortest_trial = 1024;

    void run_trial(std::byte* to, const std::byte* from, size_t size) noexcept;

    bool streaming_ = false;
    // The last trial favoured the other way.
    bool in_doubt_ = false;
    unsigned until_trial_ = 8;
    // The first half of a trial. Its size is 0 until that has been run.
    size_t trial_size_ = 0;
    Clock::duration ordinary_time_{};
};

} // namespace weft::shm
