// auto's choice between verbs and tcp, and what it says of it.
#include "fabtests/faults/support.hpp"
#include "fabtests/verbs/tap.hpp"

#include <sys/resource.h>
#include <unistd.h>

namespace weft::suite {
namespace {

constexpr size_t large = 256 * kib;

// Ranks that look for shm's sockets in different places take each other for remote.
void keep_shm_apart() {
    if (job().provider != "auto")
        not_advertised("a choice of routes");
    set_variable("FI_SHM_SOCKET_DIR", initiator() ? "/tmp" : "/dev/shm");
}

bool uses_rdma(const Node& n) {
    n.round_trip();
    n.round_trip(large);
    return share(tap.rdma_bytes, 1) >= large;
}

} // namespace

CASE(route_is_verbs_where_both_sides_have_it, .types = rdm) {
    keep_shm_apart();
    CHECK(uses_rdma(Node()));
    CHECK(log_so_far().empty());
}

CASE(route_finds_a_port_that_is_free_for_rdma_too, .types = rdm) {
    keep_shm_apart();
    faults.ports_taken = 3;
    CHECK(uses_rdma(Node()));
    CHECK_EQ(faults.ports_taken, 0);
}

CASE(route_is_tcp_where_one_side_lacks_verbs, .types = rdm) {
    keep_shm_apart();
    if (rank() == 1)
        set_variable("FI_VERBS_IFACE", "^*");
    CHECK(!uses_rdma(Node()));
    CHECK(initiator() ? contains(log_so_far(), "trying tcp for") : log_so_far().empty());
}

CASE(route_is_tcp_where_the_network_drops_rdma, .types = rdm) {
    keep_shm_apart();
    set_variable("FI_PEER_TIMEOUT_MS", "4000");
    faults.lose_look_ups = faults.lose_requests = true;
    CHECK(!uses_rdma(Node()));
    CHECK(!initiator() || contains(log_so_far(), "its host does not answer RDMA"));
}

CASE(route_survives_a_lost_look_up_of_a_busy_peer, .types = rdm) {
    keep_shm_apart();
    faults.lose_look_ups = true;
    const Node n;
    meet_idle();
    if (initiator())
        n.send_pattern(8, 1);
    else
        sleep_for(4), n.recv_pattern(8, 1);
    CHECK(uses_rdma(n));
}

// The acceptor drops a link that brings no hello in time.
CASE(route_survives_a_busy_dialler, .types = rdm) {
    keep_shm_apart();
    if (!initiator())
        set_variable("FI_PEER_TIMEOUT_MS", "2000");
    const Node n;
    Op op;
    if (initiator()) {
        n.send(&op, {});
        UNTIL(tap.connection_requests != 0);
        meet_idle();
    } else {
        meet_idle();
        n.recv(&op, {});
        UNTIL(contains(log_so_far(), "did not finish its handshake"));
    }
    meet_idle();
    success(&op);
    CHECK(uses_rdma(n));
}

CASE(route_reaches_a_target_that_never_polls, .types = rdm) {
    keep_shm_apart();
    const Node n({.caps = FI_MSG | FI_RMA});
    const Window window(n, large);
    const Buffer buffer(n, large);
    n.round_trip();
    if (initiator())
        n.write_and_read_back(buffer.first(8), window.peer, 1);
    meet();
    if (initiator())
        n.write_and_read_back(buffer, window.peer, 2);
    meet_idle();
    if (!initiator())
        window.verify(2);
}

CASE(route_copies_rma_to_a_region_that_cannot_be_locked, .types = rdm) {
    keep_shm_apart();
    const rlimit limit{3 * mib, 3 * mib};
    CHECK(setrlimit(RLIMIT_MEMLOCK, &limit) == 0 && (getuid() != 0 || setuid(65534) == 0));
    const Node n({.caps = FI_MSG | FI_RMA});
    const Window window(n, 4 * mib);
    CHECK(contains(log_so_far(), "ulimit -l"));
    for (uint64_t seed = 0; seed < 2 && initiator(); ++seed)
        n.write_and_read_back(Buffer(n, large), window.peer, seed);
    meet();
}

} // namespace weft::suite
