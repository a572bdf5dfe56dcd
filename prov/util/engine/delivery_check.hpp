// Keeps holes out of what is delivered. When a link breaks, its sender remembers how much had succeeded, and its
// receiver how much had come. The two are compared on the next link, before that carries any request.
#pragma once

#include "prov/util/engine/channel.hpp"

namespace weft {

class Engine;

class DeliveryCheck {
public:
    explicit DeliveryCheck(Engine& engine) noexcept : engine_(engine) {}

    // A channel that was up is being torn down, and is no longer listed. `promised` is null if it carried no requests.
    void on_link_ended(const Channel& channel, const wire::DeliveryCounts* promised) noexcept;
    // Whether the channel may carry requests. If not, it asks the peer, or fails the requests behind a known loss.
    bool clears(Channel& channel) noexcept;
    void on_query(Channel& channel, const wire::Control& query) noexcept;
    void on_answer(Channel& channel, const wire::Control& answer) noexcept;

    // A loss must be reported even if nothing more is sent, so a peer is dialled a few times only to ask.
    static bool wants_link(const Peer& peer) noexcept { return List<Peer, UnconfirmedTag>::holds(peer); }
    static void stop_dialling(Peer& peer) noexcept { List<Peer, UnconfirmedTag>::exclude(peer); }
    void forget(Peer& peer) noexcept;
    void tick(Time now) noexcept;
    Time next_deadline() noexcept;

private:
    struct Receipt {
        uint64_t link;
        wire::DeliveryCounts received;
    };

    void keep_receipt(const Channel& channel) noexcept;
    Channel* channel_receiving(uint64_t link) noexcept;
    void answer(Channel& channel) noexcept;
    void report_to_receivers(Peer& peer) noexcept;
    void report_to_senders(Peer& peer) noexcept;

    Engine& engine_;
    // The newest is last. One that has been dropped counts as nothing received, so no loss is ever missed.
    Fifo<Receipt> receipts_;
    size_t most_receipts_ = 4096;
    List<Channel, QueriedTag> queried_;
    List<Peer, UnconfirmedTag> to_dial_;
};

} // namespace weft
