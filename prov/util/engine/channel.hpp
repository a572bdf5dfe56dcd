// The protocol state between this endpoint and one incarnation of a peer: order, credit, acknowledgements and the
// transfers in flight. It starts when a handshake succeeds. Its link may replace connections without its knowledge.
#pragma once

#include "prov/util/base/fifo.hpp"
#include "prov/util/engine/copy_failure.hpp"
#include "prov/util/engine/credit.hpp"
#include "prov/util/engine/link_key.hpp"
#include "prov/util/engine/peer.hpp"

#include <unordered_map>
#include <variant>

namespace weft {

struct Receive;
struct UnexpectedMessage;

// Whether the target of this side's accesses is polling. It is DirectInitiator's.
struct DirectState {
    // DirectRma::target_is_away(), when it was last asked.
    bool target_was_away = false;
    // If so, whether small accesses keep off the fast path too.
    bool spares_link = false;
    // An access has found the link full.
    bool blocked = false;
    // The target has been idle for long enough that such an access is worth trying without it.
    bool overdue = false;
    // DirectRma::served(), and when it was first seen to be that. Zero stands for not yet.
    uint32_t served = 0;
    Time idle_since;
    Time retry_at;
};

// This side's requests that have started. It is Transmitter's and RequestWriter's.
struct SendState {
    SendCredit credit;
    // The peer knows that `credit` is too little.
    bool stall_reported = false;
    uint32_t acks_seen = 0;
    // RMA by the device waits until the write or atomic with this number has been acknowledged.
    uint32_t last_write = 0;
    uint64_t count_offset = 0;

    // Each holds the operations of one or two states, oldest first.
    List<Operation> unacknowledged;
    List<Operation> departing;
    List<Operation> awaiting_cts;
    List<Operation> rendezvous;
    List<Operation> awaiting_reply;
    List<Operation> on_device;
    size_t unacknowledged_count = 0;
    size_t awaiting_reply_count = 0;
    // Those on `awaiting_cts` and `rendezvous`.
    std::unordered_map<uint64_t, Operation*> by_rts_id;
    uint64_t next_rts_id = 0;
    DirectState direct;
    // Of the reply that is coming.
    CopyFailure reply_failure;

    // All the credit for messages that has come, less what went to CQ data.
    uint64_t messages_granted = 0;
    // Without `credit.tiny_bytes`.
    uint64_t message_bytes = 0;
    uint64_t accesses = 0;
    uint64_t access_bytes = 0;

    std::array<List<Operation>*, 6> lists() noexcept {
        return {&departing, &unacknowledged, &rendezvous, &awaiting_cts, &awaiting_reply, &on_device};
    }

    // Messages that have been sent whole. So that the fast path need not count, one that fits its frame is told by the
    // credit that it has used, and `count_offset` makes up for grants and for all other requests.
    uint64_t messages_sent() const noexcept { return count_offset - credit.messages; }

    void add_credit(const Credit& grant) noexcept {
        credit.bytes += grant.bytes;
        const uint64_t messages = std::min<uint64_t>(grant.messages, SendCredit::max_messages - credit.messages);
        credit.messages += static_cast<uint32_t>(messages);
        count_offset += messages;
        messages_granted += messages;
        message_bytes += std::exchange(credit.tiny_bytes, 0);
        stall_reported = false;
    }

    // For a request that is not a whole message.
    void spend_uncounted(size_t payload) noexcept {
        credit.spend(payload);
        --count_offset;
    }

    void count_access(size_t size, bool has_data) noexcept {
        ++accesses;
        access_bytes += size;
        if (has_data)
            --messages_granted;
    }

