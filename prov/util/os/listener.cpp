#include "prov/util/os/listener.hpp"

#include "prov/util/base/error.hpp"

#include <climits>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

namespace weft {
namespace {

Fd make_spare() {
    return {eventfd(0, EFD_CLOEXEC), "reserve a descriptor"};
}

} // namespace

Listener::Listener(const fi_provider* provider, Reactor& reactor, Fd socket, std::function<void(Fd)> on_accept)
    : provider_(provider), socket_(std::move(socket)), spare_(make_spare()), on_accept_(std::move(on_accept)),
      watch_(reactor, *this), second_watch_(reactor, *this) {
    // The kernel cuts the backlog to net.core.somaxconn.
    checked(listen(socket_.get(), INT_MAX), "listen");
    reactor.keep_epoll();
    watch_.set(socket_, EPOLLIN);
}

void Listener::add_socket(Fd socket) {
    second_socket_ = std::move(socket);
    if (second_socket_)
        second_watch_.set(second_socket_, EPOLLIN);
}

void Listener::on_ready(uint32_t /*events*/) noexcept {
    constexpr int batch = 16;
    try {
        int accepted = 0;
        while (accepted < batch && accept_one(socket_))
            ++accepted;
        if (accepted == 0 && second_socket_)
            accept_one(second_socket_);
    } catch (const std::exception&) {
        log_exception(provider_, FI_LOG_EP_CTRL);
    }
}

bool Listener::accept_one(const Fd& socket) {
    const int fd = accept4(socket.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0 && (errno == EAGAIN || errno == ECONNABORTED || errno == EINTR))
        return false;
    if (fd < 0 && (errno == EMFILE || errno == ENFILE)) {
        const int error = errno;
        spare_ = {};
        // accept4 reports the limit even when nobody is waiting.
        const int turned_away = accept4(socket.get(), nullptr, nullptr, SOCK_CLOEXEC);
        if (turned_away >= 0)
            close(turned_away);
        spare_ = make_spare();
        if (turned_away < 0)
            return false;
        errno = error;
    }
    on_accept_(Fd(fd, "accept a peer"));
    return true;
}

} // namespace weft
