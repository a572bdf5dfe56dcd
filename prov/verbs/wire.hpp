// What travels on a reliable queue pair. Each send is one packet: a PacketHeader, then records.
#pragma once

#include "prov/util/engine/record.hpp"

namespace weft::verbs {

// What a listener is for. A port may have a listener of another kind than the dialler expects.
enum class Service : uint8_t { rdm = 1, connection, automatic };

enum class RejectReason : uint8_t { none, wrong_service, no_resources, by_program, has_rail };

// What fi_connect, fi_accept and fi_reject carry. It fills all the private data of an InfiniBand request, so an
// FI_EP_MSG dialler sends its ConnectInfo as its first packet.
struct ConnectionData {
    static constexpr size_t capacity = 55;

    // The size plus one, so that neither zeros nor a ConnectInfo are valid ConnectionData.
    uint8_t mark = 1;
    std::array<char, capacity> bytes{};

    static ConnectionData of(std::string_view text) noexcept {
        ConnectionData data;
        data.mark = static_cast<uint8_t>(1 + text.copy(data.bytes.data(), capacity));
        return data;
    }

    bool valid() const noexcept { return mark != 0 && mark <= capacity + 1; }
    std::string_view view() const noexcept { return {bytes.data(), valid() ? mark - 1U : 0}; }
};

// The private data of any other request, and the start of every answer's.
struct ConnectInfo {
    // "Wfv", and the version of this file's formats.
    static constexpr uint32_t expected_magic = 0x04766657;

    uint32_t magic = expected_magic;
    Service service{};
    RejectReason reject_reason = RejectReason::none;
    // How many packets the other side may send before it gets credits back.
    uint16_t window = 0;
    // Not 0 if this side's regions are registered with its device, so that an Ask is worth sending.
    uint8_t grants = 0;
    // Not 0 if this side's second port is as fast as its first.
    uint8_t second_is_as_fast = 0;
    uint16_t second_port = 0;
    // A byte that the other side may read, to learn that all it has sent before has arrived.
    uint32_t flush_key = 0;
    uint64_t flush_address = 0;
    // A random number that stands for this end of the stream. It is 0 if this side has no second port.
    uint64_t token = 0;
    // On the second rail, the other end's.
    uint64_t peer_token = 0;
    std::array<uint8_t, 16> second_host{};

    bool is_for(Service wanted) const noexcept { return magic == expected_magic && service == wanted && window != 0; }
};

struct Answer {
    ConnectInfo connect_info;
    ConnectionData data;
};

struct PacketHeader {
    enum Flag : uint8_t {
        // It has no records and takes no credit. It returns at least one credit, or else is the goodbye.
        bare = 1,
        goodbye = 2,
        // The sender can't go on until it gets credits back.
        starved = 4,
        // The sender has read one more packet than it has returned credits for.
        holds_credit = 8,
    };

    static constexpr unsigned max_resize = INT8_MAX;

    // The engine's count, which takes effect after the records.
    uint32_t acknowledged;
    uint16_t credits;
    uint8_t flags;
    // If positive, the receiver may have that many more packets in flight. If negative, the sender gives credits up.
    int8_t resize;
};

using wire::Record;

inline constexpr auto ask_record = Record::Type::first_private;
inline constexpr auto grant_record = Record::Type{static_cast<uint8_t>(ask_record) + 1};
inline constexpr auto resume_record = Record::Type{static_cast<uint8_t>(ask_record) + 2};

// The first record on a second rail, alone in its packet. The first rail's packets with records follow again, but for
// so many at the start.
struct Resume {
    uint64_t packets_before;
};

// One end of a connection for RMA: its queue pair's number, and the first packet sequence number. That is random, and
// so also tells a replacement from its predecessor.
struct QpAddress {
    uint32_t pair;
    uint32_t sequence;

    bool operator==(const QpAddress&) const = default;
};

// Asks for the means to reach a region by RDMA. It may go unanswered.
struct Ask {
    uint64_t key;
    QpAddress rma_qp;
};

struct Grant {
    uint64_t key;
    QpAddress rma_qp;
    // The region as programs address it.
    uint64_t base;
    uint64_t size;
    // The same for the device.
    uint64_t address;
    uint32_t rkey;
    // IBV_ACCESS_REMOTE_READ and IBV_ACCESS_REMOTE_WRITE. With neither, the engine must serve the region.
    uint32_t access;
};

// Whole cache lines.
inline constexpr size_t packet_size = (sizeof(PacketHeader) + sizeof(Record) + wire::max_frame + 63) / 64 * 64;

static_assert(sizeof(ConnectInfo) == 56 && sizeof(Answer) == 112 && sizeof(PacketHeader) == 8);
static_assert(sizeof(Ask) == 16 && sizeof(Grant) == 48);

} // namespace weft::verbs
