#include "prov/shm/cells.hpp"

#include <sys/mman.h>
#include <unistd.h>

namespace weft::shm {
namespace {

constexpr size_t crowded_cells = (1536 << 10) / cell_size;
// Free cells go back to the kernel after this. Faulting them in again takes about a thousandth as long.
constexpr std::chrono::seconds idle_time(1);
// Sending this much through cells, and not by the kernel, saves about as long as faulting in a stream's cells takes.
constexpr size_t bytes_to_warm = 8 << 20;

} // namespace

CellPool::CellPool(std::byte* cells) : cells_(cells) {
    const auto private_cache = static_cast<size_t>(std::max(sysconf(_SC_LEVEL2_CACHE_SIZE), 0L));
    rest_ = 2 * std::clamp<size_t>(private_cache, 512 << 10, 2 << 20) / cell_size;
    if (!free_.reserve(cell_count))
        throw std::bad_alloc();
}

uint32_t CellPool::take(bool fill) noexcept {
    takes_.note_use();
    if (wants_more() && untouched_ != cell_count) {
        // The reader then maps the whole cell in one fault. Before Linux 5.14 this fails, and pages come one by one.
        if (fill && is_small())
            madvise(cells_ + untouched_ * cell_size, cell_size, MADV_POPULATE_WRITE);
        return untouched_++;
    }
    const uint32_t cell = free_.front();
    free_.pop();
    return cell;
}

void CellPool::reclaim_all() noexcept {
    for (CellChain& holder : holders_)
        holder.reclaim();
}

bool CellPool::is_crowded() noexcept {
    if (in_use() >= crowded_cells)
        reclaim_all();
    return in_use() >= crowded_cells;
}

bool CellPool::is_cold(size_t size) noexcept {
    if (!is_small())
        return false;
    if (const Time now = coarse_now(); now - std::exchange(sent_at_, now) >= idle_time)
        lately_sent_ = 0;
    return (lately_sent_ += size) <= bytes_to_warm;
}

Time CellPool::next_deadline() const noexcept {
    // So few cells, as handshakes alone use, are not worth waking up to free.
    if (untouched_ <= CellChain::max_cells)
        return Time::max();
    return takes_.idle_since() + idle_time;
}

void CellPool::tick(Time now) noexcept {
    if (takes_.tick(now))
        trimmed_ = 0;
    if (now < next_deadline())
        return;
    reclaim_all();
    if (holders_.empty()) {
        madvise(cells_, std::exchange(untouched_, 0) * cell_size, MADV_REMOVE);
        while (!free_.empty())
            free_.pop();
        return;
    }
    // A reader has yet to consume some cells, so the rest go one by one, and those at a later tick. Pages of 64 KiB
    // hold two cells, and stay.
    if (static_cast<size_t>(getpagesize()) <= cell_size && std::exchange(trimmed_, free_.size()) != free_.size()) {
        for (size_t left = free_.size(); left != 0; --left) {
            const uint16_t cell = free_.front();
            madvise(cells_ + cell * cell_size, cell_size, MADV_REMOVE);
            free_.pop();
            free_.push() = cell;
        }
    }
    takes_.restart(now);
}

CellChain::~CellChain() {
    while (count_ != 0)
        give_back_first();
}

void CellChain::give_back_first() noexcept {
    pool_.free_.push() = static_cast<uint16_t>(held_[first_].cell);
    first_ = (first_ + 1) % max_cells;
    if (--count_ == 0)
        List<CellChain>::remove(*this);
}

void CellChain::reclaim() noexcept {
    if (!consumed_)
        return;
    // The acquire keeps the next writes to a cell after the reader's last reads.
    const uint32_t consumed = copier_.read_count(*consumed_);
    // Positions wrap around, and a cell may have been held for any time. An unread one is at most a ring ahead.
    while (count_ != 0 && held_[first_].last_position - consumed > ring_slots)
        give_back_first();
}

bool CellChain::extend(size_t size) noexcept {
    reclaim();
    if (count_ == max_cells)
        return false;
    if (pool_.wants_more())
        pool_.reclaim_all();
    // Half of the pool is kept for links that have nothing, so that stalled readers can't stop the others.
    if (pool_.available() <= (count_ == 0 ? 0 : cell_count / 2))
        return false;
    constexpr size_t handshake_size = 256;
    held_[(first_ + count_++) % max_cells].cell = pool_.take(size > handshake_size);
    filled_ = 0;
    pool_.holders_.include(*this);
    return true;
}

} // namespace weft::shm
