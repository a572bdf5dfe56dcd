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

// The link that the dialler of `channel` has lost, or didn't yet know of when it dialled.
Channel* rival_of(const Channel& channel) noexcept {
    for (Channel& other : channel.peer->channels)
        if (other.state == Channel::State::up && other.alias == channel.alias &&
            other.peer_greeting.incarnation == channel.peer_greeting.incarnation)
            return &other;
    return nullptr;
}

bool is_dialler(const Channel& channel) noexcept {
    return channel.state == Channel::State::connecting || channel.state == Channel::State::greeting;
}

Transcript transcript_of(const Channel& channel, wire::Kind kind) noexcept {
    const wire::Greeting& dialler = is_dialler(channel) ? channel.own_greeting : channel.peer_greeting;
    const wire::Greeting& acceptor = is_dialler(channel) ? channel.peer_greeting : channel.own_greeting;
    return {dialler.nonce, kind == wire::Kind::hello ? wire::Nonce() : acceptor.nonce, channel.hello_names};
}

wire::Mac sign(const Channel& channel, wire::Kind kind) noexcept {
    return channel.key.sign(kind, transcript_of(channel, kind));
}

bool verify(const Channel& channel, wire::Kind kind, Bytes mac) noexcept {
    return channel.key.verify(mac, kind, transcript_of(channel, kind));
}

void assign_ids(Channel& channel) noexcept {
    uint64_t id = 0;
    std::memcpy(&id, transcript_of(channel, wire::Kind::hello).dialler_nonce.data(), sizeof id);
    channel.sending_id = id ^ (is_dialler(channel) ? 0 : 1);
    channel.receiving_id = channel.sending_id ^ 1;
}

} // namespace

void Connector::send(Channel& channel, std::initializer_list<Bytes> parts) noexcept {
    size_t size = 0;
    for (const Bytes part : parts)
        size += part.size();
    Link& link = *channel.link;
    std::byte* out = link.reserve(size);
    if (!out)
        return engine_.fail(channel, FI_ECONNRESET, "the link took no frame during its handshake");
    for (const Bytes part : parts)
        out = std::ranges::copy(part, out).out;
    link.commit(size);
    link.push(Urgency::now);
}

void Connector::greet(Channel& channel, wire::Kind kind) noexcept {
    wire::Greeting& greeting = channel.own_greeting;
    greeting.header = {kind, key_.empty() ? uint8_t{0} : uint8_t{wire::has_key}};
    greeting.version = wire::version;
    greeting.incarnation = incarnation_;
    if (kind != wire::Kind::hello && kind != wire::Kind::welcome)
        return send(channel, {bytes_of(greeting)});
    const Credit loan = engine_.flow().lend(channel);
    greeting.bytes = loan.bytes;
    greeting.messages = loan.messages;
    const wire::Mac mac = channel.key ? sign(channel, kind) : wire::Mac();
    send(channel, {bytes_of(greeting), kind == wire::Kind::hello ? std::as_bytes(std::span(channel.hello_names)) : Bytes(),
                   channel.key ? bytes_of(mac) : Bytes()});
}

void Connector::turn_away(Channel& channel, wire::Refusal reason) noexcept {
    send(channel, {bytes_of(wire::Control{{wire::Kind::refusal}, static_cast<uint64_t>(reason), 0})});
    engine_.fail(channel, error_of(reason), describe(reason));
}

void Connector::prepare_hello(Channel& channel, const Name& dialled) const {
    const Addressing& addressing = engine_.addressing();
    const Name& own = engine_.name();
    channel.key = LinkKey(key_, addressing.secret_of(dialled));
    channel.alias = alias_of(own, addressing.secret_of(own).size());
    channel.own_greeting.dialler_size = static_cast<uint16_t>(own.size());
    channel.own_greeting.dialled_size = static_cast<uint16_t>(dialled.size() - addressing.secret_of(dialled).size());
    channel.hello_names = own + dialled.substr(0, channel.own_greeting.dialled_size);
    channel.key.mask(std::span(channel.hello_names).first(own.size()).last(addressing.secret_of(own).size()),
                     channel.own_greeting.nonce);
    assign_ids(channel);
}

