// Keeps holes out of what is delivered. When a channel breaks, its sender remembers how much had succeeded, and its
// receiver how much had come. The two are compared on the next channel, before that carries any request.
#pragma once

#include "prov/util/engine/contexts.hpp"
#include "prov/util/engine/scheduler.hpp"

namespace weft {

class DeliveryCheck {
public:
    enum class Verdict : uint8_t { clear, asking, lost };

    static constexpr const char* sends_lost =
        "a link broke, and lost messages that had been reported as sent; insert the address again to go on";

    DeliveryCheck(Scheduler& scheduler, Contexts& contexts) noexcept : scheduler_(scheduler), contexts_(contexts) {}

    // The channel is being torn down, and is no longer listed. `promised` is null if it carried no requests.
    void on_channel_ended(const Channel& channel, const wire::DeliveryCounts* promised) noexcept;
    // Nothing more will come under this id, of a channel or a handshake.
    void on_direction_ended(uint64_t receiving_id) noexcept;
    // Whether the channel may carry requests. It asks the peer if it must.
    Verdict check(Channel& channel) noexcept;
    void on_query(Channel& channel, const wire::Control& query) noexcept;
    void on_answer(Channel& channel, const wire::Control& answer) noexcept;

    // A loss must be reported even if nothing more is sent, so a peer is dialled a few times only to ask.
    static bool wants_channel(const Peer& peer) noexcept { return List<Peer, UnconfirmedTag>::holds(peer); }
    static void stop_dialling(Peer& peer) noexcept { List<Peer, UnconfirmedTag>::exclude(peer); }
    static void forget(Peer& peer) noexcept;
    // Null if no such dial is due.
    Peer* next_to_dial(Time now) noexcept;
    Time next_deadline() noexcept;

private:
    struct Receipt {
        uint64_t channel_id;
        wire::DeliveryCounts received;
    };

    void keep_receipt(const Channel& channel) noexcept;
    void answer(Channel& channel) noexcept;
    void report_to_receivers(Peer& peer) noexcept;
    void report_to_senders(Peer& peer) noexcept;

    Scheduler& scheduler_;
    Contexts& contexts_;
    // The newest is last. One that has been dropped counts as nothing received, so no loss is ever missed.
    Fifo<Receipt> receipts_;
    size_t most_receipts_ = 4096;
    List<Channel, QueriedTag> queried_;
    List<Peer, UnconfirmedTag> to_dial_;
};

} // namespace weft
