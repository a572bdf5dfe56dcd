// The frames that engines exchange. A transport delivers them whole and in order, and says how long each is.
#pragma once

#include "prov/util/base/bytes.hpp"
#include "prov/util/limits.hpp"

#include <array>
#include <bit>
#include <rdma/fi_rma.h>

namespace weft::wire {

static_assert(std::endian::native == std::endian::little, "frames are copied as they lie in memory");

inline constexpr uint32_t version = 2;

enum class Kind : uint8_t {
    // Requests, which the target runs in order. Bulk data of Stream::request may follow one, but no other request
    // starts until that has all come.
    message = 1,  // Message, payload
    long_message, // LongMessage; the payload is bulk data
    rts,          // Rts, a source or IpcSegments; the sender keeps the payload until a `cts` or `fin`
    write,        // Access, RmaIov, and the payload unless that is bulk data
    read,         // Access, RmaIov
    atomic,       // Atomic, RmaIov, operands, compare values
    // Reads and fetching atomics are answered in order, each by this frame or by bulk data of Stream::reply.
    reply, // Header, payload
    // Control frames, which need no credit and may come at any time.
    abort,  // Control: an error, and the Stream whose current payload ends here. The error is 0 after a `fin`.
    cts,    // Control: the id of an RTS, and how many bytes to send as Stream::rendezvous
    fin,    // Control: the id of an RTS whose payload the receiver has read by itself, or doesn't want
    reject, // Control: the number of an acknowledged request, and its error
    credit, // Control: more bytes, more messages
    stall,  // Control: the bytes and messages of credit that are left, and too few for the next request
    // The first frames after the handshake, if an earlier link broke. Both are Controls of that link's id and
    // DeliveryCounts: what was reported to the sender as done, and what the receiver got.
    delivery_query,
    delivery_answer,
    // Giving an idle link up. These are Controls: `release` is answered by `keep`, or by `released` and then a goodbye.
    release,
    keep,
    released,
    // A copy of a first message, which follows the hello at once: see early_messages.hpp.
    early_message, // Header with the message's number, then a sealed Message and payload
    early_ack,     // Control: the number, and a tag that proves the key
    // The handshake: hello, [challenge, proof,] [hold,] then welcome or refusal. There are Macs and a challenge if
    // there is an authorization key, or the dialled name has a secret.
    hello,     // Greeting, the dialler's name with its secret masked, the dialled name without its secret, Mac
    challenge, // Greeting
    proof,     // Header, Mac
    welcome,   // Greeting, Mac
    refusal,   // Control: a Refusal
    hold,      // Greeting; the link is parked
    // Sharing GPU memory: see ipc_copier.hpp.
    export_request, // Control: the id of an RTS, and the index of one of its IpcSegments
    exported,       // Control: 1 if the link has the export, and 0 if there is none
};

constexpr bool is_control(Kind kind) noexcept {
    return (kind >= Kind::abort && kind <= Kind::released) || kind == Kind::early_ack || kind >= Kind::export_request;
}

// Bulk data flows in three streams, which may interleave. Within one, payloads follow each other in order.
enum class Stream : uint8_t { request, rendezvous, reply };

enum Flag : uint8_t {
    tagged = 1,
    has_data = 2,
    // Counts towards the link's cumulative acknowledgement once its last byte has been handled. Writes and atomics
    // that fetch nothing always do.
    wants_ack = 4,
    // An RTS that must not be answered until it is matched.
    until_matched = 8,
    // An RTS for what might have been sent eagerly. If nothing matches it, it gets its CTS without delay.
    by_choice = 16,
    // An RTS whose sender would rather have its memory read than get a CTS.
    prefers_fetch = 32,
    // A copy went as an early_message, whose number is in Header::extra. On an early_ack: it is for another link.
    repeated = 64,
    // An RTS for what would have been sent eagerly with more credit.
    lacked_credit = 128,
    // A write whose payload the device has put in place already.
    placed = until_matched,
};

// In a Greeting's header.
enum GreetingFlag : uint8_t {
    has_key = 1,
    // The dialler listens on all its addresses, so it may be known by the one that it has called from.
    wildcard = 2,
};

enum class Refusal : uint8_t { version, key, name, key_or_name };

// The receive context that carries collectives. An RTS's data there is the incarnation that it is meant for, or 0.
inline constexpr uint8_t collective_context = limits::max_ep_contexts;

// Payloads up to this size need no credit for their bytes, so that a barrier gets past a full budget.
inline constexpr size_t free_payload = 64;
// A write or atomic with CQ data takes the credit of a message of this size, for its entry in the target's queue.
inline constexpr size_t cq_data_cost = 256;
// What a sender may have outstanding on one link.
inline constexpr size_t max_unacknowledged = 65536;
inline constexpr size_t max_reads = 1024;

struct Header {
    Kind kind;
    uint8_t flags;
    uint8_t context;
    uint8_t iov_count;
    // For the three kinds of message, their sender's latest acknowledgement, or 0 for none. For atomics, an AtomicCode.
    uint32_t extra;

