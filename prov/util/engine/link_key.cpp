#include "prov/util/engine/link_key.hpp"

#include <sodium/crypto_auth_hmacsha256.h>
#include <sodium/crypto_verify_32.h>

namespace weft {
namespace {

Bytes bytes_in(std::string_view text) noexcept {
    return std::as_bytes(std::span(text));
}

wire::Mac hmac(Bytes key, std::initializer_list<Bytes> parts) noexcept {
    crypto_auth_hmacsha256_state state;
    crypto_auth_hmacsha256_init(&state, reinterpret_cast<const unsigned char*>(key.data()), key.size());
    for (const Bytes part : parts)
        crypto_auth_hmacsha256_update(&state, reinterpret_cast<const unsigned char*>(part.data()), part.size());
    wire::Mac mac;
    crypto_auth_hmacsha256_final(&state, mac.data());
    return mac;
}

} // namespace

LinkKey::LinkKey(std::string_view authorization_key, std::string_view secret) noexcept
    : key_(hmac(bytes_in(authorization_key), {bytes_in(secret)})),
      guards_(!authorization_key.empty() || !secret.empty()) {}

wire::Mac LinkKey::sign(wire::Kind kind, const Transcript& transcript) const noexcept {
    return hmac(bytes_of(key_), {bytes_of(kind), bytes_of(transcript.dialler_nonce),
                                 bytes_of(transcript.acceptor_nonce), bytes_in(transcript.names)});
}

bool LinkKey::verify(Bytes mac, wire::Kind kind, const Transcript& transcript) const noexcept {
    wire::Mac given;
    return take(mac, given) && crypto_verify_32(given.data(), sign(kind, transcript).data()) == 0;
}

void LinkKey::mask(std::span<char> secret, const wire::Nonce& dialler_nonce) const noexcept {
    // No Mac that is sent covers so few bytes.
    const wire::Mac pad = hmac(bytes_of(key_), {bytes_of(dialler_nonce)});
    for (size_t i = 0; i != std::min(secret.size(), pad.size()); ++i)
        secret[i] = static_cast<char>(secret[i] ^ pad[i]);
}

} // namespace weft
