#include "prov/util/engine/channel_selector.hpp"

#include "prov/util/engine/explanation.hpp"

namespace weft {

void ChannelSelector::on_new_channel(Channel& channel) noexcept {
    Peer& peer = *channel.peer;
    Channel* old = peer.chosen();
    if (old && old->incarnation == channel.incarnation)
        return;
    // Its link may still refer to the payload of the request that is about to fail.
    if (old && !old->link->release_buffers())
        scheduler_.fail(*old, FI_ENOMEM, "out of memory");
    // An old primary belongs to an endpoint that has given up the name. It is read until it ends.
    const Explanation text(peer, "it has been restarted");
    transmitter_.fail_started_request(peer, {FI_ECONNRESET, text});
    peer.set_standby(&channel);
    review(peer);
}

void ChannelSelector::review(Peer& peer) noexcept {
    Channel* channel = peer.standby;
    if (!channel)
        return;
    if (channel->state == Channel::State::unreachable)
        return fail_requests(peer, channel->error, Explanation(peer, channel->cause.data()));
    if (channel->release != 0)
        return;
    const DeliveryCheck::Verdict verdict = delivery_check_.check(*channel);
    if (verdict == DeliveryCheck::Verdict::lost)
        fail_requests(peer, FI_ECONNRESET, Explanation(peer, DeliveryCheck::sends_lost));
    if (verdict != DeliveryCheck::Verdict::clear)
        return;
    peer.primary = std::exchange(peer.standby, nullptr);
    peer.inject_waiting = false;
    scheduler_.mark_busy(*channel);
}

void ChannelSelector::fail_requests(Peer& peer, int error, std::string_view text) noexcept {
    peer.dial_error = std::exchange(peer.inject_waiting, false) ? error : 0;
    transmitter_.fail_queued(peer, {error, text});
}

} // namespace weft
