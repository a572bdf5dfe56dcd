#include "prov/tcp/linger.hpp"

#include "prov/util/base/error.hpp"
#include "prov/util/os/thread.hpp"

namespace weft::tcp {
namespace {

// No event tells of an acknowledgement, so the sockets are polled.
constexpr milliseconds shortest_pause(1);
constexpr milliseconds longest_pause(32);

} // namespace

// It has no destructor, because endpoints may be closed during exit. A forked child starts afresh.
Linger& Linger::instance() noexcept {
    alignas(Linger) static std::array<std::byte, sizeof(Linger)> storage;
    static Linger* current = nullptr;
    const std::scoped_lock lock(fork_mutex());
    if (!current || current->fork_guard_.inherited())
        current = new (storage.data()) Linger;
    return *current;
}

void Linger::keep(ClosingStream::Remains remains) noexcept {
    try {
        std::list<ClosingStream> kept;
        if (kept.emplace_back(std::move(remains)).serve() != ClosingStream::Progress::done)
            instance().add(kept);
    } catch (const std::exception&) {
        log_exception(nullptr, FI_LOG_EP_CTRL);
    }
}

void Linger::add(std::list<ClosingStream>& streams) {
    std::unique_lock lock(mutex_);
    streams_.splice(streams_.end(), streams);
    if (finished_)
        return serve_to_the_end(lock);
    if (running_)
        return;
    if (thread_.joinable())
        thread_.join();
    // If there can be no thread, the stream waits for the next attempt, or for finish().
    thread_ = start_thread("weft-linger", [this] {
        std::unique_lock own(mutex_);
        serve_until(own, [this] { return finished_; });
        running_ = false;
    });
    running_ = true;
}

template <class Done>
void Linger::serve_until(std::unique_lock<std::mutex>& lock, Done done) noexcept {
    for (milliseconds pause = shortest_pause;; changed_.wait_for(lock, pause)) {
        pause = std::min(2 * pause, longest_pause);
        streams_.remove_if([&](ClosingStream& stream) {
            const ClosingStream::Progress progress = stream.serve();
            if (progress == ClosingStream::Progress::moving)
                pause = shortest_pause;
            return progress == ClosingStream::Progress::done;
        });
        if (streams_.empty() || done())
            return;
    }
}

void Linger::serve_to_the_end(std::unique_lock<std::mutex>& lock) noexcept {
    if (streams_.empty())
        return;
    const Time deadline = Clock::now() + peer_timeout();
    serve_until(lock, [&] { return Clock::now() >= deadline; });
    for (const ClosingStream& stream : streams_)
        stream.report_loss("this process is ending, and has waited for FI_PEER_TIMEOUT_MS");
    streams_.clear();
}

void Linger::finish() noexcept {
    Linger& linger = instance();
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

} // namespace weft::tcp
