// What a program asks of the transmit side, and the record of it while it is in flight.
#pragma once

#include "prov/util/atomic/atomic.hpp"
#include "prov/util/base/list.hpp"
#include "prov/util/engine/link.hpp"
#include "prov/util/state/completion_queue.hpp"
#include "prov/util/state/counter.hpp"

namespace weft {

// In the API's flags, three of the bits that are left to providers.
// Triggered work has nobody to hand -FI_EAGAIN to, so it is always queued.
inline constexpr uint64_t flag_triggered = 1ULL << 60;
// Deferred work leaves the endpoint's counters alone unless it asks for a completion.
inline constexpr uint64_t flag_uncounted = 1ULL << 61;
// Deferred work is cancelled without a report.
inline constexpr uint64_t flag_deferred = 1ULL << 62;

// When a snapshot first had something, in milliseconds that wrap around, or 0 until then.
using SeenAt = uint32_t;

// To its program such an inject has succeeded once its call has returned.
inline bool is_silent_inject(uint64_t flags) noexcept {
    return (flags & (FI_INJECT | FI_COMPLETION)) == FI_INJECT;
}

inline bool wants_ack(uint64_t flags, const Link::Traits& traits) noexcept {
    return (flags & (FI_DELIVERY_COMPLETE | FI_COMMIT_COMPLETE | FI_MATCH_COMPLETE)) != 0 ||
           ((flags & FI_TRANSMIT_COMPLETE) != 0 && !traits.commit_delivers);
}

inline uint8_t wire_flags(uint64_t flags) noexcept {
    return ((flags & FI_TAGGED) != 0 ? wire::tagged : 0) | ((flags & FI_REMOTE_CQ_DATA) != 0 ? wire::has_data : 0);
}

inline Urgency urgency_of(uint64_t flags) noexcept {
    return (flags & FI_MORE) != 0 ? Urgency::more : Urgency::prompt;
}

// The outcome of one attempt to write to a link. `idle` means that there was nothing to write, for now.
enum class WriteStep : uint8_t { wrote, link_full, idle };

// Where one transmit context reports. Any of them may be null.
struct TxContext {
    // `extra` is deferred work's counter. `failure` is null for success.
    [[gnu::always_inline]] void report(uint64_t flags, void* context, size_t size, Counter* extra,
                                       const Failure* failure = nullptr) const noexcept {
        constexpr uint64_t kinds =
            FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_COLLECTIVE | FI_SEND | FI_READ | FI_WRITE;
        if (queue && failure)
            queue->push({{context, flags & kinds}, FI_ADDR_NOTAVAIL}, *failure);
        else if (queue && (flags & FI_COMPLETION) != 0)
            queue->push_sent(context, flags & kinds);
        Counter* counter = (flags & FI_SEND) != 0 ? sends : (flags & FI_READ) != 0 ? reads : writes;
        if (counter && counter != extra && (flags & flag_uncounted) == 0)
            counter->count(!failure, size);
        if (extra)
            extra->count(!failure, size);
    }

    CompletionQueue* queue = nullptr;
    Counter* sends = nullptr;
    Counter* reads = nullptr;
    Counter* writes = nullptr;
};

struct Destination {
    fi_addr_t address;
    uint8_t context;
};

// The common case, in host memory, which needs no Request.
struct SimpleSend {
    const void* buffer;
    size_t size;
    Destination to;
    uint64_t tag;
    uint64_t data;
    uint64_t flags;
    void* context;
};

struct AtomicCode {
    atomic::Kind family;
    fi_datatype datatype;
    fi_op op;

