#include "prov/tcp/join.hpp"

#include "prov/util/os/random.hpp"

#include <sodium/crypto_auth_hmacsha256.h>
#include <sodium/crypto_verify_32.h>

namespace weft::tcp {
namespace {

constexpr Record header{.type = record::join, .value = sizeof(Join::Note) - sizeof(Record)};

static_assert(std::has_unique_object_representations_v<Join::Note>);

wire::Mac hmac(const wire::Mac& key, std::initializer_list<Bytes> parts) noexcept {
    crypto_auth_hmacsha256_state state;
    crypto_auth_hmacsha256_init(&state, key.data(), key.size());
    for (const Bytes part : parts)
        crypto_auth_hmacsha256_update(&state, reinterpret_cast<const unsigned char*>(part.data()), part.size());
    wire::Mac mac;
    crypto_auth_hmacsha256_final(&state, mac.data());
    return mac;
}

template <size_t Size>
uint64_t first_word(const std::array<uint8_t, Size>& bytes) noexcept {
    uint64_t word = 0;
    std::memcpy(&word, bytes.data(), sizeof word);
    return word;
}

} // namespace

uint64_t JoinKey::id_of(const wire::Mac& secret) noexcept {
    return first_word(hmac(secret, {bytes_of(header)}));
}

Join::Join(Fd socket, Purpose purpose, Bytes start) noexcept
    : socket_(std::move(socket)), purpose_(purpose), received_(std::min(start.size(), sizeof in_)) {
    copy_bytes(&in_, start.data(), received_);
    set_abortive(socket_, true);
    set_keep_alive(socket_, true);
}

uint64_t Join::epoch() const noexcept {
    return first_word(nonces_[1].value_or(wire::Nonce()));
}

wire::Mac Join::sign(const Note& note, const JoinKey& key) const noexcept {
    const std::array nonces{nonces_[0].value_or(wire::Nonce()), nonces_[1].value_or(wire::Nonce())};
    return hmac(key.secret, {bytes_of(note).first(offsetof(Note, mac)), bytes_of(nonces)});
}

bool Join::authentic(const JoinKey& key) const noexcept {
    return in_.link == key.id && in_.dialled == (key.dialled ? 0 : 1) && in_.purpose == purpose_ &&
           crypto_verify_32(in_.mac.data(), sign(in_, key).data()) == 0;
}

void Join::send(Kind kind, const JoinKey& key, const Terms& terms) {
    Note note{.record = header,
              .kind = kind,
              .purpose = purpose_,
              .dialled = static_cast<uint8_t>(key.dialled),
              .link = key.id,
              .terms = terms};
    if (kind == Kind::request || kind == Kind::challenge)
        nonces_[kind == Kind::request ? 0 : 1] = note.nonce = random_value<wire::Nonce>();
    if (kind != Kind::unknown)
        note.mac = sign(note, key);
    require(checked(::send(socket_.get(), &note, sizeof note, MSG_NOSIGNAL), "send") == sizeof note, FI_ENOMEM,
            "the kernel has no memory for a new connection");
}

const Join::Note* Join::receive() {
    if (received_ != sizeof in_) {
        const ssize_t size = recv(socket_.get(), reinterpret_cast<char*>(&in_) + received_, sizeof in_ - received_, 0);
        if (size < 0 && is_transient(errno))
            return nullptr;
        require(size != 0, FI_ECONNRESET, "it has hung up");
        received_ += static_cast<size_t>(checked(size, "receive"));
    }
    require(std::memcmp(&in_, &header, std::min(received_, sizeof header)) == 0, FI_EINVAL,
            "it is not this version of Weft");
    if (received_ != sizeof in_)
        return nullptr;
    received_ = 0;
    require(in_.purpose <= Purpose::rail, FI_EINVAL, "it is not this version of Weft");
    if (in_.kind == Kind::request && !nonces_[0]) {
        nonces_[0] = in_.nonce;
        purpose_ = in_.purpose;
    } else if (in_.kind == Kind::challenge && !nonces_[1]) {
        nonces_[1] = in_.nonce;
    }
    return &in_;
}

} // namespace weft::tcp
