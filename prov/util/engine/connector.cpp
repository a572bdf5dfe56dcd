#include "prov/util/engine/connector.hpp"

#include "prov/util/base/error.hpp"
#include "prov/util/engine/explanation.hpp"
#include "prov/util/os/random.hpp"
#include "src/log.hpp"
#include "src/settings.hpp"

namespace weft {
namespace {

// A peer that was dropped by mistake dials again, so these can be strict.
constexpr size_t max_silent = 256;
constexpr milliseconds longest_silence(10000);

constexpr milliseconds busy_redial_delay(4);
// The pauses between them add up to about three seconds.
constexpr unsigned max_dropped_dials = 13;

milliseconds redial_delay(unsigned dropped) noexcept {
    return dropped == 1 ? milliseconds(0) : milliseconds(std::min(2 << dropped, 400));
}

// The channel that the peer has lost, or didn't yet know of when it dialled.
Channel* rival_of(const Handshake& handshake) noexcept {
    for (Channel& channel : handshake.peer->channels)
        if (channel.alias == handshake.alias() && channel.incarnation == handshake.peer_incarnation())
            return &channel;
    return nullptr;
}

// Whether the peer can't have heard of a dial, which may then be given up.
bool is_unheard(const Handshake& dial) noexcept {
    return dial.state() == Handshake::State::connecting || dial.link().hold_back();
}

// Whether the peer's own dial has made this one needless. Until the winner has said that it holds ours, that may have
// reached another endpoint of the same name, whose welcome and messages are on their way. And the confirmation of an
// early message may be all that a winner which computes or has closed leaves of it.
bool is_superseded(const Handshake& dial) noexcept {
    Peer& peer = *dial.peer;
    if (!peer.chosen())
        return false;
    return is_unheard(dial) ||
           (dial.state() == Handshake::State::held && rival_of(dial) && !EarlyMessages::are_outstanding(peer));
}

// One that give_up_crossed_dial() had to keep, and now needn't.
bool is_left_over(const Handshake& handshake) noexcept {
    return handshake.state() == Handshake::State::held && handshake.peer->dial == &handshake &&
           is_superseded(handshake);
}

snapshot::Route route_of(const Link& link) noexcept {
    const auto* named = std::ranges::find(snapshot::route_names, std::string_view(link.traits.route));
    return named == snapshot::route_names.end() ? snapshot::Route::self
                                                : static_cast<snapshot::Route>(named - snapshot::route_names.begin());
}

bool needs_channel(const Peer& peer) noexcept {
    return !peer.requests.empty() || DeliveryCheck::wants_channel(peer);
}

} // namespace

Connector::Connector(const Parts& parts)
    : self_(parts.self), links_(parts.links), scheduler_(parts.scheduler), peers_(parts.peers), flow_(parts.flow),
      delivery_check_(parts.delivery_check), selector_(parts.selector), early_(parts.early),
      silence_timeout_(std::min(milliseconds(settings::peer_timeout_ms.get()), longest_silence)) {
    expect_links();
}

void Connector::expect_links() noexcept {
    expects_links_until_ = coarse_now() + milliseconds(20);
}

// The Scheduler's list owns it.
Handshake& Connector::start(std::unique_ptr<Link> link) {
    expect_links();
    return *new Handshake(self_, scheduler_, *this, std::move(link));
}

void Connector::dial(Peer& peer) noexcept {
    if (peer.chosen())
        return selector_.review(peer);
    if (peer.dial)
        return early_.send(*peer.dial);
    // An answer to an early message uses the link that brought it, since a dialler behind NAT can't be dialled.
    for (Handshake& handshake : peer.handshakes)
        if (handshake.state() == Handshake::State::awaiting_proof && handshake.error() == 0)
            return early_.send(handshake);
    if (List<Peer, RedialTag>::holds(peer))
        return;
    if (stopped_)
        return after_dial_ended(peer, FI_ENOTCONN, "the connection has ended", false);
    try {
        if (peer.name == self_.name)
            return open_without_handshake(links_.dial_self(), peer, flow_.first_loan(peer), self_.incarnation);
        std::unique_ptr<Link> link = links_.dial(peer.name, peer.dropped_dials);
        if (!link)
            return schedule_redial(peer, busy_redial_delay);
        Handshake& handshake = start(std::move(link));
        handshake.peer = &peer;
        peer.handshakes.push_back(handshake);
        peer.dial = &handshake;
        peer.route = route_of(handshake.link());
        handshake.address_to(peer.name);
        // So that the hello is on its way before the program next calls.
        if (handshake.link().connected())
            on_connected(handshake);
    } catch (const Error& error) {
        if (error.code() == FI_EAGAIN)
            schedule_redial(peer, busy_redial_delay);
        else
            after_dial_ended(peer, error.code(), error.what(), false);
    } catch (const std::bad_alloc&) {
        if (peer.dial)
            peer.dial->fail(FI_ENOMEM, "out of memory");
        else
            after_dial_ended(peer, FI_ENOMEM, "out of memory", false);
    }
}

void Connector::schedule_redial(Peer& peer, milliseconds delay) noexcept {
    peer.redial_at = coarse_now() + delay;
    redials_.include(peer);
    scheduler_.wake_sleepers();
}

void Connector::accept(std::unique_ptr<Link> link) {
    Handshake& handshake = start(std::move(link));
    if (silent_count_ >= max_silent) {
        Handshake& oldest = silent_.front();
        forget_silent(oldest);
        oldest.fail(FI_ECONNABORTED, "too many links are in their handshake");
    }
    silent_.push_back(handshake);
    ++silent_count_;
}

void Connector::forget_silent(Handshake& handshake) noexcept {
    if (List<Handshake, UnprovenTag>::holds(handshake)) {
        List<Handshake, UnprovenTag>::remove(handshake);
        --silent_count_;
    }
}

void Connector::attach(std::unique_ptr<Link> link, Peer& peer) {
    stop();
    open_without_handshake(std::move(link), peer, {smallest_byte_loan, smallest_message_loan}, 0);
}

void Connector::on_connected(Handshake& handshake) noexcept {
    if (handshake.state() != Handshake::State::connecting || handshake.error() != 0)
        return;
    handshake.send_hello(flow_.first_loan(*handshake.peer));
    EarlyMessages::relay_acks(handshake);
    early_.send(handshake);
}

void Connector::on_frame(Handshake& handshake, wire::Kind kind, Bytes frame) {
    expect_links();
    // Once the welcome has been taken the peer may be sending, so nothing may fail after it.
    std::unique_ptr<Channel> channel = kind == wire::Kind::welcome ? std::make_unique<Channel>() : nullptr;
    switch (handshake.on_frame(kind, frame)) {
    case Handshake::Event::greeted:
        return on_greeted(handshake);
    case Handshake::Event::challenged:
        handshake.early.open = !rival_of(handshake);
        return;
    case Handshake::Event::proven:
        return on_proven(handshake);
    case Handshake::Event::held:
        return give_up_crossed_dial(*handshake.peer);
    case Handshake::Event::welcomed: {
        Peer& peer = *handshake.peer;
        establish(handshake, std::move(channel));
        return welcome_waiting(peer);
    }
    case Handshake::Event::none:
        return;
    }
}

Peer& Connector::identify(const Handshake& handshake) {
    const auto is_inserted = [&](const Name& name) { return peers_.table().find(name).address != FI_ADDR_NOTAVAIL; };
    const Name source = is_inserted(handshake.claimed_name()) ? Name() : handshake.source_name();
    return peers_.named(!source.empty() && is_inserted(source) ? source : handshake.claimed_name());
}

void Connector::on_greeted(Handshake& handshake) noexcept {
    forget_silent(handshake);
    try {
        handshake.peer = &identify(handshake);
    } catch (const std::bad_alloc&) {
        return handshake.fail(FI_ENOMEM, "out of memory");
    }
    // A hello can be replayed, but only one copy at a time is heard, and that can't answer the challenge.
    for (const Handshake& other : handshake.peer->handshakes)
        if (handshake.key() && other.dialler_nonce() == handshake.dialler_nonce())
            handshake.fail(FI_ECONNABORTED, "it repeated the hello of another link");
    handshake.peer->handshakes.push_back(handshake);
    handshake.peer->route = route_of(handshake.link());
    if (handshake.error() != 0)
        return;
    handshake.early.open = !rival_of(handshake);
    if (handshake.state() == Handshake::State::proven)
        on_proven(handshake);
    else
        handshake.send_challenge();
}

void Connector::on_proven(Handshake& handshake) noexcept {
    if (!must_wait(handshake))
        return welcome_waiting(*handshake.peer);
    handshake.send_hold();
    if (Channel* rival = rival_of(handshake))
        scheduler_.probe(*rival);
}

// If both sides have dialled, the link of the higher incarnation wins. Its owner holds the other, in case its own never
// gets through. A link that replaces a channel waits until that has been read to its end, so that nothing overtakes.
bool Connector::must_wait(const Handshake& handshake) const noexcept {
    const Handshake* own = handshake.peer->dial;
    return (own && self_.incarnation > handshake.peer_incarnation() && !is_unheard(*own)) || rival_of(handshake);
}

void Connector::give_up_crossed_dial(Peer& peer) noexcept {
    Handshake* own = peer.dial;
    if (!own || !is_superseded(*own))
        return;
    own->link().say_goodbye();
    own->fail(FI_ESHUTDOWN, "the peer dialled at the same time");
    peer.dial = nullptr;
}

void Connector::welcome_waiting(Peer& peer) noexcept {
    if (stopped_)
        return;
    for (Handshake& handshake : peer.handshakes) {
        if (handshake.state() != Handshake::State::proven || handshake.error() != 0 || must_wait(handshake))
            continue;
        std::unique_ptr<Channel> channel(new (std::nothrow) Channel);
        if (channel)
            handshake.send_welcome(flow_.first_loan(peer));
        else
            handshake.fail(FI_ENOMEM, "out of memory");
        if (handshake.error() == 0)
            establish(handshake, std::move(channel));
    }
    give_up_crossed_dial(peer);
}

void Connector::establish(Handshake& handshake, std::unique_ptr<Channel> channel) noexcept {
    const std::unique_ptr<Handshake> finished(&handshake);
    if (handshake.peer->dial == &handshake)
        handshake.peer->dial = nullptr;
    EarlyMessages::on_handshake_ended(handshake);
    handshake.hand_over(*channel);
    open(*channel.release(), handshake.loan());
}

void Connector::open_without_handshake(std::unique_ptr<Link> link, Peer& peer, const Credit& loan,
                                       uint64_t incarnation) {
    auto channel = std::make_unique<Channel>();
    channel->peer = &peer;
    channel->incarnation = incarnation;
    channel->sending_id = channel->receiving_id = random_value<uint64_t>();
    channel->sending.add_credit(loan);
    channel->attach(std::move(link));
    open(*channel.release(), loan);
}

// The Scheduler's list owns it.
void Connector::open(Channel& channel, const Credit& loan) noexcept {
    Peer& peer = *channel.peer;
    WEFT_LOG(scheduler_.provider(), FI_LOG_INFO, FI_LOG_EP_CTRL, "peer %s is reached by %s", peer.label.c_str(),
             channel.link->traits.route);
    peer.route = channel.route = route_of(*channel.link);
    scheduler_.add(channel);
    flow_.record_loan(channel, loan);
    // So that its removal is noticed, even if it never sends a message.
    peer.in_table();
    peer.met_early = false;
    peer.dropped_dials = 0;
    peer.dial_error = 0;
    scheduler_.mark_busy(channel);
    selector_.on_new_channel(channel);
    channel.update_readiness();
}

void Connector::tick(Time now) noexcept {
    while (!silent_.empty() && now >= silent_.front().opened_at() + silence_timeout_) {
        Handshake& handshake = silent_.front();
        forget_silent(handshake);
        handshake.fail(FI_ETIMEDOUT, "it did not finish its handshake in time");
    }
    for (Handshake& handshake : scheduler_.handshakes())
        if (is_left_over(handshake))
            give_up_crossed_dial(*handshake.peer);
    while (Peer* peer = delivery_check_.next_to_dial(now))
        dial(*peer);
    List<Peer, RedialTag> due;
    for (Peer& peer : redials_) {
        if (now >= peer.redial_at) {
            List<Peer, RedialTag>::remove(peer);
            due.push_back(peer);
        }
    }
    while (!due.empty()) {
        Peer& peer = due.pop_front();
        peers_.may_be_idle(peer);
        if (needs_channel(peer) || peer.inject_waiting)
            dial(peer);
        else
            peer.dropped_dials = 0;
    }
}

Time Connector::next_deadline() noexcept {
    Time deadline = silent_.empty() ? Time::max() : silent_.front().opened_at() + silence_timeout_;
    for (const Peer& peer : redials_)
        deadline = std::min(deadline, peer.redial_at);
    for (const Handshake& handshake : scheduler_.handshakes())
        if (is_left_over(handshake))
            deadline = std::min(deadline, coarse_now() + busy_redial_delay);
    return std::min(deadline, delivery_check_.next_deadline());
}

bool Connector::run() noexcept {
    // The end of one handshake can finish others, so those that have failed are set apart first.
    List<Handshake> failed;
    for (Handshake& handshake : scheduler_.handshakes()) {
        if (handshake.error() != 0) {
            List<Handshake>::remove(handshake);
            failed.push_back(handshake);
        }
    }
    const bool any = !failed.empty();
    while (!failed.empty())
        tear_down(failed.front());
    return any;
}

void Connector::drop_handshakes() noexcept {
    for (Handshake& handshake : scheduler_.handshakes())
        handshake.fail(FI_ESHUTDOWN, "this side has closed its endpoint");
    run();
}

void Connector::tear_down(Handshake& handshake) noexcept {
    std::unique_ptr<Handshake> owned(&handshake);
    forget_silent(handshake);
    const int error = handshake.error();
    Peer* peer = handshake.peer;
    if (!peer) {
        // Port scans and abandoned dials just hang up.
        if (error == FI_ESHUTDOWN || error == FI_ECONNRESET)
            WEFT_LOG(scheduler_.provider(), FI_LOG_INFO, FI_LOG_EP_CTRL, "a link ended before its handshake");
        else
            notice(scheduler_.provider(), FI_LOG_EP_CTRL, "dropped a link from %s: %s",
                   describe_origin(handshake.link()).data(), handshake.cause());
        return;
    }
    std::array<char, 160> cause{};
    std::snprintf(cause.data(), cause.size(), "%s", handshake.cause());
    const bool was_dial = peer->dial == &handshake;
    const bool dropped =
        error == FI_ECONNRESET || (handshake.state() != Handshake::State::connecting && error == FI_ESHUTDOWN);
    EarlyMessages::on_handshake_ended(handshake);
    delivery_check_.on_direction_ended(handshake.receiving_id());
    owned.reset();

    early_.check_lost(*peer, error, cause.data());
    peers_.may_be_idle(*peer);
    if (!was_dial) {
        // Our own dial may have been given up in favour of this link.
        if (needs_channel(*peer))
            dial(*peer);
        return;
    }
    peer->dial = nullptr;
    welcome_waiting(*peer);
    if (peer->chosen())
        return;
    if (error == FI_EAGAIN && !stopped_)
        return schedule_redial(*peer, milliseconds(0));
    after_dial_ended(*peer, error, cause.data(), dropped);
}

void Connector::after_dial_ended(Peer& peer, int error, const char* cause, bool dropped) noexcept {
    if (dropped && !stopped_ && ++peer.dropped_dials < max_dropped_dials)
        return schedule_redial(peer, redial_delay(peer.dropped_dials));
    const Explanation text(
        peer, dropped ? "it keeps hanging up; it may be out of descriptors (ulimit -n), or not be Weft" : cause);
    if (!stopped_ && (!peer.requests.empty() || peer.inject_waiting))
        notice(scheduler_.provider(), FI_LOG_EP_CTRL, "can't reach %s", text.c_str());
    if (error == FI_ECONNREFUSED || error == FI_EACCES)
        DeliveryCheck::stop_dialling(peer);
    peer.dropped_dials = 0;
    selector_.fail_requests(peer, error, text);
    peers_.may_be_idle(peer);
}

} // namespace weft
