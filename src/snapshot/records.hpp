// What an endpoint tells of itself. The records are plain bytes, because fi_top reads them from another process, and
// any value of theirs is safe to use once valid() has passed it. They hold no payload, key or secret.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

namespace weft::snapshot {

// Longer text is cut.
template <size_t Size>
struct Text {
    void assign(std::string_view text) noexcept {
        chars = {};
        text.copy(chars.data(), Size);
    }
    std::string_view view() const noexcept { return {chars.begin(), std::ranges::find(chars, '\0')}; }

    std::array<char, Size> chars{};
};

enum class Route : uint8_t { none, self, shm, verbs, tcp };
inline constexpr std::array<const char*, 5> route_names{"none", "self", "shm", "verbs", "tcp"};

// Why a call returned -FI_EAGAIN.
enum class Retry : uint8_t { no_link, queue_full, behind_queue, no_credit, awaiting_completions, link_full };
inline constexpr std::array<const char*, 6> retry_names{"no_link",   "queue_full",           "behind_queue",
                                                        "no_credit", "awaiting_completions", "link_full"};

// Bytes are payload, and count when their operation starts. RMA and atomics count only at their initiator.
struct Traffic {
    uint64_t sent_messages = 0;
    uint64_t sent_bytes = 0;
    uint64_t received_messages = 0;
    uint64_t received_bytes = 0;
    uint64_t rma_operations = 0;
    uint64_t rma_bytes = 0;

    uint64_t started() const noexcept { return sent_messages + rma_operations; }
    uint64_t started_bytes() const noexcept { return sent_bytes + rma_bytes; }

    Traffic& operator+=(const Traffic& other) noexcept {
        sent_messages += other.sent_messages;
        sent_bytes += other.sent_bytes;
        received_messages += other.received_messages;
        received_bytes += other.received_bytes;
        rma_operations += other.rma_operations;
        rma_bytes += other.rma_bytes;
        return *this;
    }
};

using TrafficByRoute = std::array<Traffic, route_names.size()>;

struct Counters {
    uint64_t posted_receives = 0;
    uint64_t unexpected_messages = 0;
    uint64_t queued_operations = 0;
    uint64_t operations_in_flight = 0;
    uint64_t links = 0;
    uint64_t budget_bytes_used = 0;
    uint64_t budget_bytes = 0;
    uint64_t budget_messages_used = 0;
    uint64_t budget_messages = 0;
    uint64_t rendezvous_bytes_waiting = 0;
    uint64_t links_opened = 0;
    uint64_t links_lost = 0;
    uint64_t requests_queued = 0;
    uint64_t rendezvous_sends = 0;
    uint64_t credit_stalls = 0;
    uint64_t unexpected_arrivals = 0;
    uint64_t gpu_to_host_bytes = 0;
    uint64_t host_to_gpu_bytes = 0;
    uint64_t gpu_ipc_bytes = 0;
};

struct Summary {
    // The endpoint's incarnation.
    uint64_t id = 0;
    Text<16> provider;
    Text<80> name;
    Counters counters;
    std::array<uint64_t, retry_names.size()> retries{};
    TrafficByRoute routes{};

    Traffic traffic() const noexcept {
        Traffic total;
        for (const Traffic& route : routes)
            total += route;
        return total;
    }
};

struct Peer {
    enum class State : uint8_t { unconnected, connecting, connected, unreachable };
    static constexpr std::array<const char*, 4> state_names{"unconnected", "connecting", "connected", "unreachable"};

    // Its incarnation, or 0 if that is not known.
    uint64_t id = 0;
    // Its fi_addr_t.
    uint64_t address = UINT64_MAX;
    Text<80> name;
    Traffic traffic;
    // What this side may still send.
    uint64_t credit_messages = 0;
    uint64_t credit_bytes = 0;
    uint64_t queued_operations = 0;
    uint64_t operations_in_flight = 0;
    uint64_t unexpected_messages = 0;
    uint64_t unexpected_bytes = 0;
    // Since a message last came from it.
    uint32_t silent_ms = 0;
    Route route = Route::none;
    State state = State::unconnected;
    // Not 0 if it waits for credit from this side.
    uint8_t needs_credit = 0;
    uint8_t unused = 0;
};

// The oldest of some operations or messages that are alike.
struct Entry {
    enum class Kind : uint8_t {
        unexpected,
        // It stays posted, so nobody need be waiting for it.
        multi_receive,
        receive,
        // FI_PEEK, while it is repeated and finds nothing.
        probe,
        // A receive that has matched.
        payload,
        // The rest are sends, RMA and atomics, by what they wait for.
        link,
        credit,
        room,
        match,
        answer,
    };
    static constexpr std::array<const char*, 10> kind_names{
        "unexpected", "multi_receive", "receive", "probe", "payload", "link", "credit", "room", "match", "answer"};
    enum class Operation : uint8_t { message, tagged, rma };
    static constexpr std::array<const char*, 3> operation_names{"message", "tagged", "rma"};
    static constexpr uint32_t any_peer = UINT32_MAX;

    bool is_wait() const noexcept { return kind >= Kind::receive; }
    bool is_posted() const noexcept { return kind == Kind::receive || kind == Kind::multi_receive; }

    uint64_t tag = 0;
    // The bits of the tag that a receive ignores.
    uint64_t mask = 0;
    uint64_t size = 0;
    uint32_t count = 1;
    // Since a snapshot first had it.
    uint32_t age_ms = 0;
    // An index into Endpoint::peers.
    uint32_t peer = any_peer;
    Kind kind = Kind::unexpected;
    Operation operation = Operation::message;
    uint16_t unused = 0;
};

// One connection of a link that can have several, or an interface that no longer reaches the peer.
struct Rail {
    // IPv4 is mapped into IPv6.
    using Address = std::array<uint8_t, 16>;

    Text<16> interface;
    Address local{};
    Address remote{};
    uint32_t peer = 0;
    uint32_t failed = 0;
};

struct Endpoint {
    Summary summary;
    std::vector<Peer> peers;
    std::vector<Entry> entries;
    std::vector<Rail> rails;

    bool valid() const noexcept;
};

} // namespace weft::snapshot