    // Whether every request that has started has completed.
    bool is_quiet() const noexcept {
        return by_rts_id.empty() && awaiting_reply.empty() && unacknowledged.empty() && departing.empty() &&
               on_device.empty();
    }
};

// A peer's payload in its GPU memory, and how far the IpcCopier has got.
struct IpcSource {
    std::vector<wire::IpcSegment> segments;
    size_t index = 0;
    uint64_t done = 0;
    // What has just come of the export of that segment: its mapping, or null.
    std::optional<std::shared_ptr<std::byte>> imported;
};

// The payload of a peer's message, from its announcement until it has all come.
struct Payload : ListNode<> {
    enum class State : uint8_t {
        // An RTS that nothing has matched. The first is answered early if the budget has room, and the second is not.
        awaiting_room,
        awaiting_match,
        // It comes as Stream::request, as Stream::rendezvous, by RemoteMemory::fetch(), or by the IpcCopier.
        eager,
        rendezvous,
        fetching,
        importing,
        // All that is wanted of it has been read, and its FIN has yet to be committed.
        read,
    };
    // Its bytes are dropped.
    using Nowhere = std::monostate;

    template <class Target>
    Target* target_as() const noexcept {
        Target* const* found = std::get_if<Target*>(&target);
        return found ? *found : nullptr;
    }
    bool is_unanswered() const noexcept { return state <= State::awaiting_match; }

    Channel* channel = nullptr;
    State state = State::eager;
    std::variant<Nowhere, Receive*, UnexpectedMessage*> target;
    uint64_t size = 0;
    uint64_t done = 0;
    uint64_t rts_id = 0;
    // How many of the channel's control frames come before its FIN.
    size_t fin_position = 0;
    Time announced_at;
    // The sender's buffers, if it has registered them.
    std::unique_ptr<wire::RmaIov> source;
    std::unique_ptr<IpcSource> ipc;
    CopyFailure failure;
    bool prefers_fetch = false;
    bool wants_ack = false;
    SeenAt seen_at = 0;
};

// The peer's messages. It is FlowControl's, Receiver's and PayloadReceiver's.
struct ReceiveState {
    Loan byte_loan;
    Loan message_loan;
    uint64_t message_bytes = 0;
    // The peer has a request that waits for credit.
    bool sender_stalled = false;
    // For Receiver::should_wait(): whether, in this round of progress, a long message has completed its receive, and
    // whether the next one waits. Engine::serve() starts a new round.
    enum class Round : uint8_t { started, completed, waiting } round = Round::started;
    uint64_t sent_at_last_wait = UINT64_MAX;
    uint64_t count_offset = 0;
    // Payloads by their state, in the order in which they will come. There is at most one eager one.
    List<Payload> eager;
    List<Payload> rendezvous;
    List<Payload> fetching;
    List<Payload> importing;
    List<Payload> read;
    // For the first of `importing`.
    bool awaits_export = false;
    // False only if none of `rendezvous` could be read from its sender's buffers into a receive.
    bool has_fetchable = false;
    // When rendezvous data was first seen to have stopped.
    Time stalled_since;
    // All the credit for messages that has been lent, less what went to CQ data and duplicates.
    uint64_t messages_granted = 0;

    std::array<List<Payload>*, 5> lists() noexcept { return {&eager, &rendezvous, &fetching, &importing, &read}; }

    // As SendState::messages_sent().
    uint64_t messages_received() const noexcept { return count_offset - message_loan.remaining; }
};

// Which of the target's counters an access moves.
struct AccessEffect {
    bool counts_as_read;
    bool reads_region;
    bool writes_region;
};

// The answer to a peer's read or fetching atomic, while it waits for room on the link.
struct Reply : ListNode<> {
    enum class State : uint8_t { copied, from_region, failed };

    State state = State::copied;
    int error = 0;
    uint8_t context = 0;
    uint64_t size = 0;
    uint64_t sent = 0;
    // For Stager::read(), or 0 until then.
    uint64_t staged_as = 0;
    wire::RmaIov iov;
    OwnedBytes copy;
    // For a copied one whose access has yet to be counted.
    std::optional<AccessEffect> effect;
};

// The peer's RMA and atomics. It is Target's.
struct TargetState {
    // A write whose payload is still coming.
    struct Write {
        wire::Access access{};
        wire::RmaIov iov;
        uint64_t done = 0;
        int error = 0;
        // Whether the Stager has had any of it.
        bool staged = false;
        CopyFailure failure;

        bool active() const noexcept { return done != access.size; }
    };

