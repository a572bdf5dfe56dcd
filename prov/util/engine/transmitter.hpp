// All that an engine sends: the program's requests, replies to the peer's, control frames and acknowledgements.
#pragma once

#include "prov/util/base/pool.hpp"
#include "prov/util/engine/channel.hpp"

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
        Channel* channel = peer.primary;
        if (!channel || &channel->link->traits != &LinkType::link_traits || !peer.requests.empty() ||
            channel->credit.messages == 0 || wants_ack(send.flags, LinkType::link_traits))
            return false;
        auto& link = static_cast<LinkType&>(*channel->link);
        if (!link.has_free_slot())
            return false;
        --channel->credit.messages;
        link.send_in_slot(sizeof(wire::Message) + send.size, [&](std::byte* out) {
            copy_tiny(put_message(out, *channel, wire_flags(send.flags), send), send.buffer, send.size);
        });
        return true;
    }

    // Sends a message that fits one frame, if nothing is in its way. Returns false, having done nothing, otherwise.
    template <class LinkType>
    [[gnu::always_inline]] bool try_send(Peer& peer, TxContext& tx, const SimpleSend& send) noexcept {
        constexpr Link::Traits traits = LinkType::link_traits;
        Channel* channel = peer.primary;
        if (!channel || &channel->link->traits != &LinkType::link_traits || !peer.requests.empty() ||
            send.size > traits.inline_limit || !channel->credit.covers(send.size, (send.flags & FI_INJECT) != 0))
            return false;
        auto& link = static_cast<LinkType&>(*channel->link);
        if (!link.sends_whole(send.size) || (traits.device_rma && !channel->on_device.empty()))
            return false;
        const bool acknowledged = wants_ack(send.flags, traits);
        const bool watched = (send.flags & FI_COMPLETION) != 0 || tx.sends;
        const bool tracked = acknowledged || (watched && !traits.commit_delivers);
        if (tracked && (!operations_.has_spare() || channel->unacknowledged_count >= wire::max_unacknowledged))
            return false;

        const auto flags = static_cast<uint8_t>(wire_flags(send.flags) | (acknowledged ? wire::wants_ack : 0));
        const size_t frame_size = sizeof(wire::Message) + send.size;
        std::byte* out = link.reserve(frame_size);
        if (!out) [[unlikely]]
            return false;
        copy_bytes(put_message(out, *channel, flags, send), send.buffer, send.size);
        link.commit(frame_size);
        if (tracked && !acknowledged)
            link.watch_departure();
        link.push(urgency_of(send.flags));
        channel->credit.spend(send.size);

        if (tracked)
            track(*channel, tx, flags, send.flags, send.context, send.size);
        else if (watched)
            report(tx, send.flags, send.context, send.size, nullptr);
        return true;
    }

    // The same for an RMA write of at most limits::inject_size bytes.
    bool try_write(Peer& peer, TxContext& tx, const SimpleSend& write, const wire::RmaIov::Segment& remote) noexcept;

    // Returns 0 or a negative error.
    ssize_t submit(Peer& peer, TxContext& tx, const Request& request);
    // Only a request that hasn't started can be cancelled.
    bool cancel(const TxContext& tx, void* context) noexcept;

    // Sends what it can. `worked` is set if it did anything.
    Backlog pump(Channel& channel, Urgency urgency, bool& worked) noexcept;

    // Answers a read or atomic with `size` bytes, which `fill` writes. If it throws, `fill` has not been called.
    template <class Fill>
    void reply(Channel& channel, size_t size, Fill fill) {
        const size_t frame_size = sizeof(wire::Header) + size;
        if (std::byte* out = channel.replies.empty() ? channel.link->reserve(frame_size) : nullptr) {
            fill(put(out, wire::Header{wire::Kind::reply}));
            channel.link->commit(frame_size);
            channel.needs_push = true;
        } else {
            OwnedBytes copy = allocate_bytes(size);
            Operation& operation = queue_reply(channel, Operation::Stage::queued, size);
            fill(copy.get());
            operation.copy = std::move(copy);
        }
    }

    void reply_from_memory(Channel& channel, const wire::Access& access, const wire::RmaIov& iov);
    void reply_with_error(Channel& channel, int error);

    // A message may be the answer to a send, which must then be reported first. These two come before it is matched.
    bool complete_departed(Channel& channel) noexcept;
    [[gnu::always_inline]] void on_message_header(Channel& channel, uint64_t header) noexcept {
        if (const uint32_t count = wire::acknowledgement_of(header); count != 0 && count != channel.acks_seen)
            on_acknowledged(channel, count);
    }

    void on_acknowledged(Channel& channel, uint32_t count) noexcept;
    void on_rejected(Channel& channel, uint32_t number, int error) noexcept;
    void on_pull(Channel& channel, uint64_t id, uint64_t size) noexcept;
    void on_taken(Channel& channel, uint64_t id) noexcept;
    void on_accessed(Channel& channel) noexcept;
    // They go back to the head of the queue, and the target's engine will say what is wrong.
    void on_accesses_undone(Channel& channel) noexcept;
    // A read or a fetching atomic has ended.
    void on_answered(Channel& channel, Operation& operation, const Failure* failure) noexcept;

    // Ends all that has started on a channel. Returns how far the requests go that had succeeded.
    wire::DeliveryCounts abandon(Channel& channel, const Failure& failure) noexcept;
    void fail_requests(Peer& peer, const Failure& failure) noexcept;
    void fail_started_request(Peer& peer, const Failure& failure) noexcept;
    // For closing a transmit context: drops its queued requests, and tells whether a channel still uses its buffers.
    void drop_requests(Peer& peer, const TxContext& tx) noexcept;
    static bool borrows_from(Channel& channel, const TxContext& tx) noexcept;

    // `failure` is null for success.
    static void report(const TxContext& tx, uint64_t flags, void* context, size_t size, Counter* extra,
                       const Failure* failure = nullptr) noexcept {
        constexpr uint64_t kinds =
            FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_COLLECTIVE | FI_SEND | FI_READ | FI_WRITE;
        const Completion completion{{context, flags & kinds, 0, nullptr, 0, 0}, FI_ADDR_NOTAVAIL};
        if (tx.queue && failure)
            tx.queue->push(completion, *failure);
        else if (tx.queue && (flags & FI_COMPLETION) != 0)
            tx.queue->push(completion);
        Counter* counter = (flags & FI_SEND) != 0   ? tx.sends
                           : (flags & FI_READ) != 0 ? tx.reads
                                                    : tx.writes;
        if (counter && counter != extra && (flags & flag_uncounted) == 0)
            counter->count(!failure, size);
        if (extra)
            extra->count(!failure, size);
    }

