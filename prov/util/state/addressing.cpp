#include "prov/util/state/addressing.hpp"

#include "prov/util/base/error.hpp"

#include <cstring>

namespace weft {
namespace {

class IpAddressing final : public Addressing {
public:
    explicit constexpr IpAddressing(int family) : family_(family) {}

    Parsed parse(const void* address, size_t available) const override {
        sa_family_t family = AF_UNSPEC;
        if (available >= sizeof family)
            std::memcpy(&family, address, sizeof family);
        const bool known = family == AF_INET || family == AF_INET6;
        const size_t size = (known ? family : family_) == AF_INET6 ? sizeof(sockaddr_in6) : sizeof(sockaddr_in);
        const std::optional<SockAddr> parsed = SockAddr::from(address, std::min(size, available));
        return {parsed ? to_name(*parsed) : Name(), size};
    }

    Name resolve(const char* node, const char* service) const override {
        std::vector<SockAddr> found;
        int result = SockAddr::resolve(node, service, family_, 0, found);
        if (result == -FI_ENODATA)
            result = SockAddr::resolve(node, service, AF_UNSPEC, FI_NUMERICHOST, found);
        if (result == -FI_ENOMEM)
            throw std::bad_alloc();
        return result == 0 ? to_name(found.front()) : Name();
    }

    std::string print(const Name& name) const override { return to_sockaddr(name).url(); }

    bool is_wildcard(const Name& name) const noexcept override { return to_sockaddr(name).is_any(); }
    Name with_address(const Name& /*name*/, const SockAddr& address) const override { return to_name(address); }
    bool is_destination(const Name& name) const override {
        const SockAddr address = to_sockaddr(name);
        return address.port() != 0 && !address.is_any();
    }

    size_t max_size() const noexcept override { return sizeof(sockaddr_in6); }

private:
    int family_;
};

constexpr IpAddressing ipv4(AF_INET);
constexpr IpAddressing ipv6(AF_INET6);

} // namespace

const Addressing& ip_addressing(int family) noexcept {
    return family == AF_INET6 ? ipv6 : ipv4;
}

Name to_name(const SockAddr& address) {
    return {reinterpret_cast<const char*>(address.get()), address.size()};
}

SockAddr to_sockaddr(const Name& name) noexcept {
    return SockAddr::from(name.data(), name.size()).value_or(SockAddr());
}

} // namespace weft
