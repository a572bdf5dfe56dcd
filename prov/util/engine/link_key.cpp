#include "prov/util/engine/link_key.hpp"

#include <sodium/crypto_aead_chacha20poly1305.h>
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

// No key is used twice.
constexpr std::array<unsigned char, crypto_aead_chacha20poly1305_ietf_NPUBBYTES> zero_nonce{};

static_assert(LinkKey::seal_overhead == crypto_aead_chacha20poly1305_ietf_ABYTES &&
              sizeof(wire::Mac) == crypto_aead_chacha20poly1305_ietf_KEYBYTES);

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

// No frame of this kind has a Mac.
wire::Mac LinkKey::derive_secret(const Transcript& transcript) const noexcept {
    return sign(wire::Kind::hold, transcript);
}

wire::Mac LinkKey::subkey(wire::Kind purpose, const wire::Nonce& nonce, uint32_t number) const noexcept {
    return hmac(bytes_of(key_), {bytes_of(purpose), bytes_of(nonce), bytes_of(number)});
}

void LinkKey::seal(std::byte* out, Bytes plain, const wire::Nonce& nonce, uint32_t number) const noexcept {
    crypto_aead_chacha20poly1305_ietf_encrypt(
        reinterpret_cast<unsigned char*>(out), nullptr, reinterpret_cast<const unsigned char*>(plain.data()),
        plain.size(), nullptr, 0, nullptr, zero_nonce.data(), subkey(wire::Kind::early_message, nonce, number).data());
}

bool LinkKey::open(MutableBytes sealed, const wire::Nonce& nonce, uint32_t number) const noexcept {
    auto* bytes = reinterpret_cast<unsigned char*>(sealed.data());
    return crypto_aead_chacha20poly1305_ietf_decrypt(bytes, nullptr, nullptr, bytes, sealed.size(), nullptr, 0,
                                                     zero_nonce.data(),
                                                     subkey(wire::Kind::early_message, nonce, number).data()) == 0;
}

uint64_t LinkKey::tag(const wire::Nonce& nonce, uint32_t number) const noexcept {
    uint64_t tag = 0;
    std::memcpy(&tag, subkey(wire::Kind::early_ack, nonce, number).data(), sizeof tag);
    return tag;
}

} // namespace weft
