// Messages as they arrive, and those that are kept as unexpected.
#include "prov/util/engine/engine.hpp"

namespace weft {

Inbox& Receiver::other_inbox(size_t index) {
    std::unique_ptr<Context>& context = others_[index - 1];
    if (!context)
        context = std::make_unique<Context>(*this);
    return context->inbox;
}

inline Envelope Receiver::open(Session& session, const wire::Message& message, uint64_t size) {
    session.peer->in_table();
    return {session.peer, &inbox(message.header.context),        message.tag, message.data,
            size,         completion_flags(message.header.flags)};
}

// For a message whose payload is yet to come.
void Receiver::charge_uncounted(Session& session, size_t payload) noexcept {
    flow_.charge(session, payload);
    --session.received_offset;
}

void Receiver::on_message(Session& session, const wire::Message& message, Bytes payload) {
    if (!flow_.admits(session, payload.size()))
        return;
    const Envelope envelope = open(session, message, payload.size());
    Mailbox& mailbox = *envelope.inbox->mailbox;
    if (Receive* posted = mailbox.queues(envelope.flags).posted.find(envelope.tag, envelope.peer->entry.address)) {
        Receive& receive = mailbox.take(*posted, payload.size());
        receive.buffers.scatter(0, payload);
        mailbox.finish(receive, envelope);
    } else {
        copy_bytes(keep(session, envelope, payload.size()).payload(), payload.data(), payload.size());
    }
    flow_.charge(session, payload.size());
    if ((message.header.flags & wire::wants_ack) != 0)
        engine_.owe_ack(session);
}

void Receiver::on_long_message(Session& session, const wire::LongMessage& message) {
    if (message.size == 0)
        return engine_.violation(session, "it sent a long message of no length");
    if (!flow_.admits(session, message.size))
        return;
    const Envelope envelope = open(session, message.message, message.size);
    auto inbound = inbounds_.make_owned();
    Mailbox& mailbox = *envelope.inbox->mailbox;
    if (Receive* posted = mailbox.queues(envelope.flags).posted.find(envelope.tag, envelope.peer->entry.address)) {
        inbound->receive = &mailbox.take(*posted, message.size);
        inbound->receive->envelope = envelope;
    } else {
        inbound->arrival = &keep(session, envelope, message.size);
        inbound->arrival->inbound = inbound.get();
    }
    inbound->session = &session;
    inbound->size = message.size;
    inbound->wants_ack = (message.message.header.flags & wire::wants_ack) != 0;
    session.body.push_back(*inbound.release());
    charge_uncounted(session, message.size);
}

void Receiver::on_offer(Session& session, const wire::Offer& offer, Bytes terms) {
    if (!flow_.admits(session, 0))
        return;
    const wire::Header& header = offer.message.header;
    // It is for a group of an earlier endpoint of this name, and would never be matched.
    if (header.context == wire::collective_context && offer.message.data != 0 &&
        offer.message.data != engine_.connector().incarnation()) {
        charge_uncounted(session, 0);
        return engine_.control(session, wire::Kind::taken, offer.id);
    }
    auto owned = inbounds_.make_owned();
    Inbound& inbound = *owned;
    if (header.term_count != 0)
        inbound.exposed = std::make_unique<wire::Terms>();
    if (offer.size > limits::max_msg_size ||
        (inbound.exposed && (!inbound.exposed->read(terms, header.term_count) || !inbound.exposed->hold(offer.size))))
        return engine_.violation(session, "it made a malformed offer");
    inbound.session = &session;
    inbound.size = offer.size;
    inbound.offer_id = offer.id;
    inbound.wants_ack = (header.flags & wire::wants_ack) != 0;
    inbound.only_offered = true;

    const bool until_matched = (header.flags & wire::until_matched) != 0;
    const bool by_choice = (header.flags & wire::by_choice) != 0;
    const Envelope envelope = open(session, offer.message, offer.size);
    Mailbox& mailbox = *envelope.inbox->mailbox;
    if (Receive* posted = mailbox.queues(envelope.flags).posted.find(envelope.tag, envelope.peer->entry.address)) {
        inbound.receive = &mailbox.take(*posted, offer.size);
        inbound.receive->envelope = envelope;
        request_payload(*owned.release());
    } else {
        inbound.arrival = &keep(session, envelope, 0);
        inbound.arrival->inbound = &inbound;
        inbound.offered_at = coarse_now();
        inbound.awaits_room = !until_matched;
        offered_bytes_ += until_matched ? 0 : offer.size;
        (until_matched                            ? offers_to_leave_
         : offer.size > flow_.early_pull_limit() ? large_offers_
                                                  : offers_)
            .push_back(*owned.release());
        if (by_choice)
            pull_early(inbound);
    }
    charge_uncounted(session, 0);
    if (!until_matched && !by_choice && offer.size <= session.link->traits.eager_limit)
        flow_.widen_loan(session, offer.size);
}

Arrival& Receiver::keep(Session& session, const Envelope& envelope, size_t room) {
    const bool small = room <= small_payload && (room != 0 || envelope.size == 0);
    auto* arrival = new (small ? small_arrivals_.take() : ::operator new(sizeof(Arrival) + room)) Arrival;
    arrival->envelope = envelope;
    arrival->capacity = static_cast<uint32_t>(small ? small_payload : room);
    flow_.hold(session, room);
    envelope.inbox->mailbox->queues(envelope.flags).unexpected.push(*arrival);
    return *arrival;
}

void Receiver::release(Arrival& arrival) noexcept {
    if (arrival.pulled)
        flow_.release_pulled(arrival.envelope.size);
    flow_.release(*arrival.envelope.peer, 1, credit_cost(arrival.capacity));
    const bool small = arrival.capacity == small_payload;
    arrival.~Arrival();
    if (small)
        small_arrivals_.give(&arrival);
    else
        ::operator delete(&arrival);
}

void Receiver::unlist(Inbound& inbound) noexcept {
    if (std::exchange(inbound.awaits_room, false))
        offered_bytes_ -= inbound.size;
    List<Inbound>::remove(inbound);
}

void Receiver::deliver(Arrival& arrival, Receive& receive) noexcept {
    const Envelope& envelope = arrival.envelope;
    envelope.peer->in_table();
    Inbound* inbound = arrival.inbound;
    if (arrival.lost) {
        const Failure failure{FI_ECONNRESET, "the sender was lost before its message had arrived"};
        envelope.inbox->mailbox->end(receive, envelope, &failure);
    } else if (!inbound) {
        receive.buffers.scatter(0, {arrival.payload(), envelope.size});
        envelope.inbox->mailbox->finish(receive, envelope);
    } else {
        receive.buffers.scatter(0, {arrival.payload(), inbound->done});
        receive.envelope = envelope;
        inbound->receive = &receive;
        inbound->arrival = nullptr;
    }
    release(arrival);
    if (inbound && inbound->only_offered) {
        Session& session = *inbound->session;
        unlist(*inbound);
        request_payload(*inbound);
        engine_.answer_now(session);
    } else if (inbound && inbound->exposed) {
        // It was pulled early, and can be stolen from now on.
        engine_.mark_busy(*inbound->session);
    }
}

void Receiver::discard(Arrival& arrival) noexcept {
    Inbound* inbound = arrival.inbound;
    release(arrival);
    if (!inbound)
        return;
    inbound->arrival = nullptr;
    if (inbound->only_offered) {
        Session& session = *inbound->session;
        engine_.control(session, wire::Kind::taken, inbound->offer_id);
        unlist(*inbound);
        inbounds_.free(*inbound);
        engine_.answer_now(session);
    }
}

bool Receiver::pull_unmatched(Time offered_by) noexcept {
    bool pulled = false;
    while (!offers_.empty() && offers_.front().offered_at <= offered_by && pull_early(offers_.front()))
        pulled = true;
    return pulled;
}

uint64_t Receiver::waiting_offers() const noexcept {
    const bool blocked = !large_offers_.empty() || (!offers_.empty() && !flow_.has_room_to_pull(offers_.front().size));
    return blocked ? offered_bytes_ : 0;
}

void Receiver::on_budget_grown() noexcept {
    for (Inbound& inbound : large_offers_) {
        if (inbound.size <= flow_.early_pull_limit()) {
            List<Inbound>::remove(inbound);
            offers_.push_back(inbound);
        }
    }
}

bool Receiver::pull_early(Inbound& inbound) noexcept {
    if (!flow_.has_room_to_pull(inbound.size))
        return false;
    inbound.arrival->pulled.reset(new (std::nothrow) std::byte[inbound.size]);
    if (!inbound.arrival->pulled)
        return false;
    flow_.hold_pulled(inbound.size);
    unlist(inbound);
    pull(inbound);
    return true;
}

void Receiver::abandon(Session& session, const Failure& failure) noexcept {
    for (List<Inbound>* list : {&session.body, &session.awaiting, &session.fetching, &offers_, &large_offers_, &offers_to_leave_})
        for (Inbound& inbound : *list)
            if (inbound.session == &session)
                fail(inbound, failure);
    flow_.forget(session);
}

} // namespace weft
