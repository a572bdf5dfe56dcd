// A link's unix socket, which carries the introductions, wake-ups and descriptors, and the cells that the link has sent
// in. Both outlive the link for as long as the peer might still read those cells.
#pragma once

#include "prov/shm/cells.hpp"
#include "prov/shm/socket.hpp"
#include "prov/util/os/reactor.hpp"

namespace weft::shm {

class ControlSocket final : public ListNode<>, Reactor::Handler {
public:
    class Owner {
    public:
        virtual void on_socket_ready() noexcept = 0;

    protected:
        ~Owner() = default;
    };

    ControlSocket(Owner& owner, Reactor& reactor, CellPool& pool, Fd connected);

    // Leaves its owner. Once the peer has hung up, it takes itself off its list and destroys itself.
    void linger() noexcept;

    // Discards some wake-ups, and keeps the latest descriptor.
    Arrival read() noexcept { return read_wake_ups(socket, received_); }
    void send_descriptor(const Fd& descriptor) const { pass_descriptor(socket, descriptor); }
    // For one that the peer has sent already. Throws if it has not come.
    Fd take_descriptor();

    Fd socket;
    CellChain cells;

private:
    void on_ready(uint32_t events) noexcept override;

    Owner* owner_;
    Fd received_;
    Reactor::Watch watch_;
};

} // namespace weft::shm