    // The small-message path handles a Header as one word: built byte by byte, it would stall the load that copies it.
    constexpr uint64_t word() const noexcept {
        return static_cast<uint64_t>(kind) | uint64_t{flags} << 8 | uint64_t{context} << 16 |
               uint64_t{iov_count} << 24 | uint64_t{extra} << 32;
    }

    static constexpr Header of(uint64_t word) noexcept {
        return {static_cast<Kind>(word), static_cast<uint8_t>(word >> 8), static_cast<uint8_t>(word >> 16),
                static_cast<uint8_t>(word >> 24), static_cast<uint32_t>(word >> 32)};
    }
};

static_assert(std::bit_cast<uint64_t>(Header::of(0x0807060504030201)) == Header::of(0x0807060504030201).word());

// Whether a header is that of a message to the first context, and not a repeated one.
constexpr bool is_plain_message(uint64_t word) noexcept {
    return (word & Header{Kind{0xff}, repeated, 0xff}.word()) == Header{Kind::message}.word();
}

struct AtomicCode {
    uint8_t datatype;
    uint8_t op;
    uint16_t size : 14;
    uint16_t family : 2;
};

struct Message {
    Header header;
    uint64_t tag;
    uint64_t data;
};

struct LongMessage {
    Message message;
    uint64_t size;
};

struct Rts {
    Message message;
    uint64_t size;
    uint64_t id;
};

// Part of a payload, and the allocation of GPU memory that it lies in.
struct IpcSegment {
    uint64_t id;
    uint64_t base;
    uint64_t size;
    uint64_t offset;
    uint64_t length;
};

inline constexpr size_t max_ipc_segments = 192;

struct Access {
    Header header;
    uint64_t data;
    uint64_t size;
};

struct Atomic {
    Header header;
    uint64_t data;
};

// The encoders of Message, which also starts LongMessage and Rts, of Access and of Atomic. They store whole words.
[[gnu::always_inline]] inline std::byte* put_message(std::byte* out, Header header, uint64_t tag,
                                                     uint64_t data) noexcept {
    using TwoWords [[gnu::vector_size(16)]] = uint64_t;
    return put(put(out, TwoWords{header.word(), tag}), data);
}

[[gnu::always_inline]] inline std::byte* put_access(std::byte* out, Header header, uint64_t data,
                                                    uint64_t size) noexcept {
    return put(put(put(out, header.word()), data), size);
}

inline std::byte* put_atomic(std::byte* out, Header header, uint64_t data) noexcept {
    return put(put(out, header.word()), data);
}

struct Control {
    Header header;
    uint64_t first;
    uint64_t second;
};

using Nonce = std::array<uint8_t, 16>;
using Mac = std::array<uint8_t, 32>;

// `header` and `version` stay first in every version.
struct Greeting {
    Header header;
    uint32_t version;
    // Of the names that follow a hello.
    uint16_t dialler_size;
    uint16_t dialled_size;
    // Random, and new for each endpoint: it tells a restarted peer from the old one.
    uint64_t incarnation;
    // The first loan.
    uint64_t bytes;
    uint64_t messages;
    // A hello's also gives the link its id.
    Nonce nonce;
};

// How far one direction of a link has got.
struct DeliveryCounts {
    // Whole messages.
    uint64_t messages = 0;
    // Requests that count towards the acknowledgement.
    uint32_t acknowledged = 0;

