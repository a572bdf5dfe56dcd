// The handshake. No request travels until the dialler has been welcomed, so a link that loses a race loses no data.
#include "prov/util/engine/engine.hpp"

namespace weft {
namespace {

const char* describe(wire::Refusal reason) noexcept {
    switch (reason) {
    case wire::Refusal::key:
        return "the two sides have different authorization keys";
    case wire::Refusal::name:
        return "the name that was dialled is not that of the endpoint at its address: it is stale, or lacks its secret";
    case wire::Refusal::key_or_name:
        return "the two sides have different authorization keys, or the name that was dialled is stale";
    default:
        return "the two sides run versions of Weft that can't talk to each other";
    }
}

int error_of(wire::Refusal reason) noexcept {
    return reason == wire::Refusal::key || reason == wire::Refusal::name || reason == wire::Refusal::key_or_name
               ? FI_EACCES
               : FI_ECONNABORTED;
}

size_t alias_of(std::string_view name, size_t secret_size) noexcept {
    return std::hash<std::string_view>()(name.substr(0, name.size() - secret_size));
}

// The link that the dialler of `session` has lost, or didn't yet know of when it dialled.
Session* rival_of(const Session& session) noexcept {
    for (Session& other : session.peer->sessions)
        if (other.state == Session::State::up && other.alias == session.alias &&
            other.peer_greeting.incarnation == session.peer_greeting.incarnation)
            return &other;
    return nullptr;
}

bool is_dialler(const Session& session) noexcept {
    return session.state == Session::State::connecting || session.state == Session::State::greeting;
}

Transcript transcript_of(const Session& session, wire::Kind kind) noexcept {
    const wire::Greeting& dialler = is_dialler(session) ? session.own_greeting : session.peer_greeting;
    const wire::Greeting& acceptor = is_dialler(session) ? session.peer_greeting : session.own_greeting;
    return {dialler.nonce, kind == wire::Kind::hello ? wire::Nonce() : acceptor.nonce, session.hello_names};
}

wire::Mac sign(const Session& session, wire::Kind kind) noexcept {
    return session.key.sign(kind, transcript_of(session, kind));
}

bool verify(const Session& session, wire::Kind kind, Bytes mac) noexcept {
    return session.key.verify(mac, kind, transcript_of(session, kind));
}

void assign_ids(Session& session) noexcept {
    uint64_t id = 0;
    std::memcpy(&id, transcript_of(session, wire::Kind::hello).dialler_nonce.data(), sizeof id);
    session.sending_id = id ^ (is_dialler(session) ? 0 : 1);
    session.receiving_id = session.sending_id ^ 1;
}

} // namespace

void Connector::send(Session& session, std::initializer_list<Bytes> parts) noexcept {
    size_t size = 0;
    for (const Bytes part : parts)
        size += part.size();
    Link& link = *session.link;
    std::byte* out = link.reserve(size);
    if (!out)
        return engine_.fail(session, FI_ECONNRESET, "the link took no frame during its handshake");
    for (const Bytes part : parts)
        out = std::ranges::copy(part, out).out;
    link.commit(size);
    link.push(Urgency::now);
}

void Connector::greet(Session& session, wire::Kind kind) noexcept {
    wire::Greeting& greeting = session.own_greeting;
    greeting.header = {kind, key_.empty() ? uint8_t{0} : uint8_t{wire::has_key}};
    greeting.version = wire::version;
    greeting.incarnation = incarnation_;
    if (kind != wire::Kind::hello && kind != wire::Kind::welcome)
        return send(session, {bytes_of(greeting)});
    const Credit loan = engine_.flow().lend(session);
    greeting.bytes = loan.bytes;
    greeting.messages = loan.messages;
    const wire::Mac mac = session.key ? sign(session, kind) : wire::Mac();
    send(session, {bytes_of(greeting), kind == wire::Kind::hello ? std::as_bytes(std::span(session.hello_names)) : Bytes(),
                   session.key ? bytes_of(mac) : Bytes()});
}

void Connector::turn_away(Session& session, wire::Refusal reason) noexcept {
    send(session, {bytes_of(wire::Control{{wire::Kind::refusal}, static_cast<uint64_t>(reason), 0})});
    engine_.fail(session, error_of(reason), describe(reason));
}

void Connector::prepare_hello(Session& session, const Name& dialled) const {
    const Addressing& addressing = engine_.addressing();
    const Name& own = engine_.name();
    session.key = LinkKey(key_, addressing.secret_of(dialled));
    session.alias = alias_of(own, addressing.secret_of(own).size());
    session.own_greeting.dialler_size = static_cast<uint16_t>(own.size());
    session.own_greeting.dialled_size = static_cast<uint16_t>(dialled.size() - addressing.secret_of(dialled).size());
    session.hello_names = own + dialled.substr(0, session.own_greeting.dialled_size);
    session.key.mask(std::span(session.hello_names).first(own.size()).last(addressing.secret_of(own).size()),
                     session.own_greeting.nonce);
    assign_ids(session);
}

void Connector::on_connected(Session& session) noexcept {
    if (session.state != Session::State::connecting || session.error != 0)
        return;
    session.state = Session::State::greeting;
    greet(session, wire::Kind::hello);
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
    const size_t names_size = size_t{hello.dialler_size} + hello.dialled_size;
    if (names_size > std::min(frame.size(), 2 * limits::name_size))
        return engine_.violation(session, "it gave a malformed name");
    const Addressing& addressing = engine_.addressing();
    session.hello_names.assign(reinterpret_cast<const char*>(frame.data()), names_size);
    Name& claimed = session.claimed_name = addressing.parse(session.hello_names.data(), hello.dialler_size).name;
    if (claimed.empty())
        return engine_.violation(session, "it gave a malformed name");
    session.key = LinkKey(key_, addressing.secret_of(engine_.name()));
    if (const std::optional<wire::Refusal> refusal = check_hello(session, frame.subspan(names_size)))
        return turn_away(session, *refusal);
    session.key.mask(std::span(claimed).last(addressing.secret_of(claimed).size()), hello.nonce);
    session.alias = alias_of(std::string_view(session.hello_names).substr(hello.dialler_size), 0);
    if (session.key)
        challenge(session);
    else
        admit(session, engine_.peers().named(claimed));
}

// The dialler proves itself first, so a stranger gets nothing with which to guess the key.
std::optional<wire::Refusal> Connector::check_hello(const Session& session, Bytes mac) const {
    const wire::Greeting& hello = session.peer_greeting;
    const bool has_secret = !engine_.addressing().secret_of(engine_.name()).empty();
    if (((hello.header.flags & wire::has_key) != 0) == key_.empty())
        return wire::Refusal::key;
    if (session.key ? !verify(session, wire::Kind::hello, mac) : !mac.empty())
        return key_.empty() ? wire::Refusal::name : has_secret ? wire::Refusal::key_or_name : wire::Refusal::key;
    if (!session.key || has_secret)
        return {};
    // Every holder of the key would take this hello, so whoever was dialled by mistake could pass it on.
    const Name dialled = session.hello_names.substr(hello.dialler_size);
    if (dialled != engine_.name() && !session.link->came_in_by(dialled))
        return wire::Refusal::name;
    return {};
}

// A hello can be replayed, but only one copy at a time is heard, and that can't answer the challenge.
void Connector::challenge(Session& session) noexcept {
    for (Session& other : challenged_)
        if (other.peer_greeting.nonce == session.peer_greeting.nonce)
            return engine_.violation(session, "it repeated the hello of another link");
    forget_unproven(session);
    session.state = Session::State::challenging;
    challenged_.push_back(session);
    greet(session, wire::Kind::challenge);
}

void Connector::on_proof(Session& session, Bytes frame) {
    if (!verify(session, wire::Kind::proof, frame.subspan(sizeof(wire::Header))))
        return turn_away(session, wire::Refusal::key);
    admit(session, engine_.peers().named(session.claimed_name));
}

void Connector::on_answer(Session& session, wire::Kind kind, Bytes frame) noexcept {
    if (wire::Control refusal; kind == wire::Kind::refusal && take(frame, refusal)) {
        const auto reason = static_cast<wire::Refusal>(refusal.first);
        return engine_.fail(session, error_of(reason), describe(reason));
    }
    const bool challenge = kind == wire::Kind::challenge && session.key && !session.challenged;
    if ((!challenge && kind != wire::Kind::welcome && kind != wire::Kind::hold) ||
        !take(frame, session.peer_greeting) || session.peer_greeting.version != wire::version)
        return engine_.violation(session, "it did not follow Weft's handshake");
    if (challenge) {
        session.challenged = true;
        return send(session, {bytes_of(wire::Header{wire::Kind::proof}), bytes_of(sign(session, wire::Kind::proof))});
    }
    Peer& peer = *session.peer;
    if (kind == wire::Kind::hold) {
        session.held = true;
        return give_up_crossed_dial(peer);
    }
    if (session.key && !(session.challenged && verify(session, kind, frame)))
        return engine_.fail(session, FI_EACCES, describe(key_.empty() ? wire::Refusal::name : wire::Refusal::key));
    peer.dial = nullptr;
    bring_up(session);
    welcome_parked(peer);
}

void Connector::admit(Session& session, Peer& peer) noexcept {
    forget_unproven(session);
    assign_ids(session);
    session.peer = &peer;
    session.state = Session::State::parked;
    peer.sessions.push_back(session);
    if (!must_wait(session))
        return welcome_parked(peer);
    greet(session, wire::Kind::hold);
    if (Session* rival = rival_of(session))
        engine_.probe(*rival);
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
    if (!own || (!peer.primary && !peer.standby) || (own->state == Session::State::greeting && !(own->held && rival_of(*own))))
        return;
    own->link->say_goodbye();
    engine_.fail(*own, FI_ESHUTDOWN, "the peer dialled at the same time");
    peer.dial = nullptr;
}

void Connector::welcome(Session& session) noexcept {
    greet(session, wire::Kind::welcome);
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
    session.add_credit({session.peer_greeting.bytes, session.peer_greeting.messages});
    peer.dropped_dials = 0;
    peer.dial_error = 0;
    engine_.mark_busy(session);
    const Session* chosen = peer.primary ? peer.primary : peer.standby;
    if (chosen && chosen->peer_greeting.incarnation == session.peer_greeting.incarnation)
        return;
    // An old primary belongs to an endpoint that has given up the name. It is read until it ends.
    const Explanation text(peer, "it has been restarted");
    engine_.transmitter().fail_started_request(peer, {FI_ECONNRESET, text});
    peer.primary = nullptr;
    peer.standby = &session;
    review_standby(peer);
}

} // namespace weft
