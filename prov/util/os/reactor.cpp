#include "prov/util/os/reactor.hpp"

#include "prov/util/base/error.hpp"

#include <array>
#include <span>
#include <sys/epoll.h>

namespace weft {
namespace {

static_assert(POLLIN == EPOLLIN && POLLOUT == EPOLLOUT && POLLERR == EPOLLERR && POLLHUP == EPOLLHUP &&
              POLLRDHUP == EPOLLRDHUP);

void control(const Fd& epoll, int operation, int fd, uint32_t events, Reactor::Handler& handler) {
    epoll_event event{events, {.ptr = &handler}};
    checked(epoll_ctl(epoll.get(), operation, fd, &event), "watch a descriptor (see fs.epoll.max_user_watches)");
}

} // namespace

void Reactor::Watch::set(const Fd& fd, uint32_t events) {
    if (linked() && events == events_)
        return;
    if (!linked() && !reactor_.watches_.empty())
        reactor_.open_epoll();
    if (reactor_.epoll_)
        control(reactor_.epoll_, linked() ? EPOLL_CTL_MOD : EPOLL_CTL_ADD, fd.get(), events, handler_);
    else
        reactor_.owner_.on_descriptor_changed({fd.get(), static_cast<short>(events), 0});
    fd_ = fd.get();
    events_ = events;
    reactor_.watches_.include(*this);
}

void Reactor::Watch::stop() noexcept {
    if (!linked())
        return;
    unlink();
    // Closing isn't enough: a child between vfork and exec still holds the file, and so its place in the set.
    if (reactor_.epoll_)
        epoll_ctl(reactor_.epoll_.get(), EPOLL_CTL_DEL, fd_, nullptr);
    fd_ = -1;
    events_ = 0;
    reactor_.close_epoll_if_spare();
}

void Reactor::keep_epoll() {
    open_epoll();
    keeps_epoll_ = true;
}

void Reactor::open_epoll() {
    if (epoll_)
        return;
    Fd epoll(epoll_create1(EPOLL_CLOEXEC), "create an epoll set");
    for (const Watch& watch : watches_)
        control(epoll, EPOLL_CTL_ADD, watch.fd_, watch.events_, watch.handler_);
    owner_.on_descriptor_changed({epoll.get(), POLLIN, 0});
    epoll_ = std::move(epoll);
}

void Reactor::close_epoll_if_spare() noexcept {
    if (keeps_epoll_ || (!watches_.empty() && &watches_.front() != &watches_.back()))
        return;
    try {
        owner_.on_descriptor_changed(watches_.empty() ? pollfd{-1, 0, 0} : watches_.front().descriptor());
        epoll_ = {};
    } catch (const std::exception&) { // NOLINT(*-empty-catch): the epoll set goes on serving
    }
}

bool Reactor::dispatch() noexcept {
    if (!epoll_) {
        pollfd descriptor = watches_.empty() ? pollfd{-1, 0, 0} : watches_.front().descriptor();
        if (descriptor.fd < 0 || poll(&descriptor, 1, 0) <= 0)
            return false;
        watches_.front().handler_.on_ready(static_cast<uint16_t>(descriptor.revents));
        return true;
    }
    std::array<epoll_event, 64> events;
    const int count = epoll_wait(epoll_.get(), events.data(), events.size(), 0);
    if (count <= 0)
        return false;
    for (const epoll_event& event : std::span(events.data(), static_cast<size_t>(count)))
        static_cast<Handler*>(event.data.ptr)->on_ready(event.events);
    return true;
}

} // namespace weft
