// A transport in memory. It takes every liberty that link.hpp allows, as often as its Weather says, and checks
// that the engine keeps its side of that contract.
#pragma once

#include "prov/util/engine/engine_over.hpp"
#include "tests/engine/host.hpp"

#include <list>
#include <set>

namespace weft::test {

// Chances are in percent.
struct Weather {
    // Whether new links hold frames back, as a socket's buffer does, or deliver them at once, as a ring does.
    unsigned buffered = 0;
    // A poll stops before the next packet.
    unsigned stall = 0;
    unsigned split = 0;
    unsigned refuse = 0;
    unsigned delay_departure = 0;
    unsigned slow_connect = 0;
    unsigned register_send = 0;
    unsigned fetch = 0;
    unsigned fetch_now = 0;
    // The device takes an RMA operation, and again that it carries it out.
    unsigned grant = 0;
    // A link that ends without a goodbye loses some of what had departed.
    unsigned lose = 0;
    // So many of the next links are dropped instead of being accepted.
    unsigned drops = 0;
    // A link has no RemoteMemory, as a socket has none.
    unsigned plain = 0;
    // A link says that its round trip is long.
    unsigned distant = 0;
    // The unread bytes at which a link is full.
    size_t capacity = SIZE_MAX;
    PollBudget poll_budget{1, 1};
};

struct Packet {
    enum class Type : uint8_t { frame, request_bulk, rendezvous_bulk, reply_bulk, acknowledgement, goodbye };

    Type type;
    std::vector<std::byte> bytes;
};

class MemoryLink;
class MemoryTransport;

// One end of a connection, and what it has written. The counts are of packets, from the start.
struct End {
    void write(Packet::Type type, Bytes bytes);
    // For a test that plays a peer: the packet departs at once.
    void send(Packet::Type type, Bytes bytes);
    // What has not departed is lost.
    void close() noexcept;

    std::list<Packet> packets;
    size_t unread_bytes = 0;
    uint64_t written = 0;
    uint64_t pushed = 0;
    uint64_t departed = 0;
    uint64_t read = 0;
    // No more than this many packets will ever arrive.
    uint64_t survivors = UINT64_MAX;
    // Packets up to here belong to the handshake, and are never lost.
    uint64_t handshake_end = UINT64_MAX;
    bool closed = false;
    MemoryLink* link = nullptr;
};

// The dialler's end is the first.
using Connection = std::array<End, 2>;

// Only one exists at a time.
class Network {
public:
    explicit Network(uint64_t seed);
    Network(const Network&) = delete;
    Network& operator=(const Network&) = delete;
    ~Network();

    static Network& current() noexcept;

    // The connection waits to be accepted. Null if nobody listens.
    std::shared_ptr<Connection> connect(const Name& name);

    Weather weather;
    // Whether the next endpoint's budgets grow as the defaults do, although the test has set them.
    bool budgets_grow = false;
    Random random;
    // Goes up whenever anything moves.
    uint64_t activity = 0;
    std::map<Name, MemoryTransport*> listeners;
    std::set<uint64_t> registrations;
    uint64_t next_registration = 0;
};

class MemoryLink : public Link, public RemoteMemory, public ListNode<> {
public:
    MemoryLink(const Traits& kind, MemoryTransport& transport, std::shared_ptr<Connection> connection, size_t side,
               bool connected) noexcept;
    ~MemoryLink() override;

    bool connected() const noexcept override { return connected_; }
    Ends ends() const noexcept override { return {}; }
    void on_established(const wire::Mac& secret, bool dialled) noexcept override;
    bool sends_whole(size_t size) noexcept override;
    bool is_long() noexcept override;
    std::byte* reserve(size_t size) noexcept override;
    void commit(size_t size) noexcept override;
    size_t send_bulk(wire::Stream stream, Bytes bytes, size_t total, bool stable) noexcept override;
    void acknowledge(uint32_t count) noexcept override;
    void push(Urgency urgency) noexcept override;
    uint64_t position() const noexcept override { return traits.commit_delivers ? 0 : ours_.written; }
    uint64_t departed() const noexcept override { return traits.commit_delivers ? 0 : ours_.departed; }
    void say_goodbye() noexcept override;
    std::unique_ptr<SendRegistration> register_send(const Buffers& buffers) noexcept override;
    bool fetch(const wire::RmaIov& from, const Buffers& to) noexcept override;
    bool fetch_now(const fi_rma_iov& from, MutableBytes to) noexcept override;
    bool may_access(const fi_rma_iov& remote, bool read) noexcept override;
    Start access(const fi_rma_iov& remote, const Buffers& local, bool read) noexcept override;

