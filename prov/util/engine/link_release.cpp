#include "prov/util/engine/link_release.hpp"

#include "prov/util/engine/delivery_check.hpp"

namespace weft {
namespace {

constexpr milliseconds retry_period(100);
constexpr const char* address_removed = "its address has been removed";

bool is_idle(const Channel& channel) noexcept {
    return channel.state == Channel::State::open && channel.sending.is_quiet() && channel.peer->requests.empty() &&
           !channel.has_queried;
}

void stop_requests(Channel& channel) noexcept {
    Peer& peer = *channel.peer;
    if (peer.primary == &channel)
        peer.set_standby(&channel);
}

} // namespace

void LinkRelease::tick(Time now) noexcept {
    if (!peers_.has_started())
        return;
    const uint64_t generation = peers_.table().generation();
    if (std::exchange(generation_, generation) != generation)
        find_removed();
    else if (now < retry_at_)
        return;
    retry_at_ = now + retry_period;
    for (Peer& peer : removed_) {
        if (peer.in_table().address != FI_ADDR_NOTAVAIL || ask(peer)) {
            List<Peer, RemovedTag>::remove(peer);
            peers_.may_be_idle(peer);
        }
    }
}

Time LinkRelease::next_deadline() noexcept {
    if (!scheduler_.channels().empty() && generation_ != peers_.table().generation())
        return coarse_now();
    return removed_.empty() ? Time::max() : retry_at_;
}

// A peer that was never inserted keeps its link: from behind NAT, that is the only way to answer it.
void LinkRelease::find_removed() noexcept {
    peers_.for_each([&](Peer& peer) {
        if (peer.in_table().address == FI_ADDR_NOTAVAIL && std::exchange(peer.was_in_table, false))
            removed_.include(peer);
    });
}

// Returns whether nothing is left to ask for.
bool LinkRelease::ask(Peer& peer) noexcept {
    if (!peer.requests.empty())
        return false;
    DeliveryCheck::forget(peer);
    peer.inject_waiting = false;
    peer.dial_error = 0;
    bool asked_all = peer.handshakes.empty();
    for (Channel& channel : peer.channels) {
        if (channel.release != 0)
            continue;
        if (channel.state == Channel::State::unreachable) {
            scheduler_.fail(channel, FI_ESHUTDOWN, address_removed);
        } else if (is_idle(channel)) {
            channel.release = Channel::asked;
            stop_requests(channel);
            scheduler_.control(channel, wire::Kind::release, 0);
        } else {
            asked_all = false;
        }
    }
    return asked_all;
}

void LinkRelease::on_release(Channel& channel) noexcept {
    if ((channel.release & Channel::agreed) != 0)
        return scheduler_.violation(channel, "it asked twice to release the link");
    if (!is_idle(channel))
        return scheduler_.refuse(channel, wire::Kind::keep, 0, 0);
    channel.release |= Channel::agreed;
    stop_requests(channel);
    scheduler_.control(channel, wire::Kind::released, 0);
}

void LinkRelease::on_keep(Channel& channel) noexcept {
    if ((channel.release & Channel::asked) == 0)
        return scheduler_.violation(channel, "it answered a question that nobody asked");
    channel.release ^= Channel::asked;
    removed_.include(*channel.peer);
}

void LinkRelease::on_released(Channel& channel) noexcept {
    if ((channel.release & Channel::asked) == 0)
        return scheduler_.violation(channel, "it answered a question that nobody asked");
    channel.link->say_goodbye();
    scheduler_.fail(channel, FI_ESHUTDOWN, address_removed);
}

} // namespace weft
