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
    Session& session = *link.session;
    if (!session.departing.empty())
        transmitter_.complete_departed(session);
    if (try_message(link, frame))
        return true;
    try {
        wire::Header header;
        if (Bytes rest = frame; !take(rest, header))
            violation(session, "it sent a frame with no header");
        if (session.error == 0)
            dispatch(session, header, frame);
    } catch (const std::exception&) {
        log_exception(provider_, FI_LOG_EP_DATA);
        return false;
    }
    session.update_readiness();
    return session.error == 0;
}

void Engine::dispatch(Session& session, wire::Header header, Bytes frame) {
    if (session.state != Session::State::up)
        return connector_.on_frame(session, header.kind, frame);
    if (header.kind == wire::Kind::reply)
        return receiver_.on_bulk(session, wire::Stream::reply, frame.subspan(sizeof header));
    if (header.kind < wire::Kind::reply)
        return dispatch_request(session, header, frame);
    if (wire::Control control; take_after(header, frame, control))
        return dispatch_control(session, control);
    violation(session, "it sent a short control frame");
}

void Engine::dispatch_request(Session& session, wire::Header header, Bytes frame) {
    if (header.context > wire::collective_context || session.mid_request())
        return violation(session, "it sent a request out of place");
    const wire::Kind kind = header.kind;
    if (kind >= wire::Kind::message && kind <= wire::Kind::offer)
        transmitter_.on_message_header(session, std::bit_cast<uint64_t>(header));
    if (wire::Message message; kind == wire::Kind::message && take_after(header, frame, message))
        return receiver_.on_message(session, message, frame);
    if (wire::Access access; kind == wire::Kind::write && take_after(header, frame, access))
        return target_.on_write(session, access, frame);
    if (wire::Access access; kind == wire::Kind::read && take_after(header, frame, access))
        return target_.on_read(session, access, frame);
    if (wire::Atomic atomic; kind == wire::Kind::atomic && take_after(header, frame, atomic))
        return target_.on_atomic(session, atomic, frame);
    if (wire::LongMessage message; kind == wire::Kind::long_message && take_after(header, frame, message))
        return receiver_.on_long_message(session, message);
    if (wire::Offer offer; kind == wire::Kind::offer && take_after(header, frame, offer))
        return receiver_.on_offer(session, offer, frame);
    violation(session, "it sent a malformed request");
}

void Engine::dispatch_control(Session& session, const wire::Control& control) noexcept {
    switch (control.header.kind) {
    case wire::Kind::abort:
        return receiver_.on_abort(session, checked_error(control.first));
    case wire::Kind::pull:
        return transmitter_.on_pull(session, control.first, control.second);
    case wire::Kind::taken:
        return transmitter_.on_taken(session, control.first);
    case wire::Kind::reject:
        return transmitter_.on_rejected(session, static_cast<uint32_t>(control.first), checked_error(control.second));
    case wire::Kind::credit:
        session.add_credit({control.first, control.second});
        return resume_requests(session);
    case wire::Kind::stall:
        return flow_.on_stall(session, {control.first, control.second});
    case wire::Kind::delivery_query:
        return delivery_check_.on_query(session, control);
    case wire::Kind::delivery_answer:
        return delivery_check_.on_answer(session, control);
    case wire::Kind::release:
        return link_release_.on_release(session);
    case wire::Kind::keep:
        return link_release_.on_keep(session);
    case wire::Kind::released:
        return link_release_.on_released(session);
    default:
        return violation(session, "it sent a frame of an unknown kind");
    }
}

MutableBytes Engine::landing(Link& link, wire::Stream stream) noexcept {
    Session& session = *link.session;
    if (session.error != 0)
        return {};
    const bool writing = stream == wire::Stream::request && session.write.active();
    return writing ? target_.landing(session) : receiver_.landing(session, stream);
}

bool Engine::on_bulk(Link& link, wire::Stream stream, Bytes bytes) noexcept {
    Session& session = *link.session;
    if (session.error != 0)
        return false;
    if (stream == wire::Stream::request && session.write.active())
        target_.on_bulk(session, bytes);
    else
        receiver_.on_bulk(session, stream, bytes);
    session.update_readiness();
    return session.error == 0;
}

void Engine::on_acknowledged(Link& link, uint32_t count) noexcept {
    if (link.session->error == 0)
        transmitter_.on_acknowledged(*link.session, count);
}

} // namespace weft
