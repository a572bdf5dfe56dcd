#include "tests/engine/network.hpp"

#include "prov/util/api/message_ops.hpp"

namespace weft::test {
namespace {

Network* the_network = nullptr;

class MemoryBackend final : public IpBackend {
public:
    using IpBackend::IpBackend;

    MessageOps message_ops() const override { return message_ops::for_engine<MemoryEngine>(); }

    std::unique_ptr<Engine> make_engine(const EngineSetup& setup, const fi_info& /*info*/) const override {
        EngineSetup changed = setup;
        changed.budgets.bytes.fixed = changed.budgets.messages.fixed = !the_network->budgets_grow;
        auto engine = std::make_unique<MemoryEngine>(changed);
        engine->transport().regions = &setup.regions;
        return engine;
    }
};

constexpr MemoryBackend backend(memory_provider);

struct MemoryRegistration final : SendRegistration {
    ~MemoryRegistration() override { the_network->registrations.erase(key); }
    uint64_t key = ++the_network->next_registration;
};

Bytes memory_of(const fi_rma_iov& segment) noexcept {
    return {std::bit_cast<const std::byte*>(static_cast<uintptr_t>(segment.addr)), segment.len};
}

} // namespace

constinit fi_provider memory_provider = describe_provider<backend>("memory", nullptr);

void End::write(Packet::Type type, Bytes bytes) {
    ++written;
    if (closed)
        return;
    packets.push_back({type, {bytes.begin(), bytes.end()}});
    unread_bytes += bytes.size();
}

void End::send(Packet::Type type, Bytes bytes) {
    write(type, bytes);
    departed = pushed = written;
}

void End::close() noexcept {
    closed = true;
    pushed = departed;
}

Network::Network(uint64_t seed) : random(seed) {
    EXPECT(!std::exchange(the_network, this));
    reset_host(seed);
}

Network::~Network() {
    EXPECT(listeners.empty() && registrations.empty());
    the_network = nullptr;
}

Network& Network::current() noexcept {
    return *the_network;
}

std::shared_ptr<Connection> Network::connect(const Name& name) {
    const Billed outside(nullptr);
    const auto found = listeners.find(name);
    return found != listeners.end() ? found->second->backlog.emplace_back(std::make_shared<Connection>()) : nullptr;
}

MemoryLink::MemoryLink(const Traits& kind, MemoryTransport& transport, std::shared_ptr<Connection> connection,
                       size_t side, bool connected) noexcept
    : Link(kind), transport_(transport), connection_(std::move(connection)), ours_((*connection_)[side]),
      theirs_((*connection_)[1 - side]), connected_(connected) {
    ours_.link = this;
    remote_memory = kind.device_rma || !network_.random.percent(network_.weather.plain) ? this : nullptr;
    transport.links.push_back(*this);
    transport.most_links = std::max(transport.most_links, ++transport.link_count);
    ++network_.activity;
}

MemoryLink::~MemoryLink() {
    ours_.link = nullptr;
    hang_up();
    List<MemoryLink>::remove(*this);
    --transport_.link_count;
    ++network_.activity;
}

void MemoryLink::on_established(const wire::Mac& secret, bool /*dialled*/) noexcept {
    EXPECT(!theirs_.link || theirs_.link->secret_.value_or(secret) == secret);
    secret_ = secret;
    ours_.handshake_end = ours_.written;
}

bool MemoryLink::has_room() noexcept {
    EXPECT(connected_ && !said_goodbye_ && !reserved_);
    // A new link always takes the handshake's frames, and they depart at once.
    if (!secret_)
        return true;
    const bool full = ours_.unread_bytes >= network_.weather.capacity;
    refused_ = full || network_.random.percent(network_.weather.refuse);
    return !refused_;
}

void MemoryLink::write(Packet::Type type, Bytes bytes) noexcept {
    const Billed outside(nullptr);
    ours_.write(type, bytes);
    ++network_.activity;
}

std::byte* MemoryLink::reserve(size_t size) noexcept {
    EXPECT(size <= wire::max_frame);
    const Billed outside(nullptr);
    return has_room() ? reserved_.emplace(size).data() : nullptr;
}

void MemoryLink::commit(size_t size) noexcept {
    EXPECT(reserved_ && reserved_->size() == size);
    write(Packet::Type::frame, *reserved_);
    reserved_.reset();
}

bool MemoryLink::is_long() noexcept {
    return network_.random.percent(network_.weather.distant);
}

bool MemoryLink::sends_whole(size_t size) noexcept {
    return size <= limits::inject_size ||
           (size <= traits.inline_limit && !network_.random.percent(network_.weather.split));
}

size_t MemoryLink::send_bulk(wire::Stream stream, Bytes bytes, size_t total, bool /*stable*/) noexcept {
    EXPECT(!bytes.empty() && bytes.size() <= total);
    if (!has_room())
        return 0;
    if (network_.random.percent(network_.weather.split))
        bytes = bytes.first(1 + network_.random.below(bytes.size()));
    write(static_cast<Packet::Type>(1 + static_cast<int>(stream)), bytes);
    return bytes.size();
}

void MemoryLink::acknowledge(uint32_t count) noexcept {
    EXPECT(!said_goodbye_);
    write(Packet::Type::acknowledgement, bytes_of(count));
}

void MemoryLink::push(Urgency /*urgency*/) noexcept {
    if (ours_.closed)
        return;
    ours_.pushed = ours_.written;
    if (traits.commit_delivers || !secret_ || !network_.random.percent(network_.weather.delay_departure))
        ours_.departed = ours_.pushed;
}

void MemoryLink::say_goodbye() noexcept {
    said_goodbye_ = true;
    const Billed outside(nullptr);
    if (!ours_.closed)
        ours_.send(Packet::Type::goodbye, {});
}

std::unique_ptr<SendRegistration> MemoryLink::register_send(const Buffers& buffers) noexcept {
    if (!network_.random.percent(network_.weather.register_send))
        return nullptr;
    const Billed outside(nullptr);
    auto registration = std::make_unique<MemoryRegistration>();
    network_.registrations.insert(registration->key);
    for (const iovec& piece : buffers.pieces())
        EXPECT(
            registration->iov.append({reinterpret_cast<uintptr_t>(piece.iov_base), piece.iov_len, registration->key}));
    return registration;
}

bool MemoryLink::fetch(const wire::RmaIov& from, const Buffers& to) noexcept {
    if (!network_.random.percent(network_.weather.fetch))
        return false;
    const Billed outside(nullptr);
    fetches_.emplace_back(from, to);
    return true;
}

bool MemoryLink::fetch_now(const fi_rma_iov& from, MutableBytes to) noexcept {
    if (!network_.random.percent(network_.weather.fetch_now) || theirs_.closed || !theirs_.packets.empty())
        return false;
    EXPECT(network_.registrations.contains(from.key) && to.size() <= from.len);
    copy_bytes(to.data(), memory_of(from).data(), to.size());
    return true;
}

bool MemoryLink::may_access(const fi_rma_iov& /*remote*/, bool /*read*/) noexcept {
    // Only the peer's word grants or revokes.
    if (std::exchange(read_when_asked_, theirs_.read) != theirs_.read)
        granted_ = network_.random.percent(network_.weather.grant);
    return granted_;
}

RemoteMemory::Start MemoryLink::access(const fi_rma_iov& remote, const Buffers& local, bool read) noexcept {
    if (!has_room())
        return Start::busy;
    if (!network_.random.percent(network_.weather.grant))
        return Start::refused;
    const Billed outside(nullptr);
    accesses_.push_back({remote, local, read});
    ++network_.activity;
    return Start::started;
}

bool MemoryLink::carry_out(const Access& access) noexcept {
    if (theirs_.closed || !network_.random.percent(network_.weather.grant))
        return false;
    const Region* region = theirs_.link->transport_.regions->find(access.remote.key);
    const bool allowed = region && region->covers(access.remote.addr, access.remote.len);
    if (allowed && access.read)
        access.local.scatter(0, region->at(access.remote.addr));
    else if (allowed)
        access.local.gather(region->at(access.remote.addr).data());
    return allowed;
}

bool MemoryLink::finish_accesses() noexcept {
    bool worked = false;
    while (!accesses_.empty() && !network_.random.percent(network_.weather.stall)) {
        worked = true;
        if (carry_out(accesses_.front())) {
            accesses_.pop_front();
            transport_.engine.on_accessed(*this);
        } else {
            accesses_.clear();
            transport_.engine.on_accesses_undone(*this);
        }
    }
    return worked;
}

bool MemoryLink::finish_fetches() noexcept {
    bool worked = false;
    for (; !fetches_.empty() && !network_.random.percent(network_.weather.stall); fetches_.pop_front()) {
        const auto& [from, to] = fetches_.front();
        const bool succeeds = !theirs_.closed && network_.random.percent(network_.weather.fetch);
        size_t done = 0;
        for (const fi_rma_iov& segment : succeeds ? from.all() : std::span<const fi_rma_iov>()) {
            EXPECT(network_.registrations.contains(segment.key));
            to.scatter(std::exchange(done, done + segment.len), memory_of(segment));
        }
        transport_.engine.on_fetched(*this, succeeds);
        worked = true;
    }
    return worked;
}

// Returns whether the packet is used up.
bool MemoryLink::deliver_bulk(Packet& packet) noexcept {
    const wire::Stream stream = static_cast<wire::Stream>(static_cast<int>(packet.type) - 1);
    for (Bytes left = packet.bytes; !left.empty();) {
        Bytes piece = left;
        if (network_.random.percent(network_.weather.split))
            piece = piece.first(1 + network_.random.below(piece.size()));
        const MutableBytes place =
            network_.random.percent(50) ? transport_.engine.rx_buffer(*this, stream) : MutableBytes();
        if (!place.empty()) {
            copy_bytes(place.data(), piece.data(), std::min(place.size(), piece.size()));
            piece = place.first(std::min(place.size(), piece.size()));
        }
        if (!transport_.engine.on_bulk(*this, stream, piece))
            return false;
        left = left.subspan(piece.size());
    }
    return true;
}

bool MemoryLink::deliver(Packet& packet) noexcept {
    Bytes bytes = packet.bytes;
    uint32_t count = 0;
    switch (packet.type) {
    case Packet::Type::frame:
        return !(traits.commit_delivers && transport_.engine.should_wait(*this, bytes)) &&
               transport_.engine.on_frame(*this, bytes);
    case Packet::Type::acknowledgement:
        if (take(bytes, count))
            transport_.engine.on_acknowledged(*this, count);
        return true;
    case Packet::Type::goodbye:
        transport_.engine.on_down(*this, FI_ESHUTDOWN, "it has closed its endpoint");
        return false;
    default:
        return deliver_bulk(packet);
    }
}

bool MemoryLink::poll() noexcept {
    const LinkEvents& engine = transport_.engine;
    const auto stalls = [&] { return network_.random.percent(network_.weather.stall); };
    refused_ = false;
    if (paused)
        return false;
    if (outage_ == Outage::starting) {
        outage_ = Outage::lasting;
        engine.on_unreachable(*this, FI_ETIMEDOUT, "the network is away");
        return true;
    }
    if (outage_ == Outage::lasting) {
        if (network_.random.percent(80))
            return false;
        outage_ = Outage::none;
        engine.on_reachable(*this);
        return true;
    }
    if (!connected_) {
        if (stalls())
            return false;
        connected_ = true;
        if (connection_.use_count() == 1 && !theirs_.closed)
            engine.on_down(*this, FI_ECONNREFUSED, "nobody listens");
        else
            engine.on_connected(*this);
        return true;
    }
    // Frames depart unaided, so either side's poll may find that they have.
    for (End* end : {&ours_, &theirs_})
        if (end->departed != end->pushed && !network_.random.percent(network_.weather.delay_departure))
            end->departed += 1 + network_.random.below(end->pushed - end->departed);
    bool worked = finish_fetches();
    worked |= finish_accesses();
    for (; theirs_.read != std::min(theirs_.departed, theirs_.survivors); ++theirs_.read, theirs_.packets.pop_front()) {
        if (stalls())
            return worked;
        worked = true;
        if (!deliver(theirs_.packets.front()))
            return true;
        theirs_.unread_bytes -= theirs_.packets.front().bytes.size();
    }
    if (!theirs_.closed || stalls())
        return worked;
    engine.on_down(*this, FI_ECONNRESET, "it has hung up");
    return true;
}

bool MemoryLink::has_work() const noexcept {
    return !connected_ || outage_ != Outage::none || (refused_ && ours_.unread_bytes < network_.weather.capacity) ||
           !fetches_.empty() || !accesses_.empty() || ours_.departed != ours_.pushed ||
           theirs_.read != theirs_.pushed || theirs_.closed;
}

bool MemoryLink::established() const noexcept {
    return secret_ && theirs_.link && theirs_.link->secret_;
}

void MemoryLink::lose_in_flight(End& end) noexcept {
    if (end.closed || end.read < end.handshake_end || !network_.random.percent(network_.weather.lose))
        return;
    end.survivors = end.read + network_.random.below(end.departed - end.read + 1);
    transport_.has_lost_packets |= end.survivors != end.departed;
}

void MemoryLink::hang_up() noexcept {
    if (!said_goodbye_ && !traits.commit_delivers && !theirs_.closed)
        lose_in_flight(ours_);
    ours_.close();
}

void MemoryLink::interrupt() noexcept {
    outage_ = Outage::starting;
}

void MemoryLink::cut() noexcept {
    for (End* end : {&ours_, &theirs_}) {
        lose_in_flight(*end);
        end->close();
    }
}

Name MemoryTransport::listen(const Name& wanted) {
    require(!network_.listeners.contains(wanted), FI_EADDRINUSE, "the name is taken");
    Name name = wanted;
    const Billed outside(nullptr);
    network_.listeners.erase(std::exchange(name_, wanted));
    network_.listeners[wanted] = this;
    return name;
}

std::unique_ptr<Link> MemoryTransport::make_link(std::shared_ptr<Connection> connection, size_t side, bool connected) {
    End& end = (*connection)[side];
    try {
        if (network_.random.percent(network_.weather.buffered))
            return std::make_unique<LinkOfKind<false>>(LinkOfKind<false>::link_traits, *this, connection, side,
                                                       connected);
        return std::make_unique<LinkOfKind<true>>(LinkOfKind<true>::link_traits, *this, connection, side, connected);
    } catch (...) {
        end.close();
        throw;
    }
}

std::unique_ptr<Link> MemoryTransport::dial(const Name& peer, unsigned /*attempt*/) {
    const bool slow = network_.random.percent(network_.weather.slow_connect);
    require(!slow || network_.random.percent(75), FI_EAGAIN, "the backlog is full");
    std::shared_ptr<Connection> connection = network_.connect(peer);
    require(connection || slow, FI_ECONNREFUSED, "nobody listens");
    if (!connection) {
        const Billed outside(nullptr);
        connection = std::make_shared<Connection>();
    }
    return make_link(std::move(connection), 0, !slow);
}

bool MemoryTransport::poll() noexcept {
    bool worked = false;
    for (; !backlog.empty() && !network_.random.percent(network_.weather.stall); backlog.pop_front()) {
        worked = true;
        if (network_.weather.drops != 0) {
            --network_.weather.drops;
            (*backlog.front())[1].close();
            continue;
        }
        try {
            engine.on_accepted(make_link(backlog.front(), 1, true));
        } catch (const std::bad_alloc&) {
            // The dialler sees a hang-up.
        }
    }
    for (MemoryLink& link : links)
        worked |= link.poll();
    network_.activity += worked ? 1 : 0;
    return worked;
}

bool MemoryTransport::arm() noexcept {
    for (const MemoryLink& link : links)
        if (!link.paused && link.has_work())
            return false;
    return backlog.empty();
}

void MemoryTransport::drain() noexcept {
    network_.listeners.erase(std::exchange(name_, {}));
    for (; !backlog.empty(); backlog.pop_front())
        (*backlog.front())[1].close();
}

void MemoryTransport::kill() noexcept {
    drain();
    for (MemoryLink& link : links)
        link.hang_up();
}

} // namespace weft::test
