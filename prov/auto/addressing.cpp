#include "prov/auto/addressing.hpp"

#include "prov/util/net/private_name.hpp"

namespace weft::automatic {
namespace {

constexpr size_t secret_size = sizeof(PrivateName::Secret);

class AutoAddressing final : public Addressing {
public:
    explicit constexpr AutoAddressing(int family) : family_(family) {}

    Parsed parse(const void* address, size_t available) const override {
        if (!PrivateName::starts_at(address, available))
            return plain().parse(address, available);
        const std::optional<PrivateName> name = PrivateName::from(address, available);
        return {name ? name->bytes() : Name(), SockAddr::from(address, available)->size() + secret_size};
    }

    Name resolve(const char* node, const char* service) const override {
        if (!PrivateName::is_url(node))
            return plain().resolve(node, service);
        const std::optional<PrivateName> name = PrivateName::from_url(node);
        return name ? name->bytes() : Name();
    }

    std::string print(const Name& name) const override {
        const std::optional<PrivateName> secret = PrivateName::from(name.data(), name.size());
        return secret ? secret->url() : label(name);
    }

    std::string label(const Name& name) const override { return plain().print(name); }

    std::string_view secret_of(const Name& name) const noexcept override {
        const bool is_private = PrivateName::from(name.data(), name.size()).has_value();
        return std::string_view(name).substr(name.size() - (is_private ? secret_size : 0));
    }

    bool is_wildcard(const Name& name) const noexcept override { return plain().is_wildcard(name); }

    Name with_address(const Name& name, const SockAddr& address) const override {
        const std::optional<PrivateName> secret = PrivateName::from(name.data(), name.size());
        return secret ? PrivateName{address, secret->secret}.bytes() : to_name(address);
    }

    bool is_destination(const Name& name) const override { return plain().is_destination(name); }
    size_t max_size() const noexcept override { return plain().max_size() + secret_size; }

private:
    const Addressing& plain() const noexcept { return ip_addressing(family_); }

    int family_;
};

constexpr AutoAddressing ipv4(AF_INET);
constexpr AutoAddressing ipv6(AF_INET6);

} // namespace

const Addressing& addressing(int family) noexcept {
    return family == AF_INET6 ? ipv6 : ipv4;
}

} // namespace weft::automatic
