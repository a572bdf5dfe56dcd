// auto on two RDMA devices: rail0 on the interface port0, which has the endpoints' names, and rail1 on port1.
#include "fabtests/faults/support.hpp"
#include "fabtests/verbs/tap.hpp"

#include <deque>

namespace weft::suite {
namespace {

constexpr size_t large = 256 * kib;
constexpr uint64_t every_kind = FI_MSG | FI_RMA | FI_ATOMIC;

// It changes the host's interfaces, so it runs only in the guest.
void in_guest(const std::string& command) {
    shell("test -n \"$RDMA_NETDEV\" && " + command);
}

// Soft-RoCE doesn't connect again once its interface has been down, so each such device is made anew.
void use_two_ports() {
    set_variable("FI_SHM_SOCKET_DIR", initiator() ? "/tmp" : "/dev/shm");
    set_variable("FI_VERBS_IFACE", "port0,port1");
    if (initiator())
        in_guest(R"(for n in 0 1; do
            grep -qs ACTIVE /sys/class/infiniband/rail$n/ports/1/state && continue
            [ ! -e /sys/class/net/port$n ] || { rdma link delete rail$n && ip link delete port$n; } || exit
            ip link add port$n up mtu 9000 type dummy && ip address add 198.18.$n.1/24 dev port$n &&
                rdma link add rail$n type rxe netdev port$n || exit
        done)");
    meet_idle();
}

// Makes large round trips until each rank has read at least `size` bytes of one message with this device.
void await_reads_on(const Node& n, const char* device, size_t size) {
    for (bool both = false; !both;) {
        const size_t before = rdma_bytes_on(device);
        n.round_trip(large);
        both = gather(rdma_bytes_on(device) - before >= size ? "yes" : "no") == std::vector<std::string>{"yes", "yes"};
    }
}

void start_striping(const Node& n) {
    await_reads_on(n, "rail1", large / 2);
}

// Both ranks post sends of every protocol, writes and additions, and `midway` runs while half of them are in flight.
// Each message must come once and in order, and each addition must be made once.
void exchange(const Node& n, Callback<> midway) {
    constexpr size_t rounds = 12;
    constexpr size_t written = 16 * kib;
    std::vector<size_t> sizes;
    for (size_t round = 0; round != rounds; ++round)
        sizes.insert(sizes.end(), {8, 300, 20 * kib, large, 40});
    const Window window(n, rounds * written);
    const Window sum(n, 8);
    const Buffer one(n, 8);
    const Buffer source(n, window.size, 1);
    sum.word() = 0;
    one.word() = 1;
    // The device makes the later accesses.
    n.write_and_read_back(Buffer(n, 8), window.peer, 0);
    Batch out(n, sizes, Batch::patterns);
    Batch in(n, sizes, Batch::blank);
    in.recv_all();
    meet();
    std::deque<Op> accesses;
    for (size_t round = 0, i = 0; round != rounds; ++round) {
        for (; i != (round + 1) * sizes.size() / rounds; ++i)
            n.send(&out.ops[i], out.buffers[i]);
        n.write(&accesses.emplace_back(), source.part(round * written, written), window.peer.at(round * written));
        accesses.emplace_back();
        POST(n.try_atomic(&accesses.back(), {.operand = one}, sum.peer));
        if (round == rounds / 2) {
            UNTIL(completed(&in.ops[5]));
            midway();
        }
    }
    in.all_received();
    out.all_succeed();
    for (Op& op : accesses)
        success(&op);
    meet();
    n.round_trip(large);
    window.verify(1);
    CHECK_EQ(sum.word(), rounds);
}

void check_port_failure(const std::string& interface, const char* survivor) {
    use_two_ports();
    const Node n({.caps = every_kind});
    start_striping(n);
    exchange(n, [&] {
        if (initiator())
            in_guest("ip link set " + interface + " down");
    });
    await_reads_on(n, survivor, large);
    CHECK_EQ(contains(log_so_far(), "its traffic has moved to rail1"), interface == "port0");
}

} // namespace

CASE(rails_share_large_messages, .types = rdm) {
    use_two_ports();
    const Node n;
    n.round_trip();
    UNTIL(tap.live_queue_pairs == 1);
    meet();
    start_striping(n);
    const size_t first = rdma_bytes_on("rail0"), second = rdma_bytes_on("rail1");
    n.round_trip(4 * large);
    CHECK_EQ(rdma_bytes_on("rail0") - first, 2 * large);
    CHECK_EQ(rdma_bytes_on("rail1") - second, 2 * large);
    CHECK(log_so_far().empty());
}

CASE(rails_lose_nothing_when_the_first_port_goes_down, .types = rdm) {
    check_port_failure("port0", "rail1");
}

CASE(rails_lose_nothing_when_the_second_port_goes_down, .types = rdm) {
    check_port_failure("port1", "rail0");
}

// Each round has new endpoints, and another moment. In some the second rail has yet to be dialled.
CASE(rails_lose_nothing_when_a_queue_pair_breaks, .types = rdm, .time_limits = 3) {
    use_two_ports();
    Random random;
    for (int round = 0; round != 6; ++round) {
        const auto posts = static_cast<unsigned>(1 + random.below(round % 2 == 0 ? 4 : 24));
        note("round %d, at post %u", round, posts);
        const Node n({.caps = every_kind});
        n.round_trip();
        meet();
        // One end only, or both rails might break.
        faults.posts_until_break = rank() == round / 2 % 2 ? posts : 0;
        exchange(n, {});
        CHECK_EQ(faults.posts_until_break, 0);
    }
}

CASE(rails_deliver_what_was_injected_before_a_close, .types = rdm) {
    constexpr size_t count = 10;
    use_two_ports();
    Node n;
    n.round_trip();
    meet_idle();
    if (!initiator()) {
        faults.posts_until_break = count / 2;
        for (size_t i = 0; i != count; ++i)
            OK(fi_inject(n.ep, Buffer(n, 1000, i).data, 1000, n.peer));
        n.close();
    }
    meet_idle();
    for (size_t i = 0; initiator() && i != count; ++i)
        n.recv_pattern(1000, i);
    meet();
    n.close();
}

CASE(rails_do_not_hide_a_death, .types = rdm) {
    use_two_ports();
    Node n({.caps = FI_MSG | FI_DIRECTED_RECV});
    n.round_trip();
    Op op;
    if (initiator())
        n.recv(&op, {}, {.addr = n.peer});
    meet();
    if (!initiator())
        die();
    failure(&op, FI_ECONNRESET);
    n.close();
}

} // namespace weft::suite
