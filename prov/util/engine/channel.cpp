#include "prov/util/engine/channel.hpp"

namespace weft {
namespace {

// The length of the list, or SIZE_MAX if a member is in neither state.
template <class Member>
size_t count_in(List<Member>& list, typename Member::State state, typename Member::State or_state) noexcept {
    size_t count = 0;
    for (const Member& member : list) {
        if (member.state != state && member.state != or_state)
            return SIZE_MAX;
        ++count;
    }
    return count;
}

template <class Member>
size_t count_in(List<Member>& list, typename Member::State state) noexcept {
    return count_in(list, state, state);
}

} // namespace

const char* Channel::find_broken_invariant() noexcept {
    using enum Operation::State;
    if (link->ready_channel_ && !may_receive_inline())
        return "the fast path would take a message that it must not";
    if (peer->primary == this && peer->ready_link && (peer->ready_link != &link->traits || !may_send_inline()))
        return "the fast path would send ahead of something";
    if ((peer->ready_link && !peer->primary) || (peer->primary && peer->standby))
        return "the peer's choice of channel is inconsistent";
    if (peer->primary == this && (state == State::unreachable || release != 0))
        return "a channel that takes no requests is the primary";
    if (count_in(sending.unacknowledged, awaiting_ack) != sending.unacknowledged_count ||
        count_in(sending.awaiting_reply, awaiting_reply) != sending.awaiting_reply_count ||
        count_in(sending.departing, departing) == SIZE_MAX || count_in(sending.on_device, on_device) == SIZE_MAX)
        return "an operation is on the wrong list, or miscounted";
    if (count_in(sending.awaiting_cts, awaiting_cts) +
            count_in(sending.rendezvous, sending_rendezvous, aborting_rendezvous) !=
        sending.by_rts_id.size())
        return "a rendezvous is on the wrong list, or not indexed";
    if (count_in(receiving.eager, Payload::State::eager) > 1 ||
        count_in(receiving.rendezvous, Payload::State::rendezvous) == SIZE_MAX ||
        count_in(receiving.fetching, Payload::State::fetching) == SIZE_MAX ||
        count_in(receiving.importing, Payload::State::importing) == SIZE_MAX ||
        count_in(receiving.read, Payload::State::read) == SIZE_MAX)
        return "a payload is on the wrong list";
    size_t requests = 0;
    for (const Operation& operation : peer->requests)
        if (++requests == 1 ? !operation.is_request() : operation.state != queued)
            return "a request has started out of turn";
    return requests != peer->request_count ? "the peer's requests are miscounted" : nullptr;
}

} // namespace weft
