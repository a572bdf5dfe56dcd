#include "prov/util/engine/link_events.hpp"

#include "prov/util/base/error.hpp"
#include "prov/util/engine/explanation.hpp"

namespace weft {
namespace {

constexpr const char* bad_early_frame = "it sent an early message, or confirmed one, without the key";

// Reads the rest of a frame's fixed part, whose header has been read and checked already.
template <class Fixed>
[[nodiscard]] bool take_after(const wire::Header& header, Bytes& frame, Fixed& fixed) noexcept {
    if (!take(frame, fixed))
        return false;
    std::memcpy(static_cast<void*>(&fixed), &header, sizeof header);
    return true;
}

// A peer may take an early message, confirm it and close before the handshake has ended. The link then takes no
// answer, but that confirmation must still be read, or a send that has arrived would fail.
bool could_not_write(const Handshake* handshake) noexcept {
    return handshake && handshake->error() == FI_ECONNRESET;
}

} // namespace

bool LinkEvents::is_ending(const Link& link) noexcept {
    return link.channel_ ? link.channel_->has_failed() : link.handshake_->error() != 0;
}

void LinkEvents::on_connected(Link& link) const noexcept {
    if (link.handshake_)
        parts_.connector.on_connected(*link.handshake_);
}

bool LinkEvents::on_frame(Link& link, Bytes frame) const noexcept {
    if (link.channel_ && !link.channel_->sending.departing.empty())
        parts_.transmitter.complete_departed(*link.channel_);
    if (try_message(link, frame))
        return true;
    if (is_ending(link) && !could_not_write(link.handshake_))
        return false;
    try {
        wire::Header header{};
        if (Bytes rest = frame; !take(rest, header))
            on_down(link, FI_ECONNABORTED, "it sent a frame with no header");
        else if (link.channel_)
            dispatch(*link.channel_, header, frame);
        else
            dispatch(*link.handshake_, header, frame);
    } catch (const std::exception&) {
        log_exception(provider(), FI_LOG_EP_DATA);
        return false;
    }
    if (link.channel_)
        link.channel_->update_readiness();
    return !is_ending(link) || could_not_write(link.handshake_);
}

void LinkEvents::dispatch(Handshake& handshake, wire::Header header, Bytes frame) const {
    if (handshake.error() != 0 && header.kind != wire::Kind::early_ack)
        return;
    bool sound = true;
    if (header.kind == wire::Kind::early_message) {
        sound = parts_.early.on_message(handshake, frame);
    } else if (wire::Control ack; header.kind == wire::Kind::early_ack) {
        sound = handshake.peer && take(frame, ack) && parts_.early.on_ack(*handshake.peer, handshake.early, ack);
    } else {
        parts_.connector.on_frame(handshake, header.kind, frame);
    }
    if (!sound)
        handshake.fail(FI_ECONNABORTED, bad_early_frame);
}

void LinkEvents::dispatch(Channel& channel, wire::Header header, Bytes frame) const {
    if (header.kind == wire::Kind::reply)
        return parts_.transmitter.on_reply(channel, frame.subspan(sizeof header));
    if (header.kind < wire::Kind::reply)
        return dispatch_request(channel, header, frame);
    if (header.kind == wire::Kind::early_message) {
        if (!parts_.early.on_message(channel, frame))
            parts_.scheduler.violation(channel, bad_early_frame);
    } else if (wire::Control control; take_after(header, frame, control)) {
        dispatch_control(channel, control);
    } else {
        parts_.scheduler.violation(channel, "it sent a short control frame");
    }
}

void LinkEvents::dispatch_request(Channel& channel, wire::Header header, Bytes frame) const {
    if (header.context > wire::collective_context || channel.mid_request())
        return parts_.scheduler.violation(channel, "it sent a request out of place");
    const wire::Kind kind = header.kind;
    if (kind >= wire::Kind::message && kind <= wire::Kind::rts && (header.flags & wire::repeated) == 0)
        parts_.transmitter.on_piggybacked_ack(channel, header.extra);
    if (wire::Message message; kind == wire::Kind::message && take_after(header, frame, message))
        return parts_.receiver.on_message(channel, message, frame);
    if (wire::Access access; kind == wire::Kind::write && take_after(header, frame, access))
        return parts_.target.on_write(channel, access, frame);
    if (wire::Access access; kind == wire::Kind::read && take_after(header, frame, access))
        return parts_.target.on_read(channel, access, frame);
    if (wire::Atomic atomic; kind == wire::Kind::atomic && take_after(header, frame, atomic))
        return parts_.target.on_atomic(channel, atomic, frame);
    if ((kind == wire::Kind::long_message || kind == wire::Kind::rts) && channel.link->remote_memory &&
        (!channel.sending.by_rts_id.empty() || !channel.peer->requests.empty()))
        channel.link->remote_memory->note_two_way_traffic();
    if (wire::LongMessage message; kind == wire::Kind::long_message && take_after(header, frame, message))
        return parts_.receiver.on_long_message(channel, message);
    if (wire::Rts rts; kind == wire::Kind::rts && take_after(header, frame, rts))
        return parts_.receiver.on_rts(channel, rts, frame);
    parts_.scheduler.violation(channel, "it sent a malformed request");
}

void LinkEvents::dispatch_control(Channel& channel, const wire::Control& control) const noexcept {
    switch (control.header.kind) {
    case wire::Kind::abort:
        return on_abort(channel, control);
    case wire::Kind::cts:
        return parts_.transmitter.on_cts(channel, control.first, control.second);
    case wire::Kind::fin:
        return parts_.transmitter.on_fin(channel, control.first);
    case wire::Kind::reject:
        return parts_.transmitter.on_rejected(channel, static_cast<uint32_t>(control.first),
                                              checked_error(control.second));
    case wire::Kind::credit:
        channel.sending.add_credit({control.first, control.second});
        return parts_.scheduler.resume_requests(channel);
    case wire::Kind::stall:
        return parts_.flow.on_stall(channel, {control.first, control.second});
    case wire::Kind::delivery_query:
        return parts_.delivery_check.on_query(channel, control);
    case wire::Kind::delivery_answer:
        parts_.delivery_check.on_answer(channel, control);
        return parts_.selector.review(*channel.peer);
    case wire::Kind::release:
        return parts_.link_release.on_release(channel);
    case wire::Kind::keep:
        parts_.link_release.on_keep(channel);
        return parts_.selector.review(*channel.peer);
    case wire::Kind::released:
        return parts_.link_release.on_released(channel);
    case wire::Kind::export_request:
        return parts_.ipc.on_export_request(channel, control.first, control.second);
    case wire::Kind::exported:
        return parts_.receiver.payloads().on_exported(channel, control.first != 0);
    case wire::Kind::early_ack:
        if (!parts_.early.on_ack(*channel.peer, channel.early, control))
            parts_.scheduler.violation(channel, bad_early_frame);
        return;
    default:
        return parts_.scheduler.violation(channel, "it sent a frame of an unknown kind");
    }
}

void LinkEvents::on_abort(Channel& channel, const wire::Control& control) const noexcept {
    const auto stream = static_cast<wire::Stream>(std::min(control.second, static_cast<uint64_t>(wire::Stream::reply)));
    parts_.stager.finish();
    if (stream == wire::Stream::reply)
        parts_.transmitter.on_reply_aborted(channel, checked_error(control.first));
    else if (stream == wire::Stream::request && channel.serving.write.active())
        Target::on_aborted(channel);
    else
        parts_.receiver.payloads().on_aborted(channel, stream, control.first == FI_EIO);
}

MutableBytes LinkEvents::rx_buffer(Link& link, wire::Stream stream) const noexcept {
    Channel* channel = link.channel_;
    if (!channel || channel->has_failed())
        return {};
    if (stream == wire::Stream::reply)
        return parts_.transmitter.reply_buffer(*channel);
    const bool writing = stream == wire::Stream::request && channel->serving.write.active();
    return writing ? parts_.target.rx_buffer(*channel) : parts_.receiver.payloads().rx_buffer(*channel, stream);
}

bool LinkEvents::on_bulk(Link& link, wire::Stream stream, Bytes bytes) const noexcept {
    if (!link.channel_)
        on_down(link, FI_ECONNABORTED, "it sent data before its handshake had ended");
    if (is_ending(link))
        return false;
    Channel& channel = *link.channel_;
    if (stream == wire::Stream::reply)
        parts_.transmitter.on_reply(channel, bytes);
    else if (stream == wire::Stream::request && channel.serving.write.active())
        parts_.target.on_bulk(channel, bytes);
    else
        parts_.receiver.payloads().on_bulk(channel, stream, bytes);
    channel.update_readiness();
    return !channel.has_failed();
}

void LinkEvents::on_acknowledged(Link& link, uint32_t count) const noexcept {
    if (link.channel_ && !link.channel_->has_failed())
        parts_.transmitter.on_acknowledged(*link.channel_, count);
}

void LinkEvents::on_withdrawn(Link& link) noexcept {
    if (Channel* channel = link.channel_) {
        Target::on_aborted(*channel);
        channel->update_readiness();
    }
}

void LinkEvents::on_fetched(Link& link, bool succeeded) const noexcept {
    parts_.receiver.payloads().on_fetched(*link.channel_, succeeded);
}

LinkEvents::Grantable LinkEvents::find_region(const Link& link, uint64_t key) const noexcept {
    const Region* region = link.channel_ ? parts_.regions.find(key) : nullptr;
    return {region, region && parts_.target.counts(*region)};
}

void LinkEvents::on_down(Link& link, int error, const char* cause) const noexcept {
    if (link.channel_)
        return parts_.scheduler.fail(*link.channel_, error, cause);
    // The goodbye may come after a write has failed. The peer is not lost then.
    if (Peer* peer = link.handshake_->peer; peer && error == FI_ESHUTDOWN && could_not_write(link.handshake_))
        peer->met_early = false;
    link.handshake_->fail(error, cause);
}

void LinkEvents::on_unreachable(Link& link, int error, const char* cause) const noexcept {
    if (link.channel_)
        parts_.closer.on_unreachable(*link.channel_, error, cause);
    else
        link.handshake_->fail(error, cause);
}

void LinkEvents::on_reachable(Link& link) const noexcept {
    if (link.channel_)
        parts_.closer.on_reachable(*link.channel_);
}

} // namespace weft
