#include "prov/util/os/reactor.hpp"

#include "prov/util/base/error.hpp"

#include <array>
#include <span>
#include <sys/epoll.h>
#include <sys/timerfd.h>

namespace weft {

void Reactor::Watch::set(const Fd& fd, uint32_t events) {
    if (fd_ >= 0 && events == events_)
        return;
    epoll_event event{events, {.ptr = &handler_}};
    checked(epoll_ctl(reactor_.fd(), fd_ < 0 ? EPOLL_CTL_ADD : EPOLL_CTL_MOD, fd.get(), &event),
            "watch a descriptor (see fs.epoll.max_user_watches)");
    fd_ = fd.get();
    events_ = events;
}

void Reactor::Watch::stop() noexcept {
    // Closing isn't enough: a child between vfork and exec still holds the file, and so its place in the set.
    if (fd_ >= 0)
        epoll_ctl(reactor_.fd(), EPOLL_CTL_DEL, fd_, nullptr);
    fd_ = -1;
    events_ = 0;
}

Reactor::Reactor() : epoll_(epoll_create1(EPOLL_CLOEXEC), "create an epoll set") {}

bool Reactor::dispatch() noexcept {
    std::array<epoll_event, 64> events;
    const int count = epoll_wait(fd(), events.data(), events.size(), 0);
    if (count <= 0)
        return false;
    for (const epoll_event& event : std::span(events.data(), static_cast<size_t>(count))) {
        if (auto* handler = static_cast<Handler*>(event.data.ptr)) {
            handler->on_ready(event.events);
        } else {
            const itimerspec off{};
            timerfd_settime(alarm_.get(), 0, &off, nullptr);
            alarm_time_ = Time::max();
        }
    }
    return true;
}

void Reactor::allow_sleep() {
    if (alarm_)
        return;
    Fd alarm(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK), "create a timer");
    epoll_event event{EPOLLIN, {.ptr = nullptr}};
    checked(epoll_ctl(fd(), EPOLL_CTL_ADD, alarm.get(), &event), "watch a timer");
    alarm_ = std::move(alarm);
    has_alarm_ = true;
}

void Reactor::wake_by(Time deadline) noexcept {
    if (deadline >= alarm_time_ || !has_alarm_)
        return;
    constexpr milliseconds coarse_lag(10);
    const std::chrono::nanoseconds at = (deadline + coarse_lag).time_since_epoch();
    const itimerspec setting{{}, {at.count() / std::nano::den, at.count() % std::nano::den}};
    timerfd_settime(alarm_.get(), TFD_TIMER_ABSTIME, &setting, nullptr);
    alarm_time_ = deadline;
}

} // namespace weft
