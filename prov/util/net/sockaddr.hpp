#pragma once

#include <cstddef>
#include <cstdint>
#include <netinet/in.h>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <sys/socket.h>
#include <vector>

namespace weft {

// An IPv4 or IPv6 address with its port, trivially copyable. Unused bytes are zero, so equal addresses have equal
// bytes. A default one has family AF_UNSPEC and size 0.
class SockAddr {
public:
    // Nothing unless the bytes, which need no alignment, start with a whole sockaddr_in or sockaddr_in6.
    static std::optional<SockAddr> from(const void* bytes, size_t size) noexcept;
    // From "10.0.0.1", "::1" or "fe80::1%eth0", with port 0. It never asks a name server.
    static std::optional<SockAddr> from_numeric(std::string_view host) noexcept;
    static SockAddr any(int family) noexcept;
    static SockAddr loopback(int family) noexcept;

    // Replaces `out` with the addresses of a host name, a number or a url(), IPv4 first. `family` may be AF_UNSPEC.
    // No node means the wildcard under FI_SOURCE, and loopback otherwise. FI_NUMERICHOST forbids name lookup.
    // Returns 0, -FI_EINVAL for malformed text, -FI_ENODATA if there is no such address, or -FI_ENOMEM.
    static int resolve(const char* node, const char* service, int family, uint64_t fi_flags,
                       std::vector<SockAddr>& out) noexcept;

    const sockaddr* get() const noexcept { return reinterpret_cast<const sockaddr*>(&storage_); }
    socklen_t size() const noexcept;
    int family() const noexcept { return storage_.v6.sin6_family; }
    // In host byte order.
    uint16_t port() const noexcept { return ntohs(storage_.v6.sin6_port); }
    void set_port(uint16_t port) noexcept { storage_.v6.sin6_port = htons(port); }

    // The 4 or 16 bytes of the IP address.
    std::span<const uint8_t> host() const noexcept;
    bool is_any() const noexcept;
    bool is_loopback() const noexcept;
    bool is_link_local() const noexcept;
    // An IPv6 link-local address, which means nothing without the index of one of this host's interfaces.
    bool needs_scope() const noexcept { return family() == AF_INET6 && is_link_local(); }
    uint32_t scope() const noexcept { return storage_.v6.sin6_scope_id; }
    // If it needs a scope, the same address on the link of `local`, unless that has none.
    SockAddr on_link_of(const SockAddr& local) const noexcept;
    bool is_multicast() const noexcept;
    bool in_subnet(const SockAddr& network, unsigned prefix_bits) const noexcept;
    // With all but the first bits cleared, and without port or scope.
    SockAddr network(unsigned prefix_bits) const noexcept;

    // Whether a connection to this address has `local` as its far end. Scopes differ between hosts, and an IPv6 socket
    // sees IPv4 addresses mapped.
    bool reaches(const SockAddr& local) const noexcept;
    bool operator==(const SockAddr& other) const noexcept;

    // "127.0.0.1" or "::1"
    std::string host_str() const;
    // "127.0.0.1:7" or "[::1]:7"
    std::string str() const;
    // "fi_sockaddr_in://127.0.0.1:7" or "fi_sockaddr_in6://[::1]:7"
    std::string url() const;

private:
    // Both structures start with the family and the port.
    union {
        sockaddr_in6 v6;
        sockaddr_in v4;
    } storage_{};
};

} // namespace weft
