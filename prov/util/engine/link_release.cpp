#include "prov/util/engine/engine.hpp"

namespace weft {
namespace {

constexpr milliseconds retry_period(100);

bool is_idle(const Channel& channel) noexcept {
    return channel.state == Channel::State::up && channel.is_quiet() && channel.peer->requests.empty() &&
           !channel.has_queried;
}

void stop_requests(Channel& channel) noexcept {
    Peer& peer = *channel.peer;
    if (peer.primary == &channel)
        peer.standby = std::exchange(peer.primary, nullptr);
}

} // namespace

void LinkRelease::tick(Time now) noexcept {
    const uint64_t generation = engine_.peers().table().generation();
    if (std::exchange(generation_, generation) != generation)
        find_removed();
    else if (now < retry_at_)
        return;
    retry_at_ = now + retry_period;
    for (Peer& peer : removed_) {
        if (peer.in_table().address != FI_ADDR_NOTAVAIL || ask(peer)) {
            List<Peer, RemovedTag>::remove(peer);
            engine_.peers().may_be_idle(peer);
        }
    }
}

Time LinkRelease::next_deadline() noexcept {
    if (generation_ != engine_.peers().table().generation() && !engine_.connector().channels().empty())
        return coarse_now();
    return removed_.empty() ? Time::max() : retry_at_;
}

// A peer that was never inserted keeps its link: from behind NAT, that is the only way to answer it.
void LinkRelease::find_removed() noexcept {
    engine_.peers().for_each([&](Peer& peer) {
        if (peer.in_table().address == FI_ADDR_NOTAVAIL && std::exchange(peer.was_in_table, false))
            removed_.include(peer);
    });
}

// Returns whether nothing is left to ask for.
bool LinkRelease::ask(Peer& peer) noexcept {
    if (!peer.requests.empty())
        return false;
    engine_.delivery_check().forget(peer);
    peer.inject_waiting = false;
    peer.dial_error = 0;
    bool asked_all = true;
    for (Channel& channel : peer.channels) {
        if (channel.is_being_released())
            continue;
        asked_all &= channel.asked_to_release = is_idle(channel);
        if (channel.asked_to_release) {
            stop_requests(channel);
            engine_.control(channel, wire::Kind::release, 0);
        }
    }
    return asked_all;
}

void LinkRelease::on_release(Channel& channel) noexcept {
    if (channel.agreed_to_release || channel.rejects_queued > wire::max_unacknowledged)
        return engine_.violation(channel, "it asked too often to release the link");
    channel.agreed_to_release = is_idle(channel);
    if (channel.agreed_to_release)
        stop_requests(channel);
    else
        ++channel.rejects_queued;
    engine_.control(channel, channel.agreed_to_release ? wire::Kind::released : wire::Kind::keep, 0);
}

void LinkRelease::on_keep(Channel& channel) noexcept {
    if (!std::exchange(channel.asked_to_release, false))
        return engine_.violation(channel, "it answered a question that nobody asked");
    removed_.include(*channel.peer);
    engine_.connector().review_standby(*channel.peer);
}

void LinkRelease::on_released(Channel& channel) noexcept {
    if (!channel.asked_to_release)
        return engine_.violation(channel, "it answered a question that nobody asked");
    channel.link->say_goodbye();
    engine_.fail(channel, FI_ESHUTDOWN, "its address has been removed");
}

} // namespace weft
