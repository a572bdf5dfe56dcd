#include "prov/shm/cells.hpp"

#include <sys/mman.h>
#include <unistd.h>

namespace weft::shm {

CellPool::CellPool(std::byte* cells) : cells_(cells) {
    const auto private_cache = static_cast<size_t>(std::max(sysconf(_SC_LEVEL2_CACHE_SIZE), 0L));
    rest_ = 2 * std::clamp<size_t>(private_cache, 512 << 10, 2 << 20) / cell_size;
    if (!free_.reserve(cell_count))
        throw std::bad_alloc();
}

uint32_t CellPool::take(bool fill) noexcept {
    if (wants_more() && untouched_ != cell_count) {
        // The reader then maps the whole cell in one fault. Before Linux 5.14 this fails, and pages come one by one.
        if (fill)
            madvise(cells_ + untouched_ * cell_size, cell_size, MADV_POPULATE_WRITE);
        return untouched_++;
    }
    const uint32_t cell = free_.front();
    free_.pop();
    return cell;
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
    while (count_ != 0 && static_cast<int32_t>(consumed - held_[first_].last_position) > 0)
        give_back_first();
}

bool CellChain::extend(size_t size) noexcept {
    reclaim();
    if (count_ == max_cells)
        return false;
    if (pool_.wants_more())
        for (CellChain& holder : pool_.holders_)
            if (&holder != this)
                holder.reclaim();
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
