#include "prov/util/engine/early_messages.hpp"

#include "prov/util/engine/explanation.hpp"

namespace weft {
namespace {

constexpr size_t max_payload = 8 << 10;
// What one link carries. Each message counts as at least `least_cost`, which bounds their number too.
constexpr size_t max_bytes = 64 << 10;
constexpr size_t least_cost = 1 << 10;

using Plain = std::array<std::byte, sizeof(wire::Message) + max_payload>;
using Sealed = std::array<std::byte, sizeof(Plain) + LinkKey::seal_overhead>;

static_assert(sizeof(wire::Header) + sizeof(Sealed) <= wire::max_frame);

bool may_go_early(const Operation& operation) noexcept {
    return operation.header.kind == wire::Kind::message && operation.size <= max_payload && !operation.local.on_gpu() &&
           operation.header.context != wire::collective_context &&
           (operation.flags & (FI_FENCE | FI_MATCH_COMPLETE)) == 0;
}

bool takes_early_frames(const Handshake& handshake) noexcept {
    return handshake.error() == 0 && handshake.state() != Handshake::State::connecting &&
           handshake.link().traits.takes_early_messages;
}

// Without the confirmation the message is merely sent again.
void send_ack(Handshake& handshake, const wire::Control& ack) noexcept {
    if (takes_early_frames(handshake) && send_control(handshake.link(), ack))
        handshake.link().push(Urgency::now);
}

wire::Control relayed(wire::Control ack) noexcept {
    ack.header.flags = wire::repeated;
    return ack;
}

} // namespace

void EarlyMessages::relay_acks(Handshake& dial) noexcept {
    for (const Handshake& other : dial.peer->handshakes)
        if (other.last_early_ack)
            send_ack(dial, relayed(*other.last_early_ack));
}

// They come first on any list.
bool EarlyMessages::are_outstanding(Peer& peer) noexcept {
    const auto has_one = [](const List<Operation>* list) { return !list->empty() && list->front().early_number != 0; };
    return has_one(&peer.requests) || (peer.chosen() && std::ranges::any_of(peer.chosen()->sending.lists(), has_one));
}

void EarlyMessages::send(Handshake& handshake) noexcept {
    Peer& peer = *handshake.peer;
    Link& link = handshake.link();
    // Nothing may overtake what an earlier channel has carried.
    if (!takes_early_frames(handshake) || peer.unconfirmed || !peer.channels.empty() || last_number_ == UINT32_MAX)
        return;
    const uint32_t before = handshake.last_early_number;
    for (Operation& operation : peer.requests) {
        if (operation.early_number != 0 && operation.early_number <= handshake.last_early_number)
            continue;
        const size_t cost = std::max<size_t>(operation.size, least_cost);
        if (!may_go_early(operation) || operation.early_receiver != 0 || handshake.early_bytes + cost > max_bytes)
            break;
        const uint32_t number = operation.early_number != 0 ? operation.early_number : last_number_ + 1;
        Plain plain; // NOLINT(*-member-init)
        const Bytes message(plain.data(), operation.local.gather(wire::put_message(plain.data(), operation.header,
                                                                                   operation.tag, operation.data)));
        if (!send_frame(link, sizeof(wire::Header) + message.size() + LinkKey::seal_overhead, [&](std::byte* out) {
                out = put(out, wire::Header{.kind = wire::Kind::early_message, .extra = number});
                handshake.early.key.seal(out, message, handshake.early.sending, number);
            }))
            break;
        handshake.last_early_number = operation.early_number = number;
        last_number_ = std::max(last_number_, number);
        handshake.early_bytes += cost;
    }
    if (handshake.last_early_number != before)
        link.push(Urgency::now);
}

void EarlyMessages::on_handshake_ended(const Handshake& handshake) noexcept {
    for (Operation& operation : handshake.peer->requests) {
        if (operation.early_number == 0 || operation.early_number > handshake.last_early_number)
            break;
        operation.early_receiver = handshake.peer_incarnation();
    }
}

void EarlyMessages::check_lost(Peer& peer, int error, const char* cause) noexcept {
    if (!peer.handshakes.empty() || !std::exchange(peer.met_early, false) || error == FI_ESHUTDOWN)
        return;
    const Explanation text(peer, cause);
    receiver_.on_peer_lost(peer, {error, text});
}

bool EarlyMessages::receive(Peer& peer, uint64_t sender_id, EarlyKeys& keys, Bytes frame,
                            std::optional<wire::Control>& ack) {
    wire::Header header{};
    if (!take(frame, header) || frame.size() < LinkKey::seal_overhead || frame.size() > sizeof(Sealed))
        return false;
    if (!keys.open)
        return true;
    // The frame may be in memory that the peer can still write.
    Sealed buffer; // NOLINT(*-member-init)
    std::ranges::copy(frame, buffer.begin());
    Bytes plain = Bytes(buffer).first(frame.size() - LinkKey::seal_overhead);
    wire::Message message{};
    if (!keys.key.open(MutableBytes(buffer).first(frame.size()), keys.receiving, header.extra) ||
        !take(plain, message) || message.header.context >= wire::collective_context)
        return false;
    keys.open = receiver_.on_early_message(peer, sender_id, header.extra, message, plain);
    peer.met_early |= keys.open && peer.channels.empty();
    if (keys.open)
        ack = {{wire::Kind::early_ack}, header.extra, keys.key.tag(keys.receiving, header.extra)};
    return true;
}

bool EarlyMessages::on_message(Handshake& handshake, Bytes frame) {
    if (!handshake.peer)
        return false;
    std::optional<wire::Control> ack;
    if (!receive(*handshake.peer, handshake.peer_incarnation() ^ handshake.alias(), handshake.early, frame, ack))
        return false;
    if (!ack)
        return true;
    handshake.last_early_ack = ack;
    send_ack(handshake, *ack);
    // After crossed dials, the answer may take one of these links.
    if (Handshake* dial = handshake.peer->dial; dial && dial != &handshake)
        send_ack(*dial, relayed(*ack));
    for (Channel& channel : handshake.peer->channels)
        queue_ack(channel, relayed(*ack));
    return true;
}

bool EarlyMessages::on_message(Channel& channel, Bytes frame) {
    std::optional<wire::Control> ack;
    if (!receive(*channel.peer, channel.sender_id(), channel.early, frame, ack))
        return false;
    if (ack)
        queue_ack(channel, *ack);
    return true;
}

void EarlyMessages::queue_ack(Channel& channel, const wire::Control& ack) noexcept {
    if (channel.controls.queue.size() < max_bytes / least_cost)
        scheduler_.control(channel, ack);
}

bool EarlyMessages::on_ack(Peer& peer, const EarlyKeys& keys, const wire::Control& ack) noexcept {
    const auto number = static_cast<uint32_t>(ack.first);
    // One that is relayed has the tag of this side's dial, which may have ended since.
    const bool is_relayed = (ack.header.flags & wire::repeated) != 0;
    const EarlyKeys& own = is_relayed && peer.dial ? peer.dial->early : keys;
    if (ack.second != own.key.tag(own.sending, number))
        return is_relayed;
    peer.met_early |= peer.channels.empty();
    transmitter_.on_early_ack(peer, number);
    return true;
}

} // namespace weft
