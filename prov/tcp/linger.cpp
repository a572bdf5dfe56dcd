#include "prov/tcp/linger.hpp"

#include "prov/util/base/error.hpp"
#include "prov/util/os/thread.hpp"
#include "src/log.hpp"

#include <climits>

namespace weft::tcp {
namespace {

// No event tells of an acknowledgement, so the sockets are polled.
constexpr milliseconds shortest_pause(1);
constexpr milliseconds longest_pause(32);

void report_loss(const Fd& socket, size_t bytes, const char* cause) noexcept {
    notice(nullptr, FI_LOG_EP_CTRL, "a peer at %s may never get the last %zu bytes that were sent to it: %s",
           peer_host(socket).data(), bytes, cause);
}

} // namespace

bool Linger::Socket::serve() noexcept {
    const ssize_t discarded = recv(fd.get(), nullptr, INT_MAX, MSG_TRUNC);
    // A peer that has ended its side reads nothing more.
    bool ended = discarded == 0 || (discarded < 0 && !is_transient(errno));
    if (!ended && !unsent.bytes.empty()) {
        const ssize_t sent = send(fd.get(), unsent.bytes.data(), unsent.bytes.size(), MSG_NOSIGNAL);
        ended = sent < 0 && !is_transient(errno);
        unsent.bytes = unsent.bytes.subspan(static_cast<size_t>(std::max<ssize_t>(sent, 0)));
    }
    const size_t before = std::exchange(at_risk, ended ? 0 : unsent.bytes.size() + bytes_at_risk(fd));
    return at_risk != before || discarded > 0;
}

// It has no destructor, because endpoints may be closed during exit. A forked child starts afresh.
Linger& Linger::instance() noexcept {
    alignas(Linger) static std::array<std::byte, sizeof(Linger)> storage;
    static Linger* current = nullptr;
    const std::scoped_lock lock(fork_mutex());
    if (!current || current->fork_guard_.inherited())
        current = new (storage.data()) Linger;
    return *current;
}

void Linger::keep(Fd socket, Output::Unsent unsent) noexcept {
    Socket kept{std::move(socket), std::move(unsent)};
    kept.serve();
    try {
        if (kept.at_risk != 0)
            instance().add(std::move(kept));
    } catch (const std::exception&) {
        log_exception(nullptr, FI_LOG_EP_CTRL);
    }
}

void Linger::add(Socket socket) {
    std::unique_lock lock(mutex_);
    sockets_.push_back(std::move(socket));
    if (finished_)
        return serve_to_the_end(lock);
    if (running_)
        return;
    if (thread_.joinable())
        thread_.join();
    // If there can be no thread, the socket waits for the next attempt, or for finish().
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
        sockets_.remove_if([&](Socket& socket) {
            if (socket.serve())
                pause = shortest_pause;
            if (socket.at_risk == 0 || socket.liveness.check(socket.fd, Clock::now(), peer_timeout()) != LivenessCheck::Health::lost)
                return socket.at_risk == 0;
            report_loss(socket.fd, socket.at_risk, "the network has been silent for too long (FI_PEER_TIMEOUT_MS)");
            return true;
        });
        if (sockets_.empty() || done())
            return;
    }
}

void Linger::serve_to_the_end(std::unique_lock<std::mutex>& lock) noexcept {
    if (sockets_.empty())
        return;
    const Time deadline = Clock::now() + peer_timeout();
    serve_until(lock, [&] { return Clock::now() >= deadline; });
    for (const Socket& socket : sockets_)
        report_loss(socket.fd, socket.at_risk, "this process is ending, and has waited for FI_PEER_TIMEOUT_MS");
    sockets_.clear();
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
