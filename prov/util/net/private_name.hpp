// The name of an endpoint that only those who were given it can reach: a socket address with a mark, then a secret.
#pragma once

#include "prov/util/net/sockaddr.hpp"

#include <array>

namespace weft {

struct PrivateName {
    using Secret = std::array<uint8_t, 16>;

    // Whether a socket address, of which there are `size` bytes, is the start of such a name.
    static bool starts_at(const void* bytes, size_t size) noexcept;
    static std::optional<PrivateName> from(const void* bytes, size_t size) noexcept;
    // Whether text is meant as what url() gives, rightly or not.
    static bool is_url(const char* text) noexcept;
    static std::optional<PrivateName> from_url(const char* text);

    std::string bytes() const;
    // "fi_auto://10.0.0.1:7/" and the secret in base64url.
    std::string url() const;

    SockAddr address;
    // All zeros in an fi_info's source address, which leaves the choice to the endpoint.
    Secret secret{};
};

} // namespace weft
