// The cryptography of the handshake: HMAC-SHA-256 under a key that only rightful ends of the link can derive.
#pragma once

#include "prov/util/engine/wire.hpp"

#include <string_view>

namespace weft {

// All that a Mac covers besides its purpose, so that it can't be replayed or passed on to another endpoint.
struct Transcript {
    wire::Nonce dialler_nonce;
    // Zero in a hello's Mac.
    wire::Nonce acceptor_nonce;
    // The two names, as the hello has them.
    std::string_view names;
};

class LinkKey {
public:
    LinkKey() = default;
    // `secret` is that of the dialled name. Either may be empty.
    LinkKey(std::string_view authorization_key, std::string_view secret) noexcept;

    // Whether there is anything to prove.
    explicit operator bool() const noexcept { return guards_; }

    // `kind` is that of the frame which carries the Mac.
    wire::Mac sign(wire::Kind kind, const Transcript& transcript) const noexcept;
    bool verify(Bytes mac, wire::Kind kind, const Transcript& transcript) const noexcept;
    // Hides the dialler's own secret from whoever is dialled by mistake. A second call reveals it.
    void mask(std::span<char> secret, const wire::Nonce& dialler_nonce) const noexcept;

private:
    wire::Mac key_{};
    bool guards_ = false;
};

} // namespace weft
