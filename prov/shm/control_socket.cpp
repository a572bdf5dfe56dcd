#include "prov/shm/control_socket.hpp"

#include "prov/util/base/error.hpp"

#include <sys/epoll.h>
#include <sys/socket.h>

namespace weft::shm {

ControlSocket::ControlSocket(Owner& owner, Reactor& reactor, CellPool& pool, Fd connected)
    : socket(std::move(connected)), cells(pool), owner_(&owner), watch_(reactor, *this) {
    watch_.set(socket, EPOLLIN);
}

void ControlSocket::linger() noexcept {
    owner_ = nullptr;
    cells.follow(nullptr);
    shutdown(socket.get(), SHUT_WR);
    watch_.set(socket, EPOLLRDHUP);
}

Fd ControlSocket::take_descriptor() {
    // Far more reads than a socket's buffer needs, but an end to them if the peer keeps writing.
    for (int left = 4096; !received_ && left != 0 && read() == Arrival::bytes;)
        --left;
    require(static_cast<bool>(received_), FI_EMFILE, "a peer's descriptor has not come (see ulimit -n)");
    return std::move(received_);
}

void ControlSocket::on_ready(uint32_t /*events*/) noexcept {
    if (owner_)
        return owner_->on_socket_ready();
    List<ControlSocket>::remove(*this);
    delete this;
}

} // namespace weft::shm
