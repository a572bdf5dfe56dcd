// The fast path of sends, small writes and atomics: one frame, written straight to the link with no Request. It is
// compiled into each call of the API, for each kind of link. With `Link` itself as the kind it serves any, by virtual
// calls.
#pragma once

#include "prov/util/engine/transmitter.hpp"

namespace weft {

template <class LinkType>
[[gnu::always_inline]] inline bool is_ready(const Peer& peer) noexcept {
    if constexpr (std::same_as<LinkType, Link>)
        return peer.ready_link != nullptr;
    else
        return peer.ready_link == &LinkType::link_traits;
}

[[gnu::always_inline]] inline wire::Header message_header(const Channel& channel, uint8_t flags,
                                                          uint8_t context) noexcept {
    return {wire::Kind::message, flags, context, 0, channel.controls.acks_sent};
}

// The case that takes no call and leaves nothing to wait for; the caller reports it. Between distant cores each store
// here, pushes of registers included, costs 4 ns per message.
template <SlottedLink LinkType>
[[gnu::always_inline]] inline bool send_tiny(Peer& peer, const SimpleSend& send) noexcept {
    static_assert(tiny_size <= wire::free_payload && LinkType::link_traits.commit_delivers);
    if (!is_ready<LinkType>(peer) || wants_ack(send.flags, LinkType::link_traits))
        return false;
    Channel& channel = *peer.primary;
    auto& link = static_cast<LinkType&>(*channel.link);
    if (channel.sending.credit.messages == 0 || !link.has_free_slot())
        return false;
    channel.sending.credit.spend_tiny(send.size);
    link.send_in_slot(
        sizeof(wire::Message) + send.size, [&](std::byte * out) __attribute__((always_inline)) {
            const wire::Header header = message_header(channel, wire_flags(send.flags), send.to.context);
            copy_tiny(wire::put_message(out, header, send.tag, send.data), send.buffer, send.size);
        });
    return true;
}

// `remote` is for a write, of at most limits::inject_size bytes. Returns false, having done nothing, if anything is in
// the way.
template <class LinkType, wire::Kind Kind>
[[gnu::always_inline]] inline bool send_inline(Transmitter& transmitter, Peer& peer, TxContext& tx,
                                               const SimpleSend& send, const fi_rma_iov& remote = {}) noexcept {
    constexpr bool is_write = Kind == wire::Kind::write;
    if (!is_ready<LinkType>(peer))
        return false;
    const Link::Traits& traits = [&]() -> const Link::Traits& {
        if constexpr (std::same_as<LinkType, Link>)
            return *peer.ready_link;
        else
            return LinkType::link_traits;
    }();
    Channel& channel = *peer.primary;
    SendState& sending = channel.sending;
    auto& link = static_cast<LinkType&>(*channel.link);
    if (send.size > traits.inline_limit || (!is_write && !link.sends_whole(send.size)))
        return false;
    const bool has_data = (send.flags & FI_REMOTE_CQ_DATA) != 0;
    if (is_write ? traits.device_rma || sending.direct.spares_link ||
                       (has_data && !sending.credit.covers(wire::cq_data_cost, true))
                 : !sending.credit.covers(send.size, (send.flags & FI_INJECT) != 0))
        return false;

    const bool acknowledged = is_write || wants_ack(send.flags, traits);
    const bool watched = (send.flags & FI_COMPLETION) != 0 || tx.sends;
    const bool tracked = acknowledged || (watched && !traits.commit_delivers);
    if (tracked && (!transmitter.has_spare() || sending.unacknowledged_count >= wire::max_unacknowledged))
        return false;

    const auto flags = static_cast<uint8_t>(wire_flags(send.flags) | (acknowledged ? wire::wants_ack : 0));
    constexpr size_t fixed_size = is_write ? sizeof(wire::Access) + sizeof remote : sizeof(wire::Message);
    if (!send_frame(
            link, fixed_size + send.size, [&](std::byte * out) __attribute__((always_inline)) {
                if constexpr (is_write)
                    out = wire::RmaIov::put_segment(
                        wire::put_access(out, {Kind, flags, send.to.context, 1}, send.data, send.size), remote);
                else
                    out = wire::put_message(out, message_header(channel, flags, send.to.context), send.tag, send.data);
                copy_bytes(out, send.buffer, send.size);
            }))
        return false;
    if (tracked && !acknowledged)
        link.watch_departure();
    link.push(urgency_of(send.flags));
    if constexpr (is_write) {
        sending.count_access(send.size, has_data);
        if (has_data)
            sending.spend_uncounted(wire::cq_data_cost);
    } else {
        sending.credit.spend(send.size);
        sending.message_bytes += send.size;
    }

    if (tracked)
        transmitter.track(channel, tx, acknowledged, send.flags, send.context, send.size);
    else if (watched)
        tx.report(send.flags, send.context, send.size, nullptr);
    return true;
}

// Returns false, having done nothing, if anything is in the way.
inline bool send_atomic_inline(Transmitter& transmitter, Peer& peer, TxContext& tx,
                               const SimpleAtomic& atomic) noexcept {
    if (!is_ready<Link>(peer) || peer.ready_link->device_rma || !transmitter.has_spare())
        return false;
    Channel& channel = *peer.primary;
    SendState& sending = channel.sending;
    const bool fetches = atomic.results != nullptr;
    if (sending.direct.spares_link || sending.unacknowledged_count >= wire::max_unacknowledged ||
        (fetches && sending.awaiting_reply_count == wire::max_reads))
        return false;
    const size_t operand_size = atomic.operands ? atomic.size : 0;
    const size_t compare_size = atomic.compare ? atomic.size : 0;
    const auto flags = static_cast<uint8_t>(fetches ? 0 : wire::wants_ack);
    const wire::Header header{wire::Kind::atomic, flags, atomic.to.context, 1, atomic.code.on_wire(atomic.size)};
    if (!send_frame(*channel.link, sizeof(wire::Atomic) + sizeof atomic.remote + operand_size + compare_size,
                    [&](std::byte* out) {
                        out = wire::RmaIov::put_segment(wire::put_atomic(out, header, 0), atomic.remote);
                        copy_bytes(out, atomic.operands, operand_size);
                        copy_bytes(out + operand_size, atomic.compare, compare_size);
                    }))
        return false;
    channel.link->push(urgency_of(atomic.flags));
    sending.count_access(atomic.size, false);
    if (fetches)
        transmitter.track_fetch(channel, tx, atomic);
    else
        transmitter.track(channel, tx, true, atomic.flags, atomic.context, atomic.size);
    return true;
}

} // namespace weft
