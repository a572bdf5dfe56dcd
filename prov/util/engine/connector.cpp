// Dialling, and the ends of sessions.
#include "prov/util/engine/engine.hpp"
#include "prov/util/engine/loop.hpp"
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

Session& Connector::add(std::unique_ptr<Link> link, Session::State state) {
    auto session = std::make_unique<Session>();
    session->own_greeting.nonce = random_value<wire::Nonce>();
    session->state = state;
    session->opened_at = coarse_now();
    link->session = session.get();
    session->link = std::move(link);
    sessions_.push_back(*session);
    ++session_count_;
    expect_links();
    return *session.release();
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
        Session& session = add(engine_.dialler().dial(peer.name, peer.dropped_dials), Session::State::connecting);
        session.peer = &peer;
        peer.sessions.push_back(session);
        peer.dial = &session;
        prepare_hello(session, peer.name);
        // So that the greeting is on its way before the program next calls.
        if (session.link->connected())
            on_connected(session);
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
    Session& session = add(std::make_unique<LoopLink>(engine_), Session::State::listening);
    session.peer = &peer;
    peer.sessions.push_back(session);
    std::memcpy(&session.sending_id, session.own_greeting.nonce.data(), sizeof session.sending_id);
    session.receiving_id = session.sending_id;
    const Credit loan = engine_.flow().lend(session);
    session.peer_greeting = {.incarnation = incarnation_, .bytes = loan.bytes, .messages = loan.messages};
    bring_up(session);
}

void Connector::schedule_redial(Peer& peer, milliseconds delay) noexcept {
    peer.redial_at = coarse_now() + delay;
    redials_.include(peer);
    engine_.disturb();
}

void Connector::accept(std::unique_ptr<Link> link) {
    Session& session = add(std::move(link), Session::State::listening);
    if (unproven_count_ >= max_silent) {
        Session& oldest = unproven_.front();
        forget_unproven(oldest);
        engine_.fail(oldest, FI_ECONNABORTED, "too many links are in their handshake");
    }
    unproven_.push_back(session);
    ++unproven_count_;
}

void Connector::forget_unproven(Session& session) noexcept {
    if (List<Session, UnprovenTag>::holds(session)) {
        List<Session, UnprovenTag>::remove(session);
        unproven_count_ -= session.state == Session::State::listening ? 1 : 0;
    }
}

void Connector::attach(std::unique_ptr<Link> link, Peer& peer) {
    Session& session = add(std::move(link), Session::State::listening);
    stop();
    session.peer = &peer;
    peer.sessions.push_back(session);
    session.peer_greeting.bytes = smallest_byte_loan;
    session.peer_greeting.messages = smallest_message_loan;
    engine_.flow().assume_first_loan(session);
    bring_up(session);
}

void Connector::tick(Time now) noexcept {
    while (!unproven_.empty() && now >= unproven_.front().opened_at + handshake_timeout_) {
        Session& session = unproven_.front();
        forget_unproven(session);
        engine_.fail(session, FI_ETIMEDOUT, "it did not finish its handshake in time");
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

void Connector::tear_down(Session& session) noexcept {
    std::unique_ptr<Session> owned(&session);
    List<Session>::remove(session);
    --session_count_;
    List<Session, QueriedTag>::exclude(session);
    forget_unproven(session);
    const int error = session.error;
    const auto cause = session.cause;
    Peer* peer = session.peer;
    if (!peer) {
        List<Session, BusyTag>::exclude(session);
        // Port scans and abandoned dials just hang up.
        if (error == FI_ESHUTDOWN || error == FI_ECONNRESET)
            WEFT_LOG(engine_.provider(), FI_LOG_INFO, FI_LOG_EP_CTRL, "a link ended before its handshake");
        else
            notice(engine_.provider(), FI_LOG_EP_CTRL, "dropped a link from %s: %s", session.link->origin().data(),
                   cause.data());
        return;
    }

    const Explanation text(*peer, cause.data());
    const Failure failure{error, text};
    const bool was_up = session.state == Session::State::up;
    const bool was_dial = peer->dial == &session;
    const Ending ending{error, session.peer_greeting.incarnation,
                        peer->primary == &session || peer->standby == &session, session.is_being_released()};
    const bool dropped = error == FI_ECONNRESET || (session.state == Session::State::greeting && error == FI_ESHUTDOWN);
    const wire::DeliveryCounts promised = engine_.transmitter().abandon(session, failure);
    engine_.receiver().abandon(session, failure);
    if (may_dial_)
        engine_.delivery_check().on_link_ended(session, ending.was_chosen ? &promised : nullptr);
    List<Session, BusyTag>::exclude(session);
    List<Session, PeerTag>::remove(session);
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
    Session* session = peer.standby;
    if (!session || session->is_being_released() || !engine_.delivery_check().clears(*session))
        return;
    peer.primary = std::exchange(peer.standby, nullptr);
    peer.inject_waiting = false;
    engine_.mark_busy(*session);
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
        for (Session& other : peer.sessions)
            if (other.state == Session::State::up)
                peer.standby = &other;
        review_standby(peer);
    }
    if (may_dial_)
        welcome_parked(peer);
    if (peer.primary)
        engine_.mark_busy(*peer.primary);

    const Session* successor = peer.primary ? peer.primary : peer.standby;
    if (!orderly && !successor) {
        notice(engine_.provider(), FI_LOG_EP_CTRL, "lost %s", text.c_str());
        if (const fi_addr_t address = peer.in_table().address; address != FI_ADDR_NOTAVAIL)
            engine_.receiver().for_each_inbox([&](Inbox& inbox) { inbox.mailbox->fail_directed(address, failure); });
    }
    const bool lives_on = ending.released || (successor && successor->peer_greeting.incarnation == ending.incarnation);
    if (!orderly || !lives_on)
        engine_.on_peer_gone(peer, failure);
    if (!peer.requests.empty())
        dial(peer);
}

} // namespace weft
