// Keeps what a closed endpoint has yet to deliver. For each kind of `Item`, one thread per process serves them while
// there are any. An item has serve(), which never blocks, and report_loss(cause).
#pragma once

#include "prov/util/os/clock.hpp"
#include "prov/util/os/fd.hpp"
#include "prov/util/os/thread.hpp"
#include "src/settings.hpp"

#include <array>
#include <condition_variable>
#include <list>

namespace weft {

enum class LingerProgress : uint8_t { moving, waiting, done };

inline constexpr const char* exit_timed_out = "this process is ending, and has waited for FI_PEER_TIMEOUT_MS";

template <class Item>
class LingerThread {
public:
    // Makes an item, and keeps it unless it is done at once.
    template <class... Arguments>
    static void keep(Arguments&&... arguments) {
        std::list<Item> kept;
        if (kept.emplace_back(std::forward<Arguments>(arguments)...).serve() != LingerProgress::done)
            instance().add(kept);
    }

    // At exit or unloading: waits for the items, FI_PEER_TIMEOUT_MS at most. Later calls of keep() wait too.
    static void finish() noexcept {
        LingerThread& linger = instance();
        std::unique_lock lock(linger.mutex_);
        linger.finished_ = true;
        if (std::thread thread = std::move(linger.thread_); thread.joinable()) {
            lock.unlock();
            linger.changed_.notify_all();
            thread.join();
            lock.lock();
        }
        linger.serve_to_the_end(lock);
    }

private:
    // No event tells of an acknowledgement, so the items are polled.
    static constexpr milliseconds shortest_pause{1};
    static constexpr milliseconds longest_pause{32};

    // It has no destructor, because endpoints may be closed during exit. A forked child starts afresh.
    static LingerThread& instance() noexcept {
        alignas(LingerThread) static std::array<std::byte, sizeof(LingerThread)> storage;
        static LingerThread* current = nullptr;
        const std::scoped_lock lock(fork_mutex());
        if (!current || current->fork_guard_.inherited())
            current = new (storage.data()) LingerThread;
        return *current;
    }

    void add(std::list<Item>& items) {
        std::unique_lock lock(mutex_);
        items_.splice(items_.end(), items);
        if (finished_)
            return serve_to_the_end(lock);
        if (running_)
            return;
        if (thread_.joinable())
            thread_.join();
        // If there can be no thread, the item waits for the next attempt, or for finish().
        thread_ = start_thread("weft-linger", [this] {
            std::unique_lock own(mutex_);
            serve_until(own, [this] { return finished_; });
            running_ = false;
        });
        running_ = true;
    }

    // Returns when no item is left, or when `done` holds.
    template <class Done>
    void serve_until(std::unique_lock<std::mutex>& lock, Done done) noexcept {
        for (milliseconds pause = shortest_pause;; changed_.wait_for(lock, pause)) {
            pause = std::min(2 * pause, longest_pause);
            items_.remove_if([&](Item& item) {
                const LingerProgress progress = item.serve();
                if (progress == LingerProgress::moving)
                    pause = shortest_pause;
                return progress == LingerProgress::done;
            });
            if (items_.empty() || done())
                return;
        }
    }

    void serve_to_the_end(std::unique_lock<std::mutex>& lock) noexcept {
        if (items_.empty())
            return;
        const Time deadline = Clock::now() + milliseconds(settings::peer_timeout_ms.get());
        serve_until(lock, [&] { return Clock::now() >= deadline; });
        for (Item& item : items_)
            item.report_loss(exit_timed_out);
        items_.clear();
    }

    std::mutex mutex_;
    std::condition_variable changed_;
    std::list<Item> items_;
    std::thread thread_;
    bool running_ = false;
    bool finished_ = false;
    ForkGuard fork_guard_;
};

} // namespace weft
