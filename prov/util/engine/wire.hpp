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
    offer,        // Offer, segments; the sender keeps the payload until it is pulled or taken
    write,        // Access, segments, and the payload unless that is bulk data
    read,         // Access, segments
    atomic,       // Atomic, segments, operands, compare values
    // Answers. Pulls, reads and fetching atomics are answered in order, each by one `reply`, or by bulk data of
    // Stream::reply that an `abort` may cut short.
    reply, // Header, payload
    abort, // Control: `first` is the error, or 0 for a payload that was taken meanwhile
    // Control frames, which need no credit and may come at any time.
    pull,   // Control: the offer's id, and how many bytes to send
    taken,  // Control: the offer's id; the sender is released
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
    // The handshake: hello, [challenge, proof,] [hold,] then welcome or refusal. There are Macs and a challenge if
    // there is an authorization key, or the dialled name has a secret.
    hello,     // Greeting, the dialler's name with its secret masked, the dialled name without its secret, Mac
    challenge, // Greeting
    proof,     // Header, Mac
    welcome,   // Greeting, Mac
    refusal,   // Control: a Refusal
    hold,      // Greeting; the link is parked
};

enum class Stream : uint8_t { request, rendezvous, reply };

enum Flag : uint8_t {
    tagged = 1,
    has_data = 2,
    // Counts towards the link's cumulative acknowledgement once its last byte has been handled. Writes and atomics
    // that fetch nothing always do.
    wants_ack = 4,
    // An offer that may not be pulled until it is matched.
    until_matched = 8,
    has_key = 16,
    // An offer of what might have been sent at once. If nothing matches it, it is pulled without delay.
    by_choice = 32,
};

enum class Refusal : uint8_t { version, key, name, key_or_name };

// The receive context that carries collectives. An offer's data there is the incarnation that it is meant for, or 0.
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
    // For atomics. The three kinds of message have their sender's latest acknowledgement here, or 0 for none.
    uint8_t datatype;
    uint8_t op;
    uint16_t size : 14;
    uint16_t family : 2;
};

// The small-message path handles a Header as one word: built byte by byte, it would stall the load that copies it.
inline uint64_t message_header(uint8_t flags, uint8_t context, uint32_t acknowledgement) noexcept {
    return static_cast<uint64_t>(Kind::message) | uint64_t{flags} << 8 | uint64_t{context} << 16 |
           uint64_t{acknowledgement} << 32;
}

inline Header with_acknowledgement(Header header, uint32_t count) noexcept {
    return std::bit_cast<Header>(std::bit_cast<uint64_t>(header) | uint64_t{count} << 32);
}

inline uint32_t acknowledgement_of(uint64_t header) noexcept {
    return static_cast<uint32_t>(header >> 32);
}

// With one segment.
inline uint64_t write_header(uint8_t flags, uint8_t context) noexcept {
    return static_cast<uint64_t>(Kind::write) | uint64_t{flags} << 8 | uint64_t{context} << 16 | uint64_t{1} << 24;
}

inline bool is_first_context_message(uint64_t header) noexcept {
    return (header & 0xff00ff) == message_header(0, 0, 0);
}

inline uint8_t flags_of(uint64_t header) noexcept {
    return static_cast<uint8_t>(header >> 8);
}

struct Message {
    Header header;
    uint64_t tag;
    uint64_t data;
};

struct LongMessage {
    Message message;
    uint64_t size;
};

struct Offer {
    Message message;
    uint64_t size;
    uint64_t id;
};

struct Access {
    Header header;
    uint64_t data;
    uint64_t size;
};

struct Atomic {
    Header header;
    uint64_t data;
};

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

    static DeliveryCounts of(const Control& control) noexcept {
        return {control.second, acknowledgement_of(std::bit_cast<uint64_t>(control.header))};
    }

    Control in_frame(Kind kind, uint64_t link) const noexcept {
        return {with_acknowledgement({kind}, acknowledged), link, messages};
    }

    bool covers(const DeliveryCounts& other) const noexcept {
        return messages >= other.messages && static_cast<int32_t>(acknowledged - other.acknowledged) >= 0;
    }
};

// Where remote memory is: a short list of address, length and key.
class RmaIov {
public:
    using Segment = fi_rma_iov;

    RmaIov() noexcept {} // NOLINT(*-member-init, *-use-equals-default)

    [[nodiscard]] bool append(const Segment& segment) noexcept {
        if (count_ == segments_.size())
            return false;
        segments_[count_++] = segment;
        return true;
    }

    std::span<const Segment> all() const noexcept { return {segments_.data(), count_}; }
    uint8_t count() const noexcept { return static_cast<uint8_t>(count_); }
    size_t wire_size() const noexcept { return count_ * sizeof(Segment); }

    bool hold(uint64_t size) const noexcept {
        for (const Segment& segment : all())
            size -= std::min<uint64_t>(size, segment.len);
        return size == 0;
    }

    // The rest of the segment that `offset` falls in. It is empty only past the end.
    Segment at(uint64_t offset) const noexcept {
        for (const Segment& segment : all()) {
            if (offset < segment.len)
                return {segment.addr + offset, segment.len - offset, segment.key};
            offset -= segment.len;
        }
        return {};
    }

    std::byte* write(std::byte* out) const noexcept {
        for (const Segment& segment : all())
            out = put(out, segment);
        return out;
    }

    [[nodiscard]] bool read(Bytes& bytes, size_t count) noexcept {
        for (count_ = 0; count_ < count; ++count_)
            if (count_ == segments_.size() || !take(bytes, segments_[count_]))
                return false;
        return true;
    }

private:
    size_t count_ = 0;
    std::array<Segment, limits::rma_iov_limit> segments_;
};

// Every transport takes frames of this size.
inline constexpr size_t max_frame = sizeof(Access) + sizeof(RmaIov) + 2 * limits::atomic_size;

static_assert(sizeof(Header) == 8 && sizeof(Message) == 24 && sizeof(RmaIov::Segment) == 24 && sizeof(Greeting) == 56);
static_assert(limits::atomic_size < (1 << 14) && limits::inject_size <= 2 * limits::atomic_size);

} // namespace weft::wire
