#include "prov/util/engine/delivery_check.hpp"

#include "prov/util/engine/explanation.hpp"
#include "prov/util/engine/handshake.hpp"
#include "src/log.hpp"

namespace weft {
namespace {

// The pause doubles from a second, so these span four minutes.
constexpr unsigned max_dials = 9;
constexpr unsigned max_queries = 4;

constexpr const char* receives_lost = "a link broke, and lost messages that it had sent";

} // namespace

void DeliveryCheck::on_channel_ended(const Channel& channel, const wire::DeliveryCounts* promised) noexcept {
    Peer& peer = *channel.peer;
    const bool orderly = channel.error == FI_ESHUTDOWN;
    // The peer may not hear this side's goodbye.
    if (!orderly || channel.release != 0)
        keep_receipt(channel);
    on_direction_ended(channel.receiving_id);
    if (orderly || !promised || peer.in_table().address == FI_ADDR_NOTAVAIL)
        return;
    if (promised->messages != 0 || promised->acknowledged != channel.sending.acks_seen)
        peer.unconfirmed = {channel.sending_id, channel.incarnation, *promised, peer.entry.insertion};
    if (peer.unconfirmed && !peer.unconfirmed->lost && peer.unconfirmed->dials < max_dials &&
        peer.unconfirmed->incarnation == channel.incarnation) {
        to_dial_.include(peer);
        scheduler_.wake_sleepers();
    }
}

void DeliveryCheck::keep_receipt(const Channel& channel) noexcept {
    const wire::DeliveryCounts received{channel.receiving.messages_received(), channel.controls.acks_owed};
    if (received.messages == 0 && received.acknowledged == 0)
        return;
    // An outage can break every link at once.
    most_receipts_ = std::max(most_receipts_, 2 * scheduler_.channel_count());
    if (receipts_.size() >= most_receipts_)
        receipts_.pop();
    if (receipts_.reserve(1))
        receipts_.push() = {channel.receiving_id, received};
}

void DeliveryCheck::on_direction_ended(uint64_t receiving_id) noexcept {
    for (Channel& asking : queried_)
        if (asking.waiting_query->first == receiving_id)
            answer(asking);
}

DeliveryCheck::Verdict DeliveryCheck::check(Channel& channel) noexcept {
    Peer& peer = *channel.peer;
    stop_dialling(peer);
    if (!peer.unconfirmed || peer.unconfirmed->incarnation != channel.incarnation)
        return Verdict::clear;
    const Unconfirmed& unconfirmed = *peer.unconfirmed;
    if (!unconfirmed.lost) {
        if (!std::exchange(channel.has_queried, true))
            scheduler_.control(channel,
                               unconfirmed.promised.in_frame(wire::Kind::delivery_query, unconfirmed.channel_id));
        return Verdict::asking;
    }
    if (unconfirmed.insertion == peer.in_table().insertion)
        return Verdict::lost;
    peer.unconfirmed.reset();
    return Verdict::clear;
}

void DeliveryCheck::on_query(Channel& channel, const wire::Control& query) noexcept {
    if (channel.waiting_query || ++channel.queries_heard > max_queries)
        return scheduler_.violation(channel, "it asked about too many broken links");
    channel.waiting_query = query;
    queried_.push_back(channel);
    // The answer waits until the link in question has been read to its end.
    for (Channel& old : scheduler_.channels())
        if (old.receiving_id == query.first)
            return scheduler_.probe(old);
    for (const Handshake& old : scheduler_.handshakes())
        if (old.is_dialler() && old.receiving_id() == query.first)
            return;
    answer(channel);
}

void DeliveryCheck::answer(Channel& channel) noexcept {
    List<Channel, QueriedTag>::remove(channel);
    const wire::Control query = *std::exchange(channel.waiting_query, std::nullopt);
    wire::DeliveryCounts received;
    for (size_t i = 0; i != receipts_.size(); ++i)
        if (receipts_[i].channel_id == query.first)
            received = receipts_[i].received;
    if (!received.covers(wire::DeliveryCounts::of(query)))
        report_to_receivers(*channel.peer);
    scheduler_.control(channel, received.in_frame(wire::Kind::delivery_answer, query.first));
}

void DeliveryCheck::on_answer(Channel& channel, const wire::Control& answer) noexcept {
    if (!std::exchange(channel.has_queried, false))
        return scheduler_.violation(channel, "it answered a question that nobody asked");
    Peer& peer = *channel.peer;
    if (peer.unconfirmed && peer.unconfirmed->channel_id == answer.first && !peer.unconfirmed->lost) {
        peer.unconfirmed->lost = !wire::DeliveryCounts::of(answer).covers(peer.unconfirmed->promised);
        if (peer.unconfirmed->lost)
            report_to_senders(peer);
        else
            forget(peer);
    }
}

// The messages have no operation left to report to, so each queue gets an error entry with no context.
void DeliveryCheck::report_to_receivers(Peer& peer) noexcept {
    const Explanation text(peer, receives_lost);
    const Failure failure{FI_ECONNRESET, text};
    notice(scheduler_.provider(), FI_LOG_EP_DATA, "%s", text.c_str());
    const AddressTable::Entry source = peer.in_table();
    contexts_.for_each_rx([&](RxContext& rx) {
        if (contexts_.is_for_collectives(rx))
            return;
        if (source.address != FI_ADDR_NOTAVAIL)
            rx.match_queues->fail_directed(source.address, failure);
        if (rx.queue)
            rx.queue->push({{nullptr, FI_RECV, 0, nullptr, 0, 0}, source.user_id}, failure);
        if (rx.receives)
            rx.receives->add_errors(1);
    });
}

void DeliveryCheck::report_to_senders(Peer& peer) noexcept {
    const Explanation text(peer, sends_lost);
    const Failure failure{FI_ECONNRESET, text};
    notice(scheduler_.provider(), FI_LOG_EP_DATA, "%s", text.c_str());
    for (size_t context = 0; context != wire::collective_context; ++context)
        contexts_.tx(context).report(FI_SEND, nullptr, 0, nullptr, &failure);
}

void DeliveryCheck::forget(Peer& peer) noexcept {
    stop_dialling(peer);
    peer.unconfirmed.reset();
}

Peer* DeliveryCheck::next_to_dial(Time now) noexcept {
    for (Peer& peer : to_dial_) {
        Unconfirmed& unconfirmed = *peer.unconfirmed;
        if (now < unconfirmed.dial_at)
            continue;
        unconfirmed.dial_at = now + std::chrono::seconds(1 << unconfirmed.dials);
        if (++unconfirmed.dials == max_dials)
            stop_dialling(peer);
        return &peer;
    }
    return nullptr;
}

Time DeliveryCheck::next_deadline() noexcept {
    Time deadline = Time::max();
    for (const Peer& peer : to_dial_)
        deadline = std::min(deadline, std::max(peer.unconfirmed->dial_at, coarse_now()));
    return deadline;
}

} // namespace weft
