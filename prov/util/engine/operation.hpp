// What a program asks of the transmit side, and the record of it while it is in flight.
#pragma once

#include "prov/util/atomic/atomic.hpp"
#include "prov/util/base/list.hpp"
#include "prov/util/engine/transport.hpp"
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

// Where one transmit context reports. Any of them may be null.
struct TxContext {
    CompletionQueue* queue = nullptr;
    Counter* sends = nullptr;
    Counter* reads = nullptr;
    Counter* writes = nullptr;
};

struct Destination {
    fi_addr_t address;
    uint8_t context;
};

// The common case, which needs no Request.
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

// An accepted request, or a reply to the peer's read. It is always on exactly one list of its peer or channel.
struct Operation : ListNode<> { // NOLINT(*-member-init)
    enum class Stage : uint8_t { queued, offered, streaming, aborting };

    // Its kind is `reply` for a reply.
    wire::Header header;
    Stage stage = Stage::queued;
    // The device has tried it, and failed.
    bool undone = false;
    uint64_t flags;
    void* context;
    TxContext* tx;
    Use<Counter> counter;
    uint64_t tag;
    uint64_t data;
    uint64_t size;
    // Bulk data: how much has been sent, and how much is to be.
    uint64_t sent;
    uint64_t to_send;
    // An offer's id; then the position at which it has departed. For a reply that aborts, the error.
    uint64_t mark;
    // For a message that has been sent whole: Channel::messages_sent() then.
    uint64_t sequence;
    Buffers local;
    wire::RmaIov remote;
    // An atomic's operands and compare values.
    Bytes operands;
    // Holds whatever had to be copied.
    OwnedBytes copy;
    std::unique_ptr<SendRegistration> registration;
};

} // namespace weft
