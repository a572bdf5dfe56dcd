// An endpoint's listener on another RDMA port than that of its name. It takes only the second rails of its links.
#pragma once

#include "prov/verbs/cm_channel.hpp"
#include "prov/verbs/wire.hpp"

namespace weft::verbs {

class SecondPort {
public:
    // `is_as_fast` compares it with the first.
    SecondPort(CmChannel& channel, CmHandler& handler, const SockAddr& address, bool is_as_fast)
        : listener_(channel.bind(&handler, RDMA_PS_TCP, any_port(address))), address_(local_address(*listener_)),
          is_as_fast_(is_as_fast) {
        CmChannel::listen(*listener_);
    }

    const SockAddr& address() const noexcept { return address_; }
    bool is_as_fast() const noexcept { return is_as_fast_; }

    void describe(ConnectInfo& own) const noexcept {
        std::ranges::copy(address_.host(), own.second_host.begin());
        own.second_port = address_.port();
        own.second_is_as_fast = is_as_fast_ ? 1 : 0;
    }

    // Of the peer's second port, which is in the same family.
    SockAddr address_of(const ConnectInfo& peer) const noexcept {
        const uint16_t port = htons(peer.second_port);
        sockaddr_in v4{.sin_family = AF_INET, .sin_port = port};
        sockaddr_in6 v6{.sin6_family = AF_INET6, .sin6_port = port};
        std::memcpy(&v4.sin_addr, peer.second_host.data(), sizeof v4.sin_addr);
        std::memcpy(&v6.sin6_addr, peer.second_host.data(), sizeof v6.sin6_addr);
        return (address_.family() == AF_INET ? SockAddr::from(&v4, sizeof v4) : SockAddr::from(&v6, sizeof v6))
            .value_or(SockAddr());
    }

private:
    Owned<rdma_cm_id> listener_;
    SockAddr address_;
    bool is_as_fast_;
};

} // namespace weft::verbs
