#include "prov/tcp/exchange.hpp"

#include "prov/util/os/random.hpp"

#include <sodium/crypto_auth_hmacsha256.h>
#include <sodium/crypto_verify_32.h>

namespace weft::tcp {

// Covers both nonces and the note's kind and data, so that it can't be replayed, reflected or altered.
wire::Mac Exchange::sign(const Note& note) const noexcept {
    crypto_auth_hmacsha256_state state;
    crypto_auth_hmacsha256_init(&state, reinterpret_cast<const unsigned char*>(key_.data()), key_.size());
    crypto_auth_hmacsha256_update(&state, reinterpret_cast<const unsigned char*>(&note), offsetof(Note, mac));
    for (const wire::Nonce& nonce : nonces_)
        crypto_auth_hmacsha256_update(&state, nonce.data(), nonce.size());
    wire::Mac mac;
    crypto_auth_hmacsha256_final(&state, mac.data());
    return mac;
}

bool Exchange::authentic() const noexcept {
    return key_.empty() || crypto_verify_32(in_.mac.data(), sign(in_).data()) == 0;
}

void Exchange::remember_nonce(const Note& note) noexcept {
    if (note.kind == Kind::hello || note.kind == Kind::challenge)
        nonces_[note.kind == Kind::hello ? 0 : 1] = note.nonce;
}

void Exchange::send(Kind kind, std::string_view data) {
    Note note{.kind = kind};
    note.size = static_cast<uint16_t>(data.copy(note.data.data(), note.data.size()));
    if (kind < Kind::request)
        note.nonce = random_value<wire::Nonce>();
    else if (kind <= Kind::rejection && !key_.empty())
        note.mac = sign(note);
    remember_nonce(note);
    const ssize_t sent = ::send(socket_.get(), &note, sizeof note, MSG_NOSIGNAL);
    // If the peer has hung up, what it said last tells why.
    if (sent < 0 && (errno == EPIPE || errno == ECONNRESET))
        return;
    require(checked(sent, "send") == sizeof note, FI_ENOMEM, "the kernel has no memory for a new connection");
}

void Exchange::end_with(Kind kind, std::string_view data) noexcept {
    try {
        send(kind, data);
    } catch (const std::exception&) { // NOLINT(*-empty-catch): the peer sees a hang-up instead
    }
    socket_ = {};
}

std::optional<Exchange::Kind> Exchange::receive() {
    const ssize_t size = recv(socket_.get(), reinterpret_cast<char*>(&in_) + received_, sizeof in_ - received_, 0);
    if (size < 0 && (errno == EAGAIN || errno == EINTR))
        return {};
    require(size != 0, FI_ECONNRESET, "it hung up without an answer; it may have died, or not be a passive endpoint");
    received_ += static_cast<size_t>(checked(size, "receive"));
    require(in_.magic == expected_magic, FI_ECONNABORTED, different_protocols);
    if (received_ != sizeof in_)
        return {};
    received_ = 0;
    require(in_.size <= in_.data.size(), FI_ECONNABORTED, different_protocols);
    remember_nonce(in_);
    return in_.kind;
}

} // namespace weft::tcp
