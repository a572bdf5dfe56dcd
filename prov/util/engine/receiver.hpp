// Matches the messages that arrive, and keeps those that are unexpected. Its on_...() calls change nothing if they
// throw std::bad_alloc.
#pragma once

#include "prov/util/engine/contexts.hpp"
#include "prov/util/engine/duplicate_filter.hpp"
#include "prov/util/engine/payload_receiver.hpp"

namespace weft {

class Receiver final : public UnexpectedOwner {
public:
    // `incarnation` is this endpoint's.
    Receiver(Scheduler& scheduler, FlowControl& flow, Stager& stager, IpcCopier& ipc, uint64_t incarnation) noexcept
        : contexts_(*this), scheduler_(scheduler), flow_(flow), stager_(stager), store_(flow, scheduler.statistics()),
          payloads_(scheduler, flow, store_, stager, ipc), incarnation_(incarnation) {}

    Contexts& contexts() noexcept { return contexts_; }
    SpareBlocks& spare_blocks() noexcept { return store_.spares(); }
    PayloadReceiver& payloads() noexcept { return payloads_; }

    // A message to the first context that finds a plain receive, with credit to spare. Returns false, having done
    // nothing, otherwise.
    [[gnu::always_inline]] bool try_match(Channel& channel, uint8_t flags, uint64_t tag, uint64_t data,
                                          Bytes payload) noexcept {
        const size_t cost = credit_cost(payload.size());
        ReceiveState& receiving = channel.receiving;
        Peer& peer = *channel.peer;
        if (!receiving.message_loan.spares(1) || (cost != 0 && !receiving.byte_loan.spares(cost)) || !peer.is_current())
            return false;
        const Envelope envelope{&peer, &contexts_.first_rx(), tag, data, payload.size(), completion_flags(flags)};
        PostedQueue& posted = contexts_.first_queues().queues((flags & wire::tagged) != 0 ? FI_TAGGED : FI_MSG).posted;
        Receive* receive = posted.find(tag, peer.entry.address);
        if (!receive || !receive->plain || payload.size() > receive->buffers.size())
            return false;
        receiving.message_bytes += payload.size();
        copy_bytes(receive->buffers.first(), payload.data(), payload.size());
        posted.remove(*receive);
        contexts_.first_queues().finish_plain(*receive, envelope);
        --receiving.message_loan.remaining;
        receiving.byte_loan.remaining -= cost;
        return true;
    }

    // True for an unexpected long message behind a completion, after which the program may well post the receive that
    // would spare it a copy. Each wait but the first needs a send since the last, so a mere consumer still reads ahead.
    bool should_wait(Channel& channel, Bytes frame) noexcept {
        ReceiveState& receiving = channel.receiving;
        if (receiving.round == ReceiveState::Round::completed && is_long_and_unexpected(channel, frame)) {
            const uint64_t sent = channel.sending.messages_sent();
            if (std::exchange(receiving.sent_at_last_wait, sent) != sent)
                receiving.round = ReceiveState::Round::waiting;
        }
        return receiving.round == ReceiveState::Round::waiting;
    }
    void on_message(Channel& channel, const wire::Message& message, Bytes payload);
    void on_long_message(Channel& channel, const wire::LongMessage& message);
    void on_rts(Channel& channel, const wire::Rts& rts, Bytes rest);
    // Returns whether the message has been delivered as an early one, now or before. It is not if the budget has no
    // room, or its repeat has come first.
    bool on_early_message(Peer& peer, uint64_t sender_id, uint32_t number, const wire::Message& message, Bytes payload);
    // Tells the user, and fails the receives that are directed at the peer.
    void on_peer_lost(Peer& peer, const Failure& failure) noexcept;
    void on_goodbye(const Channel& channel) noexcept { duplicates_.on_goodbye(channel.sender_id()); }

    void deliver(UnexpectedMessage& message, Receive& receive) noexcept override;
    void discard(UnexpectedMessage& message) noexcept override;

private:
    // Tells whether a message has come before as an early one, and notes that it has come now.
    class RepeatCheck;

    static uint64_t completion_flags(uint8_t flags) noexcept {
        static_assert(wire::tagged == 1 && wire::has_data == 2);
        static constexpr std::array<uint64_t, 4> table{FI_MSG, FI_TAGGED, FI_MSG | FI_REMOTE_CQ_DATA,
                                                       FI_TAGGED | FI_REMOTE_CQ_DATA};
        return table[flags % table.size()];
    }

    Envelope open(Peer& peer, const wire::Message& message, uint64_t size);
    bool is_long_and_unexpected(const Channel& channel, Bytes frame) noexcept;
    // Puts a whole payload in its receive, and ends that.
    void land(Receive& receive, const Envelope& envelope, Bytes payload) noexcept;
    // Returns whether it found a receive.
    bool match_whole(const Envelope& envelope, Bytes payload);
    // Gives the payload its target, with `room` if that is an unexpected message. Returns whether it is a receive.
    bool match_announced(Channel& channel, const wire::Message& message, Payload& payload, size_t room);

    Contexts contexts_;
    Scheduler& scheduler_;
    FlowControl& flow_;
    Stager& stager_;
    UnexpectedStore store_;
    PayloadReceiver payloads_;
    DuplicateFilter duplicates_;
    uint64_t incarnation_;
};

} // namespace weft
