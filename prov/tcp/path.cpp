#include "prov/tcp/path.hpp"

#include <algorithm>

namespace weft::tcp {

static_assert(sizeof(SockAddr) == sizeof(sockaddr_in6));

bool same_host(const SockAddr& a, const SockAddr& b) noexcept {
    return a.family() == b.family() && std::ranges::equal(a.host(), b.host());
}

std::vector<Path> pair_addresses(const Path& first, std::span<const Interface> usable, std::span<const Interface> all,
                                 std::vector<SockAddr> theirs) {
    std::vector<Interface> ours;
    for (const Interface& each : usable)
        if (std::ranges::none_of(theirs, [&](const SockAddr& address) { return same_host(address, each.address); }))
            ours.push_back(each);
    std::erase_if(theirs, [&](const SockAddr& address) {
        return address.family() != first.destination.family() || address.is_loopback() || address.is_any() ||
               address.is_multicast() ||
               std::ranges::any_of(all, [&](const Interface& each) { return same_host(address, each.address); });
    });

    std::vector<Path> paths;
    const auto add = [&](const Interface& from, const SockAddr& to, bool direct) {
        if (paths.size() + 1 < max_paths && from.address.family() == to.family() &&
            !(same_host(from.address, first.source) && same_host(to, first.destination)))
            paths.push_back({from.address, to, device_named(from.name), direct});
    };
    // Taking the diagonals in turn puts pairs with no address in common first.
    const auto for_each_pair = [&](auto visit) {
        for (size_t shift = 0; shift != theirs.size(); ++shift)
            for (size_t i = 0; i != ours.size(); ++i)
                visit(ours[i], theirs[(i + shift) % theirs.size()]);
    };
    for_each_pair([&](const Interface& from, const SockAddr& to) {
        if (to.in_subnet(from.address, from.prefix_bits))
            add(from, to, true);
    });
    const auto is_paired = [&](const SockAddr& address) {
        const auto has = [&](const Path& path) {
            return same_host(address, path.source) || same_host(address, path.destination);
        };
        return has(first) || std::ranges::any_of(paths, has);
    };
    std::erase_if(ours, [&](const Interface& each) { return is_paired(each.address); });
    std::erase_if(theirs, is_paired);
    for_each_pair([&](const Interface& from, const SockAddr& to) { add(from, to, false); });
    return paths;
}

Bytes encode_addresses(std::span<const SockAddr> addresses) noexcept {
    return std::as_bytes(addresses);
}

std::optional<std::vector<SockAddr>> decode_addresses(Bytes body) {
    if (body.size() % sizeof(SockAddr) != 0 || body.size() > max_addresses * sizeof(SockAddr))
        return {};
    std::vector<SockAddr> addresses;
    for (; !body.empty(); body = body.subspan(sizeof(SockAddr))) {
        const std::optional<SockAddr> address = SockAddr::from(body.data(), sizeof(SockAddr));
        if (!address)
            return {};
        addresses.push_back(*address);
    }
    return addresses;
}

} // namespace weft::tcp
