// All that an engine sends: the program's requests, replies to the peer's, control frames and acknowledgements.
#pragma once

#include "prov/util/base/pool.hpp"
#include "prov/util/engine/session.hpp"

namespace weft {

class Engine;

class Transmitter {
public:
    // What a pump left undone.
    enum class Backlog : uint8_t {
        // Nothing, or only what waits for a frame from the peer.
        none,
        // It waits for room on the link, or for bytes to depart.
        blocked,
        // It stopped to let input be read.
        ready,
    };

    Transmitter(Engine& engine, size_t queue_size) noexcept : engine_(engine), queue_size_(queue_size) {}

    // Sends at most tiny_size bytes, if that takes no call and leaves nothing to wait for; the caller reports it.
    // Between distant cores each store here, pushes included, costs 4 ns per message.
    template <SlottedLink LinkType>
    [[gnu::always_inline]] static bool try_tiny(Peer& peer, const SimpleSend& send) noexcept {
        static_assert(tiny_size <= wire::free_payload && LinkType::link_traits.commit_delivers);
        Session* session = peer.primary;
        if (!session || &session->link->traits != &LinkType::link_traits || !peer.requests.empty() ||
            session->credit.messages == 0 || wants_ack(send.flags, LinkType::link_traits))
            return false;
        auto& link = static_cast<LinkType&>(*session->link);
        if (!link.has_free_slot())
            return false;
        --session->credit.messages;
        link.send_in_slot(sizeof(wire::Message) + send.size, [&](std::byte* out) {
            copy_tiny(put_message(out, *session, wire_flags(send.flags), send), send.buffer, send.size);
        });
        return true;
    }

    // Sends a message that fits one frame, if nothing is in its way. Returns false, having done nothing, otherwise.
    template <class LinkType>
    [[gnu::always_inline]] bool try_send(Peer& peer, Outbox& outbox, const SimpleSend& send) noexcept {
        constexpr Link::Traits traits = LinkType::link_traits;
        Session* session = peer.primary;
        if (!session || &session->link->traits != &LinkType::link_traits || !peer.requests.empty() ||
            send.size > traits.inline_limit || !session->credit.covers(send.size, (send.flags & FI_INJECT) != 0))
            return false;
        auto& link = static_cast<LinkType&>(*session->link);
        if (!link.sends_whole(send.size) || (traits.device_rma && !session->on_device.empty()))
            return false;
        const bool acknowledged = wants_ack(send.flags, traits);
        const bool watched = (send.flags & FI_COMPLETION) != 0 || outbox.sends;
        const bool tracked = acknowledged || (watched && !traits.commit_delivers);
        if (tracked && (!operations_.has_spare() || session->unacknowledged_count >= wire::max_unacknowledged))
            return false;

        const auto flags = static_cast<uint8_t>(wire_flags(send.flags) | (acknowledged ? wire::wants_ack : 0));
        const size_t frame_size = sizeof(wire::Message) + send.size;
        std::byte* out = link.reserve(frame_size);
        if (!out) [[unlikely]]
            return false;
        copy_bytes(put_message(out, *session, flags, send), send.buffer, send.size);
        link.commit(frame_size);
        if (tracked && !acknowledged)
            link.watch_departure();
        link.push(urgency_of(send.flags));
        session->credit.spend(send.size);

        if (tracked)
            track(*session, outbox, flags, send.flags, send.context, send.size);
        else if (watched)
            report(outbox, send.flags, send.context, send.size, nullptr);
        return true;
    }

    // The same for an RMA write of at most limits::inject_size bytes.
    bool try_write(Peer& peer, Outbox& outbox, const SimpleSend& write, const wire::Terms::Term& remote) noexcept;

    // Returns 0 or a negative error.
    ssize_t submit(Peer& peer, Outbox& outbox, const Request& request);
    // Only a request that hasn't started can be cancelled.
    bool cancel(const Outbox& outbox, void* context) noexcept;

    // Sends what it can. `worked` is set if it did anything.
    Backlog pump(Session& session, Urgency urgency, bool& worked) noexcept;

    // Answers a read or atomic with `size` bytes, which `fill` writes. If it throws, `fill` has not been called.
    template <class Fill>
    void reply(Session& session, size_t size, Fill fill) {
        const size_t frame_size = sizeof(wire::Header) + size;
        if (std::byte* out = session.replies.empty() ? session.link->reserve(frame_size) : nullptr) {
            fill(put(out, wire::Header{wire::Kind::reply}));
            session.link->commit(frame_size);
            session.needs_push = true;
        } else {
            OwnedBytes copy = allocate_bytes(size);
            Operation& operation = queue_reply(session, Operation::Stage::queued, size);
            fill(copy.get());
            operation.copy = std::move(copy);
        }
    }

    void reply_from_memory(Session& session, const wire::Access& access, const wire::Terms& terms);
    void reply_with_error(Session& session, int error);

    // A message may be the answer to a send, which must then be reported first. These two come before it is matched.
    bool complete_departed(Session& session) noexcept;
    [[gnu::always_inline]] void on_message_header(Session& session, uint64_t header) noexcept {
        if (const uint32_t count = wire::acknowledgement_of(header); count != 0 && count != session.acks_seen)
            on_acknowledged(session, count);
    }

