// Endpoint names, and the formats in which programs write them.
#pragma once

#include "prov/util/net/sockaddr.hpp"

#include <optional>
#include <string>
#include <string_view>

namespace weft {

// The bytes that fi_getname gives, at most limits::name_size. One endpoint has one spelling.
using Name = std::string;

class Addressing {
public:
    struct Parsed {
        // Empty if the address is not valid.
        Name name;
        // How far it is to the next address of an array, or 0 if that can't be told.
        size_t stride;
    };

    // Reads at most `available` bytes.
    virtual Parsed parse(const void* address, size_t available) const = 0;
    // Empty if there is no such address. Either may be null.
    virtual Name resolve(const char* node, const char* service) const = 0;
    // The form of fi_av_straddr.
    virtual std::string print(const Name& name) const = 0;
    // The same for logs and error entries, which never show a secret.
    virtual std::string label(const Name& name) const { return print(name); }
    // The end of a name, if callers must prove that they know it.
    virtual std::string_view secret_of(const Name& /*name*/) const noexcept { return {""}; }
    // Whether an endpoint that binds this name listens on all its host's addresses.
    virtual bool is_wildcard(const Name& /*name*/) const noexcept { return false; }
    // The same endpoint's name at another of those addresses.
    virtual Name with_address(const Name& name, const SockAddr& /*address*/) const { return name; }
    // Whether anybody could be listening there: port 0 is no destination.
    virtual bool is_destination(const Name& name) const = 0;
    virtual size_t max_size() const noexcept = 0;

protected:
    ~Addressing() = default;
};

// IPv4 and IPv6 socket addresses. Names resolve to `family` where they can.
const Addressing& ip_addressing(int family) noexcept;

Name to_name(const SockAddr& address);
// The name must have come from ip_addressing() or to_name().
SockAddr to_sockaddr(const Name& name) noexcept;

} // namespace weft
