// The engine's state for one link, and for one peer.
#pragma once

#include "prov/util/base/fifo.hpp"
#include "prov/util/engine/credit.hpp"
#include "prov/util/engine/link_key.hpp"
#include "prov/util/engine/operation.hpp"
#include "prov/util/state/address_table.hpp"

#include <optional>
#include <unordered_map>

namespace weft {

struct UnexpectedMessage;
struct Peer;
struct Receive;

// Data that has been offered, or is on its way. It lands in at most one of the three places; with none it is dropped.
struct Inbound : ListNode<> {
    Channel* channel = nullptr;
    Receive* receive = nullptr;
    UnexpectedMessage* unexpected = nullptr;
    Operation* operation = nullptr;
    uint64_t size = 0;
    uint64_t done = 0;
    uint64_t offer_id = 0;
    Time offered_at;
    // The sender's buffers, if it has exposed them.
    std::unique_ptr<wire::RmaIov> source;
    bool wants_ack = false;
    // Whether the sender is still waiting to be asked.
    bool only_offered = false;
    // Whether it is unmatched, and waits only for room to be pulled into.
    bool awaits_room = false;
};

// A peer's RMA write whose payload is still coming.
struct InboundWrite {
    wire::Access access{};
    wire::RmaIov iov;
    uint64_t done = 0;
    int error = 0;

    bool active() const noexcept { return done != access.size; }
};

struct BusyTag;
struct StalledSenderTag;
struct PeerTag;
struct UnprovenTag;
struct QueriedTag;

struct Channel : ListNode<>, ListNode<BusyTag>, ListNode<StalledSenderTag>, ListNode<PeerTag>, ListNode<UnprovenTag>, ListNode<QueriedTag> {
    enum class State : uint8_t {
        // The dialling side.
        connecting,
        greeting,
        // The accepting side. A parked link waits for the outcome of another link.
        listening,
        challenging,
        parked,
        up,
    };

    std::unique_ptr<Link> link;
    Peer* peer = nullptr;
    State state = State::connecting;
    // Up, sound, and not in the middle of a request.
    bool takes_messages = false;
    // Set once the link is to be torn down. FI_ESHUTDOWN is an orderly end.
    int error = 0;

    // Sending.
    Credit credit;
    // The peer knows that `credit` is too little.
    bool stall_reported = false;
    uint64_t sent_offset = 0;
    size_t unacknowledged_count = 0;
    // These wait for the acknowledgement, or for the link's departed().
    List<Operation> unacknowledged;
    List<Operation> departing;
    uint32_t acks_seen = 0;
    size_t reads_outstanding = 0;
    // Offers that are not yet pulled are on `offered`; all unfinished ones are in `offers`.
    List<Operation> offered;
    std::unordered_map<uint64_t, Operation*> offers;
    uint64_t next_offer_id = 0;
    // RMA that the device is carrying out. Later requests wait for it, and it waits for the target's engine to have
    // answered every read, and acknowledged the write or atomic with this number.
    List<Operation> on_device;
    uint32_t last_write = 0;

    // Answering.
    Fifo<wire::Control> controls;
    size_t rejects_queued = 0;
    List<Operation> replies;
    size_t reads_owed = 0;
    bool replies_first = false;
    // Frames were committed outside a pump.
    bool needs_push = false;
    uint32_t acks_owed = 0;
    uint32_t acks_sent = 0;

    // Receiving.
    Loan byte_loan;
    Loan message_loan;
    // The peer has a request that waits for credit.
    bool sender_stalled = false;
    uint64_t received_offset = 0;
    // The long message that is coming in, if any.
    List<Inbound> body;
    InboundWrite write;
    // In the order of their answers.
    List<Inbound> awaiting;
    List<Inbound> fetching;
    // When answers were first seen to have stopped.
    Time stalled_since;

