// Messages as they arrive, and those that are kept as unexpected.
#include "prov/util/engine/engine.hpp"

namespace weft {

RxContext& Receiver::other_rx(size_t index) {
    std::unique_ptr<Context>& context = others_[index - 1];
    if (!context)
        context = std::make_unique<Context>(*this);
    return context->rx;
}

inline Envelope Receiver::open(Channel& channel, const wire::Message& message, uint64_t size) {
    channel.peer->in_table();
    return {channel.peer, &rx(message.header.context),        message.tag, message.data,
            size,         completion_flags(message.header.flags)};
}

// For a message whose payload is yet to come.
void Receiver::charge_uncounted(Channel& channel, size_t payload) noexcept {
    flow_.charge(channel, payload);
    --channel.received_offset;
}

void Receiver::on_message(Channel& channel, const wire::Message& message, Bytes payload) {
    if (!flow_.admits(channel, payload.size()))
        return;
    const Envelope envelope = open(channel, message, payload.size());
    MatchQueues& match_queues = *envelope.rx->match_queues;
    if (Receive* posted = match_queues.queues(envelope.flags).posted.find(envelope.tag, envelope.peer->entry.address)) {
        Receive& receive = match_queues.take(*posted, payload.size());
        receive.buffers.scatter(0, payload);
        match_queues.finish(receive, envelope);
    } else {
        copy_bytes(keep(channel, envelope, payload.size()).payload(), payload.data(), payload.size());
    }
    flow_.charge(channel, payload.size());
    if ((message.header.flags & wire::wants_ack) != 0)
        engine_.owe_ack(channel);
}

void Receiver::on_long_message(Channel& channel, const wire::LongMessage& message) {
    if (message.size == 0)
        return engine_.violation(channel, "it sent a long message of no length");
    if (!flow_.admits(channel, message.size))
        return;
    const Envelope envelope = open(channel, message.message, message.size);
    auto inbound = inbounds_.make_owned();
    MatchQueues& match_queues = *envelope.rx->match_queues;
    if (Receive* posted = match_queues.queues(envelope.flags).posted.find(envelope.tag, envelope.peer->entry.address)) {
        inbound->receive = &match_queues.take(*posted, message.size);
        inbound->receive->envelope = envelope;
    } else {
        inbound->unexpected = &keep(channel, envelope, message.size);
        inbound->unexpected->inbound = inbound.get();
    }
    inbound->channel = &channel;
    inbound->size = message.size;
    inbound->wants_ack = (message.message.header.flags & wire::wants_ack) != 0;
    channel.body.push_back(*inbound.release());
    charge_uncounted(channel, message.size);
}

void Receiver::on_offer(Channel& channel, const wire::Offer& offer, Bytes iov) {
    if (!flow_.admits(channel, 0))
        return;
    const wire::Header& header = offer.message.header;
    // It is for a group of an earlier endpoint of this name, and would never be matched.
    if (header.context == wire::collective_context && offer.message.data != 0 &&
        offer.message.data != engine_.connector().incarnation()) {
        charge_uncounted(channel, 0);
        return engine_.control(channel, wire::Kind::taken, offer.id);
    }
    auto owned = inbounds_.make_owned();
    Inbound& inbound = *owned;
    if (header.iov_count != 0)
        inbound.source = std::make_unique<wire::RmaIov>();
    if (offer.size > limits::max_msg_size ||
        (inbound.source && (!inbound.source->read(iov, header.iov_count) || !inbound.source->hold(offer.size))))
        return engine_.violation(channel, "it made a malformed offer");
    inbound.channel = &channel;
    inbound.size = offer.size;
    inbound.offer_id = offer.id;
    inbound.wants_ack = (header.flags & wire::wants_ack) != 0;
    inbound.only_offered = true;

    const bool until_matched = (header.flags & wire::until_matched) != 0;
    const bool by_choice = (header.flags & wire::by_choice) != 0;
    const Envelope envelope = open(channel, offer.message, offer.size);
    MatchQueues& match_queues = *envelope.rx->match_queues;
    if (Receive* posted = match_queues.queues(envelope.flags).posted.find(envelope.tag, envelope.peer->entry.address)) {
        inbound.receive = &match_queues.take(*posted, offer.size);
        inbound.receive->envelope = envelope;
        request_payload(*owned.release());
    } else {
        inbound.unexpected = &keep(channel, envelope, 0);
        inbound.unexpected->inbound = &inbound;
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
    charge_uncounted(channel, 0);
    if (!until_matched && !by_choice && offer.size <= channel.link->traits.eager_limit)
        flow_.widen_loan(channel, offer.size);
}

UnexpectedMessage& Receiver::keep(Channel& channel, const Envelope& envelope, size_t room) {
    const bool small = room <= small_payload && (room != 0 || envelope.size == 0);
    auto* unexpected = new (small ? small_messages_.take() : ::operator new(sizeof(UnexpectedMessage) + room)) UnexpectedMessage;
    unexpected->envelope = envelope;
    unexpected->capacity = static_cast<uint32_t>(small ? small_payload : room);
    flow_.hold(channel, room);
    envelope.rx->match_queues->queues(envelope.flags).unexpected.push(*unexpected);
    return *unexpected;
}

void Receiver::release(UnexpectedMessage& unexpected) noexcept {
    if (unexpected.pulled)
        flow_.release_pulled(unexpected.envelope.size);
    flow_.release(*unexpected.envelope.peer, 1, credit_cost(unexpected.capacity));
    const bool small = unexpected.capacity == small_payload;
    unexpected.~UnexpectedMessage();
    if (small)
        small_messages_.give(&unexpected);
    else
        ::operator delete(&unexpected);
}

void Receiver::unlist(Inbound& inbound) noexcept {
    if (std::exchange(inbound.awaits_room, false))
        offered_bytes_ -= inbound.size;
    List<Inbound>::remove(inbound);
}

void Receiver::deliver(UnexpectedMessage& unexpected, Receive& receive) noexcept {
    const Envelope& envelope = unexpected.envelope;
    envelope.peer->in_table();
    Inbound* inbound = unexpected.inbound;
    if (unexpected.lost) {
        const Failure failure{FI_ECONNRESET, "the sender was lost before its message had arrived"};
        envelope.rx->match_queues->end(receive, envelope, &failure);
    } else if (!inbound) {
        receive.buffers.scatter(0, {unexpected.payload(), envelope.size});
        envelope.rx->match_queues->finish(receive, envelope);
    } else {
        receive.buffers.scatter(0, {unexpected.payload(), inbound->done});
        receive.envelope = envelope;
        inbound->receive = &receive;
        inbound->unexpected = nullptr;
    }
    release(unexpected);
    if (inbound && inbound->only_offered) {
        Channel& channel = *inbound->channel;
        unlist(*inbound);
        request_payload(*inbound);
        engine_.answer_now(channel);
    } else if (inbound && inbound->source) {
        // It was pulled early, and can be stolen from now on.
        engine_.mark_busy(*inbound->channel);
    }
}

void Receiver::discard(UnexpectedMessage& unexpected) noexcept {
    Inbound* inbound = unexpected.inbound;
    release(unexpected);
    if (!inbound)
        return;
    inbound->unexpected = nullptr;
    if (inbound->only_offered) {
        Channel& channel = *inbound->channel;
        engine_.control(channel, wire::Kind::taken, inbound->offer_id);
        unlist(*inbound);
        inbounds_.free(*inbound);
        engine_.answer_now(channel);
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
    inbound.unexpected->pulled.reset(new (std::nothrow) std::byte[inbound.size]);
    if (!inbound.unexpected->pulled)
        return false;
    flow_.hold_pulled(inbound.size);
    unlist(inbound);
    pull(inbound);
    return true;
}

void Receiver::abandon(Channel& channel, const Failure& failure) noexcept {
    for (List<Inbound>* list : {&channel.body, &channel.awaiting, &channel.fetching, &offers_, &large_offers_, &offers_to_leave_})
        for (Inbound& inbound : *list)
            if (inbound.channel == &channel)
                fail(inbound, failure);
    flow_.forget(channel);
}

} // namespace weft
