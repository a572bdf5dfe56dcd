// What a thread's sends have in common across its endpoints.
#pragma once

#include "prov/util/os/clock.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <thread>

namespace weft::tcp {

class alignas(64) SendingThread {
public:
    // Threads may share one, which only blurs it. A thread_local would end the process if it couldn't be allocated.
    static SendingThread& of_this_thread() noexcept {
        constexpr size_t slots = 61;
        constinit static std::array<SendingThread, slots> threads;
        return threads[std::hash<std::thread::id>()(std::this_thread::get_id()) % slots];
    }

    // It is no delay of the program's making: the less that links hold, the more there is.
    Clock::duration writing_time() const noexcept { return writing_time_.load(std::memory_order_relaxed); }
    Clock::duration usual_write() const noexcept { return quickest + above_quickest_.load(std::memory_order_relaxed); }

    void note_write(Clock::duration write, bool is_small) noexcept {
        writing_time_.store(writing_time() + write, std::memory_order_relaxed);
        if (is_small)
            above_quickest_.store((7 * usual_write() + std::clamp(write, quickest, 4 * quickest)) / 8 - quickest,
                                  std::memory_order_relaxed);
    }

    // The writes that its links have merged into others, or could have.
    int64_t merges() const noexcept { return merges_.load(std::memory_order_relaxed); }
    void note_merge() noexcept { merges_.store(merges() + 1, std::memory_order_relaxed); }

    // A burst lasts from a send until an endpoint that has sent is polled. Returns whether one had begun already.
    bool join_burst() noexcept {
        const bool begun = in_burst_.load(std::memory_order_relaxed);
        in_burst_.store(true, std::memory_order_relaxed);
        return begun;
    }
    void end_burst() noexcept { in_burst_.store(false, std::memory_order_relaxed); }

private:
    static constexpr Clock::duration quickest = std::chrono::microseconds(4);

    std::atomic<Clock::duration> writing_time_{};
    std::atomic<Clock::duration> above_quickest_{};
    std::atomic<int64_t> merges_{0};
    std::atomic<bool> in_burst_{false};
};

} // namespace weft::tcp
