// The handshake. No request travels until the dialler has been welcomed, so a link that loses a race loses no data.
#include "prov/util/engine/engine.hpp"

#include <sodium/crypto_auth_hmacsha256.h>
#include <sodium/crypto_verify_32.h>

namespace weft {
namespace {

const char* describe(wire::Refusal reason) noexcept {
    return reason == wire::Refusal::key ? "the two sides have different authorization keys"
                                        : "the two sides run versions of Weft that can't talk to each other";
}

int error_of(wire::Refusal reason) noexcept {
    return reason == wire::Refusal::key ? FI_EACCES : FI_ECONNABORTED;
}

uint32_t alias_of(const Name& name) noexcept {
    return static_cast<uint32_t>(std::hash<Name>()(name)) | 1;
}

// The link that the dialler of `session` has lost, or didn't yet know of when it dialled.
Session* rival_of(const Session& session) noexcept {
    for (Session& other : session.peer->sessions)
        if (other.state == Session::State::up && other.alias == session.alias && session.alias != 0 &&
            other.peer_greeting.incarnation == session.peer_greeting.incarnation)
            return &other;
    return nullptr;
}

} // namespace

void Connector::send(Session& session, Bytes first, Bytes second) noexcept {
    Link& link = *session.link;
    std::byte* out = link.reserve(first.size() + second.size());
    if (!out)
        return engine_.fail(session, FI_ECONNRESET, "the link took no frame during its handshake");
    copy_bytes(out, first.data(), first.size());
    copy_bytes(out + first.size(), second.data(), second.size());
    link.commit(first.size() + second.size());
    link.push(Urgency::now);
}

void Connector::greet(Session& session, wire::Kind kind, Bytes more) noexcept {
    wire::Greeting& greeting = session.own_greeting;
    greeting.header = {kind, key_.empty() ? uint8_t{0} : uint8_t{wire::has_key}};
    greeting.version = wire::version;
    greeting.incarnation = incarnation_;
    if (kind == wire::Kind::hello || kind == wire::Kind::welcome) {
        const Credit loan = engine_.receiver().lend(session);
        greeting.bytes = loan.bytes;
        greeting.messages = loan.messages;
    }
    send(session, bytes_of(greeting), more);
}

void Connector::turn_away(Session& session, wire::Refusal reason) noexcept {
    send(session, bytes_of(wire::Control{{wire::Kind::refusal}, static_cast<uint64_t>(reason), 0}), {});
    engine_.fail(session, error_of(reason), describe(reason));
}

// Covers both nonces, the dialler's name and the signer's role, so that it can't be replayed or reflected.
wire::Mac Connector::sign(const Session& session, bool by_dialler) const noexcept {
    const bool dialling = session.state == Session::State::greeting;
    const Name& name = dialling ? engine_.name() : session.claimed_name;
    crypto_auth_hmacsha256_state state;
    const auto add = [&](Bytes bytes) {
        crypto_auth_hmacsha256_update(&state, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
    };
    crypto_auth_hmacsha256_init(&state, reinterpret_cast<const unsigned char*>(key_.data()), key_.size());
    add(bytes_of(by_dialler));
    add(bytes_of((dialling ? session.own_greeting : session.peer_greeting).nonce));
    add(bytes_of((dialling ? session.peer_greeting : session.own_greeting).nonce));
    add(std::as_bytes(std::span(name)));
    wire::Mac mac;
    crypto_auth_hmacsha256_final(&state, mac.data());
    return mac;
}

bool Connector::verify(const Session& session, Bytes mac, bool by_dialler) const noexcept {
    wire::Mac given;
    return take(mac, given) && crypto_verify_32(given.data(), sign(session, by_dialler).data()) == 0;
}

void Connector::on_connected(Session& session) noexcept {
    if (session.state != Session::State::connecting || session.error != 0)
        return;
    session.state = Session::State::greeting;
    session.alias = alias_of(engine_.name());
    session.own_greeting.alias = alias_of(session.peer->name);
    greet(session, wire::Kind::hello, std::as_bytes(std::span(engine_.name())));
}

void Connector::on_frame(Session& session, wire::Kind kind, Bytes frame) {
    expect_links();
    if (session.state == Session::State::listening && kind == wire::Kind::hello)
        on_hello(session, frame);
    else if (session.state == Session::State::challenging && kind == wire::Kind::proof)
        on_proof(session, frame);
    else if (session.state == Session::State::greeting)
        on_answer(session, kind, frame);
    else
        engine_.violation(session, "it did not follow Weft's handshake");
}

void Connector::on_hello(Session& session, Bytes frame) {
    wire::Greeting& hello = session.peer_greeting;
    if (!take(frame, hello) || hello.version != wire::version)
        return turn_away(session, wire::Refusal::version);
    const Name claimed(reinterpret_cast<const char*>(frame.data()), std::min(frame.size(), limits::name_size));
    session.claimed_name = engine_.addressing().parse(claimed.data(), claimed.size()).name;
    if (session.claimed_name.empty() || session.claimed_name.size() != frame.size())
        return engine_.violation(session, "it gave a malformed name");
    if (((hello.header.flags & wire::has_key) != 0) == key_.empty())
        return turn_away(session, wire::Refusal::key);
    if (key_.empty())
        return admit(session, engine_.peers().named(session.claimed_name));
    session.state = Session::State::challenging;
    greet(session, wire::Kind::challenge, {});
}

// The dialler proves itself first, so a stranger gets nothing with which to guess the key.
void Connector::on_proof(Session& session, Bytes frame) {
    if (!verify(session, frame.subspan(sizeof(wire::Header)), true))
        return turn_away(session, wire::Refusal::key);
    admit(session, engine_.peers().named(session.claimed_name));
}

void Connector::on_answer(Session& session, wire::Kind kind, Bytes frame) noexcept {
    if (wire::Control refusal; kind == wire::Kind::refusal && take(frame, refusal)) {
        const bool key = refusal.first == static_cast<uint64_t>(wire::Refusal::key);
        const wire::Refusal reason = key ? wire::Refusal::key : wire::Refusal::version;
        return engine_.fail(session, error_of(reason), describe(reason));
    }
    const bool challenge = kind == wire::Kind::challenge && !key_.empty() && !session.challenged;
    if ((!challenge && kind != wire::Kind::welcome && kind != wire::Kind::hold) ||
        !take(frame, session.peer_greeting) || session.peer_greeting.version != wire::version)
        return engine_.violation(session, "it did not follow Weft's handshake");
    if (challenge) {
        session.challenged = true;
        return send(session, bytes_of(wire::Header{wire::Kind::proof}), bytes_of(sign(session, true)));
    }
    Peer& peer = *session.peer;
    if (kind == wire::Kind::hold) {
        session.held = true;
        return give_up_crossed_dial(peer);
    }
    if (!key_.empty() && !(session.challenged && verify(session, frame, false)))
        return engine_.fail(session, FI_EACCES, describe(wire::Refusal::key));
    peer.dial = nullptr;
    bring_up(session);
    welcome_parked(peer);
}

void Connector::admit(Session& session, Peer& peer) noexcept {
    forget_unproven(session);
    session.peer = &peer;
    session.alias = session.peer_greeting.alias;
    session.state = Session::State::parked;
    peer.sessions.push_back(session);
    if (!must_wait(session))
        return welcome_parked(peer);
    if (session.alias != 0)
        greet(session, wire::Kind::hold, {});
    // If the peer has lost that link without a word, any frame on it brings that to light.
    if (Session* rival = rival_of(session))
        engine_.control(*rival, wire::Kind::credit, 0, 0);
}

// If both sides have dialled, the link of the higher incarnation wins. Its owner parks the other, in case its own never
// gets through. A link that replaces another waits until that has been read to its end, so that nothing overtakes.
bool Connector::must_wait(const Session& session) const noexcept {
    const Session* own = session.peer->dial;
    return (own && own->state == Session::State::greeting && incarnation_ > session.peer_greeting.incarnation) ||
           rival_of(session);
}

// Until the winner has said that it holds our dial, that may have reached another endpoint of the same name, whose
// welcome and messages are on their way.
void Connector::give_up_crossed_dial(Peer& peer) noexcept {
    Session* own = peer.dial;
    if (!own || !peer.primary || (own->state == Session::State::greeting && !(own->held && rival_of(*own))))
        return;
    own->link->say_goodbye();
    engine_.fail(*own, FI_ESHUTDOWN, "the peer dialled at the same time");
    peer.dial = nullptr;
}

void Connector::welcome(Session& session) noexcept {
    const wire::Mac mac = key_.empty() ? wire::Mac() : sign(session, false);
    greet(session, wire::Kind::welcome, key_.empty() ? Bytes() : bytes_of(mac));
    if (session.error == 0)
        bring_up(session);
}

void Connector::welcome_parked(Peer& peer) noexcept {
    for (Session& session : peer.sessions)
        if (session.state == Session::State::parked && session.error == 0 && !must_wait(session))
            welcome(session);
    give_up_crossed_dial(peer);
}

void Connector::bring_up(Session& session) noexcept {
    Peer& peer = *session.peer;
    session.state = Session::State::up;
    session.update_readiness();
    session.credit = {session.peer_greeting.bytes, session.peer_greeting.messages};
    peer.dropped_dials = 0;
    peer.dial_error = 0;
    peer.inject_waiting = false;
    engine_.mark_busy(session);
    if (peer.primary && peer.primary->peer_greeting.incarnation == session.peer_greeting.incarnation)
        return;
    // An old primary belongs to an endpoint that has given up the name. It is read until it ends.
    const Explanation text(peer, "it has been restarted");
    engine_.transmitter().fail_started_request(peer, {FI_ECONNRESET, text});
    peer.primary = &session;
}

} // namespace weft
