// Peers on two hosts: the first message between them, and hosts whose addresses are out of the ordinary.
#include "fabtests/faults/support.hpp"

namespace weft::suite {
namespace {

void enter_two_network_hosts() {
    require_network();
    if (job().two_hosts || job().provider.starts_with("verbs"))
        not_advertised("entries on a virtual cable");
    enter_two_hosts();
}

// The sender blocks outside the library until its message has arrived.
void check_first_send() {
    const Node n({.caps = FI_TAGGED});
    const Buffer buffer(n, 8, 1);
    Op op;
    if (initiator())
        OK(fi_tsend(n.ep, buffer.data, buffer.size, buffer.desc, n.peer, 0, &op));
    else
        n.recv_pattern(8, 1);
    meet_idle();
    if (initiator())
        success(&op);
}

} // namespace

CASE(first_send_arrives_with_no_further_call, .types = rdm) {
    if (job().provider.starts_with("verbs"))
        skip("a known gap: the connection manager needs the sender's next poll");
    check_first_send();
}

// LCI's barrier at start-up: both ranks dial at once, and the first to finish closes while the other is not polling.
CASE(first_sends_that_cross_both_succeed, .types = rdm) {
    for (int round = 0; round < 10; ++round) {
        note("round %d", round);
        Node n;
        n.memory = n.inject_memory();
        const Buffer out(n, 8, rank()), in(n, 8);
        Op send, receive;
        n.recv(&receive, in);
        meet_idle();
        n.send(&send, out, {.flags = FI_INJECT});
        for (Waiting waiting("both completions"); !completed(&send) || !completed(&receive); waiting.turn())
            if (rank() == round % 2)
                sleep_for(0.002);
        success(&send);
        received(&receive, in, 1 - rank());
        n.close();
        meet_idle();
    }
}

CASE(first_send_reaches_another_host_with_no_further_call, .types = rdm) {
    enter_two_network_hosts();
    check_first_send();
}

// The first SYN is lost, so the connection opens a second after the send has returned.
CASE(first_send_waits_for_a_slow_connection_with_no_further_call, .types = rdm) {
    enter_two_network_hosts();
    const Node n({.caps = FI_TAGGED});
    const Buffer buffer(n, 8, 1);
    Op op;
    if (!initiator())
        drop_packets(true);
    meet_idle();
    if (initiator())
        OK(fi_tsend(n.ep, buffer.data, buffer.size, buffer.desc, n.peer, 0, &op));
    meet_idle();
    if (!initiator()) {
        drop_packets(false);
        n.recv_pattern(8, 1);
    }
    meet_idle();
    if (initiator())
        success(&op);
}

CASE(first_inject_is_counted_with_its_reason_to_try_again, .types = rdm) {
    set_variable("FI_LOG_LEVEL", "info");
    Node n({.caps = FI_TAGGED});
    n.memory = n.inject_memory();
    const Buffer buffer(n, 8, 1);
    size_t refusals = 0;
    if (initiator())
        RETURNS(fi_tinject(n.ep, buffer.data, buffer.size, n.peer, 0), -FI_EAGAIN);
    meet_idle();
    if (initiator())
        POST((++refusals, fi_tinject(n.ep, buffer.data, buffer.size, n.peer, 0)));
    else
        n.recv_pattern(8, 1);
    meet();
    n.close();
    CHECK(log_so_far().find(text("no_link=%zu queue_full=0", refusals)) != std::string::npos);
}

// Rank 0 listens everywhere, and is named after its first address. It calls rank 1 from its second.
CASE(source_is_known_by_the_address_it_calls_from, .types = connectionless) {
    enter_two_network_hosts();
    shell(text("ip address add 198.51.100.%d/24 dev cable", rank() + 1));
    const uint64_t caps = FI_MSG | FI_SOURCE;
    Node n({.caps = caps, .stage = Stage::domain});
    const Info entry = query(hints_for({.caps = caps}), 0, initiator() ? "0.0.0.0" : "198.51.100.2", "7471", FI_SOURCE);
    n.open_endpoint(n.ep, entry);
    OK(fi_enable(n.ep));
    RETURNS(fi_av_insertsvc(n.av, initiator() ? "198.51.100.2" : "198.51.100.1", "7471", &n.peer, 0, nullptr), 1);
    const Buffer buffer(n, 8);
    Op op;
    n.recv(&op, buffer);
    meet();
    if (initiator())
        n.send_pattern(8, 0);
    CHECK_EQ(received(&op, buffer, 1 - rank()).source, n.peer);
    if (!initiator())
        n.send_pattern(8, 1);
    meet();
}

CASE(hosts_with_only_ipv6_link_local_addresses_talk, .types = any_type) {
    enter_two_network_hosts();
    const pid_t other = share(getpid(), 1);
    // An interface's index is the scope of its address, and the two differ.
    if (initiator())
        shell(text("ip link delete cable && ip link add cable index 17 type veth peer name cable index 23 netns %d",
                   other));
    meet();
    shell(text("ip link set cable addrgenmode none up && ip address add fe80::%d/64 dev cable nodad", rank() + 1));
    meet();
    UNTIL(std::system("PATH=$PATH:/usr/sbin:/sbin; ip link show cable | grep -q 'state UP'") == 0);

    const Node n({.caps = job().type == FI_EP_MSG ? FI_MSG : FI_MSG | FI_SOURCE});
    CHECK(std::string(n.info->domain_attr->name) == "cable");
    const Buffer buffer(n, 8);
    Op op;
    n.recv(&op, buffer);
    meet();
    n.send_pattern(8, rank());
    const Completion got = received(&op, buffer, 1 - rank());
    CHECK(job().type == FI_EP_MSG || got.source == n.peer);
    exercise(n);
}

} // namespace weft::suite
