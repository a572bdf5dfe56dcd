// The memfd in which a process publishes its endpoints' snapshots: a FileHeader, and from `first_extent` on extents
// that follow each other. An endpoint writes to two extents in turn, so one is whole even if it is stopped meanwhile.
// The process never reads this memory.
#pragma once

#include "src/snapshot/records.hpp"

namespace weft::snapshot {

inline constexpr const char* memfd_name = "weft-snapshots";
// Raised with every change to these structures or to the records.
inline constexpr uint64_t layout_version = 1;

// Only the pages in use take memory.
inline constexpr size_t file_size = 256 << 20;
// A multiple of every page size.
inline constexpr size_t first_extent = 64 << 10;
inline constexpr size_t smallest_extent = 2 << 10;
inline constexpr size_t largest_extent = 16 << 20;

struct FileHeader {
    uint64_t version = 0;
    // Negative if there is none.
    int64_t rank = -1;
    Text<64> host;
};

// Times are milliseconds of CLOCK_MONOTONIC. The records follow: a Summary, then the peers, entries and rails.
struct ExtentHeader {
    // A power of two. The last extent is followed by 0.
    uint64_t capacity;
    // Odd while what follows `asleep` is being written.
    uint64_t sequence;
    // These two change between snapshots. The first is 0 before the first poll.
    uint64_t polled_at;
    uint64_t asleep;
    // 0 if the extent is not in use. Of an endpoint's two, the higher is the newer.
    uint64_t serial;
    uint64_t opened_at;
    uint64_t taken_at;
    uint64_t peers;
    uint64_t entries;
    uint64_t rails;
};

constexpr size_t extent_size(size_t peers, size_t entries, size_t rails) noexcept {
    return sizeof(ExtentHeader) + sizeof(Summary) + peers * sizeof(Peer) + entries * sizeof(Entry) +
           rails * sizeof(Rail);
}

} // namespace weft::snapshot
