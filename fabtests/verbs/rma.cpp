// RMA that the device carries out.
#include "fabtests/faults/support.hpp"
#include "fabtests/verbs/tap.hpp"

namespace weft::suite {
namespace {

constexpr size_t large = 256 * kib;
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
        total += 2 * size;
    }
    CHECK_EQ(tap.sent_bytes, before.sent_bytes);
    CHECK_EQ(tap.rdma_bytes - before.rdma_bytes, total);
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

} // namespace weft::suite
