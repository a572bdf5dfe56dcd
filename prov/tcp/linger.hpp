// Keeps the streams of links that have ended until their peers' kernels have all of them. A closed socket answers any
// input with a reset, which drops its output. One thread per process serves them, while there are any.
#pragma once

#include "prov/tcp/closing_stream.hpp"

#include <condition_variable>
#include <list>
#include <thread>

namespace weft::tcp {

class Linger {
public:
    // Closes the sockets at once if nothing is at risk.
    static void keep(ClosingStream::Remains remains) noexcept;
    // At exit or unloading: waits for the streams, FI_PEER_TIMEOUT_MS at most. Later calls of keep() wait too.
    static void finish() noexcept;

private:
    static Linger& instance() noexcept;
    void add(std::list<ClosingStream>& streams);
    // Returns when no stream is left, or when `done` holds.
    template <class Done>
    void serve_until(std::unique_lock<std::mutex>& lock, Done done) noexcept;
    void serve_to_the_end(std::unique_lock<std::mutex>& lock) noexcept;

    std::mutex mutex_;
    std::condition_variable changed_;
    std::list<ClosingStream> streams_;
    std::thread thread_;
    bool running_ = false;
    bool finished_ = false;
    ForkGuard fork_guard_;
};

} // namespace weft::tcp