    Write write;
    List<Reply> replies;
    size_t reply_count = 0;
};

// Control frames and acknowledgements that are due. It is Scheduler's.
struct ControlState {
    Fifo<wire::Control> queue;
    // Of the queue, the refusals of the peer's requests, whose number the peer could otherwise raise without bound.
    size_t refusals = 0;
    uint32_t acks_owed = 0;
    uint32_t acks_sent = 0;
    // Frames were committed outside a flush.
    bool needs_push = false;
};

// For the early messages on one link.
struct EarlyKeys {
    LinkKey key;
    // Each direction has the nonce of its sender's greeting.
    wire::Nonce sending{};
    wire::Nonce receiving{};
    // Whether the peer's are taken. Once one has been passed over, so are all that follow it.
    bool open = false;
};

struct BusyTag;
struct StalledSenderTag;
struct QueriedTag;
struct AccessingTag;

struct Channel : ListNode<>,
                 ListNode<BusyTag>,
                 ListNode<StalledSenderTag>,
                 ListNode<PeerTag>,
                 ListNode<QueriedTag>,
                 ListNode<AccessingTag> {
    enum class State : uint8_t {
        open,
        // The peer has been unreachable for too long. Its link goes on trying, but takes no new requests.
        unreachable,
        // It is torn down once the transport has returned.
        failed,
    };
    // How far this side has gone in giving the channel up. It starts no request meanwhile.
    enum Release : uint8_t { asked = 1, agreed = 2 };

    void attach(std::unique_ptr<Link> new_link) noexcept {
        link = std::move(new_link);
        link->handshake_ = nullptr;
        link->channel_ = this;
    }

    bool has_failed() const noexcept { return state == State::failed; }
    bool mid_request() const noexcept { return !receiving.eager.empty() || serving.write.active(); }
    // Tells the peer's incarnations apart, and the names that it has for this endpoint.
    uint64_t sender_id() const noexcept { return incarnation ^ alias; }

    // Whether the fast paths may be taken, in either direction.
    bool may_receive_inline() const noexcept { return !has_failed() && !mid_request(); }
    bool may_send_inline() const noexcept {
        return peer->primary == this && !has_failed() && peer->requests.empty() && controls.queue.empty() &&
               sending.on_device.empty();
    }

    void update_readiness() noexcept {
        link->ready_channel_ = may_receive_inline() ? this : nullptr;
        if (peer->primary == this)
            peer->ready_link = may_send_inline() ? &link->traits : nullptr;
    }

    snapshot::Traffic traffic() const noexcept {
        return {.sent_messages = sending.messages_granted - sending.credit.messages,
                .sent_bytes = sending.message_bytes + sending.credit.tiny_bytes,
                .received_messages = receiving.messages_granted - receiving.message_loan.remaining,
                .received_bytes = receiving.message_bytes,
                .rma_operations = sending.accesses,
                .rma_bytes = sending.access_bytes};
    }

    // The first invariant that doesn't hold, or null.
    const char* find_broken_invariant() noexcept;

    std::unique_ptr<Link> link;
    Peer* peer = nullptr;
    ControlState controls;
    SendState sending;
    ReceiveState receiving;
    TargetState serving;
    // Which of requests, rendezvous data and replies is sent first in the next round.
    uint8_t turn = 0;
    snapshot::Route route = snapshot::Route::none;

    State state = State::open;
    // Why it is not open. FI_ESHUTDOWN is an orderly end.
    int error = 0;
    std::array<char, 160> cause{};

    // The peer's.
    uint64_t incarnation = 0;
    // A hash of the peer's name for this endpoint: an endpoint with several addresses is several peers.
    size_t alias = 0;
    // Of the two directions, so that a later channel can ask what came of them.
    uint64_t sending_id = 0;
    uint64_t receiving_id = 0;
    EarlyKeys early;

    // DeliveryCheck's: whether this side awaits an answer, and the peer's query while that must wait.
    bool has_queried = false;
    unsigned queries_heard = 0;
    std::optional<wire::Control> waiting_query;
    // Bits of Release. Both sides may ask at once.
    uint8_t release = 0;
};

} // namespace weft
