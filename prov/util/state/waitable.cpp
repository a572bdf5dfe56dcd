#include "prov/util/state/waitable.hpp"

#include "prov/util/base/error.hpp"

#include <algorithm>
#include <climits>
#include <poll.h>
#include <sched.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

namespace weft {
namespace {

void watch(const Fd& epoll, int fd) {
    epoll_event event{EPOLLIN, {}};
    checked(epoll_ctl(epoll.get(), EPOLL_CTL_ADD, fd, &event), "watch a descriptor");
}

int milliseconds_until(Time deadline) {
    if (deadline == Time::max())
        return -1;
    const int64_t left = std::chrono::ceil<milliseconds>(deadline - Clock::now()).count();
    return static_cast<int>(std::clamp<int64_t>(left, 0, INT_MAX));
}

} // namespace

void Pollable::wake_watchers() noexcept {
    for (Waitable* watcher : watchers_)
        watcher->wake();
}

Waitable::Attachment::Attachment(Waitable& waitable, Pollable& source) : waitable_(&waitable), source_(source) {
    waitable.link(source);
}

Waitable::Attachment::~Attachment() {
    if (waitable_)
        waitable_->unlink(source_);
}

void Waitable::link(Pollable& source) {
    attach(source);
    try {
        if (set_)
            set_->attach(source);
    } catch (...) {
        detach(source);
        throw;
    }
}

void Waitable::unlink(Pollable& source) noexcept {
    if (set_)
        set_->detach(source);
    detach(source);
}

Waitable::Waitable(fi_wait_obj kind, Waitable* set, bool locked) : sources_mutex_(locked), set_(set), kind_(kind) {
    require(kind != FI_WAIT_MUTEX_COND, FI_ENOSYS, "FI_WAIT_MUTEX_COND is not supported");
    require(kind >= FI_WAIT_NONE && kind <= FI_WAIT_POLLFD, FI_EINVAL, "unknown wait object");
    require(kind != FI_WAIT_SET || set, FI_EINVAL, "FI_WAIT_SET needs a wait set");
    if (kind == FI_WAIT_NONE || kind == FI_WAIT_YIELD)
        return;
    epoll_ = Fd(epoll_create1(EPOLL_CLOEXEC), "create a wait descriptor");
    bell_ = Fd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "create a wait descriptor");
    watch(epoll_, bell_.get());
}

Waitable::~Waitable() = default;

void Waitable::attach(Pollable& source) {
    const std::scoped_lock lock(sources_mutex_);
    if (auto known = std::ranges::find(sources_, &source, &Attached::source); known != sources_.end()) {
        ++known->count;
        return;
    }
    if (sources_.size() == sources_.capacity())
        sources_.reserve(2 * sources_.size() + 1);
    if (can_sleep()) {
        source.allow_sleep();
        const std::scoped_lock source_lock(source.mutex());
        source.watchers_.reserve(source.watchers_.size() + 1);
        watch(epoll_, source.fd());
        source.watchers_.push_back(this);
    }
    sources_.push_back({&source, 1});
    // A sleeper has yet to arm the new source.
    wake();
}

void Waitable::detach(Pollable& source) noexcept {
    const std::scoped_lock lock(sources_mutex_);
    const auto known = std::ranges::find(sources_, &source, &Attached::source);
    if (--known->count != 0)
        return;
    sources_.erase(known);
    if (can_sleep()) {
        epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, source.fd(), nullptr);
        const std::scoped_lock source_lock(source.mutex());
        std::erase(source.watchers_, this);
    }
}

void Waitable::ring() noexcept {
    if (armed_.exchange(false))
        eventfd_write(bell_.get(), 1);
}

// The caller must test its condition after this, not before.
bool Waitable::arm() noexcept {
    eventfd_t rings = 0;
    eventfd_read(bell_.get(), &rings);
    armed_ = true;
    const std::scoped_lock lock(sources_mutex_);
    return std::ranges::all_of(sources_, [](const Attached& attached) { return attached.source->arm(); });
}

int Waitable::try_wait() noexcept {
    if (!can_sleep())
        return -FI_EINVAL;
    // Work that completes nothing, such as a handshake, is no reason to send the program round again.
    constexpr int attempts = 16;
    for (int i = 0; i < attempts && !pending(); ++i)
        if (arm())
            return pending() ? -FI_EAGAIN : 0;
    return -FI_EAGAIN;
}

bool Waitable::wait(int timeout_ms, const std::function<bool()>& done) {
    const Time deadline = timeout_ms < 0 ? Time::max() : Clock::now() + milliseconds(timeout_ms);
    for (;;) {
        progress();
        if (done())
            return true;
        if (Clock::now() >= deadline)
            return false;
        if (can_sleep())
            sleep(deadline, done);
        else
            sched_yield();
    }
}

void Waitable::sleep(Time deadline, const std::function<bool()>& done) {
    std::unique_lock lock(turn_mutex_);
    if (sleeping_) {
        const uint64_t turn = turn_;
        lock.unlock();
        if (done())
            return;
        lock.lock();
        turn_over_.wait_until(lock, deadline, [&] { return turn_ != turn || !sleeping_; });
        return;
    }
    sleeping_ = true;
    const auto end_turn = [&](bool still_sleeping) {
        lock.lock();
        sleeping_ = still_sleeping;
        ++turn_;
        lock.unlock();
        turn_over_.notify_all();
    };
    lock.unlock();
    if (arm() && !done()) {
        // Arming may have swallowed a ring that was meant for another waiter.
        end_turn(true);
        pollfd readable{epoll_.get(), POLLIN, 0};
        poll(&readable, 1, milliseconds_until(deadline));
    }
    if (!descriptor_taken_)
        armed_ = false;
    end_turn(false);
}

int Waitable::control(int command, void* argument) {
    if (command != FI_GETWAIT && command != FI_GETWAITOBJ)
        return -FI_ENOSYS;
    require(argument, FI_EINVAL, "no place for the wait object");
    if (command == FI_GETWAITOBJ) {
        *static_cast<fi_wait_obj*>(argument) = kind_ == FI_WAIT_UNSPEC ? FI_WAIT_FD : kind_;
        return 0;
    }
    require(can_sleep(), FI_ENODATA, "the object was opened without a wait descriptor");
    descriptor_taken_ = true;
    if (kind_ != FI_WAIT_POLLFD) {
        *static_cast<int*>(argument) = epoll_.get();
        return 0;
    }
    auto& set = *static_cast<fi_wait_pollfd*>(argument);
    const bool fits = set.nfds != 0 && set.fd;
    if (fits)
        set.fd[0] = {epoll_.get(), POLLIN, 0};
    set.change_index = 1;
    set.nfds = 1;
    return fits ? 0 : -FI_ETOOSMALL;
}

void Waitable::join_set() {
    if (!set_)
        return;
    const std::scoped_lock lock(set_->turn_mutex_);
    set_->members_.push_back(this);
}

void Waitable::leave_set() noexcept {
    if (!set_)
        return;
    const std::scoped_lock lock(set_->turn_mutex_);
    std::erase(set_->members_, this);
}

bool Waitable::any_member_pending() noexcept {
    const std::scoped_lock lock(turn_mutex_);
    return std::ranges::any_of(members_, &Waitable::pending);
}

} // namespace weft
