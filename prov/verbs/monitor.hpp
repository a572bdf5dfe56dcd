// Tells when watched memory loses its pages: through munmap, mremap, madvise, brk or a mapping put over it.
// userfaultfd holds such a call until its event has been read, so a thread does nothing but read them.
#pragma once

#include "prov/util/os/clock.hpp"
#include "prov/verbs/reader_thread.hpp"

#include <array>
#include <atomic>
#include <cstdint>
#include <span>
#include <vector>

namespace weft::verbs {

// Whole pages.
struct Range {
    uintptr_t start;
    uintptr_t end;

    size_t size() const noexcept { return end - start; }
    bool covers(const Range& other) const noexcept { return start <= other.start && other.end <= end; }
    bool overlaps(const Range& other) const noexcept { return start < other.end && other.start < end; }
};

// Its calls must not overlap each other.
class Monitor {
public:
    // Throws where userfaultfd is missing or forbidden, or lacks write protection.
    Monitor();

    // Only private anonymous memory can be watched: a file's pages vanish without an event when it is truncated.
    bool watch(const Range& range);
    // False while another thread is in the middle of a change that changes() may lack. Ask this first.
    bool is_current() const noexcept;
    bool has_changes() const noexcept { return has_changes_.load(std::memory_order_relaxed); }
    // What has changed since the last call. It is valid until the next.
    std::span<const Range> changes() noexcept;

private:
    using Log = std::array<Range, 256>;

    void read_event() noexcept;
    void note(const Range& range) noexcept;
    bool was_refused(const Range& range) noexcept;

    Fd events_;
    // Mappings that were found fit, and have not changed since.
    std::vector<Range> known_;
    // Buffers that were found unfit lately, which saves reading /proc/self/maps for each message.
    std::vector<Range> refused_;
    Time refusals_expire_;
    unsigned forks_seen_;
    Log reported_{};

    // Nothing is allocated or freed under this lock: that could unmap memory, and so wait for the thread.
    std::mutex mutex_;
    Log log_{};
    size_t logged_ = 0;
    std::atomic<bool> has_changes_{false};
    ReaderThread reader_;
};

} // namespace weft::verbs