    // For Header::extra.
    uint32_t on_wire(size_t size) const noexcept {
        return std::bit_cast<uint32_t>(wire::AtomicCode{static_cast<uint8_t>(datatype), static_cast<uint8_t>(op),
                                                        static_cast<uint16_t>(size & 0x3fff),
                                                        static_cast<uint16_t>(family)});
    }
};

// A valid atomic with one buffer of each kind, in host memory, which needs no Request. Those that its operation doesn't
// use are null.
struct SimpleAtomic {
    AtomicCode code;
    size_t size;
    const void* operands;
    const void* compare;
    void* results;
    Destination to;
    fi_rma_iov remote;
    uint64_t flags;
    void* context;
};

// Every transmit call fills one of these. Only the fields of its kind are set.
struct Request { // NOLINT(*-member-init)
    // message, write, read or atomic.
    wire::Kind kind;
    // The operation's flags, with FI_COMPLETION if and only if success is to be reported, and the flags of its
    // completion.
    uint64_t flags;
    Destination to;
    void* context;
    uint64_t tag = 0;
    uint64_t data = 0;
    // The payload of a send or write, or where a read or an atomic's old values go.
    Buffers local;
    wire::RmaIov remote;
    AtomicCode code{};
    Buffers operands;
    Buffers compare;
    // Deferred work's completion counter.
    Use<Counter> counter;

    // The bytes at the target.
    size_t size() const noexcept { return std::max(local.size(), operands.size()); }
};

// An accepted request. Its state says which list of its peer or channel holds it; Transmitter::move_to() changes both.
struct Operation : ListNode<> { // NOLINT(*-member-init)
    enum class State : uint8_t {
        // On the peer's queue. In the last two its frame has gone, and its payload follows as Stream::request.
        queued,
        sending_payload,
        aborting_payload,
        // Its RTS has gone.
        awaiting_cts,
        sending_rendezvous,
        aborting_rendezvous,
        // It has been written in full, and is on no list yet.
        written,
        awaiting_ack,
        awaiting_reply,
        // It waits for Link::departed().
        departing,
        // RMA that the device is carrying out. Later requests wait for it.
        on_device,
    };

    bool is_request() const noexcept { return state <= State::aborting_payload; }

    wire::Header header;
    State state = State::queued;
    bool refused_by_device = false;
    bool has_tag = false;
    // Its payload is being aborted because it could not be read from its GPU.
    bool copy_failed = false;
    // fi_cancel came after its early message had gone. If it fails while queued, it does so with FI_ECANCELED.
    bool cancelled = false;
    // It has FI_FENCE, or was queued behind that. An earlier read may then have yet to fill its buffers.
    bool fenced = false;
    // For a write with CQ data: the sending_id of the channel whose device has put its payload in place.
    std::optional<uint64_t> placed_by;
    // Not 0 if a copy has gone as an early message.
    uint32_t early_number = 0;
    SeenAt seen_at = 0;
    // The incarnation that may have taken that copy, if one has answered the dial. No other may get the message.
    uint64_t early_receiver = 0;
    uint64_t flags;
    void* context;
    // Null once there is nobody to report to: it has been reported already, or its context has been closed.
    TxContext* tx;
    Use<Counter> counter;
    uint64_t tag;
    uint64_t data;
    uint64_t size;
    // Bulk data, in either direction: how much has moved, and how much is to.
    uint64_t transferred;
    uint64_t to_transfer;
    // Only a rendezvous has a lower one.
    uint64_t rts_id = UINT64_MAX;
    // For Stager::read(), if the payload is on a GPU.
    uint64_t staged_as;
    // For an access that has been written: DirectRma::sent() then.
    uint32_t direct_end;
    // Once it has been written: Link::position() and SendState::messages_sent() then.
    uint64_t position;
    uint64_t sequence;
    Buffers local;
    wire::RmaIov remote;
    // An atomic's operands and compare values.
    Bytes operands;
    // Where the program has those, until a fenced atomic starts.
    std::unique_ptr<std::array<Buffers, 2>> operand_buffers;
    // Holds whatever had to be copied.
    OwnedBytes copy;
    std::unique_ptr<SendRegistration> registration;
};

} // namespace weft