    void on_acknowledged(Session& session, uint32_t count) noexcept;
    void on_rejected(Session& session, uint32_t number, int error) noexcept;
    void on_pull(Session& session, uint64_t id, uint64_t size) noexcept;
    void on_taken(Session& session, uint64_t id) noexcept;
    void on_accessed(Session& session) noexcept;
    // They go back to the head of the queue, and the target's engine will say what is wrong.
    void on_accesses_undone(Session& session) noexcept;
    // A read or a fetching atomic has ended.
    void on_answered(Session& session, Operation& operation, const Failure* failure) noexcept;

    // Ends all that has started on a session. Returns how far the requests go that had succeeded.
    wire::DeliveryCounts abandon(Session& session, const Failure& failure) noexcept;
    void fail_requests(Peer& peer, const Failure& failure) noexcept;
    void fail_started_request(Peer& peer, const Failure& failure) noexcept;
    // For closing a transmit context: drops its queued requests, and tells whether a session still uses its buffers.
    void drop_requests(Peer& peer, const Outbox& outbox) noexcept;
    static bool borrows_from(Session& session, const Outbox& outbox) noexcept;

    // `failure` is null for success.
    static void report(const Outbox& outbox, uint64_t flags, void* context, size_t size, Counter* extra,
                       const Failure* failure = nullptr) noexcept {
        constexpr uint64_t kinds =
            FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_COLLECTIVE | FI_SEND | FI_READ | FI_WRITE;
        const Completion completion{{context, flags & kinds, 0, nullptr, 0, 0}, FI_ADDR_NOTAVAIL};
        if (outbox.queue && failure)
            outbox.queue->push(completion, *failure);
        else if (outbox.queue && (flags & FI_COMPLETION) != 0)
            outbox.queue->push(completion);
        Counter* counter = (flags & FI_SEND) != 0   ? outbox.sends
                           : (flags & FI_READ) != 0 ? outbox.reads
                                                    : outbox.writes;
        if (counter && counter != extra && (flags & flag_uncounted) == 0)
            counter->count(!failure, size);
        if (extra)
            extra->count(!failure, size);
    }

private:
    enum class Step : uint8_t { sent, link_full, idle };

    [[gnu::always_inline]] static std::byte* put_message(std::byte* out, const Session& session, uint8_t flags,
                                                         const SimpleSend& send) noexcept {
        using TwoWords [[gnu::vector_size(16)]] = uint64_t;
        const uint64_t header = wire::message_header(flags, send.to.context, session.acks_sent);
        return put(put(out, TwoWords{header, send.tag}), send.data);
    }

    static bool wants_ack(uint64_t flags, const Link::Traits& traits) noexcept {
        return (flags & (FI_DELIVERY_COMPLETE | FI_COMMIT_COMPLETE | FI_MATCH_COMPLETE)) != 0 ||
               ((flags & FI_TRANSMIT_COMPLETE) != 0 && !traits.commit_delivers);
    }

    static uint8_t wire_flags(uint64_t flags) noexcept {
        return ((flags & FI_TAGGED) != 0 ? wire::tagged : 0) | ((flags & FI_REMOTE_CQ_DATA) != 0 ? wire::has_data : 0);
    }

    static Urgency urgency_of(uint64_t flags) noexcept {
        return (flags & FI_MORE) != 0 ? Urgency::more : Urgency::prompt;
    }

    // For a send or write that has been committed. Needs a spare operation.
    void track(Session& session, Outbox& outbox, uint8_t wire_flags, uint64_t flags, void* context,
               size_t size) noexcept;
    Operation& enqueue(Peer& peer, Outbox& outbox, const Request& request);
    static void dequeue(Peer& peer, Operation& operation) noexcept;
    static void detach_from_program(Operation& operation);
    Operation& queue_reply(Session& session, Operation::Stage stage, size_t size);

    // Sends a request of one frame that nothing is ahead of, without the rest of a pump.
    bool send_alone(Session& session, Operation& operation) noexcept;
    static Step send_controls(Session& session, bool& wrote) noexcept;
    Step advance_request(Session& session, size_t& budget) noexcept;
    Step start(Session& session, Operation& operation);
    Step wait_for_credit(Session& session) noexcept;
    // Nothing if the operation is not for the device.
    static std::optional<Step> start_on_device(Session& session, Operation& operation) noexcept;
    Step start_message(Session& session, Operation& operation);
    Step start_offer(Session& session, Operation& operation, uint8_t flags);
    Step start_write(Session& session, Operation& operation) noexcept;
    Step start_question(Session& session, Operation& operation);
    // A request's frame has been committed. Its payload follows as bulk data, unless the frame had it `whole`.
    Step continue_request(Session& session, Operation& operation, bool whole) noexcept;
    void finish_request(Session& session, Operation& operation) noexcept;
    Step advance_reply(Session& session, size_t& budget) noexcept;
    Step stream(Session& session, Operation& operation, wire::Stream stream, size_t& budget) noexcept;
    void end_reply(Session& session, Operation& operation) noexcept;

    // The operation's last byte has been committed.
    void retire(Session& session, Operation& operation) noexcept;
    static void report(const Operation& operation, const Failure* failure) noexcept;
    void complete(Operation& operation, const Failure* failure = nullptr) noexcept;
    // Reports the success of a send whose record the protocol still needs.
    static void report_early(Operation& operation) noexcept;

    Engine& engine_;
    size_t queue_size_;
    Pool<Operation> operations_;
    // An atomic's operands, gathered while it is being submitted.
    std::array<std::byte, 2 * limits::atomic_size> operands_; // NOLINT(*-member-init)
};

} // namespace weft
