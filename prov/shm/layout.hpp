// What shm peers share. A peer may write anything anywhere: every value is read once, and checked before it is used.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

namespace weft::shm {

// Processors fetch lines in pairs.
inline constexpr size_t isolated = 128;
// The largest page size of the supported processors.
inline constexpr size_t page = 64 << 10;

inline constexpr size_t cell_size = 32 << 10;
inline constexpr size_t cell_count = 2048;
inline constexpr size_t cells_size = cell_size * cell_count;

enum class Content : uint8_t {
    frame_in_slot = 1,
    // The slot holds a Place.
    frame,
    bulk,
    // The slot holds a Source. See Handover.
    handover,
    // The frame starts in this slot and goes on in the next ones, which are written first.
    frame_in_slots,
    continuation,
};

struct Place {
    bool can_hold(size_t size) const noexcept { return size <= cell_size && offset <= cells_size - size; }

    // Into the writer's cells.
    uint32_t offset;
    // Not 0 if the data went to memory, past the caches. It is only a hint.
    uint16_t streamed;
    // A wire::Stream, for bulk data.
    uint16_t stream;
};

// Bulk data in the writer's own memory.
struct Source {
    uint64_t address;
    uint64_t stream;
};

inline constexpr size_t slot_payload = 56;

// One cache line. The word is written last, and a reader never writes to it.
struct alignas(64) Slot {
    // From the low end: the slot's position plus one in 32 bits, the Content in 8, the size in 24.
    std::atomic<uint64_t> word;
    std::array<std::byte, slot_payload> payload;

    static uint64_t make_word(uint32_t stamp, Content content, size_t size) noexcept {
        return size << 40 | static_cast<uint64_t>(content) << 32 | stamp;
    }
    static Content content_of(uint64_t word) noexcept { return static_cast<Content>(word >> 32); }
    static size_t size_of(uint64_t word) noexcept { return word >> 40; }
};

inline constexpr uint32_t ring_slots = 256;
// The lines of so many slots come together. A frame in a cell is asked for only once its slot has come.
inline constexpr uint32_t most_slots_per_frame = 5;
inline constexpr size_t longest_in_slots = most_slots_per_frame * slot_payload;

constexpr uint32_t slots_for(size_t frame_size) noexcept {
    return static_cast<uint32_t>((frame_size + slot_payload - 1) / slot_payload);
}

using GatheredFrame = std::array<decltype(Slot::payload), most_slots_per_frame>;

// For a frame of at most longest_in_slots, whose first slot is at `position`.
inline void gather_frame(GatheredFrame& frame, const Slot* ring, uint32_t position, size_t size) noexcept {
    for (uint32_t part = 0; part != slots_for(size); ++part)
        frame[part] = ring[(position + part) % ring_slots].payload;
}

enum State : uint32_t {
    // This end has closed in good order.
    closed = 1,
    // This end doesn't poll the link, so a writer must set the link's bit in its Bell.
    cold = 2,
    // This end may sleep, so a writer must fence and then check Bell::sleep_number.
    sleeps = 4,
    // It is asleep until slots are consumed.
    wants_room = 8,
    // It has dropped the link, and its program may be reusing the buffers that its RTSs named.
    gone = 16,
};

// What one end of a link tells the other.
struct Side {
    alignas(isolated) std::atomic<uint32_t> state;
    // Not 0 while it will read the other's memory when asked to.
    std::atomic<uint32_t> reads_memory;
    // Its latest fetch: a count in the high half, and in the low half the size if cells would have been quicker.
    alignas(isolated) std::atomic<uint64_t> last_fetch;
    alignas(isolated) std::atomic<uint32_t> consumed;
    // The engine's count in the high half. The low half is the number of slots written before it, which are read first.
    alignas(isolated) std::atomic<uint64_t> acknowledged;
};

// The state of the latest handover (see CmaCopier). Whichever side ends it first decides how much was copied.
struct Handover {
    enum Phase : uint8_t { open = 1, reading, ended };

    // Laid out as a slot's word, with the stamp of the handover's slot.
    alignas(isolated) std::atomic<uint64_t> word;

