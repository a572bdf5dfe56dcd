#include "prov/util/net/interfaces.hpp"

#include "src/text.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <cstring>
#include <fnmatch.h>
#include <ifaddrs.h>
#include <memory>
#include <net/if.h>
#include <net/if_arp.h>
#include <netpacket/packet.h>
#include <thread>
#include <unistd.h>

namespace weft {
namespace {

bool has_carrier(unsigned flags) {
    // IFF_LOWER_UP, which glibc's header lacks. IFF_RUNNING follows it up to a second late.
    constexpr unsigned lower_up = 1U << 16;
    return (flags & (IFF_RUNNING | lower_up)) != 0;
}

bool is_overlay(std::string_view name, unsigned flags, unsigned hardware_type) {
    for (const unsigned tunnel : {ARPHRD_NONE, ARPHRD_TUNNEL, ARPHRD_TUNNEL6, ARPHRD_SIT, ARPHRD_IPGRE, ARPHRD_PPP})
        if (hardware_type == tunnel)
            return true;
    // To the kernel these are plain Ethernet, just like a bridge that carries the host's own traffic.
    for (const char* prefix :
         {"docker", "br-",    "virbr",     "lxcbr", "lxdbr",        "incusbr", "podman", "cni",     "flannel",
          "cali",   "cilium", "weave",     "kube",  "nodelocaldns", "vxlan",   "vmnet",  "vboxnet", "tun",
          "tap",    "wg",     "tailscale", "zt"})
        if (name.starts_with(prefix))
            return true;
    // Links to the host's own BlueField or BMC, which have the same address on every host.
    if (name.starts_with("tmfifo_net") || name == "idrac")
        return true;
    return (flags & IFF_POINTOPOINT) != 0;
}

unsigned hardware_type(const ifaddrs* list, const char* name) {
    for (; list; list = list->ifa_next)
        if (list->ifa_addr && list->ifa_addr->sa_family == AF_PACKET && strcmp(list->ifa_name, name) == 0)
            return reinterpret_cast<const sockaddr_ll*>(list->ifa_addr)->sll_hatype;
    return ARPHRD_ETHER;
}

std::optional<SockAddr> ip_address(const sockaddr* address) {
    if (!address)
        return std::nullopt;
    return SockAddr::from(address, address->sa_family == AF_INET6 ? sizeof(sockaddr_in6) : sizeof(sockaddr_in));
}

unsigned count_bits(const SockAddr& mask) {
    unsigned bits = 0;
    for (const uint8_t byte : mask.host())
        bits += static_cast<unsigned>(std::popcount(byte));
    return bits;
}

// The kernel's netlink socket turns callers away for a moment when many processes start at once.
int get_addresses(ifaddrs*& first) noexcept {
    constexpr int attempts = 10;
    for (int attempt = 1; getifaddrs(&first) != 0; ++attempt) {
        const int error = errno;
        const std::array passing{ECONNREFUSED, EAGAIN, EINTR, EBUSY, ENOBUFS};
        if (attempt == attempts || std::ranges::find(passing, error) == passing.end())
            return -error;
        // The process number keeps the ranks of a job from all asking again together.
        std::this_thread::sleep_for(std::chrono::microseconds((500 + getpid() % 500) << attempt));
    }
    return 0;
}

} // namespace

std::string Interface::subnet() const {
    return address.network(prefix_bits).host_str().append("/").append(std::to_string(prefix_bits));
}

Reach classify(std::string_view name, unsigned flags, unsigned hardware_type, const SockAddr& address) noexcept {
    if (address.is_loopback())
        return Reach::loopback;
    if (!has_carrier(flags))
        return Reach::no_carrier;
    if (address.is_link_local())
        return Reach::link_local;
    // Another address on the loopback device is usually a service address that many hosts share.
    if (flags & IFF_LOOPBACK || is_overlay(name, flags, hardware_type))
        return Reach::overlay;
    return Reach::routable;
}

int list_interfaces(std::vector<Interface>& out) {
    out.clear();
    ifaddrs* first = nullptr;
    if (const int error = get_addresses(first))
        return error;
    const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(first, freeifaddrs);
    const auto before = [](const Interface& a, const Interface& b) {
        return std::pair(a.reach, a.address.family()) < std::pair(b.reach, b.address.family());
    };
    for (const ifaddrs* entry = first; entry; entry = entry->ifa_next) {
        const auto address = ip_address(entry->ifa_addr);
        if (!address || !(entry->ifa_flags & IFF_UP))
            continue;
        const auto mask = ip_address(entry->ifa_netmask);
        Interface found{entry->ifa_name, *address,
                        mask ? count_bits(*mask) : static_cast<unsigned>(8 * address->host().size()),
                        classify(entry->ifa_name, entry->ifa_flags, hardware_type(first, entry->ifa_name), *address),
                        has_carrier(entry->ifa_flags)};
        const auto place = std::upper_bound(out.begin(), out.end(), found, before);
        out.insert(place, std::move(found));
    }
    return 0;
}

bool is_named_by(const Interface& interface, std::string_view item, PartialNames partial) {
    const size_t slash = item.find('/');
    const auto network = SockAddr::from_numeric(item.substr(0, slash));
    if (!network) {
        std::string pattern(item);
        if (partial == PartialNames::prefix && if_nametoindex(pattern.c_str()) == 0)
            pattern += '*';
        return fnmatch(pattern.c_str(), interface.name.c_str(), FNM_CASEFOLD) == 0;
    }
    const auto all_bits = static_cast<int64_t>(8 * network->host().size());
    const int64_t bits = slash == item.npos ? all_bits : text::parse_int(item.substr(slash + 1)).value_or(-1);
    return bits >= 0 && bits <= all_bits && interface.address.in_subnet(*network, static_cast<unsigned>(bits));
}

void apply_filter(std::vector<Interface>& interfaces, std::string_view list, PartialNames partial) {
    const text::NameList items(list);
    if (items.empty())
        return;
    std::vector<Interface> named;
    items.for_each([&](std::string_view item) {
        std::erase_if(interfaces, [&](const Interface& each) {
            const bool matches = is_named_by(each, item, partial);
            if (matches)
                named.push_back(each);
            return matches;
        });
    });
    if (!items.negated())
        interfaces = std::move(named);
}

void keep_best(std::vector<Interface>& interfaces) {
    if (!interfaces.empty())
        std::erase_if(interfaces, [best = interfaces[0].reach](const Interface& each) { return each.reach != best; });
}

int route_source(const SockAddr& destination, SockAddr& source) noexcept {
    const int fd = socket(destination.family(), SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -errno;
    sockaddr_storage name{};
    socklen_t size = sizeof name;
    const bool routed = connect(fd, destination.get(), destination.size()) == 0 &&
                        getsockname(fd, reinterpret_cast<sockaddr*>(&name), &size) == 0;
    const int error = routed ? 0 : -errno;
    close(fd);
    source = SockAddr::from(&name, size).value_or(SockAddr());
    source.set_port(0);
    return error;
}

std::optional<SockAddr> default_source(int family, const char* domain_name, const settings::Text& filter) {
    std::vector<Interface> interfaces;
    if (list_interfaces(interfaces) != 0)
        return std::nullopt;
    if (family != AF_UNSPEC)
        std::erase_if(interfaces, [&](const Interface& each) { return each.address.family() != family; });
    for (const Interface& each : interfaces)
        if (domain_name && each.name == domain_name)
            return each.address;
    apply_filter(interfaces, filter.view());
    return interfaces.empty() ? std::nullopt : std::optional(interfaces[0].address);
}

SockAddr reachable_at(const SockAddr& address, const settings::Text& filter) {
    if (!address.is_any())
        return address;
    SockAddr name = default_source(address.family(), nullptr, filter).value_or(SockAddr::loopback(address.family()));
    name.set_port(address.port());
    return name;
}

} // namespace weft
