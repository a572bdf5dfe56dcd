// The host's network interfaces, and which of them to offer.
#pragma once

#include "prov/util/net/sockaddr.hpp"
#include "src/settings.hpp"

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace weft {

// How likely an address is to reach the other hosts of a job, best first.
enum class Reach {
    routable,
    // Tunnels and container bridges.
    overlay,
    link_local,
    loopback,
    no_carrier,
};

// What an item of a list of interfaces means, if it is no interface's whole name. libfabric's verbs takes prefixes.
enum class PartialNames { nothing, prefix };

// One address of an interface that is up.
struct Interface {
    std::string name;
    SockAddr address;
    unsigned prefix_bits;
    Reach reach;
    bool has_carrier;

    // "10.1.0.0/16"
    std::string subnet() const;
};

// `flags` are IFF_ bits, and `hardware_type` is an ARPHRD_ number.
Reach classify(std::string_view name, unsigned flags, unsigned hardware_type, const SockAddr& address) noexcept;

// Best first, and IPv4 first among equals. Returns 0 or a negative error.
int list_interfaces(std::vector<Interface>& out);

// Whether an item of FI_TCP_IFACE means this interface: its name, which may have wildcards, its address or a subnet.
bool is_named_by(const Interface& interface, std::string_view item, PartialNames partial = PartialNames::nothing);

// Keeps what a list in the form of FI_TCP_IFACE admits. What it names comes in the list's order.
void apply_filter(std::vector<Interface>& interfaces, std::string_view list,
                  PartialNames partial = PartialNames::nothing);

// Keeps the best class of a list that is sorted by reach.
void keep_best(std::vector<Interface>& interfaces);

// The address from which the kernel would send to `destination`, with port 0. Nothing is sent.
// Returns 0 or a negative error.
int route_source(const SockAddr& destination, SockAddr& source) noexcept;

// The address of the named interface, else of the best one that `filter` admits, with port 0.
// `family` may be AF_UNSPEC and `domain_name` null. May throw std::bad_alloc.
std::optional<SockAddr> default_source(int family, const char* domain_name,
                                       const settings::Text& filter = settings::tcp_iface);

// What peers should call a socket that is bound to `address`: never the wildcard. May throw std::bad_alloc.
SockAddr reachable_at(const SockAddr& address, const settings::Text& filter = settings::tcp_iface);

} // namespace weft
