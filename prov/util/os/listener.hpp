// Accepts connections on a bound socket.
#pragma once

#include "prov/util/os/reactor.hpp"

#include <functional>
#include <rdma/fabric.h>
#include <rdma/providers/fi_prov.h>

namespace weft {

class Listener final : Reactor::Handler {
public:
    // `on_accept` gets non-blocking sockets. If it throws, the failure is logged and the dialler sees a hang-up.
    Listener(const fi_provider* provider, Reactor& reactor, Fd socket, std::function<void(Fd)> on_accept);

    const Fd& socket() const noexcept { return socket_; }
    // Accepts from a second listening socket too, unless that is empty.
    void add_socket(Fd socket);

private:
    void on_ready(uint32_t events) noexcept override;
    bool accept_one(const Fd& socket);

    const fi_provider* provider_;
    Fd socket_;
    Fd second_socket_;
    // Given up at the limit on open files, to turn diallers away rather than leave them waiting.
    Fd spare_;
    std::function<void(Fd)> on_accept_;
    Reactor::Watch watch_;
    Reactor::Watch second_watch_;
};

} // namespace weft
