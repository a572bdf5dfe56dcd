#include "prov/util/net/sockaddr.hpp"

#include "src/text.hpp"

#include <algorithm>
#include <arpa/inet.h>
#include <cstring>
#include <memory>
#include <net/if.h>
#include <netdb.h>
#include <rdma/fabric.h>
#include <type_traits>

namespace weft {
namespace {

static_assert(std::is_trivially_copyable_v<SockAddr>);

struct Target {
    std::string_view host;
    std::string_view service;
    int family;
};

// Splits "fi_sockaddr_in://host:port/more?query", of which only the format is required.
int parse_url(std::string_view url, Target& target) {
    const size_t mark = url.find("://");
    const std::string_view format = url.substr(0, mark);
    const int family = text::same(format, "fi_sockaddr_in")    ? AF_INET
                       : text::same(format, "fi_sockaddr_in6") ? AF_INET6
                                                               : AF_UNSPEC;
    if (family == AF_UNSPEC && !text::same(format, "fi_sockaddr") && !text::same(format, "fi_sockaddr_ip"))
        return -FI_ENODATA;
    if (family != AF_UNSPEC && target.family != AF_UNSPEC && family != target.family)
        return -FI_ENODATA;
    target.family = std::max(family, target.family);

    std::string_view rest = url.substr(mark + 3);
    rest = rest.substr(0, rest.find_first_of("/?"));
    const size_t bracket = rest.starts_with('[') ? rest.find(']') : 0;
    if (bracket == rest.npos)
        return -FI_EINVAL;
    const size_t colon = rest.find(':', bracket);
    target.host = rest.substr(0, colon);
    if (colon != rest.npos && colon + 1 < rest.size())
        target.service = rest.substr(colon + 1);
    return 0;
}

int get_addresses(const char* host, const char* service, int family, std::vector<SockAddr>& out) {
    const addrinfo wanted{.ai_family = family, .ai_socktype = SOCK_STREAM};
    addrinfo* first = nullptr;
    if (const int error = getaddrinfo(host, service, &wanted, &first))
        return error == EAI_MEMORY ? -FI_ENOMEM : -FI_ENODATA;
    const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(first, freeaddrinfo);
    for (const addrinfo* entry = first; entry; entry = entry->ai_next)
        if (auto address = SockAddr::from(entry->ai_addr, entry->ai_addrlen);
            address && std::find(out.begin(), out.end(), *address) == out.end())
            out.push_back(*address);
    return out.empty() ? -FI_ENODATA : 0;
}

// Returns the port or a negative error. getaddrinfo would wrap a number that is too large.
int find_port(std::string_view service) {
    if (service.empty())
        return 0;
    if (service.find_first_not_of("+-0123456789") == service.npos) {
        const int64_t number = text::parse_int(service).value_or(-1);
        return number >= 0 && number <= UINT16_MAX ? static_cast<int>(number) : -FI_EINVAL;
    }
    std::vector<SockAddr> found;
    const int error = get_addresses(nullptr, std::string(service).c_str(), AF_INET, found);
    return error ? error : found[0].port();
}

int find_hosts(std::string_view host, int family, uint64_t fi_flags, std::vector<SockAddr>& out) {
    if (host.starts_with('[') && host.ends_with(']'))
        host = host.substr(1, host.size() - 2);
    if (host.empty()) {
        for (const int each : {AF_INET, AF_INET6})
            if (family == AF_UNSPEC || family == each)
                out.push_back(fi_flags & FI_SOURCE ? SockAddr::any(each) : SockAddr::loopback(each));
    } else if (const auto address = SockAddr::from_numeric(host)) {
        if (family == AF_UNSPEC || family == address->family())
            out.push_back(*address);
    } else if (!(fi_flags & FI_NUMERICHOST)) {
        if (const int error = get_addresses(std::string(host).c_str(), nullptr, family, out))
            return error;
        std::stable_partition(out.begin(), out.end(), [](const SockAddr& each) { return each.family() == AF_INET; });
    }
    return out.empty() ? -FI_ENODATA : 0;
}

} // namespace

std::optional<SockAddr> SockAddr::from(const void* bytes, size_t size) noexcept {
    if (!bytes || size < sizeof(sockaddr_in))
        return std::nullopt;
    SockAddr address;
    memcpy(&address.storage_, bytes, offsetof(sockaddr_in, sin_zero));
    if (address.family() == AF_INET)
        return address;
    if (address.family() != AF_INET6 || size < sizeof(sockaddr_in6))
        return std::nullopt;
    memcpy(&address.storage_, bytes, sizeof(sockaddr_in6));
    address.storage_.v6.sin6_flowinfo = 0;
    return address;
}

std::optional<SockAddr> SockAddr::from_numeric(std::string_view host) noexcept {
    char copy[INET6_ADDRSTRLEN + IF_NAMESIZE + 1] = {};
    if (host.size() >= sizeof copy || host.find('\0') != host.npos)
        return std::nullopt;
    host.copy(copy, host.size());
    if (SockAddr v4 = any(AF_INET); inet_pton(AF_INET, copy, &v4.storage_.v4.sin_addr) == 1)
        return v4;

    char* scope = strchr(copy, '%');
    if (scope)
        *scope++ = '\0';
    SockAddr v6 = any(AF_INET6);
    if (inet_pton(AF_INET6, copy, &v6.storage_.v6.sin6_addr) != 1)
        return std::nullopt;
    if (scope) {
        const auto number = text::parse_int(scope);
        const int64_t index = number ? *number : if_nametoindex(scope);
        if (index <= 0 || index > UINT32_MAX)
            return std::nullopt;
        v6.storage_.v6.sin6_scope_id = static_cast<uint32_t>(index);
    }
    return v6;
}

SockAddr SockAddr::any(int family) noexcept {
    SockAddr address;
    address.storage_.v6.sin6_family = family == AF_INET6 ? AF_INET6 : AF_INET;
    return address;
}

SockAddr SockAddr::loopback(int family) noexcept {
    SockAddr address = any(family);
    if (family == AF_INET6)
        address.storage_.v6.sin6_addr = in6addr_loopback;
    else
        address.storage_.v4.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    return address;
}

int SockAddr::resolve(const char* node, const char* service, int family, uint64_t fi_flags,
                      std::vector<SockAddr>& out) noexcept try {
    out.clear();
    Target target{text::clean(node ? node : ""), text::clean(service ? service : ""), family};
    if (target.host.find("://") != target.host.npos)
        if (const int error = parse_url(target.host, target))
            return error;
    const int port = find_port(target.service);
    if (port < 0)
        return port;
    if (const int error = find_hosts(target.host, target.family, fi_flags, out))
        return error;
    for (SockAddr& address : out)
        address.set_port(static_cast<uint16_t>(port));
    return 0;
} catch (const std::bad_alloc&) {
    out.clear();
    return -FI_ENOMEM;
}

socklen_t SockAddr::size() const noexcept {
    return family() == AF_INET ? sizeof(sockaddr_in) : family() == AF_INET6 ? sizeof(sockaddr_in6) : 0;
}

std::span<const uint8_t> SockAddr::host() const noexcept {
    if (family() == AF_INET6)
        return storage_.v6.sin6_addr.s6_addr;
    return {reinterpret_cast<const uint8_t*>(&storage_.v4.sin_addr), sizeof(in_addr)};
}

bool SockAddr::is_any() const noexcept {
    const auto bytes = host();
    return std::all_of(bytes.begin(), bytes.end(), [](uint8_t byte) { return byte == 0; });
}

bool SockAddr::is_loopback() const noexcept {
    if (family() != AF_INET6)
        return host()[0] == IN_LOOPBACKNET;
    const in6_addr* address = &storage_.v6.sin6_addr;
    return IN6_IS_ADDR_LOOPBACK(address) || (IN6_IS_ADDR_V4MAPPED(address) && host()[12] == IN_LOOPBACKNET);
}

bool SockAddr::is_link_local() const noexcept {
    return family() == AF_INET6 ? IN6_IS_ADDR_LINKLOCAL(&storage_.v6.sin6_addr) : host()[0] == 169 && host()[1] == 254;
}

SockAddr SockAddr::on_link_of(const SockAddr& local) const noexcept {
    SockAddr result = *this;
    if (needs_scope() && local.needs_scope())
        result.storage_.v6.sin6_scope_id = local.scope();
    return result;
}

bool SockAddr::is_multicast() const noexcept {
    return family() == AF_INET6 ? host()[0] == 0xff : host()[0] >> 4 == 0xe;
}

bool SockAddr::in_subnet(const SockAddr& network, unsigned prefix_bits) const noexcept {
    return this->network(prefix_bits) == network.network(prefix_bits);
}

SockAddr SockAddr::network(unsigned prefix_bits) const noexcept {
    SockAddr result = any(family());
    const auto bytes = host();
    auto* masked = const_cast<uint8_t*>(result.host().data());
    for (size_t i = 0; i < bytes.size(); ++i) {
        const unsigned bits = std::min(prefix_bits, 8U);
        masked[i] = static_cast<uint8_t>(bytes[i] & (0xff00U >> bits));
        prefix_bits -= bits;
    }
    return result;
}

bool SockAddr::reaches(const SockAddr& local) const noexcept {
    const bool mapped =
        family() == AF_INET && local.family() == AF_INET6 && IN6_IS_ADDR_V4MAPPED(&local.storage_.v6.sin6_addr);
    return family() != AF_UNSPEC && port() == local.port() &&
           std::ranges::equal(host(), mapped ? local.host().last(sizeof(in_addr)) : local.host());
}

bool SockAddr::operator==(const SockAddr& other) const noexcept {
    return memcmp(&storage_.v6, &other.storage_.v6, sizeof storage_.v6) == 0;
}

std::string SockAddr::host_str() const {
    char digits[INET6_ADDRSTRLEN] = "";
    inet_ntop(family(), host().data(), digits, sizeof digits);
    std::string result = digits;
    if (family() == AF_INET6 && storage_.v6.sin6_scope_id)
        result.append("%").append(std::to_string(storage_.v6.sin6_scope_id));
    return result;
}

std::string SockAddr::str() const {
    const bool bracketed = family() == AF_INET6;
    return std::string(bracketed ? "[" : "").append(host_str()).append(bracketed ? "]:" : ":") + std::to_string(port());
}

std::string SockAddr::url() const {
    return std::string(family() == AF_INET6 ? "fi_sockaddr_in6://" : "fi_sockaddr_in://").append(str());
}

} // namespace weft
