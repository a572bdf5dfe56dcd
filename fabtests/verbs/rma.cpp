// RMA that the device carries out.
#include "fabtests/faults/support.hpp"
#include "fabtests/verbs/tap.hpp"

namespace weft::suite {
namespace {

constexpr size_t large = 256 * kib;
// The read that follows a write with FI_DELIVERY_COMPLETE.
constexpr size_t flush_size = 1;
constexpr Setup with_rma{.caps = FI_MSG | FI_RMA};

// The first access to a region fetches its grant.
void get_grant(const Node& n, Remote remote) {
    if ((n.info->domain_attr->mr_mode & FI_MR_ALLOCATED) == 0)
        not_advertised("FI_MR_ALLOCATED");
    if (initiator()) {
        const Buffer word(n, 8);
        Op op;
        n.read(&op, word, remote);
        success(&op);
    }
    meet();
}

Span described(Span span, const Region& region) {
    return {span.data, span.size, fi_mr_desc(region.mr)};
}

// Sends from rank 0 to rank 1, by rendezvous. Returns how many registrations this rank made for it.
size_t registrations_to_transfer(const Node& n, Span span, uint64_t seed) {
    if (initiator())
        span.fill(seed);
    const Tap before = tap;
    Op op;
    if (initiator()) {
        n.send(&op, span), success(&op);
    } else {
        n.recv(&op, span), received(&op, span, seed);
        CHECK(tap.rdma_bytes >= before.rdma_bytes + span.size);
    }
    return tap.registrations - before.registrations;
}

// Without the cache, each use of a buffer that has no region shows as one registration.
Node without_cache() {
    set_variable("FI_MR_CACHE_MAX_COUNT", "0");
    return Node(with_rma);
}

} // namespace

CASE(device_rma_needs_no_call_by_the_target) {
    const Node n(with_rma);
    const Window window(n, large);
    get_grant(n, window.peer);
    if (!initiator()) {
        const Driving none;
        meet();
        window.verify(large);
        return;
    }
    const Buffer buffer(n, large);
    const Tap before = tap;
    size_t total = 0;
    for (const size_t size : {size_t{1}, size_t{300}, 8 * kib, 9 * kib, large}) {
        n.write_and_read_back(buffer.first(size), window.peer, size);
        total += 2 * size + flush_size;
    }
    CHECK_EQ(tap.sent_bytes, before.sent_bytes);
    CHECK_EQ(tap.rdma_bytes - before.rdma_bytes, total);
    meet();
}

CASE(device_rma_places_large_writes_with_cq_data) {
    constexpr size_t count = 4;
    const Node n(with_rma);
    const Window window(n, count * large);
    get_grant(n, window.peer);
    if (initiator()) {
        const Tap before = tap;
        Batch writes(n, std::vector<size_t>(count, large), Batch::patterns);
        for (size_t i = 0; i != count; ++i)
            n.write(&writes.ops[i], writes.buffers[i], window.peer.at(i * large),
                    {.flags = FI_REMOTE_CQ_DATA, .data = i});
        writes.all_succeed();
        CHECK_EQ(tap.rdma_bytes - before.rdma_bytes, count * (large + flush_size));
        CHECK(tap.sent_bytes - before.sent_bytes < kib);
    }
    for (size_t i = 0; !initiator() && i != count; ++i) {
        const Completion entry = success(nullptr);
        CHECK(entry.data == i && entry.len == large && (entry.flags & FI_REMOTE_WRITE) != 0);
        window.part(i * large, large).verify(i);
    }
    meet();
}

CASE(device_rma_with_a_stale_key_harms_no_neighbour) {
    const Node n(with_rma);
    const Window open(n, large);
    Window closed(n, large);
    get_grant(n, open.peer);
    get_grant(n, closed.peer);
    closed.region.mr.close();
    meet();
    if (initiator()) {
        const Buffer first(n, 64 * kib, 1), second(n, 64 * kib, 2);
        Op before, stale, after;
        n.write(&before, first, open.peer);
        n.write(&stale, first, closed.peer);
        n.write(&after, second, open.peer.at(first.size));
        success(&before), failure(&stale, FI_ENOKEY), success(&after);
    }
    n.round_trip();
    if (!initiator()) {
        open.first(64 * kib).verify(1);
        open.part(64 * kib, 64 * kib).verify(2);
        closed.verify_blank();
    }

    // The device takes over again.
    get_grant(n, open.peer);
    const size_t before = tap.rdma_bytes;
    if (initiator())
        n.write_and_read_back(Buffer(n, large), open.peer, 3);
    CHECK(!initiator() || tap.rdma_bytes >= before + 2 * large);
    meet();
}

CASE(device_rma_reads_behind_a_write_that_must_be_delivered, .types = rdm) {
    const Node n(with_rma);
    const Window window(n, large);
    get_grant(n, window.peer);
    if (initiator()) {
        const Buffer buffer(n, large, 1);
        const size_t before = tap.rdma_bytes;
        Op op;
        n.write(&op, buffer, window.peer, {.flags = FI_DELIVERY_COMPLETE});
        success(&op);
        CHECK_EQ(tap.rdma_bytes - before, large + flush_size);
    }
    meet_idle();
    if (!initiator())
        window.verify(1);
}

// A stale key raises this event at the target, and on mlx5 each query is a firmware command.
CASE(device_rma_failure_queries_no_link, .types = rdm) {
    const Node n(with_rma);
    const Window window(n, large);
    get_grant(n, window.peer);
    if (!initiator()) {
        faults.events = Faults::Events::access_error_on_rma;
        shell("for verb in add delete; do ip address $verb 192.0.2.99/32 dev ${RDMA_NETDEV:?}; done");
        UNTIL(tap.faked_events != 0);
    }
    settle();
    n.round_trip();
    CHECK_EQ(tap.queue_pair_queries, 0);
}

// The write is long, and travels on another queue pair than the message that announces it.
CASE(device_rma_keeps_its_order_with_messages) {
    const Node n({.caps = FI_MSG | FI_RMA, .order = FI_ORDER_SAW});
    const Window window(n, mib);
    get_grant(n, window.peer);
    const Buffer buffer(n, mib);
    for (uint64_t seed = 1; seed <= 4; ++seed) {
        if (initiator()) {
            Op op;
            buffer.fill(seed);
            n.write(&op, buffer, window.peer);
            n.send_pattern(8, seed);
            success(&op);
        } else {
            n.recv_pattern(8, seed);
            window.after(mib - 64).verify(seed, mib - 64);
        }
        meet();
    }
}

CASE(device_rma_is_not_used_where_it_could_overtake_a_message) {
    const Node n({.caps = FI_MSG | FI_RMA, .order = FI_ORDER_WAS});
    const Window window(n, large);
    for (uint64_t seed = 0; seed < 3 && initiator(); ++seed)
        n.write_and_read_back(Buffer(n, large), window.peer, seed);
    CHECK(tap.rdma_bytes < large);
    meet();
}

CASE(device_rma_leaves_counted_regions_to_the_engine) {
    Node n({.caps = FI_MSG | FI_RMA | FI_RMA_EVENT});
    const Window window(n, 64);
    get_grant(n, window.peer);
    fid_cntr* counter = n.counter();
    RETURNS(fi_mr_bind(window.region.mr, &counter->fid, FI_REMOTE_WRITE), 0);
    meet();
    for (uint64_t seed = 0; seed < 3 && initiator(); ++seed)
        n.write_and_read_back(Buffer(n, 64), window.peer, seed);
    meet();
    CHECK_EQ(fi_cntr_read(counter), initiator() ? 0U : 3U);
}

CASE(device_rma_uses_the_registration_of_its_local_region) {
    const Node n = without_cache();
    const Window window(n, large);
    get_grant(n, window.peer);
    if (initiator()) {
        const Buffer buffer(n, 2 * large);
        const Region region(n, buffer);
        const Span part = buffer.part(4099, large);
        const Tap before = tap;
        n.write_and_read_back(described(part, region), window.peer, 1);
        CHECK_EQ(tap.registrations, before.registrations);
        CHECK_EQ(tap.rdma_bytes, before.rdma_bytes + 2 * large + flush_size);

        // The device may not write to this region, so only the read needs a registration.
        const Region read_only(n, buffer, FI_REMOTE_READ);
        const size_t registrations = tap.registrations;
        n.write_and_read_back(described(part, read_only), window.peer, 2);
        CHECK_EQ(tap.registrations, registrations + 1);
    }
    meet();
}

CASE(device_rendezvous_uses_a_region_unless_its_rkey_would_allow_more) {
    const Node n = without_cache();
    n.round_trip();
    const Buffer buffer(n, 2 * large);
    const Region exact(n, buffer, initiator() ? FI_REMOTE_READ : remote_access), writable(n, buffer);
    CHECK_EQ(registrations_to_transfer(n, described(buffer, exact), 1), 0U);
    // Only the sender's key goes to the peer.
    const size_t senders_own = initiator() ? 1 : 0;
    CHECK_EQ(registrations_to_transfer(n, described(buffer.part(4099, large), exact), 2), senders_own);
    CHECK_EQ(registrations_to_transfer(n, described(buffer, writable), 3), senders_own);
}

CASE(device_transfers_ignore_junk_and_stale_descriptors) {
    const Node n = without_cache();
    n.round_trip();
    const Buffer buffer(n, large), elsewhere(n, large);
    const Region other(n, elsewhere), half(n, buffer.first(large / 2));
    Region closed(n, buffer);
    void* const stale = fi_mr_desc(closed.mr);
    closed.mr.close();
    uint64_t seed = 0;
    for (void* desc : {stale, reinterpret_cast<void*>(8), fi_mr_desc(other.mr), fi_mr_desc(half.mr)})
        CHECK_EQ(registrations_to_transfer(n, {buffer.data, large, desc}, ++seed), 1U);
}

CASE(device_region_closes_unless_the_device_is_using_it) {
    const Node n = without_cache();
    const Window window(n, large);
    get_grant(n, window.peer);
    const Buffer buffer(n, large, 1);
    Region region(n, buffer);
    Op op;
    if (initiator()) {
        n.write(&op, described(buffer, region), window.peer);
        RETURNS(fi_close(&region.mr->fid), -FI_EBUSY);
        success(&op);
    } else {
        // A receive that is only posted doesn't hold its region.
        buffer.blank();
        n.recv(&op, described(buffer, region));
    }
    region.mr.close();
    meet();
    if (initiator()) {
        n.send(&op, buffer), success(&op);
    } else {
        received(&op, buffer, 1);
        window.verify(1);
    }
}

} // namespace weft::suite
