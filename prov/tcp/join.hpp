// The handshake by which a new connection joins a link that exists:
//     request, challenge, proof, then acceptance.
// Each note is signed with the secret of the link's first handshake. From the challenge on, the signature covers a
// fresh nonce of each side, so no recording helps a stranger, and no other machine can pass for the peer.
#pragma once

#include "prov/tcp/record.hpp"
#include "prov/tcp/socket.hpp"

namespace weft::tcp {

struct JoinKey {
    // Names the link on the wire, and tells nothing of the secret.
    static uint64_t id_of(const wire::Mac& secret) noexcept;

    wire::Mac secret{};
    uint64_t id = 0;
    // Whether this end dialled the link's first connection.
    bool dialled = false;
};

class Join {
public:
    enum class Kind : uint8_t {
        request = 1,
        challenge,
        proof,
        acceptance,
        // The link exists, and can't take this connection now.
        declined,
        // There is no such link here. This one can't be signed.
        unknown,
    };

    enum class Purpose : uint8_t {
        // The connection replaces all others, as the lead.
        resume,
        rail,
    };

    // What a proof or an acceptance says of its sender.
    struct Terms {
        // To resume: how far it has read, and how long its own stream is.
        uint64_t received = 0;
        uint64_t end = 0;
        // For a rail: the epoch() of the connection that last resumed the link, or 0, and the rail's number.
        uint64_t epoch = 0;
        uint64_t rail = 0;
    };

    struct Note {
        Record record;
        Kind kind{};
        Purpose purpose{};
        // JoinKey::dialled of its sender, so that it can't be reflected.
        uint8_t dialled = 0;
        std::array<uint8_t, 5> reserved{};
        uint64_t link = 0;
        Terms terms;
        wire::Nonce nonce{};
        wire::Mac mac{};
    };

    // `start` has been read from the socket already. Until release(), closing resets the connection: an orderly end
    // always means that the peer has given up the link.
    explicit Join(Fd socket, Purpose purpose = Purpose::resume, Bytes start = {}) noexcept;

    const Fd& socket() const noexcept { return socket_; }
    Fd release() noexcept { return std::move(socket_); }
    Purpose purpose() const noexcept { return purpose_; }
    // The same at both ends, and new for each connection.
    uint64_t epoch() const noexcept;

    // These throw an Error. A new socket always has room for all that one side says.
    void send(Kind kind, const JoinKey& key, const Terms& terms);
    void send(Kind kind, const JoinKey& key) { send(kind, key, Terms()); }
    // Null until a whole note has come, and it reads no further. FI_EINVAL means that the bytes are no note.
    const Note* receive();
    // Of the last note received.
    bool authentic(const JoinKey& key) const noexcept;

private:
    wire::Mac sign(const Note& note, const JoinKey& key) const noexcept;

    Fd socket_;
    Purpose purpose_;
    // The request's and the challenge's. Each is taken once.
    std::array<std::optional<wire::Nonce>, 2> nonces_;
    Note in_;
    size_t received_ = 0;
};

} // namespace weft::tcp
