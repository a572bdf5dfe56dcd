#include "prov/util/engine/engine.hpp"
#include "src/log.hpp"

namespace weft {
namespace {

// The pause doubles from a second, so these span four minutes.
constexpr unsigned max_dials = 9;
constexpr unsigned max_queries = 4;

constexpr const char* sends_lost =
    "a link broke, and lost messages that had been reported as sent; insert the address again to go on";
constexpr const char* receives_lost = "a link broke, and lost messages that it had sent";

} // namespace

void DeliveryCheck::on_link_ended(const Session& session, const wire::DeliveryCounts* promised) noexcept {
    Peer& peer = *session.peer;
    const bool orderly = session.error == FI_ESHUTDOWN;
    // The peer may not hear this side's goodbye.
    if (!orderly || session.is_being_released())
        keep_receipt(session);
    for (Session& asking : queried_)
        if (asking.waiting_query->first == session.receiving_id)
            answer(asking);
    if (orderly || !promised || peer.in_table().address == FI_ADDR_NOTAVAIL)
        return;
    if (promised->messages != 0 || promised->acknowledged != session.acks_seen)
        peer.unconfirmed = {session.sending_id, session.peer_greeting.incarnation, *promised, peer.entry.insertion};
    if (peer.unconfirmed && !peer.unconfirmed->lost && peer.unconfirmed->dials < max_dials &&
        peer.unconfirmed->incarnation == session.peer_greeting.incarnation) {
        to_dial_.include(peer);
        engine_.disturb();
    }
}

void DeliveryCheck::keep_receipt(const Session& session) noexcept {
    const wire::DeliveryCounts received{session.messages_received(), session.acks_owed};
    if (received.messages == 0 && received.acknowledged == 0)
        return;
    // An outage can break every link at once.
    most_receipts_ = std::max(most_receipts_, 2 * engine_.connector().session_count());
    if (receipts_.size() >= most_receipts_)
        receipts_.pop();
    if (receipts_.reserve(1))
        receipts_.push() = {session.receiving_id, received};
}

bool DeliveryCheck::clears(Session& session) noexcept {
    Peer& peer = *session.peer;
    stop_dialling(peer);
    if (!peer.unconfirmed || peer.unconfirmed->incarnation != session.peer_greeting.incarnation)
        return true;
    const Unconfirmed& unconfirmed = *peer.unconfirmed;
    if (!unconfirmed.lost) {
        if (!std::exchange(session.has_queried, true))
            engine_.control(session, unconfirmed.promised.in_frame(wire::Kind::delivery_query, unconfirmed.link));
        return false;
    }
    if (unconfirmed.insertion == peer.in_table().insertion) {
        engine_.connector().fail_requests(peer, FI_ECONNRESET, Explanation(peer, sends_lost));
        return false;
    }
    peer.unconfirmed.reset();
    return true;
}

Session* DeliveryCheck::session_receiving(uint64_t link) noexcept {
    for (Session& session : engine_.connector().sessions())
        if (session.receiving_id == link)
            return &session;
    return nullptr;
}

void DeliveryCheck::on_query(Session& session, const wire::Control& query) noexcept {
    if (session.waiting_query || ++session.queries_heard > max_queries)
        return engine_.violation(session, "it asked about too many broken links");
    session.waiting_query = query;
    queried_.push_back(session);
    Session* old = session_receiving(query.first);
    if (!old)
        answer(session);
    else if (old->state == Session::State::up)
        engine_.probe(*old);
}

void DeliveryCheck::answer(Session& session) noexcept {
    List<Session, QueriedTag>::remove(session);
    const wire::Control query = *std::exchange(session.waiting_query, std::nullopt);
    wire::DeliveryCounts received;
    for (size_t i = 0; i != receipts_.size(); ++i)
        if (receipts_[i].link == query.first)
            received = receipts_[i].received;
    if (!received.covers(wire::DeliveryCounts::of(query)))
        report_to_receivers(*session.peer);
    engine_.control(session, received.in_frame(wire::Kind::delivery_answer, query.first));
}

void DeliveryCheck::on_answer(Session& session, const wire::Control& answer) noexcept {
    if (!std::exchange(session.has_queried, false))
        return engine_.violation(session, "it answered a question that nobody asked");
    Peer& peer = *session.peer;
    if (peer.unconfirmed && peer.unconfirmed->link == answer.first && !peer.unconfirmed->lost) {
        peer.unconfirmed->lost = !wire::DeliveryCounts::of(answer).covers(peer.unconfirmed->promised);
        if (peer.unconfirmed->lost)
            report_to_senders(peer);
        else
            forget(peer);
    }
    engine_.connector().review_standby(peer);
}

// The messages have no operation left to report to, so each queue gets an error entry with no context.
void DeliveryCheck::report_to_receivers(Peer& peer) noexcept {
    const Explanation text(peer, receives_lost);
    const Failure failure{FI_ECONNRESET, text};
    notice(engine_.provider(), FI_LOG_EP_DATA, "%s", text.c_str());
    const AddressTable::Entry source = peer.in_table();
    engine_.receiver().for_each_inbox([&](Inbox& inbox) {
        if (&inbox == engine_.receiver().find_inbox(wire::collective_context))
            return;
        if (source.address != FI_ADDR_NOTAVAIL)
            inbox.mailbox->fail_directed(source.address, failure);
        if (inbox.queue)
            inbox.queue->push({{nullptr, FI_RECV, 0, nullptr, 0, 0}, source.user_id}, failure);
        if (inbox.receives)
            inbox.receives->add_errors(1);
    });
}

void DeliveryCheck::report_to_senders(Peer& peer) noexcept {
    const Explanation text(peer, sends_lost);
    const Failure failure{FI_ECONNRESET, text};
    notice(engine_.provider(), FI_LOG_EP_DATA, "%s", text.c_str());
    for (size_t context = 0; context != wire::collective_context; ++context)
        Transmitter::report(engine_.outbox(context), FI_SEND, nullptr, 0, nullptr, &failure);
}

void DeliveryCheck::forget(Peer& peer) noexcept {
    stop_dialling(peer);
    peer.unconfirmed.reset();
}

void DeliveryCheck::tick(Time now) noexcept {
    for (Peer& peer : to_dial_) {
        Unconfirmed& unconfirmed = *peer.unconfirmed;
        if (now < unconfirmed.dial_at)
            continue;
        unconfirmed.dial_at = now + std::chrono::seconds(1 << unconfirmed.dials);
        if (++unconfirmed.dials == max_dials)
            stop_dialling(peer);
        engine_.connector().dial(peer);
    }
}

Time DeliveryCheck::next_deadline() noexcept {
    Time deadline = Time::max();
    for (const Peer& peer : to_dial_)
        deadline = std::min(deadline, std::max(peer.unconfirmed->dial_at, coarse_now()));
    return deadline;
}

} // namespace weft
