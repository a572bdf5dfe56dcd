#include "prov/util/os/signal_watch.hpp"

#include <algorithm>
#include <cerrno>
#include <climits>
#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace weft {
namespace {

// Never endless: SA_RESTART would restart a futex wait that has no timeout.
timespec time_until(Time deadline) noexcept {
    const Time now = Clock::now();
    const std::chrono::nanoseconds left = std::clamp<Time>(deadline, now, now + std::chrono::hours(24)) - now;
    return {left.count() / std::nano::den, left.count() % std::nano::den};
}

} // namespace

SignalWatch::SignalWatch() noexcept {
    sigfillset(&blocked_);
    // A fault while its signal is blocked would end the process.
    for (const int synchronous : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS})
        sigdelset(&blocked_, synchronous);
    pthread_sigmask(SIG_BLOCK, &blocked_, &saved_);
}

SignalWatch::~SignalWatch() {
    pthread_sigmask(SIG_SETMASK, &saved_, nullptr);
}

void SignalWatch::poll(std::span<pollfd> descriptors, Time deadline) noexcept {
    const timespec timeout = time_until(deadline);
    const int ready = ppoll(descriptors.data(), descriptors.size(), &timeout, &saved_);
    interrupted_ |= ready < 0 && errno == EINTR;
}

void SignalWatch::wait(const std::atomic<uint32_t>& word, uint32_t value, Time deadline) noexcept {
    check();
    if (interrupted_)
        return;
    const timespec timeout = time_until(deadline);
    pthread_sigmask(SIG_SETMASK, &saved_, nullptr);
    interrupted_ = syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, value, &timeout) < 0 && errno == EINTR;
    pthread_sigmask(SIG_BLOCK, &blocked_, nullptr);
}

void SignalWatch::wake_all(const std::atomic<uint32_t>& word) noexcept {
    syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, INT_MAX);
}

} // namespace weft
