// The addressing of a domain on an IPv6 link-local address. Interface indices differ between hosts, so a link-local
// name gets the domain's own scope on its way in, and then has one spelling and can be dialled.
#pragma once

#include "prov/util/state/addressing.hpp"

namespace weft {

class LinkLocalAddressing final : public Addressing {
public:
    // The names of `inner` start with a socket address.
    LinkLocalAddressing(const Addressing& inner, const SockAddr& local) noexcept : inner_(inner), local_(local) {}

    Parsed parse(const void* address, size_t available) const override;
    Name resolve(const char* node, const char* service) const override;
    std::string print(const Name& name) const override { return inner_.print(name); }
    std::string label(const Name& name) const override { return inner_.label(name); }
    std::string_view secret_of(const Name& name) const noexcept override { return inner_.secret_of(name); }
    bool is_wildcard(const Name& name) const noexcept override { return inner_.is_wildcard(name); }
    Name with_address(const Name& name, const SockAddr& address) const override {
        return with_own_scope(inner_.with_address(name, address));
    }
    bool is_destination(const Name& name) const override { return inner_.is_destination(name); }
    size_t max_size() const noexcept override { return inner_.max_size(); }

private:
    Name with_own_scope(Name name) const noexcept;

    const Addressing& inner_;
    SockAddr local_;
};

} // namespace weft