private:
    enum class Step : uint8_t { sent, link_full, idle };

    [[gnu::always_inline]] static std::byte* put_message(std::byte* out, const Channel& channel, uint8_t flags,
                                                         const SimpleSend& send) noexcept {
        using TwoWords [[gnu::vector_size(16)]] = uint64_t;
        const uint64_t header = wire::message_header(flags, send.to.context, channel.acks_sent);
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
    void track(Channel& channel, TxContext& tx, uint8_t wire_flags, uint64_t flags, void* context,
               size_t size) noexcept;
    Operation& enqueue(Peer& peer, TxContext& tx, const Request& request);
    static void dequeue(Peer& peer, Operation& operation) noexcept;
    static void detach_from_program(Operation& operation);
    Operation& queue_reply(Channel& channel, Operation::Stage stage, size_t size);

    // Sends a request of one frame that nothing is ahead of, without the rest of a pump.
    bool send_alone(Channel& channel, Operation& operation) noexcept;
    static Step send_controls(Channel& channel, bool& wrote) noexcept;
    Step advance_request(Channel& channel, size_t& budget) noexcept;
    Step start(Channel& channel, Operation& operation);
    Step wait_for_credit(Channel& channel) noexcept;
    // Nothing if the operation is not for the device.
    static std::optional<Step> start_on_device(Channel& channel, Operation& operation) noexcept;
    Step start_message(Channel& channel, Operation& operation);
    Step start_offer(Channel& channel, Operation& operation, uint8_t flags);
    Step start_write(Channel& channel, Operation& operation) noexcept;
    Step start_read(Channel& channel, Operation& operation);
    // A request's frame has been committed. Its payload follows as bulk data, unless the frame had it `whole`.
    Step continue_request(Channel& channel, Operation& operation, bool whole) noexcept;
    void finish_request(Channel& channel, Operation& operation) noexcept;
    Step advance_reply(Channel& channel, size_t& budget) noexcept;
    Step stream(Channel& channel, Operation& operation, wire::Stream stream, size_t& budget) noexcept;
    void end_reply(Channel& channel, Operation& operation) noexcept;

    // The operation's last byte has been committed.
    void retire(Channel& channel, Operation& operation) noexcept;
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
