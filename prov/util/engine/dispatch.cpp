// Where everything that a peer sends enters the engine. Each frame's fixed part is copied once, then checked.
#include "prov/util/engine/engine.hpp"

namespace weft {
namespace {

// Reads the rest of a frame's fixed part, whose header has been read and checked already.
template <class Fixed>
[[nodiscard]] bool take_after(const wire::Header& header, Bytes& frame, Fixed& fixed) noexcept {
    if (!take(frame, fixed))
        return false;
    std::memcpy(static_cast<void*>(&fixed), &header, sizeof header);
    return true;
}

} // namespace

bool Engine::on_frame(Link& link, Bytes frame) noexcept {
    Channel& channel = *link.channel;
    if (!channel.departing.empty())
        transmitter_.complete_departed(channel);
    if (try_message(link, frame))
        return true;
    try {
        wire::Header header;
        if (Bytes rest = frame; !take(rest, header))
            violation(channel, "it sent a frame with no header");
        if (channel.error == 0)
            dispatch(channel, header, frame);
    } catch (const std::exception&) {
        log_exception(provider_, FI_LOG_EP_DATA);
        return false;
    }
    channel.update_readiness();
    return channel.error == 0;
}

void Engine::dispatch(Channel& channel, wire::Header header, Bytes frame) {
    if (channel.state != Channel::State::up)
        return connector_.on_frame(channel, header.kind, frame);
    if (header.kind == wire::Kind::reply)
        return receiver_.on_bulk(channel, wire::Stream::reply, frame.subspan(sizeof header));
    if (header.kind < wire::Kind::reply)
        return dispatch_request(channel, header, frame);
    if (wire::Control control; take_after(header, frame, control))
        return dispatch_control(channel, control);
    violation(channel, "it sent a short control frame");
}

void Engine::dispatch_request(Channel& channel, wire::Header header, Bytes frame) {
    if (header.context > wire::collective_context || channel.mid_request())
        return violation(channel, "it sent a request out of place");
    const wire::Kind kind = header.kind;
    if (kind >= wire::Kind::message && kind <= wire::Kind::offer)
        transmitter_.on_message_header(channel, std::bit_cast<uint64_t>(header));
    if (wire::Message message; kind == wire::Kind::message && take_after(header, frame, message))
        return receiver_.on_message(channel, message, frame);
    if (wire::Access access; kind == wire::Kind::write && take_after(header, frame, access))
        return target_.on_write(channel, access, frame);
    if (wire::Access access; kind == wire::Kind::read && take_after(header, frame, access))
        return target_.on_read(channel, access, frame);
    if (wire::Atomic atomic; kind == wire::Kind::atomic && take_after(header, frame, atomic))
        return target_.on_atomic(channel, atomic, frame);
    if (wire::LongMessage message; kind == wire::Kind::long_message && take_after(header, frame, message))
        return receiver_.on_long_message(channel, message);
    if (wire::Offer offer; kind == wire::Kind::offer && take_after(header, frame, offer))
        return receiver_.on_offer(channel, offer, frame);
    violation(channel, "it sent a malformed request");
}

void Engine::dispatch_control(Channel& channel, const wire::Control& control) noexcept {
    switch (control.header.kind) {
    case wire::Kind::abort:
        return receiver_.on_abort(channel, checked_error(control.first));
    case wire::Kind::pull:
        return transmitter_.on_pull(channel, control.first, control.second);
    case wire::Kind::taken:
        return transmitter_.on_taken(channel, control.first);
    case wire::Kind::reject:
        return transmitter_.on_rejected(channel, static_cast<uint32_t>(control.first), checked_error(control.second));
    case wire::Kind::credit:
        channel.add_credit({control.first, control.second});
        return resume_requests(channel);
    case wire::Kind::stall:
        return flow_.on_stall(channel, {control.first, control.second});
    case wire::Kind::delivery_query:
        return delivery_check_.on_query(channel, control);
    case wire::Kind::delivery_answer:
        return delivery_check_.on_answer(channel, control);
    case wire::Kind::release:
        return link_release_.on_release(channel);
    case wire::Kind::keep:
        return link_release_.on_keep(channel);
    case wire::Kind::released:
        return link_release_.on_released(channel);
    default:
        return violation(channel, "it sent a frame of an unknown kind");
    }
}

MutableBytes Engine::rx_buffer(Link& link, wire::Stream stream) noexcept {
    Channel& channel = *link.channel;
    if (channel.error != 0)
        return {};
    const bool writing = stream == wire::Stream::request && channel.write.active();
    return writing ? target_.rx_buffer(channel) : receiver_.rx_buffer(channel, stream);
}

bool Engine::on_bulk(Link& link, wire::Stream stream, Bytes bytes) noexcept {
    Channel& channel = *link.channel;
    if (channel.error != 0)
        return false;
    if (stream == wire::Stream::request && channel.write.active())
        target_.on_bulk(channel, bytes);
    else
        receiver_.on_bulk(channel, stream, bytes);
    channel.update_readiness();
    return channel.error == 0;
}

void Engine::on_acknowledged(Link& link, uint32_t count) noexcept {
    if (link.channel->error == 0)
        transmitter_.on_acknowledged(*link.channel, count);
}

} // namespace weft
