// The safety net under merged sends: one thread per process that writes out what a program has left held. It starts
// when something is first held, and sleeps without a timer while nothing is.
#pragma once

#include "prov/tcp/output.hpp"
#include "prov/util/os/fd.hpp"

#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>

namespace weft::tcp {

struct OpenTag;
class TcpLink;

class Flusher {
public:
    struct Release {
        void operator()(Flusher* flusher) const noexcept;
    };
    // The thread ends with the last share. A forked child gets a flusher of its own.
    using Handle = std::unique_ptr<Flusher, Release>;

    static Handle share();
    // At exit or unloading: refuses to hold more, and waits until what links have written is safe with their peers.
    static void finish() noexcept;

    // Every link is added, and forgotten at its end.
    void add(TcpLink& link) noexcept;
    // Needs the output's lock. Returns false if nothing may be held, because there can be no thread.
    bool watch(Output& output) noexcept { return (output.enlisted && !stopped_) || enlist(output); }
    void forget(TcpLink& link) noexcept;

private:
    bool enlist(Output& output) noexcept;
    void run() noexcept;
    bool visit(Output& output) noexcept;
    void stop() noexcept;
    void hand_to_linger() noexcept;

    std::atomic<bool> stopped_{false};
    std::mutex mutex_;
    std::condition_variable changed_;
    List<Output> outputs_;
    List<TcpLink, OpenTag> open_;
    bool dormant_ = false;
    std::thread thread_;
    size_t shares_ = 0;
    ForkGuard fork_guard_;
};

} // namespace weft::tcp