    static uint64_t make_word(uint32_t stamp, Phase phase, size_t copied = 0) noexcept {
        return copied << 40 | uint64_t{phase} << 32 | stamp;
    }
    static uint8_t phase_of(uint64_t word) noexcept { return static_cast<uint8_t>(word >> 32); }
    static size_t size_of(uint64_t word) noexcept { return word >> 40; }
};

// Whoever holds this may carry out the RMA and atomics in one ring. The low half is a position.
struct RmaLock {
    static constexpr uint64_t by_target = 1ULL << 32;
    static constexpr uint64_t by_initiator = 1ULL << 33;
    // The initiator has carried out all those before the position, and the target has yet to skip the last of them.
    static constexpr uint64_t has_withdrawn = 1ULL << 34;

    static bool withdraws(uint64_t word, uint32_t position) noexcept {
        return (word & has_withdrawn) != 0 && static_cast<uint32_t>(word) - position - 1 < ring_slots;
    }

    alignas(isolated) std::atomic<uint64_t> word;
};

// The access that an initiator is making to its target's memory, for a target that would revoke it.
struct alignas(isolated) AccessGate {
    // No process has this address.
    static constexpr uint64_t revoked = 0xffff'0000'0000'0000;

    // The remote iovec of a process_vm_writev, which the kernel reads only once the call has started.
    std::atomic<uint64_t> address;
    std::atomic<uint64_t> size;
    // Of the grant, or 0 between accesses.
    std::atomic<uint64_t> serial;
    std::atomic<int32_t> thread;
    // Not 0 if the kernel makes the copy, and 0 for a restartable sequence.
    std::atomic<uint32_t> by_kernel;
    // The target sets it if it will heed the gate. Otherwise there are no such accesses.
    std::atomic<uint32_t> is_watched;
};

// The latest export of GPU memory. A descriptor goes through the link's socket.
struct alignas(64) ExportSlot {
    std::array<std::byte, 64> handle;
    uint64_t has_descriptor;
};

// A link's memory, which the dialler creates. Index 0 is for what the dialler sends.
struct LinkMemory {
    std::array<Side, 2> sides;
    std::array<Handover, 2> handovers;
    std::array<RmaLock, 2> rma_locks;
    std::array<AccessGate, 2> gates;
    std::array<ExportSlot, 2> exports;
    alignas(4096) std::array<std::array<Slot, ring_slots>, 2> rings;
};

// A region that peers may reach by themselves. Its owner writes it, as under a sequence lock.
struct alignas(64) Grant {
    // 0 if the entry is free, and otherwise never used twice.
    std::atomic<uint64_t> serial;
    // A one-way hash of the region's key.
    std::atomic<uint64_t> key_hash;
    // The remote address of the first byte, and its virtual address.
    std::atomic<uint64_t> base;
    std::atomic<uint64_t> address;
    std::atomic<uint64_t> size;
    // FI_REMOTE_READ and FI_REMOTE_WRITE.
    std::atomic<uint64_t> access;
    // A peer sets it before it names this grant in an AccessGate.
    std::atomic<uint32_t> entered;
};

using Grants = std::array<Grant, 512>;

// An endpoint's segment starts with a page that all its peers write, and goes on with cells that they only read.
struct Bell {
    static constexpr size_t bits = 64 * 64;

    // A bit for each word of `links`, which has a bit for each link number modulo `bits`.
    alignas(isolated) std::atomic<uint64_t> words;
    // The owner adds one each time it goes to sleep. A link wakes it once per number.
    alignas(isolated) std::atomic<uint32_t> sleep_number;
    alignas(isolated) std::array<std::atomic<uint64_t>, 64> links;
    Grants grants;
};

inline constexpr size_t segment_size = page + cells_size;

// The first bytes on the socket, in each direction. The dialler's come with the descriptors of its segment and of the
// link's memory, and the answer with that of the other segment. Every later byte is a wake-up.
struct Introduction {
    static constexpr uint64_t expected_magic = 0x036d6873'74666577; // "weftshm" and the version

    uint64_t magic;
    uint64_t link_number;
    // A random word in the endpoint's private memory. Reading it back proves that a process id is still the endpoint's.
    uint64_t cookie_address;
    uint64_t cookie;
};

static_assert(std::atomic<uint64_t>::is_always_lock_free && sizeof(Slot) == 64 && sizeof(Bell) <= page);
static_assert(offsetof(LinkMemory, rings) == 4096);

} // namespace weft::shm
