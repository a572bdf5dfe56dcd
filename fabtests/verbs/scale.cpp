// Many peers: the connection manager's ports, a burst of dials, and the memory that windows take.
#include "fabtests/faults/support.hpp"
#include "fabtests/verbs/tap.hpp"

#include <cstdio>
#include <deque>

namespace weft::suite {
namespace {

// Rank 1 adds endpoints, which all dial rank 0 while that makes no call, and send it one message.
void gather_from_more(const Node& root, std::deque<Node>& peers, size_t count) {
    const std::string name = gather(root.name())[0];
    std::deque<Op> ops(count);
    if (initiator()) {
        meet_idle();
        for (Op& op : ops)
            root.recv(&op, {});
    } else {
        const size_t before = tap.connection_requests;
        for (Op& op : ops) {
            const Node& peer = peers.emplace_back(Setup{.stage = Stage::enabled});
            peer.send(&op, {}, {.addr = peer.insert(name)});
        }
        UNTIL(tap.connection_requests >= before + count);
        meet_idle();
    }
    for (Op& op : ops)
        success(&op);
    meet();
}

// Rank 0 sends a burst that rank 1 doesn't read at first. Returns, to rank 0, how many packets left meanwhile.
size_t packets_in_flight(const Node& n) {
    constexpr size_t size = 5000;
    const Buffer buffer(n, size, 1);
    std::deque<Op> ops(40);
    for (Op& op : ops)
        if (!initiator())
            n.recv(&op, buffer);
    settle();
    meet_idle();
    const size_t before = tap.sends;
    for (Op& op : ops)
        if (initiator())
            n.send(&op, buffer);
    const size_t packets = tap.sends - before;
    meet_idle();
    for (Op& op : ops)
        success(&op);
    return packets;
}

} // namespace

// It changes the host's range of ports, so it runs only in the guest.
CASE(dial_shares_a_port_with_dials_to_other_peers, .types = rdm, .ranks = 1) {
    const auto set_ports = [](const std::string& range) {
        shell("test -n \"$RDMA_NETDEV\" && echo " + range + " >/proc/sys/net/ipv4/ip_local_port_range");
    };
    set_ports("40000 40031");
    std::deque<Node> nodes;
    for (int i = 0; i < 10; ++i)
        nodes.emplace_back(Setup{.stage = Stage::enabled});
    std::deque<Op> ops;
    for (const Node& from : nodes) {
        for (const Node& to : nodes) {
            if (&from == &to)
                continue;
            to.recv(&ops.emplace_back(), {});
            from.send(&ops.emplace_back(), {}, {.addr = from.insert(to.name())});
        }
    }
    // Dials take their ports at once.
    set_ports("32768 60999");
    for (Op& op : ops)
        success(&op);
}

CASE(crowd_stays_on_verbs_and_pins_little, .types = rdm, .time_limits = 5) {
    constexpr size_t first = 32, more = 300;
    use_profile("mlx5");
    set_variable("FI_SHM_SOCKET_DIR", initiator() ? "/tmp" : "/dev/shm");
    const Node root({.stage = Stage::named});
    std::deque<Node> peers;
    gather_from_more(root, peers, first);
    const size_t at_first = tap.registered_bytes;
    gather_from_more(root, peers, more);
    CHECK(!contains(log_so_far(), "too many links") && !contains(log_so_far(), "tcp"));
    UNTIL(tap.live_queue_pairs == first + more);
    if (initiator()) {
        const size_t each = (tap.registered_bytes - at_first) / more;
        std::printf("crowd: first=%zu each_further=%zu\n", at_first, each);
        note("%zu bytes for the first peers, and %zu for each further one", at_first, each);
        CHECK(at_first + (4096 - first) * each < 128 * mib);
    }
    meet();
}

CASE(window_grows_with_use_and_shrinks_when_idle, .types = rdm) {
    use_profile("short_srq");
    // Idleness is judged three times in this time.
    set_variable("FI_PEER_TIMEOUT_MS", "9000");
    const Node n;
    n.round_trip();
    const size_t at_first = packets_in_flight(n);
    const size_t when_busy = packets_in_flight(n);
    // Each period of silence ends in a read of one byte. Credits that the peer owes are given up a period later.
    const size_t before = tap.rdma_bytes;
    UNTIL(!initiator() || tap.rdma_bytes >= before + 3);
    const size_t after_a_pause = packets_in_flight(n);
    note("%zu, %zu and %zu packets", at_first, when_busy, after_a_pause);
    CHECK(!initiator() || (at_first <= 3 && when_busy > 3 && after_a_pause <= 3));
}

} // namespace weft::suite
