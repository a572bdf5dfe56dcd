#include "prov/verbs/completions.hpp"

#include <sys/epoll.h>

namespace weft::verbs {

Completions::Completions(Device& device, size_t size)
    : device_(device), channel_(created(ibv.create_comp_channel(device.context()), "create a completion channel")),
      queue_(device.create_queue(
          "create a completion queue",
          [&] { return ibv.create_cq(device.context(), static_cast<int>(size), nullptr, channel_.get(), 0); })),
      wakeups_(watchable(channel_->fd)), device_events_(watchable(device.context()->async_fd)) {}

void Completions::join(Reactor& reactor) {
    Reactor::Handler& handler = *this;
    wakeup_watch_.emplace(reactor, handler).set(wakeups_, EPOLLIN);
    device_watch_.emplace(reactor, handler).set(device_events_, EPOLLIN);
}

void Completions::leave_reactor() noexcept {
    wakeup_watch_.reset();
    device_watch_.reset();
}

void Completions::on_ready(uint32_t events) noexcept {
    ibv_cq* queue = nullptr;
    void* context = nullptr;
    if (ibv.get_cq_event(channel_.get(), &queue, &context) == 0)
        ibv.ack_cq_events(queue, 1);
    else
        device_.read_events();
    // The descriptors of a device that has been removed stay ready for ever.
    if ((events & (EPOLLHUP | EPOLLERR)) != 0) {
        broken_ = true;
        leave_reactor();
    }
}

} // namespace weft::verbs