    bool poll() noexcept;
    // Whether a real transport would wake a sleeper.
    bool has_work() const noexcept;
    // Whether both ends have finished the handshake.
    bool established() const noexcept;
    // The network fails: both ends see a hang-up.
    void cut() noexcept;
    // The network is away for too long, and then comes back with nothing lost.
    void interrupt() noexcept;
    // This end goes without a goodbye, as a socket does that has unread input.
    void hang_up() noexcept;

    // While it is set, nothing is read.
    bool paused = false;

protected:
    bool has_room() noexcept;
    void write(Packet::Type type, Bytes bytes) noexcept;

private:
    struct Access {
        fi_rma_iov remote;
        Buffers local;
        bool read;
    };

    void lose_in_flight(End& end) noexcept;
    bool finish_fetches() noexcept;
    bool finish_accesses() noexcept;
    bool carry_out(const Access& access) noexcept;
    bool deliver(Packet& packet) noexcept;
    bool deliver_bulk(Packet& packet) noexcept;

    Network& network_ = Network::current();
    MemoryTransport& transport_;
    std::shared_ptr<Connection> connection_;
    End& ours_;
    End& theirs_;
    bool connected_;
    bool refused_ = false;
    bool granted_ = false;
    uint64_t read_when_asked_ = 0;
    bool said_goodbye_ = false;
    std::optional<wire::Mac> secret_;
    enum class Outage : uint8_t { none, starting, lasting } outage_ = Outage::none;
    std::optional<std::vector<std::byte>> reserved_;
    std::list<std::pair<wire::RmaIov, Buffers>> fetches_;
    std::list<Access> accesses_;
};

// The limits are as low as the engine allows, so that every protocol is reached with little data.
template <bool Delivers>
struct LinkOfKind final : MemoryLink {
    static constexpr Traits link_traits{"memory", limits::inject_size, 3 * limits::inject_size, Delivers, !Delivers};
    using MemoryLink::MemoryLink;

    bool has_free_slot() noexcept requires(Delivers) { return has_room(); }

    template <class Fill>
    void send_in_slot(size_t size, Fill fill) noexcept {
        std::array<std::byte, 64> slot{};
        EXPECT(size <= slot.size());
        fill(slot.data());
        write(Packet::Type::frame, Bytes(slot).first(size));
        push(Urgency::now);
    }
};

class MemoryTransport final : public Transport {
public:
    explicit MemoryTransport(LinkEvents& owner) noexcept : engine(owner) {}
    ~MemoryTransport() override { drain(); }

    Name listen(const Name& wanted) override;
    std::unique_ptr<Link> dial(const Name& peer, unsigned attempt) override;
    bool poll() noexcept override;
    void tick(Time /*now*/) noexcept override {}
    PollBudget poll_budget() const noexcept override { return network_.weather.poll_budget; }
    bool arm() noexcept override;
    void drain() noexcept override;

    // As if the process had died: nothing more leaves.
    void kill() noexcept;

    LinkEvents& engine;
    // Its endpoint's, for a peer's device to reach.
    RegionTable* regions = nullptr;
    List<MemoryLink> links;
    size_t link_count = 0;
    size_t most_links = 0;
    bool has_lost_packets = false;
    std::list<std::shared_ptr<Connection>> backlog;

private:
    std::unique_ptr<Link> make_link(std::shared_ptr<Connection> connection, size_t side, bool connected);

    Network& network_ = Network::current();
    Name name_;
};

using MemoryEngine = EngineOver<MemoryTransport, LinkOfKind<true>, LinkOfKind<false>>;

extern fi_provider memory_provider;

} // namespace weft::test
