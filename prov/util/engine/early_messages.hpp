// Lets a first send reach its peer with no further call by the sender, whose next poll the handshake needs. A sealed
// copy follows the hello, or the challenge, at once. The send stays queued: it completes when the peer confirms that
// copy. If a channel comes first it goes again in the usual way, and the receiver's DuplicateFilter drops whichever
// comes second.
#pragma once

#include "prov/util/engine/handshake.hpp"
#include "prov/util/engine/receiver.hpp"
#include "prov/util/engine/transmitter.hpp"

namespace weft {

class EarlyMessages {
public:
    EarlyMessages(Scheduler& scheduler, Transmitter& transmitter, Receiver& receiver) noexcept
        : scheduler_(scheduler), transmitter_(transmitter), receiver_(receiver) {}

    // Sends copies of the messages at the head of the peer's queue that this link has not yet carried.
    void send(Handshake& handshake) noexcept;

    // An answer must not overtake the confirmation of what it answers, so a dial repeats those of the peer's own dials.
    static void relay_acks(Handshake& dial) noexcept;
    // Whether a send of which a copy has gone early is still on its way.
    static bool are_outstanding(Peer& peer) noexcept;

    // It is about to be destroyed, or to become a channel.
    static void on_handshake_ended(const Handshake& handshake) noexcept;
    // Follows the end of a handshake that has failed.
    void check_lost(Peer& peer, int error, const char* cause) noexcept;

    // These return false if the frame is malformed, or not from the key's holder. Nothing changes if they throw.
    bool on_message(Handshake& handshake, Bytes frame);
    bool on_message(Channel& channel, Bytes frame);
    bool on_ack(Peer& peer, const EarlyKeys& keys, const wire::Control& ack) noexcept;

private:
    // Also gives the acknowledgement to send, if any.
    bool receive(Peer& peer, uint64_t sender_id, EarlyKeys& keys, Bytes frame, std::optional<wire::Control>& ack);
    void queue_ack(Channel& channel, const wire::Control& ack) noexcept;

    Scheduler& scheduler_;
    Transmitter& transmitter_;
    Receiver& receiver_;
    uint32_t last_number_ = 0;
};

} // namespace weft
