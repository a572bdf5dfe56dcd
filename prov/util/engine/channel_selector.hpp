// Which of a peer's channels carries its requests. A channel is first the peer's standby, and becomes its primary once
// nothing stands in the way.
#pragma once

#include "prov/util/engine/delivery_check.hpp"
#include "prov/util/engine/transmitter.hpp"

namespace weft {

class ChannelSelector {
public:
    ChannelSelector(Scheduler& scheduler, Transmitter& transmitter, DeliveryCheck& delivery_check) noexcept
        : scheduler_(scheduler), transmitter_(transmitter), delivery_check_(delivery_check) {}

    void on_new_channel(Channel& channel) noexcept;
    // Makes the standby the primary if it may be, or fails the requests that it will not carry.
    void review(Peer& peer) noexcept;
    // For all that waits for a channel to the peer, an inject that is being retried included.
    void fail_requests(Peer& peer, int error, std::string_view text) noexcept;

private:
    Scheduler& scheduler_;
    Transmitter& transmitter_;
    DeliveryCheck& delivery_check_;
};

} // namespace weft
