// Lets a blocking call return when one of the program's signal handlers has run. Between its sleeps the thread's
// asynchronous signals are blocked, so that each is delivered during a sleep, which it ends.
#pragma once

#include "prov/util/os/clock.hpp"

#include <atomic>
#include <csignal>
#include <poll.h>
#include <span>

namespace weft {

class SignalWatch {
public:
    SignalWatch() noexcept;
    SignalWatch(const SignalWatch&) = delete;
    SignalWatch& operator=(const SignalWatch&) = delete;
    ~SignalWatch();

    bool interrupted() const noexcept { return interrupted_; }

    // These sleep until `deadline` at most.
    void poll(std::span<pollfd> descriptors, Time deadline) noexcept;
    // Until wake_all(), unless the word has changed already.
    void wait(const std::atomic<uint32_t>& word, uint32_t value, Time deadline) noexcept;
    static void wake_all(const std::atomic<uint32_t>& word) noexcept;
    // Only delivers the signals that are pending.
    void check() noexcept { poll({}, Time()); }

private:
    sigset_t saved_{};
    sigset_t blocked_{};
    bool interrupted_ = false;
};

} // namespace weft
