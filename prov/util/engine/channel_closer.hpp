// What the end of a channel, or the loss of its network, means for its operations and for its peer.
#pragma once

#include "prov/util/engine/connector.hpp"
#include "prov/util/engine/target.hpp"

namespace weft {

class ChannelCloser {
public:
    struct Parts {
        Scheduler& scheduler;
        Peers& peers;
        FlowControl& flow;
        Stager& stager;
        Transmitter& transmitter;
        Receiver& receiver;
        Target& target;
        DeliveryCheck& delivery_check;
        ChannelSelector& selector;
        Connector& connector;
    };

    explicit ChannelCloser(const Parts& parts) noexcept : parts_(parts) {}

    // Destroys a channel that has failed.
    void tear_down(Channel& channel) noexcept;
    void tear_down_failed() noexcept;

    // The program hears of it as of a loss, but the channel stays, and delivers what had succeeded if it comes back.
    void on_unreachable(Channel& channel, int error, const char* cause) noexcept;
    void on_reachable(Channel& channel) noexcept;

private:
    void choose_successor(Peer& peer, const Failure& failure) noexcept;
    void tell_observers(Peer& peer, const Failure& failure) const noexcept;

    Parts parts_;
};

} // namespace weft
