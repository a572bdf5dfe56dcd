#include "prov/util/engine/channel_closer.hpp"

#include "prov/util/base/assert.hpp"
#include "prov/util/engine/explanation.hpp"

namespace weft {

void ChannelCloser::tear_down(Channel& channel) noexcept {
    WEFT_ASSERT(channel.has_failed());
    std::unique_ptr<Channel> owned(&channel);
    Peer& peer = *channel.peer;
    const Explanation text(peer, channel.cause.data());
    const Failure failure{channel.error, text};
    const bool orderly = channel.error == FI_ESHUTDOWN;
    const bool was_chosen = peer.chosen() == &channel;
    const bool released = channel.release != 0;
    const uint64_t incarnation = channel.incarnation;

    // Another thread may reuse a buffer as soon as its failure has been reported.
    parts_.stager.finish();
    channel.link->stop_transfers();
    parts_.scheduler.remove(channel);
    List<Channel, QueriedTag>::exclude(channel);
    List<Channel, AccessingTag>::exclude(channel);
    const wire::DeliveryCounts promised = parts_.transmitter.abandon(channel, failure);
    parts_.receiver.payloads().abandon(channel, failure);
    parts_.target.abandon(channel);
    parts_.flow.forget(channel);
    if (orderly)
        parts_.receiver.on_goodbye(channel);
    if (!parts_.connector.is_stopped())
        parts_.delivery_check.on_channel_ended(channel, was_chosen ? &promised : nullptr);
    List<Channel, BusyTag>::exclude(channel);
    if (was_chosen)
        peer.set_standby(nullptr);
    owned.reset();

    parts_.peers.may_be_idle(peer);
    if (was_chosen)
        choose_successor(peer, failure);
    parts_.connector.welcome_waiting(peer);
    if (peer.primary)
        parts_.scheduler.mark_busy(*peer.primary);

    const Channel* successor = peer.chosen();
    parts_.scheduler.statistics().channels_lost += orderly ? 0 : 1;
    if (!orderly && !successor)
        parts_.receiver.on_peer_lost(peer, failure);
    const bool lives_on = released || (successor && successor->incarnation == incarnation);
    if (!orderly || !lives_on)
        tell_observers(peer, failure);
    if (!peer.requests.empty())
        parts_.connector.dial(peer);
}

void ChannelCloser::choose_successor(Peer& peer, const Failure& failure) noexcept {
    parts_.transmitter.fail_started_request(peer, failure);
    // After an orderly end the name may belong to a new endpoint, which the queued requests can still reach.
    if (failure.error != FI_ESHUTDOWN || parts_.connector.is_stopped())
        parts_.transmitter.fail_queued(peer, failure);
    if (!peer.channels.empty())
        peer.set_standby(&peer.channels.back());
    parts_.selector.review(peer);
}

void ChannelCloser::tear_down_failed() noexcept {
    for (Channel& channel : parts_.scheduler.channels())
        if (channel.has_failed())
            tear_down(channel);
}

void ChannelCloser::on_unreachable(Channel& channel, int error, const char* cause) noexcept {
    Peer& peer = *channel.peer;
    if (channel.state != Channel::State::open)
        return;
    parts_.transmitter.complete_departed(channel);
    // Only the channel's end tells the peer that a group has lost a message, or that a buffer which it may be reading
    // has gone back to the program.
    if (peer.chosen() != &channel || !parts_.scheduler.observers().empty() || channel.link->remote_memory ||
        !channel.link->release_buffers())
        return parts_.scheduler.fail(channel, error, cause);
    channel.state = Channel::State::unreachable;
    channel.error = error;
    std::snprintf(channel.cause.data(), channel.cause.size(), "%s", cause);
    const Explanation text(peer, cause);
    const Failure failure{error, text};
    parts_.stager.finish();
    parts_.transmitter.fail_in_place(channel, failure);
    PayloadReceiver::fail_in_place(channel, failure);
    peer.set_standby(&channel);
    parts_.selector.review(peer);
    parts_.receiver.on_peer_lost(peer, failure);
}

void ChannelCloser::on_reachable(Channel& channel) noexcept {
    if (channel.state != Channel::State::unreachable)
        return;
    channel.state = Channel::State::open;
    channel.error = 0;
    channel.peer->dial_error = 0;
    parts_.scheduler.mark_busy(channel);
    parts_.selector.review(*channel.peer);
}

void ChannelCloser::tell_observers(Peer& peer, const Failure& failure) const noexcept {
    for (EngineObserver* observer : parts_.scheduler.observers())
        observer->on_peer_gone(peer, failure);
}

} // namespace weft