    static DeliveryCounts of(const Control& control) noexcept { return {control.second, control.header.extra}; }

    Control in_frame(Kind kind, uint64_t link) const noexcept {
        return {{.kind = kind, .extra = acknowledged}, link, messages};
    }

    bool covers(const DeliveryCounts& other) const noexcept {
        return messages >= other.messages && static_cast<int32_t>(acknowledged - other.acknowledged) >= 0;
    }
};

// Where remote memory is: a short list of address, length and key.
class RmaIov {
public:
    RmaIov() noexcept {} // NOLINT(*-member-init, *-use-equals-default)

    [[nodiscard]] bool append(const fi_rma_iov& segment) noexcept {
        if (count_ == segments_.size())
            return false;
        segments_[count_++] = segment;
        return true;
    }

    std::span<const fi_rma_iov> all() const noexcept { return {segments_.data(), count_}; }
    uint8_t count() const noexcept { return static_cast<uint8_t>(count_); }
    size_t wire_size() const noexcept { return count_ * sizeof(fi_rma_iov); }

    bool hold(uint64_t size) const noexcept {
        for (const fi_rma_iov& segment : all())
            size -= std::min<uint64_t>(size, segment.len);
        return size == 0;
    }

    // The rest of the segment that `offset` falls in. It is empty only past the end.
    fi_rma_iov at(uint64_t offset) const noexcept {
        for (const fi_rma_iov& segment : all()) {
            if (offset < segment.len)
                return {segment.addr + offset, segment.len - offset, segment.key};
            offset -= segment.len;
        }
        return {};
    }

    // A word at a time, so that one built in registers need not pass through memory.
    static std::byte* put_segment(std::byte* out, const fi_rma_iov& segment) noexcept {
        return put(put(put(out, segment.addr), uint64_t{segment.len}), segment.key);
    }

    std::byte* write(std::byte* out) const noexcept {
        for (const fi_rma_iov& segment : all())
            out = put_segment(out, segment);
        return out;
    }

    [[nodiscard]] bool read(Bytes& bytes, size_t count) noexcept {
        for (count_ = 0; count_ < count; ++count_)
            if (count_ == segments_.size() || !take(bytes, segments_[count_]))
                return false;
        return true;
    }

    // As the source of an RTS, the last segment has no length: it holds the rest of the payload. So the RTS of one
    // buffer fits a cache line.
    static constexpr size_t source_size(size_t count) noexcept {
        return count == 0 ? 0 : count * sizeof(fi_rma_iov) - sizeof(fi_rma_iov::len);
    }

    std::byte* write_source(std::byte* out) const noexcept {
        for (const fi_rma_iov& segment : all())
            out = &segment != &all().back() ? put_segment(out, segment) : put(put(out, segment.addr), segment.key);
        return out;
    }

    [[nodiscard]] bool read_source(Bytes& bytes, size_t count, uint64_t size) noexcept {
        fi_rma_iov last{.len = size};
        if (!read(bytes, count - 1) || !take(bytes, last.addr) || !take(bytes, last.key))
            return false;
        for (const fi_rma_iov& segment : all())
            last.len -= std::min(last.len, segment.len);
        return append(last);
    }

private:
    size_t count_ = 0;
    std::array<fi_rma_iov, limits::rma_iov_limit> segments_;
};

// Every transport takes frames of this size.
inline constexpr size_t max_frame = sizeof(Access) + sizeof(RmaIov) + 2 * limits::atomic_size;

static_assert(sizeof(Header) == 8 && sizeof(Message) == 24 && sizeof(fi_rma_iov) == 24 && sizeof(Greeting) == 56);
static_assert(sizeof(Rts) + max_ipc_segments * sizeof(IpcSegment) <= max_frame);
static_assert(limits::atomic_size < (1 << 14) && limits::inject_size <= 2 * limits::atomic_size);

} // namespace weft::wire
