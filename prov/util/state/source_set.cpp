#include "prov/util/state/source_set.hpp"

#include "prov/util/base/error.hpp"
#include "src/log.hpp"

#include <algorithm>
#include <array>
#include <span>
#include <sys/epoll.h>
#include <sys/timerfd.h>

namespace weft {
namespace {

using std::chrono::microseconds;

constexpr size_t few_sources = 4;
// A source is parked once it has been idle for this time divided by the number of active ones. It is about fifty times
// what parking and waking one costs.
constexpr microseconds idle_time(400);
// How often review() should run. Its system call takes about a twentieth of this.
constexpr microseconds review_period(4);
constexpr int longest_stride = 1024;

void add_to_epoll(const Fd& epoll, const pollfd& descriptor, void* member) {
    epoll_event event{static_cast<uint16_t>(descriptor.events), {.ptr = member}};
    const int result = descriptor.fd < 0 ? 0 : epoll_ctl(epoll.get(), EPOLL_CTL_ADD, descriptor.fd, &event);
    require(result == 0 || errno != EINVAL, FI_ENOSPC,
            "Linux lets only 500 wait descriptors watch one endpoint; a wait set can stand for many counters");
    checked(result, "watch a descriptor (see fs.epoll.max_user_watches)");
}

void remove_from_epoll(const Fd& epoll, const pollfd& descriptor) noexcept {
    if (descriptor.fd >= 0)
        epoll_ctl(epoll.get(), EPOLL_CTL_DEL, descriptor.fd, nullptr);
}

} // namespace

void SourceSet::Member::on_woken() noexcept {
    {
        const std::scoped_lock lock(set.mutex_);
        set.woken_.include(*this);
        set.has_woken_ = true;
    }
    set.owner_.on_source_woken();
}

void SourceSet::Member::on_descriptor_changed(const pollfd& changed) {
    std::unique_lock lock(set.mutex_);
    if (in_epoll && changed.fd == descriptor.fd) {
        epoll_event event{static_cast<uint16_t>(changed.events), {.ptr = this}};
        epoll_ctl(set.epoll_.get(), EPOLL_CTL_MOD, changed.fd, &event);
    } else if (in_epoll) {
        add_to_epoll(set.epoll_, changed, this);
        remove_from_epoll(set.epoll_, descriptor);
    }
    descriptor = changed;
    const bool sleeper_has_old_one = !in_epoll;
    lock.unlock();
    if (sleeper_has_old_one)
        set.owner_.on_source_woken();
}

void SourceSet::add(Pollable& source) {
    if (const auto known = members_.find(&source); known != members_.end()) {
        ++known->second.uses;
        return;
    }
    if (active_.capacity() == members_.size())
        active_.reserve(2 * members_.size() + 1);
    polled_.reserve(few_sources);
    Member& member = members_.try_emplace(&source, *this, source).first->second;
    member.in_epoll = timer_ && !forked_;
    try {
        source.add_watcher(member);
    } catch (...) {
        members_.erase(&source);
        throw;
    }
    active_.push_back(&member);
    forked_ |= source.is_inherited();
    choose_polled();
    // A sleeping thread has not armed the new source.
    owner_.on_source_woken();
}

void SourceSet::remove(Pollable& source) noexcept {
    Member& member = members_.at(&source);
    if (--member.uses != 0)
        return;
    source.remove_watcher(member);
    std::erase(active_, &member);
    if (const std::scoped_lock lock(mutex_); List<Member, WokenTag>::holds(member))
        List<Member, WokenTag>::remove(member);
    members_.erase(&source);
    choose_polled();
    // That may have taken the others out of the epoll set on which a thread sleeps.
    owner_.on_source_woken();
}

bool SourceSet::has_few() const noexcept {
    return members_.size() <= few_sources;
}

void SourceSet::choose_polled() noexcept {
    polled_.clear();
    if (has_few() && !forked_)
        for (auto& [source, member] : members_)
            unpark(member);
    if (!has_few() || ((forked_ || defers_to_program_) && !members_.empty()))
        return polled_.push_back(this);
    for (Member* member : active_)
        polled_.push_back(&member->source);
}

bool SourceSet::poll_for_work() noexcept {
    bool worked = false;
    for (Progress* each : polled_)
        worked |= each->progress();
    return worked;
}

bool SourceSet::update_standby() noexcept {
    const Time now = Clock::now();
    const Time tick = coarse_now();
    bool any = false;
    for (Member* member : active_) {
        lately_active_.note(member->counted_in, tick);
        member->standby.update(member->source.polls() - member->own_polls, now, lately_active_.value());
        any |= member->standby.is_on();
    }
    return any;
}

bool SourceSet::progress() noexcept {
    if (!has_few() && (--countdown_ <= 0 || active_.empty() || has_woken_.load(std::memory_order_relaxed) ||
                       coarse_now() != reviewed_in_tick_))
        review();
    bool any_worked = false;
    for (Member* member : active_) {
        if (member->standby.is_on())
            continue;
        if (!member->source.is_inherited()) [[likely]] {
            ++member->own_polls;
            const bool worked = member->source.progress();
            member->worked |= worked;
            any_worked |= worked;
        } else if (!std::exchange(member->reported, true)) {
            notice(nullptr, FI_LOG_EP_CTRL, "%s", inherited_endpoint);
            owner_.report_inherited();
        }
    }
    return any_worked;
}

void SourceSet::review() noexcept {
    const Time now = Clock::now();
    if (const Clock::duration period = now - std::exchange(reviewed_at_, now); period > 2 * review_period)
        stride_ = std::max(stride_ / 2, 1);
    else if (period < review_period && countdown_ <= 0)
        stride_ = std::min(2 * stride_, longest_stride);
    countdown_ = stride_;
    reviewed_in_tick_ = coarse_now();
    if (forked_)
        return;
    check_deadlines(now);
    unpark_ready();
    const auto shares = static_cast<int64_t>(std::max<size_t>(active_.size(), 1));
    std::erase_if(active_, [&](Member* member) {
        if (std::exchange(member->worked, false) || member->standby.is_on())
            member->active_at = now;
        if ((now - member->active_at) * shares <= idle_time)
            return false;
        member->active_at = now;
        return park(*member);
    });
}

// A source that can't be watched stays active.
bool SourceSet::park(Member& member) noexcept {
    if (!member.source.arm())
        return false;
    try {
        const std::scoped_lock lock(mutex_);
        open_epoll();
        watch(member);
        return member.parked = true;
    } catch (const std::exception&) {
        return false;
    }
}

void SourceSet::unpark(Member& member) noexcept {
    member.worked = true;
    if (!std::exchange(member.parked, false))
        return;
    active_.push_back(&member);
    const std::scoped_lock lock(mutex_);
    if (!timer_ && std::exchange(member.in_epoll, false))
        remove_from_epoll(epoll_, member.descriptor);
}

void SourceSet::unpark_ready() noexcept {
    while (has_woken_) {
        std::unique_lock lock(mutex_);
        Member* member = woken_.empty() ? nullptr : &woken_.pop_front();
        has_woken_ = !woken_.empty();
        lock.unlock();
        if (member)
            unpark(*member);
    }
    if (active_.size() == members_.size())
        return;
    std::array<epoll_event, 64> events;
    const int count = epoll_wait(epoll_.get(), events.data(), events.size(), 0);
    for (const epoll_event& event : std::span(events.data(), static_cast<size_t>(std::max(count, 0))))
        if (event.data.ptr)
            unpark(*static_cast<Member*>(event.data.ptr));
}

void SourceSet::check_deadlines(Time now) noexcept {
    if (now < deadline_.load())
        return;
    {
        const std::scoped_lock lock(mutex_);
        deadline_ = Time::max();
        set_timer();
    }
    Time next = Time::max();
    for (auto& [source, member] : members_)
        next = std::min(next, member.source.check_deadline(now));
    wake_at(next);
}

void SourceSet::wake_at(Time deadline) noexcept {
    std::unique_lock lock(mutex_);
    if (deadline >= deadline_.load())
        return;
    deadline_ = deadline;
    if (timer_ && !forked_)
        return set_timer();
    lock.unlock();
    owner_.on_source_woken();
}

bool SourceSet::arm(Wait* wait) {
    unpark_ready();
    // Whatever ends the sleep may be for a parked source.
    countdown_ = 0;
    for (Member* member : active_)
        if (!member->source.is_inherited() && !member->standby.is_on() && !member->source.arm())
            return false;
    if (!wait)
        return true;
    const std::scoped_lock lock(mutex_);
    wait->deadline = std::min(wait->deadline, deadline_.load());
    if (epoll_ && !forked_)
        wait->descriptors.push_back({epoll_.get(), POLLIN, 0});
    for (const Member* member : active_) {
        if (member->standby.is_on())
            wait->deadline = std::min(wait->deadline, member->standby.until());
        else if (!member->in_epoll && !member->source.is_inherited())
            wait->descriptors.push_back(member->descriptor);
    }
    return true;
}

int SourceSet::descriptor(const Fd& bell) {
    const std::scoped_lock lock(mutex_);
    if (timer_)
        return epoll_.get();
    open_epoll();
    Fd timer(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK), "create a timer");
    for (auto& [source, member] : members_)
        watch(member);
    add_to_epoll(epoll_, {timer.get(), POLLIN, 0}, nullptr);
    add_to_epoll(epoll_, {bell.get(), POLLIN, 0}, nullptr);
    timer_ = std::move(timer);
    set_timer();
    return epoll_.get();
}

void SourceSet::open_epoll() {
    if (!epoll_)
        epoll_ = Fd(epoll_create1(EPOLL_CLOEXEC), "create a wait descriptor");
}

void SourceSet::watch(Member& member) {
    if (!member.in_epoll)
        add_to_epoll(epoll_, member.descriptor, &member);
    member.in_epoll = true;
}

// Setting a timer also makes it unreadable.
void SourceSet::set_timer() const noexcept {
    const Time deadline = deadline_;
    const std::chrono::nanoseconds at = (deadline == Time::max() ? Time() : deadline).time_since_epoch();
    const itimerspec setting{{}, {at.count() / std::nano::den, at.count() % std::nano::den}};
    if (timer_)
        timerfd_settime(timer_.get(), TFD_TIMER_ABSTIME, &setting, nullptr);
}

// In a forked child the epoll set and the timer are placeholder descriptors, and another thread of the parent may have
// been in the middle of any call.
void SourceSet::reset() noexcept {
    std::construct_at(&mutex_);
    forked_ = true;
    active_.clear();
    for (auto& [source, member] : members_) {
        member.parked = member.in_epoll = false;
        active_.push_back(&member);
    }
    choose_polled();
}

} // namespace weft
