// What the two ends of an FI_EP_MSG connection say before the socket becomes a link:
//     [hello, challenge,] request, then acceptance or rejection.
// The first two travel only with an authorization key. The dialler proves itself first, so a stranger gets nothing
// with which to guess the key.
#pragma once

#include "prov/tcp/socket.hpp"
#include "prov/util/engine/wire.hpp"

namespace weft::tcp {

class Exchange {
public:
    enum class Kind : uint8_t {
        hello = 1,
        challenge,
        request,
        acceptance,
        rejection,
        // The listener ends the exchange with one of these before its program has heard of it.
        wrong_key,
        wrong_protocol,
        dial_again,
    };

    Exchange(Fd socket, std::string key) noexcept : socket_(std::move(socket)), key_(std::move(key)) {}

    const Fd& socket() const noexcept { return socket_; }
    Fd release() noexcept { return std::move(socket_); }
    const std::string& key() const noexcept { return key_; }

    // Throws an Error. A new socket always has room for all that one side says.
    void send(Kind kind, std::string_view data = {});
    // Sends, if it can, and closes the socket.
    void end_with(Kind kind, std::string_view data = {}) noexcept;

    // Nothing until a whole note has come, and it reads no further. Throws an Error, with FI_ECONNRESET for a hang-up.
    std::optional<Kind> receive();
    // Of the last note received.
    std::string_view data() const noexcept { return {in_.data.data(), in_.size}; }
    bool authentic() const noexcept;

private:
    // "Wf", and where a Record has its version, a byte that no version will be.
    static constexpr std::array<uint8_t, 4> expected_magic{'W', 'f', 0xc0, wire::version};

    // Notes have one length, whatever they hold.
    struct Note {
        std::array<uint8_t, 4> magic = expected_magic;
        Kind kind{};
        uint8_t reserved = 0;
        uint16_t size = 0;
        std::array<char, limits::cm_data_size> data{};
        wire::Nonce nonce{};
        wire::Mac mac{};
    };

    wire::Mac sign(const Note& note) const noexcept;
    void remember_nonce(const Note& note) noexcept;

    Fd socket_;
    std::string key_;
    // The hello's and the challenge's.
    std::array<wire::Nonce, 2> nonces_{};
    Note in_;
    size_t received_ = 0;
};

inline constexpr const char* different_keys = "the two sides have different authorization keys";
inline constexpr const char* different_protocols = "it is not an FI_EP_MSG endpoint of this version of Weft";

} // namespace weft::tcp
