// The memory through which an endpoint sends what doesn't fit a slot. It is one pool for all peers, so it grows with
// the data in flight and not with their number.
#pragma once

#include "prov/shm/copier.hpp"
#include "prov/shm/layout.hpp"
#include "prov/util/base/fifo.hpp"
#include "prov/util/base/list.hpp"
#include "prov/util/os/idle_clock.hpp"

namespace weft::shm {

class CellPool;

// The cells that one link has filled, oldest first. Each goes back once the last slot that refers to it is consumed.
class CellChain : public ListNode<> {
public:
    // Enough for the writer and the reader to copy at the same time.
    static constexpr uint32_t max_cells = 8;
    static constexpr uint32_t no_room = UINT32_MAX;

    explicit CellChain(CellPool& pool) noexcept : pool_(pool) {}
    CellChain(const CellChain&) = delete;
    CellChain& operator=(const CellChain&) = delete;
    ~CellChain();

    // `consumed` is the reader's count. Null keeps the cells until this is destroyed.
    void follow(const std::atomic<uint32_t>* consumed) noexcept { consumed_ = consumed; }

    // The offset of `size` bytes, at most a cell, for the slot at `position`.
    uint32_t allocate(size_t size, uint32_t position) noexcept {
        if ((count_ == 0 || filled_ + size > cell_size) && !extend(size))
            return no_room;
        last().last_position = position;
        const auto offset = static_cast<uint32_t>(last().cell * cell_size + filled_);
        filled_ += (size + sizeof(Slot) - 1) & ~(sizeof(Slot) - 1);
        return offset;
    }

    // After allocate(). The hardware prefetcher of a reader that keeps up would take the lines that are written next,
    // so those had better lie some way off. If there is a gap now, returns where `size` bytes would go after it.
    uint32_t leave_gap(size_t size) noexcept {
        constexpr size_t prefetch_reach = 1024;
        const bool reader_keeps_up = count_ <= 2;
        if (!reader_keeps_up || size >= cell_size / 2 || copier_.streams(size))
            return no_room;
        filled_ += prefetch_reach;
        const uint32_t offset = allocate(size, last().last_position);
        if (offset != no_room)
            filled_ = offset % cell_size;
        return offset;
    }

    // Frees the cells that have been consumed. It reads the count through the Copier, which times such reads.
    void reclaim() noexcept;
    const Copier& copier() const noexcept { return copier_; }
    bool empty() const noexcept { return count_ == 0; }

private:
    struct Held {
        uint32_t cell;
        uint32_t last_position;
    };

    Held& last() noexcept { return held_[(first_ + count_ - 1) % max_cells]; }
    bool extend(size_t size) noexcept;
    void give_back_first() noexcept;

    CellPool& pool_;
    const std::atomic<uint32_t>* consumed_ = nullptr;
    Copier copier_;
    uint32_t first_ = 0;
    uint32_t count_ = 0;
    size_t filled_ = 0;
    std::array<Held, max_cells> held_{};
};

class CellPool {
public:
    explicit CellPool(std::byte* cells);

    // Whether so much is in flight that more had better stay in its senders' buffers.
    bool is_crowded() noexcept;
    // Counts a long message, and returns whether it had better stay in its buffer because too little has been sent
    // lately to repay the page faults of new cells.
    bool is_cold(size_t size) noexcept;
    // Gives the memory of free cells back to the kernel once none has been taken for a while.
    void tick(Time now) noexcept;
    Time next_deadline() const noexcept;

private:
    friend class CellChain;

    size_t available() const noexcept { return free_.size() + (cell_count - untouched_); }
    size_t in_use() const noexcept { return untouched_ - free_.size(); }
    // Beyond what one stream needs, the pool grows only with the data in flight.
    bool is_small() const noexcept { return untouched_ < rest_ + CellChain::max_cells; }
    bool wants_more() const noexcept { return free_.size() <= (is_small() ? rest_ : 0); }
    void reclaim_all() noexcept;
    uint32_t take(bool fill) noexcept;

    // Writing to lines that are still in the last reader's private cache is four times slower than writing to those
    // that it has evicted. So a cell rests until this many others have been freed after it.
    size_t rest_;
    Fifo<uint16_t> free_;
    std::byte* cells_;
    uint32_t untouched_ = 0;
    List<CellChain> holders_;
    IdleClock takes_;
    // How many cells were free when their memory last went back.
    size_t trimmed_ = 0;
    // The bytes that is_cold() has counted, and when it last did.
    size_t lately_sent_ = 0;
    Time sent_at_;
};

} // namespace weft::shm
