// Dialling, and the ends of channels.
#include "prov/util/engine/engine.hpp"
#include "prov/util/engine/self_link.hpp"
#include "prov/util/os/random.hpp"
#include "src/log.hpp"
#include "src/settings.hpp"

namespace weft {
namespace {

// A peer that was dropped by mistake dials again, so these can be strict.
constexpr size_t max_silent = 256;
constexpr milliseconds longest_handshake(10000);

// The pauses between them add up to about three seconds.
constexpr unsigned max_dropped_dials = 13;

milliseconds redial_delay(unsigned dropped) noexcept {
    return dropped == 1 ? milliseconds(0) : milliseconds(std::min(2 << dropped, 400));
}

} // namespace

Connector::Connector(Engine& engine, std::string key)
    : engine_(engine), key_(std::move(key)), incarnation_(random_value<uint64_t>()),
      handshake_timeout_(std::min(milliseconds(settings::peer_timeout_ms.get()), longest_handshake)) {
    expect_links();
}

void Connector::expect_links() noexcept {
    expectant_until_ = coarse_now() + milliseconds(20);
}

Channel& Connector::add(std::unique_ptr<Link> link, Channel::State state) {
    auto channel = std::make_unique<Channel>();
    channel->own_greeting.nonce = random_value<wire::Nonce>();
    channel->state = state;
    channel->opened_at = coarse_now();
    link->channel = channel.get();
    channel->link = std::move(link);
    channels_.push_back(*channel);
    ++channel_count_;
    expect_links();
    return *channel.release();
}

void Connector::dial(Peer& peer) noexcept {
    if (peer.standby)
        return review_standby(peer);
    if (peer.primary || peer.dial || List<Peer, RedialTag>::holds(peer))
        return;
    if (!may_dial_)
        return after_dial_ended(peer, FI_ENOTCONN, "the connection has ended", false);
    try {
        if (peer.name == engine_.name())
            return close_loop(peer);
        Channel& channel = add(engine_.dialler().dial(peer.name, peer.dropped_dials), Channel::State::connecting);
        channel.peer = &peer;
        peer.channels.push_back(channel);
        peer.dial = &channel;
        prepare_hello(channel, peer.name);
        // So that the greeting is on its way before the program next calls.
        if (channel.link->connected())
            on_connected(channel);
    } catch (const Error& error) {
        if (error.code() == FI_EAGAIN)
            schedule_redial(peer, milliseconds(4));
        else
            after_dial_ended(peer, error.code(), error.what(), false);
    } catch (const std::bad_alloc&) {
        if (peer.dial)
            engine_.fail(*peer.dial, FI_ENOMEM, "out of memory");
        else
            after_dial_ended(peer, FI_ENOMEM, "out of memory", false);
    }
}

void Connector::close_loop(Peer& peer) {
    Channel& channel = add(std::make_unique<SelfLink>(engine_), Channel::State::listening);
    channel.peer = &peer;
    peer.channels.push_back(channel);
    std::memcpy(&channel.sending_id, channel.own_greeting.nonce.data(), sizeof channel.sending_id);
    channel.receiving_id = channel.sending_id;
    const Credit loan = engine_.flow().lend(channel);
    channel.peer_greeting = {.incarnation = incarnation_, .bytes = loan.bytes, .messages = loan.messages};
    bring_up(channel);
}

void Connector::schedule_redial(Peer& peer, milliseconds delay) noexcept {
    peer.redial_at = coarse_now() + delay;
    redials_.include(peer);
    engine_.wake_sleepers();
}

void Connector::accept(std::unique_ptr<Link> link) {
    Channel& channel = add(std::move(link), Channel::State::listening);
    if (unproven_count_ >= max_silent) {
        Channel& oldest = unproven_.front();
        forget_unproven(oldest);
        engine_.fail(oldest, FI_ECONNABORTED, "too many links are in their handshake");
    }
    unproven_.push_back(channel);
    ++unproven_count_;
}

void Connector::forget_unproven(Channel& channel) noexcept {
    if (List<Channel, UnprovenTag>::holds(channel)) {
        List<Channel, UnprovenTag>::remove(channel);
        unproven_count_ -= channel.state == Channel::State::listening ? 1 : 0;
    }
}

void Connector::attach(std::unique_ptr<Link> link, Peer& peer) {
    Channel& channel = add(std::move(link), Channel::State::listening);
    stop();
    channel.peer = &peer;
    peer.channels.push_back(channel);
    channel.peer_greeting.bytes = smallest_byte_loan;
    channel.peer_greeting.messages = smallest_message_loan;
    engine_.flow().assume_first_loan(channel);
    bring_up(channel);
}

void Connector::tick(Time now) noexcept {
    while (!unproven_.empty() && now >= unproven_.front().opened_at + handshake_timeout_) {
        Channel& channel = unproven_.front();
        forget_unproven(channel);
        engine_.fail(channel, FI_ETIMEDOUT, "it did not finish its handshake in time");
    }
    List<Peer, RedialTag> due;
    for (Peer& peer : redials_) {
        if (now >= peer.redial_at) {
            List<Peer, RedialTag>::remove(peer);
            due.push_back(peer);
        }
    }
    while (!due.empty()) {
        Peer& peer = due.pop_front();
        engine_.peers().may_be_idle(peer);
        if (!peer.requests.empty() || peer.inject_waiting || DeliveryCheck::wants_link(peer))
            dial(peer);
        else
            peer.dropped_dials = 0;
    }
}

Time Connector::next_deadline() noexcept {
    Time deadline = unproven_.empty() ? Time::max() : unproven_.front().opened_at + handshake_timeout_;
    for (const Peer& peer : redials_)
        deadline = std::min(deadline, peer.redial_at);
    return deadline;
}

void Connector::tear_down(Channel& channel) noexcept {
    std::unique_ptr<Channel> owned(&channel);
    List<Channel>::remove(channel);
    --channel_count_;
    List<Channel, QueriedTag>::exclude(channel);
    forget_unproven(channel);
    const int error = channel.error;
    const auto cause = channel.cause;
    Peer* peer = channel.peer;
    if (!peer) {
        List<Channel, BusyTag>::exclude(channel);
        // Port scans and abandoned dials just hang up.
        if (error == FI_ESHUTDOWN || error == FI_ECONNRESET)
            WEFT_LOG(engine_.provider(), FI_LOG_INFO, FI_LOG_EP_CTRL, "a link ended before its handshake");
        else
            notice(engine_.provider(), FI_LOG_EP_CTRL, "dropped a link from %s: %s", channel.link->origin().data(),
                   cause.data());
        return;
    }

    const Explanation text(*peer, cause.data());
    const Failure failure{error, text};
    const bool was_up = channel.state == Channel::State::up;
    const bool was_dial = peer->dial == &channel;
    const Ending ending{error, channel.peer_greeting.incarnation,
                        peer->primary == &channel || peer->standby == &channel, channel.is_being_released()};
    const bool dropped = error == FI_ECONNRESET || (channel.state == Channel::State::greeting && error == FI_ESHUTDOWN);
    const wire::DeliveryCounts promised = engine_.transmitter().abandon(channel, failure);
    engine_.receiver().abandon(channel, failure);
    if (may_dial_)
        engine_.delivery_check().on_link_ended(channel, ending.was_chosen ? &promised : nullptr);
    List<Channel, BusyTag>::exclude(channel);
    List<Channel, PeerTag>::remove(channel);
    owned.reset();

    engine_.peers().may_be_idle(*peer);
    if (was_dial) {
        peer->dial = nullptr;
        welcome_parked(*peer);
        if (peer->primary || peer->standby)
            return;
        if (error == FI_EAGAIN && may_dial_)
            return schedule_redial(*peer, milliseconds(0));
        after_dial_ended(*peer, error, cause.data(), dropped);
    } else if (was_up) {
        after_link_ended(*peer, ending, text);
    } else if (!peer->requests.empty() || DeliveryCheck::wants_link(*peer)) {
        // Our own dial may have been given up in favour of this link.
        dial(*peer);
    }
}

void Connector::after_dial_ended(Peer& peer, int error, const char* cause, bool dropped) noexcept {
    if (dropped && may_dial_ && ++peer.dropped_dials < max_dropped_dials)
        return schedule_redial(peer, redial_delay(peer.dropped_dials));
    const Explanation text(
        peer, dropped ? "it keeps hanging up; it may be out of descriptors (ulimit -n), or not be Weft" : cause);
    if (may_dial_ && (!peer.requests.empty() || peer.inject_waiting))
        notice(engine_.provider(), FI_LOG_EP_CTRL, "can't reach %s", text.c_str());
    if (error == FI_ECONNREFUSED || error == FI_EACCES)
        DeliveryCheck::stop_dialling(peer);
    peer.dropped_dials = 0;
    fail_requests(peer, error, text);
    engine_.peers().may_be_idle(peer);
}

void Connector::fail_requests(Peer& peer, int error, std::string_view text) noexcept {
    peer.dial_error = std::exchange(peer.inject_waiting, false) ? error : 0;
    engine_.transmitter().fail_requests(peer, {error, text});
}

void Connector::review_standby(Peer& peer) noexcept {
    Channel* channel = peer.standby;
    if (!channel || channel->is_being_released() || !engine_.delivery_check().clears(*channel))
        return;
    peer.primary = std::exchange(peer.standby, nullptr);
    peer.inject_waiting = false;
    engine_.mark_busy(*channel);
}

void Connector::after_link_ended(Peer& peer, const Ending& ending, const Explanation& text) noexcept {
    const bool orderly = ending.error == FI_ESHUTDOWN;
    const Failure failure{ending.error, text};
    if (ending.was_chosen) {
        peer.primary = peer.standby = nullptr;
        // After an orderly end the name may belong to a new endpoint, which the queued requests can still reach.
        if (orderly && may_dial_)
            engine_.transmitter().fail_started_request(peer, failure);
        else
            engine_.transmitter().fail_requests(peer, failure);
        for (Channel& other : peer.channels)
            if (other.state == Channel::State::up)
                peer.standby = &other;
        review_standby(peer);
    }
    if (may_dial_)
        welcome_parked(peer);
    if (peer.primary)
        engine_.mark_busy(*peer.primary);

    const Channel* successor = peer.primary ? peer.primary : peer.standby;
    if (!orderly && !successor) {
        notice(engine_.provider(), FI_LOG_EP_CTRL, "lost %s", text.c_str());
        if (const fi_addr_t address = peer.in_table().address; address != FI_ADDR_NOTAVAIL)
            engine_.receiver().for_each_rx([&](RxContext& rx) { rx.match_queues->fail_directed(address, failure); });
    }
    const bool lives_on = ending.released || (successor && successor->peer_greeting.incarnation == ending.incarnation);
    if (!orderly || !lives_on)
        engine_.on_peer_gone(peer, failure);
    if (!peer.requests.empty())
        dial(peer);
}

} // namespace weft
