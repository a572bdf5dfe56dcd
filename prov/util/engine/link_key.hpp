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
    static constexpr size_t seal_overhead = 16;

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
    // A secret of this one link, for its transport.
    wire::Mac derive_secret(const Transcript& transcript) const noexcept;

    // Early messages go before the peer has proved itself, so they are encrypted, with ChaCha20-Poly1305. seal() writes
    // seal_overhead more bytes than it is given, and open() works in place.
    void seal(std::byte* out, Bytes plain, const wire::Nonce& nonce, uint32_t number) const noexcept;
    bool open(MutableBytes sealed, const wire::Nonce& nonce, uint32_t number) const noexcept;
    // What confirms one.
    uint64_t tag(const wire::Nonce& nonce, uint32_t number) const noexcept;

private:
    // Each purpose, link and number has its own.
    wire::Mac subkey(wire::Kind purpose, const wire::Nonce& nonce, uint32_t number) const noexcept;

    wire::Mac key_{};
    bool guards_ = false;
};

} // namespace weft
