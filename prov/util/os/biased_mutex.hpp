// A mutex with a second way in that costs two plain stores, for callers that the program serialises among themselves.
// Whoever takes the first way pays for both, with membarrier(2).
#pragma once

#include <atomic>
#include <mutex>

namespace weft {

class BiasedMutex {
public:
    explicit BiasedMutex(bool biased) noexcept;

    // If this fails, use lock_unbiased().
    [[gnu::always_inline]] bool try_enter() noexcept {
        entered_.store(true, std::memory_order_relaxed);
        std::atomic_signal_fence(std::memory_order_seq_cst);
        if (!revoked_.load(std::memory_order_acquire)) [[likely]]
            return true;
        leave();
        return false;
    }

    [[gnu::always_inline]] void leave() noexcept { entered_.store(false, std::memory_order_release); }
    bool is_biased() const noexcept { return !revoked_.load(std::memory_order_relaxed); }

    // For the same callers as try_enter(), or for any once the bias has gone.
    std::unique_lock<std::mutex> lock_unbiased() noexcept { return std::unique_lock(mutex_); }

    void lock() noexcept;
    void unlock() noexcept;
    // Needs the lock. The bias never comes back.
    void remove_bias() noexcept { biased_ = false; }
    // In a forked child: unlocks it, and removes the bias.
    void reset() noexcept;

private:
    std::atomic<bool> entered_{false};
    std::atomic<bool> revoked_;
    bool biased_;
    std::mutex mutex_;
};

} // namespace weft
