// The receiving half of messages: matching what arrives, keeping what is unexpected, and landing payloads.
// Its on_...() calls change nothing if they throw std::bad_alloc.
#pragma once

#include "prov/util/engine/flow_control.hpp"

namespace weft {

class Engine;

class Receiver {
public:
    Receiver(Engine& engine, FlowControl& flow) noexcept : engine_(engine), flow_(flow), first_(*this) {}

    // Made on first use, since a message may come before its context is opened.
    RxContext& rx(size_t index) { return index == 0 ? first_.rx : other_rx(index); }

    // Null if it has not been made.
    const RxContext* find_rx(size_t index) const noexcept {
        return index == 0 ? &first_.rx : others_[index - 1] ? &others_[index - 1]->rx : nullptr;
    }

    template <class Visit>
    void for_each_rx(Visit visit) {
        visit(first_.rx);
        for (const auto& context : others_)
            if (context)
                visit(context->rx);
    }

    // A message to the first context that finds a plain receive, with credit to spare. Returns false, having done
    // nothing, otherwise.
    [[gnu::always_inline]] bool try_match(Channel& channel, uint8_t flags, uint64_t tag, uint64_t data,
                                          Bytes payload) noexcept {
        const size_t cost = credit_cost(payload.size());
        Peer& peer = *channel.peer;
        if (!channel.message_loan.spares(1) || (cost != 0 && !channel.byte_loan.spares(cost)) || !peer.is_current())
            return false;
        const Envelope envelope{&peer, &first_.rx, tag, data, payload.size(), completion_flags(flags)};
        PostedQueue& posted = first_.match_queues.queues(envelope.flags).posted;
        Receive* receive = posted.find(tag, peer.entry.address);
        if (!receive || !receive->plain || payload.size() > receive->buffers.size())
            return false;
        copy_bytes(receive->buffers.first(), payload.data(), payload.size());
        posted.remove(*receive);
        first_.match_queues.finish_plain(*receive, envelope);
        --channel.message_loan.remaining;
        channel.byte_loan.remaining -= cost;
        return true;
    }

    void on_message(Channel& channel, const wire::Message& message, Bytes payload);
    void on_long_message(Channel& channel, const wire::LongMessage& message);
    void on_offer(Channel& channel, const wire::Offer& offer, Bytes iov);

    // Where the next bytes of a stream belong, if anywhere.
    MutableBytes rx_buffer(Channel& channel, wire::Stream stream) noexcept;
    void on_bulk(Channel& channel, wire::Stream stream, Bytes bytes) noexcept;
    void on_abort(Channel& channel, int error) noexcept;
    void on_fetched(Channel& channel, bool succeeded) noexcept;

    // Prepares for the answer to a read or a fetching atomic. Push it on `awaiting` once the request has been sent.
    Pool<Inbound>::Owned expect(Channel& channel, Operation& operation);

    // These consume an unexpected message that is off its queue.
    void deliver(UnexpectedMessage& unexpected, Receive& receive) noexcept;
    void discard(UnexpectedMessage& unexpected) noexcept;

    // Pulls offers made by `offered_by` that nobody has matched, while the budget allows, so that a program may send
    // before its peer receives. Returns whether there were any.
    bool pull_unmatched(Time offered_by) noexcept;
    // The bytes of the offers that are waiting because the budget has no room for them.
    uint64_t waiting_offers() const noexcept;
    void on_budget_grown() noexcept;
    // Returns whether it has finished a receive.
    bool steal_if_stalled(Channel& channel) noexcept;
    static bool may_steal(const Channel& channel) noexcept;

    // Ends all that was coming from a channel.
    void abandon(Channel& channel, const Failure& failure) noexcept;
    // Whether a payload from the channel is bound for a receive of this receive context.
    static bool lands_in(Channel& channel, const RxContext& rx) noexcept;

private:
    struct Context {
        explicit Context(Receiver& receiver) noexcept : rx{&match_queues, &receiver} {}
        MatchQueues match_queues;
        RxContext rx;
    };

    // Arrivals with no more payload than this are recycled.
    static constexpr size_t small_payload = 32;

    static uint64_t completion_flags(uint8_t flags) noexcept {
        return ((flags & wire::tagged) != 0 ? FI_TAGGED : FI_MSG) |
               ((flags & wire::has_data) != 0 ? FI_REMOTE_CQ_DATA : 0);
    }

    RxContext& other_rx(size_t index);
    Envelope open(Channel& channel, const wire::Message& message, uint64_t size);
    UnexpectedMessage& keep(Channel& channel, const Envelope& envelope, size_t room);
    void release(UnexpectedMessage& unexpected) noexcept;
    void charge_uncounted(Channel& channel, size_t payload) noexcept;
    // Takes it off whichever list it is on.
    void unlist(Inbound& inbound) noexcept;
    void pull(Inbound& inbound) noexcept;
    // Pulls an unmatched offer into a buffer, if the budget allows.
    bool pull_early(Inbound& inbound) noexcept;
    void request_payload(Inbound& inbound) noexcept;
    void finish(Inbound& inbound) noexcept;
    void fail(Inbound& inbound, const Failure& failure) noexcept;

    Engine& engine_;
    FlowControl& flow_;
    BlockCache<sizeof(UnexpectedMessage) + small_payload> small_messages_;
    Pool<Inbound> inbounds_;
    Context first_;
    std::array<std::unique_ptr<Context>, wire::collective_context> others_;
    // Unmatched offers, oldest first: those that may be pulled early, those that the whole budget would not hold, and
    // those that must wait for their match.
    List<Inbound> offers_;
    List<Inbound> large_offers_;
    List<Inbound> offers_to_leave_;
    // Of the first two lists.
    uint64_t offered_bytes_ = 0;
};

} // namespace weft
