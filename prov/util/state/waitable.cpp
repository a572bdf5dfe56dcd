#include "prov/util/state/waitable.hpp"

#include "prov/util/base/error.hpp"
#include "prov/util/os/signal_watch.hpp"
#include "src/log.hpp"

#include <algorithm>
#include <optional>
#include <sched.h>
#include <sys/eventfd.h>

namespace weft {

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

Waitable::Waitable(fi_wait_obj kind, Waitable* set, bool locked) : sources_mutex_(!locked), set_(set), kind_(kind) {
    require(kind != FI_WAIT_MUTEX_COND, FI_ENOSYS, "FI_WAIT_MUTEX_COND is not supported");
    require(kind >= FI_WAIT_NONE && kind <= FI_WAIT_POLLFD, FI_EINVAL, "unknown wait object");
    require(kind != FI_WAIT_SET || set, FI_EINVAL, "FI_WAIT_SET needs a wait set");
    if (kind != FI_WAIT_NONE && kind != FI_WAIT_YIELD)
        bell_ = Fd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "create a wait descriptor");
}

Waitable::~Waitable() = default;

void Waitable::on_fork() noexcept {
    sources_mutex_.reset();
    sources_.reset();
    std::construct_at(&turn_mutex_);
    spinning_.clear();
    sleeping_ = false;
    other_waiters_ = 0;
}

void Waitable::expect_threads(const std::function<void()>& also) {
    const std::scoped_lock lock(sources_mutex_);
    sources_mutex_.remove_bias();
    also();
}

void Waitable::progress_locked() noexcept {
    const std::unique_lock lock = sources_mutex_.lock_unbiased();
    sources_.poll();
}

void Waitable::require_own_descriptor() const {
    constexpr const char* complaint = "this process is a forked child, and can't use the wait descriptor of an object "
                                      "that was opened before the fork";
    if (!is_inherited())
        return;
    notice(nullptr, FI_LOG_EP_CTRL, "%s", complaint);
    refuse(FI_EOPBADSTATE, complaint);
}

void Waitable::attach(Pollable& source) {
    if (descriptor_taken_)
        require_own_descriptor();
    const std::scoped_lock lock(sources_mutex_);
    sources_.add(source);
}

void Waitable::detach(Pollable& source) noexcept {
    const std::scoped_lock lock(sources_mutex_);
    sources_.remove(source);
}

void Waitable::ring() noexcept {
    if (armed_.exchange(false))
        eventfd_write(bell_.get(), 1);
}

// The caller must test its condition after this, not before.
bool Waitable::arm(SourceSet::Wait* wait) {
    const std::unique_lock lock = sources_mutex_.lock_unbiased();
    sources_.check_deadlines(Clock::now());
    // fi_trywait must not take the wake-up of a thread that is asleep in wait().
    if (eventfd_t rings = 0; wait || !sleeping_)
        eventfd_read(bell_.get(), &rings);
    armed_ = true;
    return sources_.arm(wait);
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

int Waitable::wait(int timeout_ms, const std::function<bool()>& done) {
    const Time deadline = timeout_ms < 0 ? Time::max() : Clock::now() + milliseconds(timeout_ms);
    // A sleep notices signals, but steady traffic may prevent any sleep, so they are also checked for now and then.
    constexpr unsigned rounds_between_checks = 32;
    std::optional<SignalWatch> signals;
    for (unsigned round = 1;; ++round) {
        poll_for_work();
        if (done())
            return 0;
        if (timeout_ms >= 0 && Clock::now() >= deadline)
            return -FI_ETIMEDOUT;
        if (round % rounds_between_checks == 0)
            (signals ? *signals : signals.emplace()).check();
        if (signals && signals->interrupted())
            return -FI_EINTR;
        // A handler that runs during the first spins goes unnoticed, as if it had run just before the call.
        if (spin(deadline, done)) {
            if (done())
                return 0;
            continue;
        }
        if (!signals)
            signals.emplace();
        if (can_sleep())
            sleep(deadline, done, *signals);
        else
            sched_yield();
    }
}

bool Waitable::poll_for_work() noexcept {
    if (sources_mutex_.is_biased() && sources_mutex_.try_enter()) {
        const bool worked = sources_.poll_for_work();
        sources_mutex_.leave();
        return worked;
    }
    const std::unique_lock lock = sources_mutex_.lock_unbiased();
    return sources_.poll_for_work();
}

// Returns whether anything happened.
bool Waitable::spin(Time deadline, const std::function<bool()>& done) {
    if (sources_.defers_to_program()) {
        const std::unique_lock lock = sources_mutex_.lock_unbiased();
        if (sources_.update_standby())
            return false;
    }
    if (spinning_.test_and_set(std::memory_order_acquire))
        return false;
    const std::unique_ptr<std::atomic_flag, decltype([](auto* flag) { flag->clear(std::memory_order_release); })> held(
        &spinning_);
    if (!backoff_.allows())
        return false;
    constexpr unsigned polls_between_clock_reads = 16;
    const Time end = std::min(deadline, Clock::now() + SpinBackoff::spin_time);
    for (unsigned polls = 1; !poll_for_work() && !done(); ++polls) {
        if (polls % polls_between_clock_reads == 0 && Clock::now() >= end) {
            backoff_.note_failure();
            return false;
        }
    }
    backoff_.note_success();
    return true;
}

void Waitable::sleep(Time deadline, const std::function<bool()>& done, SignalWatch& signals) {
    std::unique_lock lock(turn_mutex_);
    if (sleeping_.exchange(true)) {
        const uint32_t turn = turn_;
        ++other_waiters_;
        lock.unlock();
        if (!done())
            signals.wait(turn_, turn, deadline);
        lock.lock();
        --other_waiters_;
        return;
    }
    lock.unlock();
    try {
        wait_.descriptors.assign(1, {bell_.get(), POLLIN, 0});
        wait_.deadline = deadline;
        if (arm(&wait_) && !done()) {
            // Arming may have consumed a wake-up that was meant for another waiter.
            end_turn(true);
            signals.poll(wait_.descriptors, wait_.deadline);
        }
    } catch (...) {
        end_turn(false);
        throw;
    }
    if (!descriptor_taken_)
        armed_ = false;
    end_turn(false);
}

void Waitable::end_turn(bool still_sleeping) noexcept {
    const std::scoped_lock lock(turn_mutex_);
    sleeping_ = still_sleeping;
    ++turn_;
    if (other_waiters_ != 0)
        SignalWatch::wake_all(turn_);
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
    require_own_descriptor();
    const std::unique_lock lock = sources_mutex_.lock_unbiased();
    const int descriptor = sources_.descriptor(bell_);
    descriptor_taken_ = true;
    if (kind_ != FI_WAIT_POLLFD) {
        *static_cast<int*>(argument) = descriptor;
        return 0;
    }
    auto& set = *static_cast<fi_wait_pollfd*>(argument);
    const bool fits = set.nfds != 0 && set.fd;
    if (fits)
        set.fd[0] = {descriptor, POLLIN, 0};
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
