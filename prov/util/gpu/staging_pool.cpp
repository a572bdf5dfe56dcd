#include "prov/util/gpu/staging_pool.hpp"

#include <unistd.h>

namespace weft {

void StagingPool::prepare(GpuDriver& driver, Location location) {
    if (prepared_.load(std::memory_order_acquire))
        return;
    const std::scoped_lock lock(mutex_);
    if (prepared_.load(std::memory_order_relaxed))
        return;
    constexpr size_t size = chunk_count * chunk_size;
    memory_.reset(static_cast<std::byte*>(std::aligned_alloc(static_cast<size_t>(getpagesize()), size)));
    if (!memory_)
        throw std::bad_alloc();
    pinned_ = driver.pin(location, {memory_.get(), size});
    for (Chunk& chunk : chunks_) {
        chunk.data = memory_.get() + free_count_ * chunk_size;
        free_[free_count_++] = &chunk;
    }
    prepared_.store(true, std::memory_order_release);
}

StagingPool::Loan StagingPool::lend(size_t index) noexcept {
    Chunk* chunk = free_[index];
    std::copy(free_.begin() + index + 1, free_.begin() + free_count_, free_.begin() + index);
    --free_count_;
    return {chunk, {this}};
}

// The latest empty one, which is likely to be in the processor's cache, or else the oldest.
StagingPool::Loan StagingPool::lend_least_useful() noexcept {
    size_t index = free_count_ - 1;
    while (index != 0 && free_[index]->transfer != 0)
        --index;
    Loan loan = lend(index);
    loan->transfer = 0;
    return loan;
}

StagingPool::Loan StagingPool::try_borrow() noexcept {
    const std::scoped_lock lock(mutex_);
    return free_count_ != 0 ? lend_least_useful() : Loan();
}

StagingPool::Loan StagingPool::borrow() noexcept {
    std::unique_lock lock(mutex_);
    returned_.wait(lock, [this] { return free_count_ != 0; });
    return lend_least_useful();
}

StagingPool::Loan StagingPool::find(uint64_t transfer, const std::byte* address) noexcept {
    const std::scoped_lock lock(mutex_);
    for (size_t index = 0; index != free_count_; ++index)
        if (free_[index]->holds(transfer, address))
            return lend(index);
    return {};
}

void StagingPool::give_back(Chunk& chunk) noexcept {
    const std::scoped_lock lock(mutex_);
    free_[free_count_++] = &chunk;
    returned_.notify_one();
}

} // namespace weft