    // The handshake.
    Time opened_at;
    wire::Greeting own_greeting{};
    wire::Greeting peer_greeting{};
    LinkKey key;
    // The dialler's name and the dialled one, as the hello has them.
    std::string hello_names;
    Name claimed_name;
    // A hash of the peer's name for this endpoint: an endpoint with several addresses is several peers.
    size_t alias = 0;
    // Of the link's two directions, so that a later link can ask what came of them.
    uint64_t sending_id = 0;
    uint64_t receiving_id = 0;
    bool challenged = false;
    // The peer has parked our dial.
    bool held = false;
    std::array<char, 160> cause{};

    // This side awaits a delivery_answer.
    bool has_queried = false;
    unsigned queries_heard = 0;
    // The peer's delivery_query, while the link that it asks about is still being read.
    std::optional<wire::Control> waiting_query;
    // This side has sent `release`, or `released`. It starts no request after either.
    bool asked_to_release = false;
    bool agreed_to_release = false;

    // Messages that have crossed the link whole. So that the fast path need not count, one that fits its frame is told
    // by the credit that it has used, and the offsets make up for grants and for all other requests.
    uint64_t messages_sent() const noexcept { return sent_offset - credit.messages; }
    uint64_t messages_received() const noexcept { return received_offset - message_loan.remaining; }

    void add_credit(const Credit& grant) noexcept {
        credit.bytes += grant.bytes;
        credit.messages += grant.messages;
        sent_offset += grant.messages;
        stall_reported = false;
    }

    // For a request that is not a whole message.
    void spend_uncounted(size_t payload) noexcept {
        credit.spend(payload);
        --sent_offset;
    }

    // Whether every request that this side has started has completed.
    bool is_quiet() const noexcept {
        return offers.empty() && reads_outstanding == 0 && unacknowledged.empty() && departing.empty() &&
               on_device.empty();
    }

    bool is_being_released() const noexcept { return asked_to_release || agreed_to_release; }
    bool mid_request() const noexcept { return !body.empty() || write.active(); }
    void update_readiness() noexcept { takes_messages = state == State::up && error == 0 && !mid_request(); }
};

struct IdleTag;
struct RedialTag;
struct UnconfirmedTag;
struct RemovedTag;

// What had been reported as done on a link that then broke.
struct Unconfirmed {
    uint64_t link;
    uint64_t incarnation;
    wire::DeliveryCounts promised;
    // Of the peer's address when the link broke. Inserting it again lets requests follow a loss.
    uint32_t insertion;
    // The peer has answered that it didn't get it all.
    bool lost = false;
    // Dials that are made only to ask.
    unsigned dials = 0;
    Time dial_at;
};

// Another endpoint, known by its name. It need not be in the address vector.
struct Peer : ListNode<IdleTag>, ListNode<RedialTag>, ListNode<UnconfirmedTag>, ListNode<RemovedTag> {
    // The channel that carries new requests. It is up.
    Channel* primary = nullptr;
    // In order. Only the first may have started.
    List<Operation> requests;
    size_t request_count = 0;

    const AddressTable* table = nullptr;
    uint64_t generation = 0;
    AddressTable::Entry entry;
    // It has been seen in the table, and its removal has yet to be noticed.
    bool was_in_table = false;
    // The place in the route cache that points here.
    fi_addr_t route = FI_ADDR_NOTAVAIL;

    Name name;
    // The name as text, without its secret.
    std::string label;
    List<Channel, PeerTag> channels;
    // In place of a primary: a channel that is up, but is being released or has something unconfirmed before it.
    Channel* standby = nullptr;
    std::optional<Unconfirmed> unconfirmed;
    // Our own attempt to connect.
    Channel* dial = nullptr;
    unsigned dropped_dials = 0;
    Time redial_at;
    // An inject is being retried, and can only learn of a failed dial through `dial_error`.
    bool inject_waiting = false;
    int dial_error = 0;
    // Its unexpected messages and unread CQ data.
    size_t held_messages = 0;
    size_t held_bytes = 0;

    bool is_current() const noexcept { return generation == table->generation(); }

    const AddressTable::Entry& in_table() noexcept {
        if (const uint64_t now = table->generation(); now != generation) [[unlikely]] {
            entry = table->find(name);
            generation = now;
            was_in_table |= entry.address != FI_ADDR_NOTAVAIL;
        }
        return entry;
    }
};

} // namespace weft
