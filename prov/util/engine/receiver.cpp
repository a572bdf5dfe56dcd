// Messages as they arrive, and the budget for those that are unexpected.
#include "prov/util/engine/engine.hpp"
#include "src/log.hpp"
#include "src/settings.hpp"

namespace weft {
namespace {

constexpr uint64_t largest_byte_loan = 4 << 20;
constexpr uint64_t largest_message_loan = 16384;

// Early pulls leave a quarter of the budget to eager messages.
uint64_t early_pull_limit(const Budget& bytes) noexcept {
    return bytes.limit() / 4 * 3;
}

} // namespace

Receiver::Receiver(Engine& engine)
    : engine_(engine), first_(*this), bytes_(settings::unexpected_bytes.get(), smallest_byte_loan, largest_byte_loan),
      messages_(settings::unexpected_messages.get(), smallest_message_loan, largest_message_loan) {}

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

inline bool Receiver::overdraws(Session& session, size_t payload) noexcept {
    if (session.message_loan.remaining != 0 && credit_cost(payload) <= session.byte_loan.remaining) [[likely]]
        return false;
    engine_.violation(session, "it sent more than its credit");
    return true;
}

inline void Receiver::charge(Session& session, size_t payload) noexcept {
    --session.message_loan.remaining;
    const size_t cost = credit_cost(payload);
    session.byte_loan.remaining -= cost;
    if (session.message_loan.is_low() || (cost != 0 && session.byte_loan.is_low())) [[unlikely]]
        engine_.mark_busy(session);
}

void Receiver::on_message(Session& session, const wire::Message& message, Bytes payload) {
    if (overdraws(session, payload.size()))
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
    charge(session, payload.size());
    if ((message.header.flags & wire::wants_ack) != 0)
        engine_.owe_ack(session);
}

void Receiver::on_long_message(Session& session, const wire::LongMessage& message) {
    if (message.size == 0)
        return engine_.violation(session, "it sent a long message of no length");
    if (overdraws(session, message.size))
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
    charge(session, message.size);
}

void Receiver::on_offer(Session& session, const wire::Offer& offer, Bytes terms) {
    if (overdraws(session, 0))
        return;
    const wire::Header& header = offer.message.header;
    // It is for a group of an earlier endpoint of this name, and would never be matched.
    if (header.context == wire::collective_context && offer.message.data != 0 &&
        offer.message.data != engine_.connector().incarnation()) {
        charge(session, 0);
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
        (until_matched || offer.size > early_pull_limit(bytes_) ? offers_to_leave_ : offers_)
            .push_back(*owned.release());
        if (by_choice)
            pull_early(inbound);
    }
    charge(session, 0);
    // The sender would have sent this at once if it had had the credit.
    if (!until_matched && !by_choice && offer.size <= session.link->traits.eager_limit && !bytes_.exhausted()) {
        session.byte_loan.window = std::max(session.byte_loan.window, 2 * offer.size);
        session.byte_loan.low = session.byte_loan.remaining;
        engine_.mark_busy(session);
    }
}

Arrival& Receiver::keep(Session& session, const Envelope& envelope, size_t room) {
    const bool small = room <= small_payload && (room != 0 || envelope.size == 0);
    auto* arrival = new (small ? small_arrivals_.take() : ::operator new(sizeof(Arrival) + room)) Arrival;
    arrival->envelope = envelope;
    arrival->capacity = static_cast<uint32_t>(small ? small_payload : room);
    ++envelope.peer->arrivals;
    messages_.hold(1);
    bytes_.hold(credit_cost(room));
    ++session.message_loan.kept;
    session.byte_loan.kept += credit_cost(room);
    envelope.inbox->mailbox->queues(envelope.flags).unexpected.push(*arrival);
    return *arrival;
}

void Receiver::release(Arrival& arrival) noexcept {
    const bool messages_freed = messages_.release(1);
    const bool bytes_freed = bytes_.release(arrival.pulled ? arrival.envelope.size : credit_cost(arrival.capacity));
    if (Peer& peer = *arrival.envelope.peer; --peer.arrivals == 0 && !peer.primary)
        engine_.peers().may_be_idle(peer);
    const bool small = arrival.capacity == small_payload;
    arrival.~Arrival();
    if (small)
        small_arrivals_.give(&arrival);
    else
        ::operator delete(&arrival);

    if (messages_freed || bytes_freed) [[unlikely]]
        feed_hungry();
}

void Receiver::feed_hungry() noexcept {
    while (!hungry_.empty()) {
        Session& session = hungry_.pop_front();
        for (Loan* loan : {&session.byte_loan, &session.message_loan})
            loan->low = loan->remaining;
        engine_.mark_busy(session);
    }
}

Credit Receiver::lend(Session& session) noexcept {
    Loan& bytes = session.byte_loan;
    Loan& messages = session.message_loan;
    if (!bytes.is_low() && !messages.is_low())
        return {};
    const Credit grant{bytes.is_low() ? bytes_.top_up(bytes) : 0, messages.is_low() ? messages_.top_up(messages) : 0};
    if (bytes_.is_short(bytes) || messages_.is_short(messages))
        hungry_.include(session);
    if (messages.remaining == 0)
        notice(engine_.provider(), FI_LOG_EP_DATA,
               "%zu messages are waiting for receives, so senders must wait; FI_UNEXPECTED_MESSAGES sets the limit",
               static_cast<size_t>(messages_.held()));
    return grant;
}

void Receiver::assume_first_loan(Session& session) noexcept {
    bytes_.lend(session.byte_loan, smallest_byte_loan);
    messages_.lend(session.message_loan, smallest_message_loan);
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
        List<Inbound>::remove(*inbound);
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
        List<Inbound>::remove(*inbound);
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

bool Receiver::pull_early(Inbound& inbound) noexcept {
    if (bytes_.held() + inbound.size > early_pull_limit(bytes_))
        return false;
    inbound.arrival->pulled.reset(new (std::nothrow) std::byte[inbound.size]);
    if (!inbound.arrival->pulled)
        return false;
    bytes_.hold(inbound.size);
    List<Inbound>::remove(inbound);
    pull(inbound);
    return true;
}

void Receiver::abandon(Session& session, const Failure& failure) noexcept {
    for (List<Inbound>* list : {&session.body, &session.awaiting, &session.fetching, &offers_, &offers_to_leave_})
        for (Inbound& inbound : *list)
            if (inbound.session == &session)
                fail(inbound, failure);
    List<Session, HungryTag>::exclude(session);
    bytes_.forget(session.byte_loan);
    messages_.forget(session.message_loan);
}

} // namespace weft
