// The payloads that don't come inside their message's frame: answering an RTS, and putting bulk data in place.
#pragma once

#include "prov/util/engine/ipc_copier.hpp"
#include "prov/util/engine/unexpected_store.hpp"

namespace weft {

class PayloadReceiver {
public:
    PayloadReceiver(Scheduler& scheduler, FlowControl& flow, UnexpectedStore& store, Stager& stager,
                    IpcCopier& ipc) noexcept
        : scheduler_(scheduler), flow_(flow), store_(store), stager_(stager), ipc_(ipc) {}

    Pool<Payload>::Owned make(Channel& channel, uint64_t size, uint8_t wire_flags);
    // These take it over, once it has its target.
    static void expect_eager(Payload& payload) noexcept;
    // For an RTS that has a receive, or has nowhere to go. No more is asked for than fits.
    void answer(Payload& payload) noexcept;
    void keep_unanswered(Payload& payload, uint8_t wire_flags) noexcept;
    // An unexpected message has been matched, or discarded, before its payload was complete.
    void redirect(Payload& payload, Receive* receive) noexcept;

    // Where the next bytes of Stream::request or Stream::rendezvous belong, if anywhere.
    MutableBytes rx_buffer(Channel& channel, wire::Stream stream) noexcept;
    void on_bulk(Channel& channel, wire::Stream stream, Bytes bytes) noexcept;
    void on_aborted(Channel& channel, wire::Stream stream, bool copy_failed) noexcept;
    void on_fetched(Channel& channel, bool succeeded) noexcept;
    // Completes the receives that were read from their senders' buffers, once their FINs need no further call by the
    // program. Returns whether there were any.
    bool finish_reads(Channel& channel) noexcept;

    // Whether the IpcCopier has work on this channel that waits for nobody. If so, import() does some.
    static bool may_import(const Channel& channel) noexcept {
        return !channel.receiving.importing.empty() && !channel.receiving.awaits_export;
    }
    void import(Channel& channel) noexcept;
    void on_exported(Channel& channel, bool succeeded) noexcept;

    // Answers the unmatched RTSs that came by `announced_by`, into buffers, while the budget allows. That lets a
    // program send before its peer receives. Returns whether there were any.
    bool buffer_unmatched(Time announced_by) noexcept;
    // The bytes of those that are waiting because the budget has no room for them.
    uint64_t waiting_bytes() const noexcept;
    void on_budget_grown() noexcept;

    // Whether a receive may be waiting for a sender whose buffers could be read instead.
    static bool may_fetch_instead(const Channel& channel) noexcept {
        return channel.receiving.has_fetchable && !channel.receiving.rendezvous.empty();
    }
    // Does so if the sender is not answering its CTS. Returns whether it has finished a receive.
    bool fetch_if_stalled(Channel& channel) noexcept;
    // When that is due.
    static Time next_fetch(const Channel& channel) noexcept;

    // Ends all that was coming on a channel.
    void abandon(Channel& channel, const Failure& failure) noexcept;
    // Fails only the receives, and drops their payloads if the channel goes on.
    static void fail_in_place(Channel& channel, const Failure& failure) noexcept;
    // Whether a payload on the channel is bound for a receive of this context.
    static bool lands_in(Channel& channel, const RxContext& rx) noexcept;

private:
    // The one place where a payload changes its state, and with that its list.
    void move_to(Payload& payload, Payload::State state) noexcept;
    void unlist(Payload& payload) noexcept;
    void send_cts(Payload& payload) noexcept;
    // A read of the sender's memory has ended.
    void end_read(Payload& payload, bool succeeded) noexcept;
    bool buffer_early(Payload& payload) noexcept;
    void finish(Payload& payload) noexcept;
    void fail(Payload& payload, const Failure& failure) noexcept;

    Scheduler& scheduler_;
    FlowControl& flow_;
    UnexpectedStore& store_;
    Stager& stager_;
    IpcCopier& ipc_;
    Pool<Payload> payloads_;
    // Unanswered RTSs, oldest first: those that await room, those that the whole budget would not hold, and those that
    // await their match.
    List<Payload> awaiting_room_;
    List<Payload> too_large_;
    List<Payload> awaiting_match_;
    // Of the first two lists.
    uint64_t unanswered_bytes_ = 0;
};

} // namespace weft
