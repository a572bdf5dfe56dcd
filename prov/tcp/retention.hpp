// A link's outgoing stream, from the last position that the peer has confirmed to the end. Records lie in blocks that
// are reused. Bulk payloads are borrowed from the program until they are confirmed or copied. Replies
// refer to their regions in the same way, but no completion waits for them.
#pragma once

#include "prov/tcp/record.hpp"
#include "prov/util/base/fifo.hpp"

#include <optional>
#include <vector>

namespace weft::tcp {

class Retention {
public:
    struct Block {
        OwnedBytes bytes;
        size_t capacity = 0;
    };

    static constexpr size_t largest_block = 256 << 10;
    // Of a payload that can't be borrowed. Its copy delays the next write, and each write ends in a short segment.
    static constexpr size_t largest_copy = 1 << 20;

    // Positions: confirmed() <= written() <= end().
    uint64_t confirmed() const noexcept { return confirmed_; }
    // All before this has been given to some rail.
    uint64_t written() noexcept;
    uint64_t end() const noexcept { return sealed_end_ + unsealed(); }
    // The position of the first borrowed byte, or end().
    uint64_t owned_end() noexcept;

    size_t size() const noexcept { return end() - confirmed_; }
    size_t borrowed() const noexcept { return borrowed_; }
    size_t unwritten(size_t rail) const noexcept { return unwritten_[rail] + (rail == 0 ? unsealed() : 0); }
    size_t unwritten() const noexcept { return all_unwritten_ + unsealed(); }

    bool has_room(size_t size) const noexcept { return block_.capacity - tail_ >= size; }
    // Starts a new block. Returns false if there is no memory.
    bool make_room(size_t size) noexcept;
    std::byte* room() const noexcept { return block_.bytes.get() + tail_; }
    void append(size_t size) noexcept { tail_ += size; }

    // Returns false if there is no memory for the next borrow().
    bool prepare_to_borrow() noexcept { return segments_.reserve(3); }
    void borrow(Bytes bytes, size_t rail) noexcept;
    // The same for bytes of the region with this key. They don't count as borrowed.
    void refer(Bytes bytes, size_t rail, uint64_t key) noexcept;
    // It is empty if there is no memory.
    Block take_block(size_t size) noexcept;
    // Copies what is left of the last borrowed payload into a block of at least its size.
    void copy_last(Block block) noexcept;
    // Copies the payloads that start before `position`. Returns false if memory has run out.
    bool copy_borrowed(uint64_t position) noexcept;
    // Copies all, at close or exit, when the program may have unmapped a payload. Writing that then fails with EFAULT.
    void copy_abandoned() noexcept;
    // The same for the bytes of one region. Returns whether it refers to any others.
    bool copy_region(uint64_t key) noexcept;

    // Points `pieces` at what a rail must carry next, and returns how many it has used.
    size_t gather(size_t rail, std::span<iovec> pieces) noexcept;
    void note_written(size_t rail, size_t size) noexcept;
    // Writes what the socket takes. Returns 0, or the error that has ended it.
    int write(size_t rail, int socket) noexcept;

    // Needs a position from confirmed() to written().
    void confirm(uint64_t position) noexcept;
    // Makes all from `position` on unwritten, and gives it to rail 0. Returns false if it was never written, or is
    // gone.
    bool rewind(uint64_t position) noexcept;
    // Gives large blocks back, if little is left.
    void shrink() noexcept;

private:
    struct Segment {
        uint64_t start = 0;
        // Null if the bytes are lost.
        const std::byte* data = nullptr;
        size_t size = 0;
        size_t written = 0;
        uint8_t rail = 0;
        bool borrowed = false;
        // The key of the region that `data` points into.
        std::optional<uint64_t> region;
        // Empty unless the segment has memory of its own.
        Block copy;
    };

    struct FullBlock {
        Block block;
        uint64_t end = 0;
    };

    size_t unsealed() const noexcept { return tail_ - sealed_; }
    // Segments are numbered from the start of the stream.
    Segment& segment(size_t number) noexcept { return segments_[number - segments_.popped()]; }
    size_t segment_end() const noexcept { return segments_.popped() + segments_.size(); }
    void seal() noexcept;
    void add(Bytes bytes, size_t rail, bool borrowed) noexcept;
    void copy_into(Segment& segment, Block block) noexcept;
    void adopt(Segment& segment, Block block) noexcept;
    void rescue(Segment& segment) noexcept;
    void recycle(Block block) noexcept;

    // While there is a block, `segments_` has room for its unsealed bytes.
    Block block_;
    size_t tail_ = 0;
    size_t sealed_ = 0;
    uint64_t sealed_end_ = 0;
    uint64_t confirmed_ = 0;
    // The furthest that written() had got before a rewind.
    uint64_t ever_written_ = 0;
    Fifo<Segment> segments_;
    // No earlier segment is unwritten, or borrowed.
    size_t first_unwritten_ = 0;
    size_t first_borrowed_ = 0;
    size_t borrowed_ = 0;
    size_t in_regions_ = 0;
    size_t all_unwritten_ = 0;
    std::array<size_t, max_rails> unwritten_{};
    Fifo<FullBlock> full_blocks_;
    std::vector<Block> spare_blocks_;
};

} // namespace weft::tcp