void Connector::on_connected(Channel& channel) noexcept {
    if (channel.state != Channel::State::connecting || channel.error != 0)
        return;
    channel.state = Channel::State::greeting;
    greet(channel, wire::Kind::hello);
}

void Connector::on_frame(Channel& channel, wire::Kind kind, Bytes frame) {
    expect_links();
    if (channel.state == Channel::State::listening && kind == wire::Kind::hello)
        on_hello(channel, frame);
    else if (channel.state == Channel::State::challenging && kind == wire::Kind::proof)
        on_proof(channel, frame);
    else if (channel.state == Channel::State::greeting)
        on_answer(channel, kind, frame);
    else
        engine_.violation(channel, "it did not follow Weft's handshake");
}

void Connector::on_hello(Channel& channel, Bytes frame) {
    wire::Greeting& hello = channel.peer_greeting;
    if (!take(frame, hello) || hello.version != wire::version)
        return turn_away(channel, wire::Refusal::version);
    const size_t names_size = size_t{hello.dialler_size} + hello.dialled_size;
    if (names_size > std::min(frame.size(), 2 * limits::name_size))
        return engine_.violation(channel, "it gave a malformed name");
    const Addressing& addressing = engine_.addressing();
    channel.hello_names.assign(reinterpret_cast<const char*>(frame.data()), names_size);
    Name& claimed = channel.claimed_name = addressing.parse(channel.hello_names.data(), hello.dialler_size).name;
    if (claimed.empty())
        return engine_.violation(channel, "it gave a malformed name");
    channel.key = LinkKey(key_, addressing.secret_of(engine_.name()));
    if (const std::optional<wire::Refusal> refusal = check_hello(channel, frame.subspan(names_size)))
        return turn_away(channel, *refusal);
    channel.key.mask(std::span(claimed).last(addressing.secret_of(claimed).size()), hello.nonce);
    channel.alias = alias_of(std::string_view(channel.hello_names).substr(hello.dialler_size), 0);
    if (channel.key)
        challenge(channel);
    else
        admit(channel, engine_.peers().named(claimed));
}

// The dialler proves itself first, so a stranger gets nothing with which to guess the key.
std::optional<wire::Refusal> Connector::check_hello(const Channel& channel, Bytes mac) const {
    const wire::Greeting& hello = channel.peer_greeting;
    const bool has_secret = !engine_.addressing().secret_of(engine_.name()).empty();
    if (((hello.header.flags & wire::has_key) != 0) == key_.empty())
        return wire::Refusal::key;
    if (channel.key ? !verify(channel, wire::Kind::hello, mac) : !mac.empty())
        return key_.empty() ? wire::Refusal::name : has_secret ? wire::Refusal::key_or_name : wire::Refusal::key;
    if (!channel.key || has_secret)
        return {};
    // Every holder of the key would take this hello, so whoever was dialled by mistake could pass it on.
    const Name dialled = channel.hello_names.substr(hello.dialler_size);
    if (dialled != engine_.name() && !channel.link->came_in_by(dialled))
        return wire::Refusal::name;
    return {};
}

// A hello can be replayed, but only one copy at a time is heard, and that can't answer the challenge.
void Connector::challenge(Channel& channel) noexcept {
    for (Channel& other : challenged_)
        if (other.peer_greeting.nonce == channel.peer_greeting.nonce)
            return engine_.violation(channel, "it repeated the hello of another link");
    forget_unproven(channel);
    channel.state = Channel::State::challenging;
    challenged_.push_back(channel);
    greet(channel, wire::Kind::challenge);
}

void Connector::on_proof(Channel& channel, Bytes frame) {
    if (!verify(channel, wire::Kind::proof, frame.subspan(sizeof(wire::Header))))
        return turn_away(channel, wire::Refusal::key);
    admit(channel, engine_.peers().named(channel.claimed_name));
}

