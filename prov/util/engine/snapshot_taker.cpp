#include "prov/util/engine/snapshot_taker.hpp"

#include "prov/util/engine/request_writer.hpp"

namespace weft {
namespace {

using Kind = snapshot::Entry::Kind;

// Of each queue: the entries that are looked at, and the different ones that are shown.
constexpr size_t longest_walk = 4096;
constexpr size_t max_groups = 128;
constexpr size_t max_peers = 32768;
constexpr size_t work_per_peer = 4;
// A call that has failed is taken to be a wait until it has not been repeated for this long.
constexpr uint32_t repeat_ms = 1000;

snapshot::Entry::Operation operation_of(uint64_t flags) noexcept {
    using Operation = snapshot::Entry::Operation;
    return (flags & (FI_RMA | FI_ATOMIC)) != 0 ? Operation::rma
           : (flags & FI_TAGGED) != 0          ? Operation::tagged
                                               : Operation::message;
}

void set_tag(snapshot::Entry& entry, uint64_t flags, uint64_t tag, uint64_t mask = 0) noexcept {
    entry.operation = operation_of(flags);
    entry.tag = (flags & FI_TAGGED) != 0 ? tag : 0;
    entry.mask = (flags & FI_TAGGED) != 0 ? mask : 0;
}

bool is_being_repeated(SeenAt first, SeenAt last, SeenAt now) noexcept {
    return first != 0 && now - last <= last - first;
}

size_t in_flight(const SendState& sending) noexcept {
    return sending.by_rts_id.size() + sending.unacknowledged_count + sending.awaiting_reply_count;
}

Kind obstacle_of(const Peer& peer) noexcept {
    if (!peer.primary)
        return Kind::link;
    if (peer.primary->sending.stall_reported)
        return Kind::credit;
    return !peer.requests.empty() &&
                   RequestWriter::obstacle(*peer.primary, peer.requests.front()) == Retry::awaiting_completions
               ? Kind::answer
               : Kind::room;
}

snapshot::Peer::State state_of(const Peer& peer) noexcept {
    using State = snapshot::Peer::State;
    if (const Channel* channel = peer.chosen())
        return channel->state == Channel::State::open ? State::connected : State::unreachable;
    return peer.handshakes.empty() && peer.requests.empty() ? State::unconnected : State::connecting;
}

snapshot::Rail::Address mapped(const SockAddr& address) noexcept {
    snapshot::Rail::Address bytes{};
    if (address.family() == AF_INET)
        bytes[10] = bytes[11] = 0xff;
    if (address.family() != AF_UNSPEC)
        std::ranges::copy_backward(address.host(), bytes.end());
    return bytes;
}

} // namespace

void SnapshotTaker::count(snapshot::Summary& summary) const noexcept {
    const Statistics& statistics = parts_.scheduler.statistics();
    summary.retries = statistics.retries;
    summary.routes = statistics.routes;
    snapshot::Counters& counters = summary.counters;
    counters = {.links = parts_.scheduler.channel_count(),
                .budget_bytes_used = parts_.flow.byte_budget().held(),
                .budget_bytes = parts_.flow.byte_budget().limit(),
                .budget_messages_used = parts_.flow.message_budget().held(),
                .budget_messages = parts_.flow.message_budget().limit(),
                .rendezvous_bytes_waiting = parts_.receiver.payloads().waiting_bytes(),
                .links_opened = statistics.channels_opened,
                .links_lost = statistics.channels_lost,
                .requests_queued = statistics.queued_requests,
                .rendezvous_sends = statistics.rendezvous_sends,
                .credit_stalls = statistics.credit_stalls,
                .unexpected_arrivals = statistics.unexpected_messages,
                .gpu_to_host_bytes = statistics.gpu.bytes_to_host,
                .host_to_gpu_bytes = statistics.gpu.bytes_from_host,
                .gpu_ipc_bytes = statistics.gpu.bytes_by_ipc};
    for (const Channel& channel : parts_.scheduler.channels()) {
        summary.routes[static_cast<size_t>(channel.route)] += channel.traffic();
        counters.operations_in_flight += in_flight(channel.sending);
    }
    parts_.peers.for_each([&](const Peer& peer) { counters.queued_operations += peer.request_count; });
    parts_.receiver.contexts().for_each_rx([&](const RxContext& rx) {
        for (const uint64_t kind : {FI_MSG, FI_TAGGED}) {
            counters.posted_receives += rx.match_queues->queues(kind).posted.size();
            counters.unexpected_messages += rx.match_queues->queues(kind).unexpected.size();
        }
    });
}

size_t SnapshotTaker::take(snapshot::Endpoint& endpoint, Time now) {
    out_ = &endpoint;
    now_ = static_cast<SeenAt>(std::chrono::duration_cast<milliseconds>(now.time_since_epoch()).count()) | 1;
    work_ = 0;
    endpoint.peers.clear();
    endpoint.entries.clear();
    endpoint.rails.clear();
    count(endpoint.summary);
    parts_.peers.for_each([&](Peer& peer) { add_peer(peer); });
    parts_.receiver.contexts().for_each_rx([&](const RxContext& rx) {
        for (const uint64_t kind : {FI_MSG, FI_TAGGED}) {
            add_posted(rx.match_queues->queues(kind).posted);
            add_unexpected(rx.match_queues->queues(kind).unexpected);
        }
        add_probe(rx.match_queues->missed_peek());
    });
    return work_;
}

uint32_t SnapshotTaker::age(SeenAt& seen_at) const noexcept {
    if (seen_at == 0)
        seen_at = now_;
    return now_ - seen_at;
}

void SnapshotTaker::add_peer(Peer& peer) {
    work_ += work_per_peer;
    Peer::Marks& marks = peer.marks;
    marks.index = Entry::any_peer;
    if (out_->peers.size() == max_peers)
        return;
    snapshot::Peer& record = out_->peers.emplace_back();
    marks.index = static_cast<uint32_t>(out_->peers.size() - 1);
    record.address = (peer.is_current() ? peer.entry : peer.table->find(peer.name)).address;
    record.name.assign(peer.label);
    record.route = peer.route;
    record.state = state_of(peer);
    record.traffic = peer.traffic;
    record.queued_operations = peer.request_count;
    record.unexpected_messages = peer.held_messages;
    record.unexpected_bytes = peer.held_bytes;
    for (Channel& channel : peer.channels) {
        record.traffic += channel.traffic();
        record.operations_in_flight += in_flight(channel.sending);
        record.needs_credit |= channel.receiving.sender_stalled;
        add_transfers(channel, {.peer = marks.index});
    }
    if (const Channel* channel = peer.chosen()) {
        record.id = channel->incarnation;
        record.route = channel->route;
        record.credit_messages = channel->sending.credit.messages;
        record.credit_bytes = channel->sending.credit.bytes;
        add_rails(*channel->link);
    }
    if (std::exchange(marks.received, record.traffic.received_messages) != record.traffic.received_messages)
        marks.silent_since = 0;
    record.silent_ms = age(marks.silent_since);
    if (std::exchange(marks.started, record.traffic.started()) != record.traffic.started())
        marks.refused_since = 0;
    add_requests(peer, {.peer = marks.index, .kind = obstacle_of(peer)});
}

void SnapshotTaker::add_requests(Peer& peer, Entry entry) {
    Peer::Marks& marks = peer.marks;
    if (std::exchange(marks.refused, false)) {
        age(marks.refused_since);
        marks.refused_at = now_;
    } else if (now_ - marks.refused_at > repeat_ms) {
        marks.refused_since = 0;
    }
    if (!peer.requests.empty()) {
        entry.count = static_cast<uint32_t>(peer.request_count);
        add_operation(peer.requests.front(), entry);
    } else if (is_being_repeated(marks.refused_since, marks.refused_at, now_)) {
        set_tag(entry, marks.refused_flags, marks.refused_tag);
        entry.size = marks.refused_size;
        entry.age_ms = age(marks.refused_since);
        out_->entries.push_back(entry);
    }
}

void SnapshotTaker::add_operation(Operation& operation, Entry entry) {
    // One that was sent without being queued has kept no tag.
    set_tag(entry, operation.flags & (operation.has_tag ? UINT64_MAX : ~FI_TAGGED),
            operation.has_tag ? operation.tag : 0);
    entry.size = operation.size;
    entry.age_ms = age(operation.seen_at);
    out_->entries.push_back(entry);
}

void SnapshotTaker::add_transfers(Channel& channel, Entry entry) {
    SendState& sending = channel.sending;
    const auto add_oldest = [&](Kind kind, List<Operation>& operations, size_t count) {
        entry.kind = kind;
        entry.count = static_cast<uint32_t>(count);
        // One that has been reported keeps nobody waiting.
        if (!operations.empty() && operations.front().tx)
            add_operation(operations.front(), entry);
    };
    add_oldest(Kind::match, sending.awaiting_cts, sending.rendezvous.empty() ? sending.by_rts_id.size() : 1);
    add_oldest(Kind::room, sending.rendezvous, 1);
    add_oldest(Kind::room, sending.departing, 1);
    add_oldest(Kind::answer, sending.unacknowledged, sending.unacknowledged_count);
    add_oldest(Kind::answer, sending.awaiting_reply, sending.awaiting_reply_count);
    add_oldest(Kind::answer, sending.on_device, 1);

    for (List<Payload>* payloads : channel.receiving.lists()) {
        if (Receive* receive = payloads->empty() ? nullptr : payloads->front().target_as<Receive>()) {
            Entry& added = out_->entries.emplace_back(Entry{.size = receive->envelope.size,
                                                            .age_ms = age(payloads->front().seen_at),
                                                            .peer = entry.peer,
                                                            .kind = Kind::payload});
            set_tag(added, receive->envelope.flags, receive->envelope.tag);
        }
    }
}

void SnapshotTaker::add_rails(const Link& link) {
    std::array<Link::RailState, Link::max_rail_states> states;
    for (const Link::RailState& state : std::span(states).first(link.describe_rails(states))) {
        snapshot::Rail& rail =
            out_->rails.emplace_back(snapshot::Rail{.local = mapped(*state.local),
                                                    .remote = mapped(*state.remote),
                                                    .peer = static_cast<uint32_t>(out_->peers.size() - 1),
                                                    .failed = state.failed});
        rail.interface.assign(state.interface);
        work_ += work_per_peer;
    }
}

void SnapshotTaker::group(const Entry& entry, size_t first) {
    std::vector<Entry>& entries = out_->entries;
    size_t index = entries.size();
    work_ += 1 + (index - first) / 16;
    while (index-- != first) {
        Entry& other = entries[index];
        if (other.tag == entry.tag && other.peer == entry.peer && other.mask == entry.mask &&
            other.kind == entry.kind) {
            ++other.count;
            return;
        }
    }
    if (entries.size() - first != max_groups)
        entries.push_back(entry);
}

// A receive may be directed at an address that this endpoint has had no dealings with.
uint32_t SnapshotTaker::index_of(fi_addr_t source) {
    if (source == FI_ADDR_UNSPEC)
        return Entry::any_peer;
    if (const Peer* peer = parts_.peers.cached(source); peer && peer->marks.index != Entry::any_peer)
        return peer->marks.index;
    std::vector<snapshot::Peer>& peers = out_->peers;
    const auto index =
        static_cast<uint32_t>(std::ranges::find(peers, source, &snapshot::Peer::address) - peers.begin());
    work_ += index / 16;
    if (index == peers.size()) {
        const Name name = parts_.peers.table().name_of(source);
        peers.push_back({.address = source, .silent_ms = UINT32_MAX});
        if (!name.empty())
            peers.back().name.assign(parts_.peers.addressing().label(name));
        work_ += 4 * work_per_peer;
    }
    return index;
}

void SnapshotTaker::add_posted(PostedQueue& queue) {
    const size_t first = out_->entries.size();
    size_t left = longest_walk;
    for (Receive& receive : queue.all()) {
        if (left-- == 0 || out_->entries.size() - first == max_groups)
            break;
        Entry entry{.size = receive.buffers.size(),
                    .age_ms = age(queue.seen_at(receive)),
                    .peer = index_of(receive.filter.source),
                    .kind = (receive.flags & FI_MULTI_RECV) != 0 ? Kind::multi_receive : Kind::receive};
        set_tag(entry, receive.flags, receive.filter.tag, receive.filter.ignore);
        group(entry, first);
    }
}

void SnapshotTaker::add_unexpected(UnexpectedQueue& queue) {
    const size_t first = out_->entries.size();
    size_t left = longest_walk;
    for (UnexpectedMessage& message : queue.all()) {
        if (left-- == 0)
            break;
        const Envelope& envelope = message.envelope;
        // A queue that endpoints share holds the messages of other engines too.
        if (envelope.rx->owner != &parts_.receiver || envelope.peer->marks.index == Entry::any_peer)
            continue;
        Entry entry{.size = envelope.size, .age_ms = age(message.seen_at), .peer = envelope.peer->marks.index};
        set_tag(entry, envelope.flags, envelope.tag);
        group(entry, first);
    }
}

void SnapshotTaker::add_probe(MatchQueues::MissedPeek& peek) {
    if (std::exchange(peek.repeated, false)) {
        age(peek.since);
        peek.last = now_;
    } else if (now_ - peek.last > repeat_ms) {
        peek.since = 0;
    }
    if (!is_being_repeated(peek.since, peek.last, now_))
        return;
    Entry entry{.age_ms = age(peek.since), .peer = index_of(peek.filter.source), .kind = Kind::probe};
    set_tag(entry, peek.flags, peek.filter.tag, peek.filter.ignore);
    out_->entries.push_back(entry);
}

} // namespace weft
