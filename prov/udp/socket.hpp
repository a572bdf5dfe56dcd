// A bound UDP socket.
#pragma once

#include "prov/util/base/buffers.hpp"
#include "prov/util/net/sockaddr.hpp"
#include "prov/util/os/reactor.hpp"

namespace weft::udp {

class Socket final : Reactor::Handler {
public:
    // Several sockets may bind one multicast address.
    Socket(Reactor& reactor, const SockAddr& address);

    // With the port that the kernel chose.
    const SockAddr& address() const noexcept { return address_; }
    // Whether packets make the Reactor's descriptor readable.
    void listen(bool wanted) noexcept;

    // Returns false if there is no room now.
    bool send_to(const SockAddr& destination, const Buffers& payload) const;
    // The size of the next packet, which may be more than fitted, or nothing if there is none.
    std::optional<size_t> receive(const Buffers& room, SockAddr& source) const noexcept;

    // Interfaces are given by index, and 0 leaves the choice to the routes.
    void send_groups_through(unsigned interface) const;
    void join(const SockAddr& group, unsigned interface) const;
    void leave(const SockAddr& group, unsigned interface) const noexcept;

private:
    // The Reactor is only slept on: sockets are read directly.
    void on_ready(uint32_t /*events*/) noexcept override {}
    int change_membership(int option, const SockAddr& group, unsigned interface) const noexcept;

    Fd fd_;
    SockAddr address_;
    Reactor::Watch watch_;
};

// The index of the interface that has this address, or 0.
unsigned interface_of(const SockAddr& address);

} // namespace weft::udp
