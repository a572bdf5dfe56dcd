// What has been reported as sent outlives its sender's close or exit, even if the receiver's device can't take it yet.
#include "fabtests/faults/support.hpp"
#include "fabtests/verbs/tap.hpp"

namespace weft::suite {
namespace {

constexpr size_t count = 20;
constexpr size_t size = 100;
// Longer than a close waits by itself.
constexpr double busy_seconds = 1.5;

// Rank 0's device will take the handshake, and only some of the messages that follow.
void starve_receiver() {
    faults.receives_left = initiator() ? count / 2 : 0;
}

// Rank 1 injects, while rank 0 makes no call.
void inject_all(const Node& n) {
    n.round_trip();
    meet_idle();
    for (size_t i = 0; !initiator() && i != count; ++i)
        OK(fi_inject(n.ep, Buffer(n, size, i).data, size, n.peer));
    meet_idle();
}

void receive_all(const Node& n) {
    release_receives();
    for (size_t i = 0; i != count; ++i)
        n.recv_pattern(size, i);
}

[[noreturn]] void exit_now() {
    expect_death();
    std::exit(0); // NOLINT(concurrency-mt-unsafe)
}

void check_exit(bool close_first) {
    starve_receiver();
    Node n;
    inject_all(n);
    if (!initiator() && close_first)
        n.close();
    meet_idle();
    if (!initiator())
        exit_now();
    sleep_for(busy_seconds);
    receive_all(n);
    meet_idle();
    n.close();
}

} // namespace

CASE(linger_delivers_after_a_close) {
    starve_receiver();
    Node n;
    inject_all(n);
    if (!initiator())
        n.close();
    meet_idle();
    if (initiator())
        receive_all(n);
    else
        UNTIL(tap.live_queue_pairs == 0 && tap.registered_bytes == 0);
    CHECK(log_so_far().empty());
    meet_idle();
    n.close();
}

CASE(linger_delivers_after_an_exit, .types = rdm) {
    check_exit(false);
}

CASE(linger_delivers_after_a_close_and_an_exit, .types = rdm) {
    check_exit(true);
}

// Nothing polls between the injects, so they hold all of the endpoint's packets when it closes.
CASE(linger_says_goodbye_with_every_packet_in_flight, .types = rdm) {
    constexpr size_t peers = 32, each = 16;
    Node n;
    std::vector<Fid<fid_ep>> endpoints(initiator() ? 0 : peers);
    std::vector<fi_addr_t> addresses;
    for (size_t i = 0; i != peers; ++i) {
        if (!initiator()) {
            n.open_endpoint(endpoints[i]);
            OK(fi_enable(endpoints[i]));
        }
        addresses.push_back(n.insert(gather(initiator() ? "" : name_of(&endpoints[i]->fid))[1]));
        if (initiator())
            n.send_pattern(8, 1, {.addr = addresses.back(), .flags = FI_DELIVERY_COMPLETE});
        else
            n.recv_pattern(8, 1, {.via = endpoints[i]});
    }
    settle();
    const Buffer buffer(n, kib, 2);
    for (size_t i = 0; initiator() && i != peers * each; ++i)
        POST(fi_inject(n.ep, buffer.data, buffer.size, addresses[i % peers]));
    if (initiator())
        n.close();
    for (size_t i = 0; !initiator() && i != peers * each; ++i)
        n.recv_pattern(kib, 2, {.via = endpoints[i % peers]});
    UNTIL(tap.live_queue_pairs == 0);
    CHECK(log_so_far().empty());
    endpoints.clear();
    n.close();
}

// The receiver never comes back.
CASE(linger_ends_at_the_timeout_and_says_so, .types = rdm, .ranks = 1) {
    set_variable("FI_PEER_TIMEOUT_MS", "4000");
    faults.receives_left = count / 2;
    const Node n({.stage = Stage::enabled});
    const std::string name = n.name();
    Child sender([&] {
        faults.receives_left = 0;
        Node own({.stage = Stage::enabled});
        own.peer = own.insert(name);
        own.send_pattern(size, 0);
        for (size_t i = 0; i != count; ++i)
            OK(fi_inject(own.ep, Buffer(own, size, i).data, size, own.peer));
        std::exit(0); // NOLINT(concurrency-mt-unsafe)
    });
    n.recv_pattern(size, 0);
    CHECK_EQ(sender.wait(), 0);
    CHECK(contains(log_so_far(), "may lack the last of what was sent to it: this process is ending"));
}

// The buffer of a send that was never finished is the program's again, so the peer must not read it afterwards.
CASE(linger_does_not_expose_an_unfinished_send, .types = rdm) {
    starve_receiver();
    Node n;
    n.round_trip();
    Op op;
    std::vector<uint8_t> memory(256 * kib);
    const Span large{memory.data(), memory.size()};
    meet_idle();
    if (!initiator()) {
        large.fill(7);
        n.send(&op, large, {});
        for (size_t i = 0; i != count; ++i)
            OK(fi_inject(n.ep, Buffer(n, size, i).data, size, n.peer));
    }
    meet_idle();
    if (initiator()) {
        sleep_for(busy_seconds);
        n.recv(&op, large);
        receive_all(n);
        if (outcome(&op).err == 0)
            large.verify(7);
    } else {
        n.close();
        large.blank();
    }
    meet_idle();
    n.close();
}

// Until that event a queue pair may hold receives of the SRQ, which would be lost with it.
CASE(linger_keeps_a_dead_peers_queue_pair_until_its_last_receive, .types = rdm) {
    use_profile("mlx5");
    Node n;
    n.round_trip();
    meet();
    if (!initiator())
        die();
    UNTIL(tap.live_queue_pairs == 0);
    CHECK_EQ(tap.destroyed_early, 0);
    n.close();
}

} // namespace weft::suite
