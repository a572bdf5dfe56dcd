// A link's unix socket, which carries the introductions and wake-ups, and the cells that the link has sent in.
// Both outlive the link for as long as the peer might still read those cells.
#pragma once

#include "prov/shm/cells.hpp"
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

    Fd socket;
    CellChain cells;

private:
    void on_ready(uint32_t events) noexcept override;

    Owner* owner_;
    Reactor::Watch watch_;
};

} // namespace weft::shm
