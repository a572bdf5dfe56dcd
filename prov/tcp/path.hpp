// The ways from this host to a peer's listeners.
#pragma once

#include "prov/tcp/socket.hpp"
#include "prov/util/base/bytes.hpp"
#include "prov/util/net/interfaces.hpp"

namespace weft::tcp {

struct Path {
    SockAddr source;
    SockAddr destination;
    // Empty if the routes choose.
    Device device{};
    // Whether the two addresses share a subnet.
    bool direct = false;
    // Whether the peer has been found at the destination.
    bool proven = false;
};

inline constexpr size_t max_addresses = 16;
inline constexpr size_t max_paths = 16;

bool same_host(const SockAddr& a, const SockAddr& b) noexcept;

// The paths that are worth trying besides `first`, best first. An address that both hosts have leads nowhere. Addresses
// are paired within their subnets, and those that are left over are paired with each other.
std::vector<Path> pair_addresses(const Path& first, std::span<const Interface> usable, std::span<const Interface> all,
                                 std::vector<SockAddr> theirs);

// The body of an `origin` or `addresses` record has each address in the size of a sockaddr_in6.
Bytes encode_addresses(std::span<const SockAddr> addresses) noexcept;
// Nothing if the body is malformed.
std::optional<std::vector<SockAddr>> decode_addresses(Bytes body);

} // namespace weft::tcp