void Connector::on_answer(Channel& channel, wire::Kind kind, Bytes frame) noexcept {
    if (wire::Control refusal; kind == wire::Kind::refusal && take(frame, refusal)) {
        const auto reason = static_cast<wire::Refusal>(refusal.first);
        return engine_.fail(channel, error_of(reason), describe(reason));
    }
    const bool challenge = kind == wire::Kind::challenge && channel.key && !channel.challenged;
    if ((!challenge && kind != wire::Kind::welcome && kind != wire::Kind::hold) ||
        !take(frame, channel.peer_greeting) || channel.peer_greeting.version != wire::version)
        return engine_.violation(channel, "it did not follow Weft's handshake");
    if (challenge) {
        channel.challenged = true;
        return send(channel, {bytes_of(wire::Header{wire::Kind::proof}), bytes_of(sign(channel, wire::Kind::proof))});
    }
    Peer& peer = *channel.peer;
    if (kind == wire::Kind::hold) {
        channel.held = true;
        return give_up_crossed_dial(peer);
    }
    if (channel.key && !(channel.challenged && verify(channel, kind, frame)))
        return engine_.fail(channel, FI_EACCES, describe(key_.empty() ? wire::Refusal::name : wire::Refusal::key));
    peer.dial = nullptr;
    bring_up(channel);
    welcome_parked(peer);
}

void Connector::admit(Channel& channel, Peer& peer) noexcept {
    forget_unproven(channel);
    assign_ids(channel);
    channel.peer = &peer;
    channel.state = Channel::State::parked;
    peer.channels.push_back(channel);
    if (!must_wait(channel))
        return welcome_parked(peer);
    greet(channel, wire::Kind::hold);
    if (Channel* rival = rival_of(channel))
        engine_.probe(*rival);
}

// If both sides have dialled, the link of the higher incarnation wins. Its owner parks the other, in case its own never
// gets through. A link that replaces another waits until that has been read to its end, so that nothing overtakes.
bool Connector::must_wait(const Channel& channel) const noexcept {
    const Channel* own = channel.peer->dial;
    return (own && own->state == Channel::State::greeting && incarnation_ > channel.peer_greeting.incarnation) ||
           rival_of(channel);
}

// Until the winner has said that it holds our dial, that may have reached another endpoint of the same name, whose
// welcome and messages are on their way.
void Connector::give_up_crossed_dial(Peer& peer) noexcept {
    Channel* own = peer.dial;
    if (!own || (!peer.primary && !peer.standby) || (own->state == Channel::State::greeting && !(own->held && rival_of(*own))))
        return;
    own->link->say_goodbye();
    engine_.fail(*own, FI_ESHUTDOWN, "the peer dialled at the same time");
    peer.dial = nullptr;
}

void Connector::welcome(Channel& channel) noexcept {
    greet(channel, wire::Kind::welcome);
    if (channel.error == 0)
        bring_up(channel);
}

void Connector::welcome_parked(Peer& peer) noexcept {
    for (Channel& channel : peer.channels)
        if (channel.state == Channel::State::parked && channel.error == 0 && !must_wait(channel))
            welcome(channel);
    give_up_crossed_dial(peer);
}

void Connector::bring_up(Channel& channel) noexcept {
    Peer& peer = *channel.peer;
    channel.state = Channel::State::up;
    channel.update_readiness();
    channel.add_credit({channel.peer_greeting.bytes, channel.peer_greeting.messages});
    peer.dropped_dials = 0;
    peer.dial_error = 0;
    engine_.mark_busy(channel);
    const Channel* chosen = peer.primary ? peer.primary : peer.standby;
    if (chosen && chosen->peer_greeting.incarnation == channel.peer_greeting.incarnation)
        return;
    // An old primary belongs to an endpoint that has given up the name. It is read until it ends.
    const Explanation text(peer, "it has been restarted");
    engine_.transmitter().fail_started_request(peer, {FI_ECONNRESET, text});
    peer.primary = nullptr;
    peer.standby = &channel;
    review_standby(peer);
}

} // namespace weft
