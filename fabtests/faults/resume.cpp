// Promise 26: a connection that is reset, or whose network has been away, goes on where it stopped.
#include "fabtests/faults/traffic.hpp"

#include <fcntl.h>
#include <sys/mman.h>

namespace weft::suite {
namespace {

void enter_network() {
    enter_two_hosts();
    require_network();
}

void check_resets(int rounds) {
    const Node n(Traffic::setup());
    n.round_trip();
    Traffic traffic(n);
    if (initiator())
        must_reset_connections();
    for (int round = 0; round != rounds; ++round) {
        // One end, the other, and both at once.
        traffic.round([&] {
            if (round % 3 != rank())
                reset_connections();
        });
    }
    CHECK(log_so_far().empty());
}

// Rank 1 sends while nothing reaches rank 0. Its sends succeed, and it then overwrites their buffers.
constexpr std::initializer_list<size_t> unheard_sizes{8, 5000, 40000, 8};

void send_unheard(const Node& n) {
    n.round_trip(mib);
    meet();
    if (initiator())
        drop_packets(true);
    meet();
    if (!initiator()) {
        Batch batch(n, unheard_sizes, Batch::patterns);
        batch.send_all();
        batch.all_succeed();
        for (const Buffer& buffer : batch.buffers)
            buffer.blank();
    }
    meet();
}

void receive_unheard(const Node& n) {
    Batch batch(n, unheard_sizes, Batch::blank);
    batch.recv_all();
    batch.all_received();
}

void check_departed_sender(bool exits) {
    enter_network();
    Node n({.caps = FI_TAGGED});
    send_unheard(n);
    if (initiator()) {
        meet_idle();
        drop_packets(false);
        receive_unheard(n);
    } else if (exits) {
        must_reset_connections();
        meet_idle();
        expect_death();
        std::exit(0);
    } else {
        n.close();
        must_reset_connections();
        meet_idle();
    }
    meet_idle();
    n.close();
}

// The answer to a read is lost on its way. Before it is replayed, the target takes its memory back.
void check_replayed_reply(bool counted, Callback<Node&, Window&> take_back) {
    enter_network();
    Node n({.caps = FI_TAGGED | FI_RMA | FI_RMA_EVENT});
    n.round_trip();
    fid_cntr* reads = n.counter();
    Window window(n, 40 * kib);
    if (counted)
        OK(fi_mr_bind(window.region.mr, &reads->fid, FI_REMOTE_READ));
    window.fill(1);
    const Buffer buffer(n, window.size);
    settle();
    meet_idle();
    Op op;
    if (initiator())
        n.read(&op, buffer, window.peer), drop_packets(true);
    meet_idle();
    settle();
    if (!initiator()) {
        CHECK_EQ(fi_cntr_read(reads), counted ? 1 : 0);
        take_back(n, window);
        window.blank();
        must_reset_connections();
    }
    meet_idle();
    if (initiator()) {
        drop_packets(false);
        success(&op);
        buffer.verify(1);
    }
    meet();
}

} // namespace

CASE(promise26_traffic_outlives_resets, .types = rdm, .time_limits = 2) {
    enter_network();
    check_resets(30);
}

CASE(promise26_a_thousand_resets, .types = rdm, .time_limits = 20, .long_mode = true) {
    enter_network();
    check_resets(1000);
}

// Whichever rank dials first, rank 0's listener can't be reached afterwards, as behind NAT.
CASE(promise26_only_one_end_can_dial, .types = rdm, .time_limits = 2) {
    enter_network();
    if (initiator())
        shell("nft 'add table inet n; add chain inet n c { type filter hook input priority 0; };"
              "add rule inet n c tcp flags == syn drop'");
    check_resets(6);
}

// TCP itself would next retransmit after 6 s.
CASE(promise26_an_outage_within_the_timeout_gives_no_error, .types = rdm, .time_limits = 2) {
    set_variable("FI_PEER_TIMEOUT_MS", "4500");
    enter_network();
    const Node n(Traffic::setup());
    Traffic traffic(n);
    traffic.round();
    traffic.round([] {
        if (!initiator())
            return;
        drop_packets(true);
        for (const double end = now() + 3.5; now() < end; sleep_for(0.002))
            progress();
        drop_packets(false);
    });
    traffic.round();
    CHECK(log_so_far().empty());
}

CASE(promise26_what_had_succeeded_outlives_the_timeout, .types = rdm) {
    set_variable("FI_PEER_TIMEOUT_MS", "400");
    enter_network();
    const Node n({.caps = FI_TAGGED});
    send_unheard(n);
    const Buffer buffer(n, 8);
    Op op;
    if (!initiator()) {
        UNTIL(contains(log_so_far(), "lost "));
        n.send(&op, buffer, {.tag = 1});
        failure(&op, FI_ETIMEDOUT);
    }
    meet();
    if (initiator()) {
        drop_packets(false);
        receive_unheard(n);
        n.recv_pattern(8, 2, {.tag = 2});
    } else {
        send_until_delivered(n, 8, 2, {.tag = 2});
    }
}

CASE(promise26_a_sleeper_resumes, .types = rdm) {
    enter_network();
    Node n({.caps = FI_TAGGED, .wait = FI_WAIT_UNSPEC});
    n.round_trip();
    const Buffer buffer(n, 2 * mib, initiator() ? 0 : 1);
    meet();
    n.collect = false;
    if (initiator())
        drop_packets(true);
    meet_idle();
    Op op;
    initiator() ? n.recv(&op, buffer) : n.send(&op, buffer, {.flags = FI_DELIVERY_COMPLETE});
    // The first dials of both ends are lost too, so only their timers can wake them.
    for (const int turn : {1, 0}) {
        if (rank() == turn)
            must_reset_connections();
        meet_idle();
    }
    const Child repair([] {
        sleep_for(0.3);
        if (initiator())
            drop_packets(false);
    });
    fi_cq_tagged_entry entry{};
    RETURNS(fi_cq_sread(n.cq, &entry, 1, nullptr, notice_seconds * 1000), 1);
    CHECK(entry.op_context == &op);
    buffer.verify(1);
}

CASE(promise26_a_sender_that_has_closed_resumes, .types = rdm) {
    check_departed_sender(false);
}

CASE(promise26_a_sender_that_is_exiting_resumes, .types = rdm) {
    check_departed_sender(true);
}

CASE(promise26_a_reply_outlives_its_region, .types = rdm) {
    check_replayed_reply(false, [](Node& /*n*/, Window& window) { window.region.mr.close(); });
}

CASE(promise26_a_reply_outlives_its_endpoint, .types = rdm) {
    check_replayed_reply(false, [](Node& n, Window& /*window*/) { n.ep.close(); });
}

CASE(promise26_a_reply_outlives_its_count, .types = rdm) {
    check_replayed_reply(true, [](Node& /*n*/, Window& /*window*/) {});
}

// No receipt has come for the reply, so the link still refers to it.
CASE(promise26_a_region_is_closed_after_its_memory_has_gone, .types = rdm) {
    require_network();
    const Node n({.caps = FI_TAGGED | FI_RMA});
    for (const bool has_descriptors : {true, false}) {
        n.round_trip(16 * kib);
        const Buffer buffer(n, 40 * kib);
        void* memory = mmap(nullptr, buffer.size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        Region region(n, {static_cast<uint8_t*>(memory), buffer.size}, FI_REMOTE_READ);
        const Remote remote = share(region.remote, 1);
        if (Op op; initiator())
            n.read(&op, buffer, remote), success(&op);
        meet();
        OK(munmap(memory, buffer.size));
        rlimit usual{};
        OK(getrlimit(RLIMIT_NOFILE, &usual));
        set_descriptor_limit(has_descriptors ? usual.rlim_cur : 0);
        region.mr.close();
        set_descriptor_limit(usual.rlim_cur);
        // An idle link gives its blocks back.
        for (const double end = now() + 0.8; now() < end; sleep_for(0.01))
            progress();
    }
    n.round_trip();
}

CASE(promise26_a_busy_peer_is_waited_for, .types = rdm) {
    set_variable("FI_PEER_TIMEOUT_MS", "400");
    enter_network();
    const Node n({.caps = FI_TAGGED});
    n.round_trip();
    const Buffer buffer(n, 8, 1);
    Op op;
    meet_idle();
    if (initiator()) {
        must_reset_connections();
        n.send(&op, buffer, {.flags = FI_DELIVERY_COMPLETE});
        for (const double end = now() + 1.5; now() < end; sleep_for(0.002))
            progress();
    }
    meet_idle();
    initiator() ? void(success(&op)) : void(n.recv_pattern(8, 1));
    CHECK(log_so_far().empty());
}

CASE(promise26_a_peer_that_dies_after_a_reset_is_reported, .types = rdm) {
    enter_network();
    const Node n({.caps = FI_TAGGED | FI_DIRECTED_RECV});
    n.round_trip();
    // It keeps rank 1's host up.
    const Descriptor host(open(text("/proc/%d/ns/net", share(getpid(), 1)).c_str(), O_RDONLY | O_CLOEXEC));
    Op op;
    meet_idle();
    if (initiator()) {
        must_reset_connections();
        n.recv(&op, {}, {.addr = n.peer});
        for (const double end = now() + 0.5; now() < end; sleep_for(0.002))
            progress();
        CHECK(!completed(&op));
    }
    meet_idle();
    if (!initiator())
        die();
    const double start = now();
    check_names(n, n.names[1], failure(&op, FI_ECONNRESET));
    CHECK(now() - start < notice_seconds);
}

// A payload is kept for replay by reference, but its send must not wait for the receiver's program on that account.
CASE(promise26_a_send_completes_while_its_receiver_computes, .types = rdm) {
    require_network();
    const Node n({.caps = FI_TAGGED});
    n.round_trip(64 * kib);
    meet_idle();
    if (initiator())
        n.send_pattern(40 * kib, 1);
    meet_idle();
    if (!initiator())
        n.recv_pattern(40 * kib, 1);
}

// There is input at each of the sender's polls, but never a receipt.
CASE(promise26_a_send_completes_while_its_receiver_only_injects, .types = rdm) {
    require_network();
    const Node n({.caps = FI_TAGGED});
    n.round_trip(64 * kib);
    const Buffer buffer(n, 40 * kib, 1), word(n, 8, 2);
    settle();
    meet_idle();
    Op op;
    if (initiator())
        n.send(&op, buffer);
    constexpr int steps = 20;
    for (int step = 0; step != steps; ++step) {
        if (!initiator())
            OK(fi_tinject(n.ep, word.data, word.size, n.peer, 0));
        meet_idle();
        sleep_for(0.005);
        if (initiator())
            progress();
        meet_idle();
    }
    CHECK(!initiator() || completed(&op));
    meet_idle();
    initiator() ? void(success(&op)) : void(n.recv_pattern(buffer.size, 1));
    for (int step = 0; initiator() && step != steps; ++step)
        n.recv_pattern(word.size, 2);
}

} // namespace weft::suite
