#include "prov/shm/cells.hpp"

namespace weft::shm {

CellChain::~CellChain() {
    while (count_ != 0)
        give_back_first();
}

void CellChain::give_back_first() noexcept {
    pool_.free_.push_back(static_cast<uint16_t>(held_[first_].cell));
    first_ = (first_ + 1) % max_cells;
    if (--count_ == 0)
        List<CellChain>::remove(*this);
}

void CellChain::reclaim() noexcept {
    if (!consumed_ || count_ == 0)
        return;
    // The acquire keeps the next writes to a cell after the reader's last reads.
    const uint32_t consumed = consumed_->load(std::memory_order_acquire);
    while (count_ != 0 && static_cast<int32_t>(consumed - held_[first_].last_position) > 0)
        give_back_first();
}

bool CellChain::extend() noexcept {
    reclaim();
    if (count_ == max_cells)
        return false;
    if (pool_.free_.empty())
        for (CellChain& holder : pool_.holders_)
            if (&holder != this)
                holder.reclaim();
    // Half of the pool is kept for links that have nothing, so that stalled readers can't stop the others.
    if (pool_.available() <= (count_ == 0 ? 0 : cell_count / 2))
        return false;
    uint32_t cell = pool_.untouched_;
    if (pool_.free_.empty()) {
        ++pool_.untouched_;
    } else {
        cell = pool_.free_.back();
        pool_.free_.pop_back();
    }
    held_[(first_ + count_++) % max_cells].cell = cell;
    filled_ = 0;
    pool_.holders_.include(*this);
    return true;
}

} // namespace weft::shm
