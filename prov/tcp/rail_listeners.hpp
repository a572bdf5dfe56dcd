// The interfaces that an endpoint may use for rails, with a listener on each. Those listeners take only connections
// that join a link, so they open the endpoint to nobody new.
#pragma once

#include "prov/tcp/join_listener.hpp"
#include "prov/tcp/path.hpp"
#include "prov/util/os/listener.hpp"

namespace weft::tcp {

class RailListeners {
public:
    // `listening` is where the endpoint's own listener is bound. An interface that can't be listened on is left out.
    RailListeners(const fi_provider* provider, Reactor& reactor, JoinListener& joins, const SockAddr& listening);

    // Empty unless there is a choice.
    std::span<const SockAddr> addresses() const noexcept { return addresses_; }
    std::vector<Path> paths_besides(const Path& first, std::vector<SockAddr> theirs) const {
        return pair_addresses(first, usable_, all_, std::move(theirs));
    }
    // Null if no interface has the address.
    const Interface* interface_at(const SockAddr& address) const noexcept;
    void stop() noexcept { listeners_.clear(); }

private:
    std::vector<Interface> all_;
    std::vector<Interface> usable_;
    std::vector<SockAddr> addresses_;
    std::list<Listener> listeners_;
};

} // namespace weft::tcp
