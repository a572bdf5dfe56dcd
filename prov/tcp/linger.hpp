// Keeps a socket open after its link has ended, until the peer's kernel has all that was written. A closed socket
// answers any input with a reset, which drops its output. One thread per process serves them, while there are any.
#pragma once

#include "prov/tcp/output.hpp"
#include "prov/tcp/socket.hpp"

#include <condition_variable>
#include <list>
#include <thread>

namespace weft::tcp {

class Linger {
public:
    // Closes the socket at once if nothing is at risk.
    static void keep(Fd socket, Output::Unsent unsent) noexcept;
    // At exit or unloading: waits for the sockets, FI_PEER_TIMEOUT_MS at most. Later calls of keep() wait too.
    static void finish() noexcept;

private:
    struct Socket {
        // Discards input, writes what it can, and updates `at_risk`. Returns whether that has moved.
        bool serve() noexcept;

        Fd fd;
        Output::Unsent unsent;
        size_t at_risk = SIZE_MAX;
        LivenessCheck liveness;
    };

    static Linger& instance() noexcept;
    void add(Socket socket);
    // Returns when no socket is left, or when `done` holds.
    template <class Done>
    void serve_until(std::unique_lock<std::mutex>& lock, Done done) noexcept;
    void serve_to_the_end(std::unique_lock<std::mutex>& lock) noexcept;

    std::mutex mutex_;
    std::condition_variable changed_;
    std::list<Socket> sockets_;
    std::thread thread_;
    bool running_ = false;
    bool finished_ = false;
    ForkGuard fork_guard_;
};

} // namespace weft::tcp
