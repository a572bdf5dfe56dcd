// Promises 5 and 26: what has succeeded arrives, whatever its sender does next, and nothing arrives past a hole.
#include "fabtests/faults/support.hpp"

#include <csignal>

namespace weft::suite {
namespace {

constexpr size_t size = 200;

// Rank 1 injects numbered messages until there is no room, and tells rank 0, which makes no call, how many.
size_t fill_link(const Node& n) {
    const Buffer buffer(n, size, 1);
    // Credit grows with use, until it is more than the receiver's kernel will take.
    for (int round = 0; round != 400; ++round) {
        for (int i = 0; i != 64; ++i)
            initiator() ? void(n.recv_pattern(size, 1)) : POST(fi_tinject(n.ep, buffer.data, size, n.peer, 0));
        n.round_trip();
    }
    meet_idle();
    buffer.word() = 0;
    while (!initiator() && fi_tinject(n.ep, buffer.data, size, n.peer, 0) == 0)
        ++buffer.word();
    return buffer.word();
}

enum class End { close, exit, close_and_exit };

void check_busy_receiver(End end) {
    Node n({.caps = FI_TAGGED});
    const size_t count = share_idle(fill_link(n), 1);
    if (!initiator()) {
        if (end != End::exit)
            n.close();
        if (end == End::close)
            return meet_idle(), meet_idle();
        meet_idle();
        expect_death();
        std::exit(0);
    }
    meet_idle();
    // An exit that didn't wait would be over by now.
    sleep_for(0.2);
    const Buffer buffer(n, size);
    fi_tinject(n.ep, buffer.data, 8, n.peer, 0);
    Op op;
    for (size_t number = 0; number != count; ++number) {
        note("message %zu of %zu", number, count);
        n.recv(&op, buffer);
        success(&op);
        CHECK_EQ(buffer.word(), number);
    }
    meet_idle();
    discard_completions();
    n.close();
}

// Rank 1 does something and stops at once, with all its threads. Rank 0 must get what it waits for all the same.
void check_while_stopped(Callback<> act, Callback<> await) {
    const pid_t other = share(getpid(), 1);
    if (initiator()) {
        await();
        UNTIL(contains(status_field(read_file(text("/proc/%d/status", other)), "State"), "stopped"));
        OK(kill(other, SIGCONT));
    } else {
        act();
        raise(SIGSTOP);
    }
    meet();
}

void inject_burst(const Node& n, int count) {
    const Buffer buffer(n, 8, 1);
    for (int i = 0; i != count; ++i)
        POST(fi_tinject(n.ep, buffer.data, 8, n.peer, 0));
}

void receive_burst(const Node& n, int count) {
    for (int i = 0; i != count; ++i)
        n.recv_pattern(8, 1);
}

} // namespace

CASE(promise05_close_while_the_receiver_computes) {
    check_busy_receiver(End::close);
}

CASE(promise05_exit_while_the_receiver_computes) {
    check_busy_receiver(End::exit);
}

CASE(promise05_close_and_exit_over_a_slow_network, .types = rdm, .time_limits = 2) {
    enter_two_hosts();
    require_network();
    shell("tc qdisc add dev cable root tbf rate 200mbit burst 32k latency 100ms");
    check_busy_receiver(End::close_and_exit);
}

CASE(promise05_exit_waits_no_longer_than_the_timeout, .types = rdm) {
    set_variable("FI_PEER_TIMEOUT_MS", "300");
    Node n({.caps = FI_TAGGED});
    fill_link(n);
    if (!initiator()) {
        expect_death();
        std::exit(0);
    }
    meet_idle();
    n.close();
}

CASE(promise05_injects_outlive_an_abrupt_exit) {
    Node n({.caps = FI_TAGGED});
    n.round_trip();
    meet();
    if (!initiator()) {
        inject_burst(n, 10);
        expect_death();
        _exit(0);
    }
    receive_burst(n, 10);
    n.close();
}

// The receiver's last act is to receive. The second send restarts the wait for the first one's receipt.
CASE(promise05_a_received_send_succeeds_though_its_receiver_exits) {
    Node n({.caps = FI_TAGGED});
    n.round_trip(64 * kib);
    const Buffer buffer(n, 64 * kib, 1);
    const pid_t receiver = share(getpid(), 1);
    Op first, second;
    if (!initiator()) {
        n.recv_pattern(buffer.size, 1);
        expect_death();
        _exit(0);
    }
    n.send(&first, buffer);
    for (const double end = now() + 0.2; now() < end && kill(receiver, 0) == 0;)
        sleep_for(0.001);
    const bool posted = n.try_send(&second, buffer) == 0;
    success(&first);
    if (posted)
        outcome(&second);
    n.close();
}

// The initiator doesn't poll, so the replies fill the link.
CASE(promise05_counted_reads_outlive_their_targets_close) {
    constexpr size_t count = 100;
    fid_cntr* served = nullptr;
    Node n({.caps = FI_MSG | FI_RMA | FI_RMA_EVENT,
            .prepare = [&](Node& node) { served = node.counter(FI_REMOTE_READ); }});
    n.round_trip();
    Batch batch(n, std::vector<size_t>(count, 4 * kib), Batch::blank);
    Window window(n, 4 * kib);
    for (size_t i = 0; initiator() && i != count; ++i)
        n.read(&batch.ops[i], batch.buffers[i], window.peer);
    meet_idle();
    if (initiator()) {
        sleep_for(0.1);
        batch.all_succeed();
    } else {
        UNTIL(fi_cntr_read(served) == count);
        n.ep.close();
    }
}

CASE(promise05_a_discarded_send_completes_while_its_receiver_computes) {
    const Node n({.caps = FI_TAGGED | FI_RMA});
    // Long enough for the receiver to ask for the payload, or for the sender to answer.
    const auto poll_a_while = [] {
        for (const double end = now() + 0.1; now() < end;)
            progress();
    };
    n.round_trip();
    // tcp takes all of the smaller one at once, and the kernel doesn't.
    for (const size_t length : {7 * mib, 32 * mib}) {
        Buffer buffer(n, length);
        // verbs lends a readable region's own key to the receiver.
        Region region(n, buffer, FI_SEND | FI_REMOTE_READ);
        buffer.desc = fi_mr_desc(region.mr);
        Op op;
        if (initiator())
            n.send(&op, buffer);
        meet_idle();
        if (!initiator())
            poll_a_while(), n.peek(&op, {.flags = FI_CLAIM});
        meet_idle();
        if (initiator())
            poll_a_while();
        meet_idle();
        // The receiver makes no room in the link until the send has completed.
        if (!initiator())
            n.recv(&op, {}, {.flags = FI_CLAIM | FI_DISCARD});
        meet_idle();
        if (initiator())
            success(&op), region.mr.close();
        meet_idle();
        if (!initiator())
            success(&op);
        n.round_trip();
    }
}

CASE(promise05_first_sends_succeed_though_their_receiver_closes, .types = rdm) {
    Node n;
    Batch batch(n, std::vector<size_t>(64, 8), initiator() ? Batch::patterns : Batch::blank);
    initiator() ? batch.send_all() : batch.recv_all();
    meet_idle();
    if (initiator()) {
        sleep_for(0.2);
        return batch.all_succeed();
    }
    batch.all_received();
    n.ep.close();
}

// The program has streamed before, which earned its link the right to hold output, and has since computed.
CASE(promise05_burst_leaves_before_the_sender_computes) {
    const Node n({.caps = FI_TAGGED});
    for (int round = 0; round != 20; ++round) {
        initiator() ? receive_burst(n, 64) : inject_burst(n, 64);
        n.round_trip();
    }
    sleep_for(0.03);
    for (int round = 0; round != 3; ++round)
        check_while_stopped([&] { inject_burst(n, 2); }, [&] { receive_burst(n, 2); });
}

CASE(promise05_acknowledgement_leaves_before_the_receiver_computes) {
    const Node n({.caps = FI_TAGGED});
    n.round_trip();
    for (int round = 0; round != 3; ++round)
        check_while_stopped([&] { n.recv_pattern(8, 1); },
                            [&] { n.send_pattern(8, 1, {.flags = FI_DELIVERY_COMPLETE}); });
}

CASE(promise05_burst_leaves_while_another_endpoint_is_polled, .types = rdm) {
    const Node n({.caps = FI_TAGGED}), other({.caps = FI_TAGGED});
    n.round_trip();
    other.round_trip();
    for (int round = 0; round != 50; ++round) {
        initiator() ? receive_burst(n, 8) : inject_burst(n, 8);
        const Driving only(other);
        other.round_trip();
    }
    check_while_stopped([&] { inject_burst(n, 8); }, [&] { receive_burst(n, 8); });
}

// Sooner or later a message comes during fi_trywait's last look, and the read that follows makes no progress.
CASE(promise05_acknowledgement_leaves_after_trywait, .types = rdm, .time_limits = 2) {
    Node n({.caps = FI_TAGGED, .wait = FI_WAIT_FD});
    n.round_trip();
    const Buffer buffer(n, 8, 1);
    fid* queue = &n.cq->fid;
    Op op;
    for (int round = 0; round != 3000; ++round) {
        if (initiator()) {
            meet_idle();
            n.send_pattern(8, 1, {.flags = FI_DELIVERY_COMPLETE});
            continue;
        }
        n.recv(&op, buffer);
        meet_idle();
        fi_cq_tagged_entry entry{};
        for (Waiting waiting("a message"); fi_trywait(n.fabric, &queue, 1) == 0 || fi_cq_read(n.cq, &entry, 1) != 1;)
            waiting.pause();
    }
    meet_idle();
}

// A filter that refuses connections makes a live peer look dead, so the link is not resumed.
CASE(promise26_nothing_is_delivered_past_a_hole, .types = rdm) {
    enter_two_hosts();
    require_network();
    const Node n({.caps = FI_TAGGED});
    n.round_trip();
    const Buffer buffer(n, 8, 2);
    Op op;
    meet();
    if (!initiator())
        shell("nft 'add table inet r; add chain inet r c { type filter hook input priority 0; };"
              "add rule inet r c meta l4proto tcp reject with tcp reset'");
    meet();
    if (initiator()) {
        n.send_pattern(8, 1);
        UNTIL(contains(log_so_far(), "lost "));
    }
    meet();
    if (!initiator())
        shell("nft delete table inet r");
    meet();
    if (initiator()) {
        n.send(&op, buffer);
        failure(nullptr, FI_ECONNRESET);
        failure(&op, FI_ECONNRESET);
    } else {
        n.recv(&op, buffer);
        failure(nullptr, FI_ECONNRESET);
    }
    settle();
    CHECK(!completed(&op));
    meet();
    // Inserting the address again accepts the loss.
    if (initiator())
        n.send_pattern(8, 2, {.addr = n.insert(n.names[1])});
    else
        received(&op, buffer, 2);
}

} // namespace weft::suite
