#include "prov/tcp/flusher.hpp"

#include "prov/tcp/linger.hpp"
#include "prov/tcp/link.hpp"
#include "prov/util/base/error.hpp"
#include "prov/util/os/clock.hpp"
#include "prov/util/os/thread.hpp"

namespace weft::tcp {
namespace {

constexpr milliseconds shortest_period(1);
// While the only held bytes wait for full sockets.
constexpr milliseconds longest_period(16);
// A link that holds something every so often stays enlisted, and so needs no system call to wake this thread.
constexpr unsigned max_idle_visits = 8;

// Guarded by fork_mutex().
Flusher* current = nullptr;

// Another thread may be in the middle of a send, but so may this one, if a signal handler has called exit.
bool lock_soon(Output& output) noexcept {
    for (const Time deadline = Clock::now() + milliseconds(100); !output.try_lock(); std::this_thread::yield())
        if (Clock::now() >= deadline)
            return false;
    return true;
}

} // namespace

Flusher::Handle Flusher::share() {
    const std::scoped_lock lock(fork_mutex());
    if (!current || current->fork_guard_.inherited())
        current = new Flusher;
    ++current->shares_;
    return Handle(current);
}

void Flusher::Release::operator()(Flusher* flusher) const noexcept {
    // An inherited one has no thread to join, and its mutex may have been copied while locked.
    if (flusher->fork_guard_.inherited())
        return;
    {
        const std::scoped_lock lock(fork_mutex());
        if (--flusher->shares_ != 0)
            return;
        current = nullptr;
    }
    flusher->stop();
    delete flusher;
}

void Flusher::finish() noexcept {
    Handle flusher;
    if (const std::scoped_lock lock(fork_mutex()); current && !current->fork_guard_.inherited()) {
        ++current->shares_;
        flusher.reset(current);
    }
    if (flusher) {
        flusher->stop();
        flusher->hand_to_linger();
    }
    Linger::finish();
}

// For the links of endpoints that the program has not closed.
void Flusher::hand_to_linger() noexcept {
    const std::scoped_lock lock(mutex_);
    for (TcpLink& link : open_) {
        if (!lock_soon(link.output()))
            continue;
        const std::scoped_lock turn(std::adopt_lock, link.output());
        link.linger_at_exit();
    }
}

void Flusher::stop() noexcept {
    {
        const std::scoped_lock lock(mutex_);
        stopped_ = true;
    }
    changed_.notify_one();
    if (thread_.joinable())
        thread_.join();
}

void Flusher::add(TcpLink& link) noexcept {
    const std::scoped_lock lock(mutex_);
    open_.push_back(link);
}

bool Flusher::enlist(Output& output) noexcept {
    if (stopped_)
        return false;
    const std::scoped_lock lock(mutex_);
    if (stopped_)
        return false;
    try {
        if (!thread_.joinable())
            thread_ = start_thread("weft-flusher", [this] { run(); });
    } catch (const std::exception&) {
        log_exception(nullptr, FI_LOG_EP_DATA);
        stopped_ = true;
        return false;
    }
    output.enlisted = true;
    output.writes_at_last_visit = output.writes();
    output.idle_visits = 0;
    outputs_.push_back(output);
    if (std::exchange(dormant_, false))
        changed_.notify_one();
    return true;
}

void Flusher::forget(TcpLink& link) noexcept {
    if (fork_guard_.inherited())
        return;
    const std::scoped_lock lock(mutex_);
    List<Output>::exclude(link.output());
    List<TcpLink, OpenTag>::remove(link);
}

// Returns whether the output needs another visit soon.
bool Flusher::visit(Output& output) noexcept {
    const std::unique_lock turn(output, std::try_to_lock);
    if (!turn)
        return true;
    const bool attended = output.writes() != output.writes_at_last_visit;
    bool stuck = false;
    const bool has_work = !output.empty() && output.can_write();
    if (attended || has_work)
        output.idle_visits = 0;
    if (!attended && has_work) {
        const size_t before = output.unwritten();
        output.was_flushed = true;
        stuck = !output.write() && output.unwritten() >= before;
    } else if (++output.idle_visits == max_idle_visits) {
        List<Output>::remove(output);
        output.enlisted = false;
    }
    output.writes_at_last_visit = output.writes();
    return !stuck;
}

void Flusher::run() noexcept {
    std::unique_lock lock(mutex_);
    milliseconds period = shortest_period;
    while (!stopped_) {
        dormant_ = outputs_.empty();
        if (dormant_) {
            changed_.wait(lock);
            period = shortest_period;
            continue;
        }
        changed_.wait_for(lock, period);
        bool lively = false;
        for (Output& output : outputs_)
            lively |= visit(output);
        period = lively ? shortest_period : std::min(2 * period, longest_period);
    }
}

} // namespace weft::tcp
