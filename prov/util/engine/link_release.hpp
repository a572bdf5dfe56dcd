// Closes the links to peers whose addresses have been removed. The peer may be sending, so it has to agree: each side
// stops starting requests before the other closes, and nothing is lost. Whoever needs a link later dials a new one.
#pragma once

#include "prov/util/engine/peers.hpp"
#include "prov/util/engine/scheduler.hpp"

namespace weft {

class LinkRelease {
public:
    LinkRelease(Scheduler& scheduler, Peers& peers) noexcept : scheduler_(scheduler), peers_(peers) {}

    void tick(Time now) noexcept;
    Time next_deadline() noexcept;

    void on_release(Channel& channel) noexcept;
    void on_keep(Channel& channel) noexcept;
    void on_released(Channel& channel) noexcept;

private:
    void find_removed() noexcept;
    bool ask(Peer& peer) noexcept;

    Scheduler& scheduler_;
    Peers& peers_;
    // Of the address table.
    uint64_t generation_ = 0;
    // Their links are still in use.
    List<Peer, RemovedTag> removed_;
    Time retry_at_;
};

} // namespace weft
