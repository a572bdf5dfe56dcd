// Promises 4, 5, 6 and 10: peers that are killed, exit or close.
#include "fabtests/faults/support.hpp"

#include <algorithm>

namespace weft::suite {
namespace {

constexpr uint64_t everything = FI_TAGGED | FI_RMA | FI_ATOMIC | FI_DIRECTED_RECV;

[[noreturn]] void exit_without_closing() {
    expect_death();
    std::exit(0);
}

// Rank 0 starts one of each kind of operation on rank 1, which makes no call and so finishes none of them.
struct Unfinished {
    Unfinished(const Node& n, Remote remote) : large(n, 80 * mib), small(n, 64) {
        n.send(&ops[0], small.first(8), {.flags = FI_MATCH_COMPLETE});
        n.read(&ops[1], small.part(8, 8), remote);
        POST(n.try_atomic(&ops[2], {.operand = small, .result = small.after(16)}, remote));
        n.write(&ops[3], small.first(8), remote, {.flags = FI_DELIVERY_COMPLETE});
        n.send(&ops[4], large);
        progress();
    }
    void all_fail() const {
        for (const Op& op : ops) {
            note("operation %td", &op - ops);
            failure(&op);
        }
    }
    Buffer large, small;
    Op ops[5]{};
};

void check_pending_operations(void (*end)()) {
    const Node n({.caps = everything});
    const Window window(n, 8);
    n.round_trip();
    meet_idle();
    if (rank() == 1) {
        meet_idle();
        end();
    }
    if (rank() == 2) {
        meet();
        meet();
        meet();
        n.send_pattern(8, 1, {.tag = 1});
        n.send_pattern(8, 2, {.tag = 2});
        return;
    }
    Batch in(n, {8, 8, 8}, Batch::blank);
    n.recv(&in.ops[0], in.buffers[0], {.addr = n.addrs[1], .tag = 1});
    n.recv(&in.ops[1], in.buffers[1], {.tag = 1});
    n.recv(&in.ops[2], in.buffers[2], {.addr = n.addrs[2], .tag = 2});
    const Unfinished unfinished(n, window.peer);
    meet();
    meet();
    const double start = now();
    unfinished.all_fail();
    check_names(n, n.names[1], failure(&in.ops[0]));
    CHECK(now() - start < notice_seconds);

    Op later;
    n.send(&later, unfinished.small);
    failure(&later);
    meet();
    received(&in.ops[1], in.buffers[1], 1);
    received(&in.ops[2], in.buffers[2], 2);
}

// Rank 1 injects until there is no room or it has sent `most`, while rank 0 makes no call. Returns the count.
size_t inject_unheard(const Node& n, size_t most, size_t size) {
    n.round_trip();
    meet_idle();
    const Buffer buffer(n, size);
    size_t count = 0;
    for (; rank() == 1 && count < most; ++count) {
        buffer.fill(count);
        const ssize_t result = fi_tinject(n.ep, buffer.data, size, n.peer, 0);
        if (result == -FI_EAGAIN)
            break;
        RETURNS(result, 0);
    }
    CHECK(rank() != 1 || count > 0);
    return count;
}

void flood(const std::string& target, uint64_t stream) {
    Node n({.caps = FI_TAGGED, .stage = Stage::enabled});
    n.peer = n.insert(target);
    Random random(stream);
    for (;;) {
        std::vector<size_t> sizes(8);
        for (size_t& size : sizes)
            size = random.below(size_t{64} << random.below(15));
        Batch batch(n, sizes, Batch::blank);
        for (const Buffer& buffer : batch.buffers)
            buffer.fill(buffer.size);
        batch.send_all();
        batch.all_succeed();
    }
}

// Rank 1 starts and kills the flooders, and after each kill must get an answer itself.
void check_kills(int kills) {
    constexpr uint64_t question = 1, answer = 2;
    const Node n({.caps = FI_TAGGED});
    n.round_trip();
    if (rank() == 1) {
        Random random;
        for (int round = 0; round < kills; round += 2) {
            const Child first([&] { flood(n.names[0], round); }), second([&] { flood(n.names[0], round + 1); });
            if (round % 4 == 0) // half are killed in full flow, and half at any point of starting up
                n.send_pattern(1, 0, {.tag = question}), n.recv_pattern(0, 0, {.tag = answer});
            sleep_for(1e-6 * static_cast<double>(random.below(8000)));
        }
        n.send_pattern(0, 0, {.tag = question});
        return;
    }
    Batch slots(n, std::vector<size_t>(4, mib), Batch::blank);
    const Buffer byte(n, 1);
    const Usage before;
    Op asked;
    slots.recv_all();
    n.recv(&asked, byte, {.tag = question});
    size_t whole = 0, broken = 0, answer_at = SIZE_MAX;
    const auto serve = [&] {
        for (size_t i = 0; i < slots.size(); ++i) {
            for (; completed(&slots.ops[i]); n.recv(&slots.ops[i], slots.buffers[i])) {
                const Completion got = outcome(&slots.ops[i]);
                ++(got.err ? broken : whole);
                slots.buffers[i].first(got.err ? 0 : got.len).verify(got.len);
            }
        }
    };
    for (Waiting waiting("the flood to end");; waiting.turn()) {
        serve();
        if (completed(&asked)) {
            if (success(&asked).len == 0)
                break;
            answer_at = whole + 20;
            n.recv(&asked, byte, {.tag = question});
        }
        if (whole >= answer_at) {
            answer_at = SIZE_MAX;
            n.send_pattern(0, 0, {.tag = answer});
        }
    }
    for (size_t seen = 0; seen != whole + broken; progress(), serve())
        seen = whole + broken, sleep_for(0.05), progress();
    std::printf("%d kills: %zu messages whole, %zu receives failed\n", kills, whole, broken);
    for (Op& op : slots.ops)
        fi_cancel(&n.ep->fid, &op), outcome(&op);
    before.await_return(80 * mib);
}

} // namespace

CASE(promise01_no_sigpipe, .types = reliable) {
    Node n({.caps = FI_MSG});
    n.round_trip();
    if (rank() == 1)
        die();
    meet_idle();
    // Nothing is read here, so the writes are the first to meet the closed socket.
    const Buffer buffer(n, 64);
    for (int i = 0; i < 20; ++i, sleep_for(0.002))
        fi_inject(n.ep, buffer.data, buffer.size, n.peer);
    n.close();
}

CASE(promise04_killed_peer, .types = rdm, .ranks = 3) {
    check_pending_operations(die);
}

CASE(promise04_peer_exits_without_closing, .types = rdm, .ranks = 3) {
    check_pending_operations(exit_without_closing);
}

// Only one message ever passed, in one direction or the other, and the survivor is asleep.
CASE(promise04_idle_directed_receive, .types = rdm, .ranks = 3) {
    const Node n({.caps = FI_TAGGED | FI_DIRECTED_RECV, .wait = FI_WAIT_UNSPEC});
    if (rank() != 2)
        initiator() ? n.send_pattern(8, 1) : void(n.recv_pattern(8, 1));
    if (rank() != 1)
        initiator() ? void(n.recv_pattern(8, 2)) : n.send_pattern(8, 2);
    Op ops[2];
    for (int i = 0; initiator() && i < 2; ++i)
        n.recv(&ops[i], {}, {.addr = n.addrs[i + 1]});
    meet();
    if (!initiator())
        sleep_for(0.02 * rank()), die();
    for (const Op& op : ops) {
        fi_cq_tagged_entry entry{};
        if (!completed(&op))
            RETURNS(fi_cq_sread(n.cq, &entry, 1, nullptr, notice_seconds * 1000), -FI_EAVAIL);
        failure(&op);
    }
}

// The survivor's own send is the first to notice, and must not cost it what is waiting to be read.
CASE(promise04_whole_messages_outlive_their_sender, .types = rdm) {
    const Node n({.caps = FI_TAGGED});
    n.round_trip();
    meet_idle();
    for (size_t i = 0; rank() == 1 && i < 10; ++i)
        n.send_pattern(100, i);
    if (rank() == 1)
        sleep_for(0.1), die();
    meet_idle();
    Batch out(n, {8, 8}, Batch::patterns);
    for (size_t i = 0; i < out.size(); ++i, sleep_for(0.005))
        n.send(&out.ops[i], out.buffers[i], {.flags = FI_DELIVERY_COMPLETE});
    for (const Op& op : out.ops)
        failure(&op);
    for (size_t i = 0; i < 10; ++i)
        n.recv_pattern(100, i);
}

// One message has been claimed and one matched. Each receive must end, whole or with an error.
CASE(promise04_matched_receives, .types = rdm) {
    const Node n({.caps = FI_TAGGED});
    n.round_trip();
    Batch batch(n, {70 * mib, 70 * mib}, rank() == 1 ? Batch::patterns : Batch::blank);
    if (rank() == 1) {
        batch.send_all({}, true);
        meet();
        die();
    }
    n.peek(&batch.ops[0], {.tag = 0, .flags = FI_CLAIM});
    n.peek(&batch.ops[1], {.tag = 1});
    meet_idle();
    n.recv(&batch.ops[1], batch.buffers[1], {.tag = 1});
    meet();
    const double start = now();
    for (const size_t i : {1, 0}) {
        if (i == 0)
            n.recv(&batch.ops[0], batch.buffers[0], {.flags = FI_CLAIM});
        if (outcome(&batch.ops[i]).err == 0)
            batch.buffers[i].verify(i);
    }
    CHECK(now() - start < notice_seconds);
}

CASE(promise04_killed_peer_of_a_connection, .types = connected) {
    const Node n({.caps = FI_TAGGED | FI_RMA | FI_ATOMIC});
    const Window window(n, 8);
    meet_idle();
    if (rank() == 1)
        meet_idle(), die();
    Op receive;
    n.recv(&receive, {});
    const Unfinished unfinished(n, window.peer);
    meet();
    const double start = now();
    unfinished.all_fail();
    CHECK(next_event(n.eq).fid == &n.ep->fid);
    failure(&receive);
    CHECK(now() - start < notice_seconds);
}

CASE(promise05_injected_before_close_arrives) {
    Node n({.caps = FI_TAGGED});
    size_t count = inject_unheard(n, 100, 100);
    if (rank() == 1)
        n.close();
    count = share_idle(count, 1);
    for (size_t i = 0; initiator() && i < count; ++i)
        n.recv_pattern(100, i);
    n.close();
}

CASE(promise05_injected_before_exit_arrives) {
    const Node n({.caps = FI_TAGGED});
    CHECK_EQ(inject_unheard(n, 10, 100), rank() == 1 ? 10 : 0);
    if (rank() == 1)
        exit_without_closing();
    meet_idle();
    for (size_t i = 0; i < 10; ++i)
        n.recv_pattern(100, i);
}

// Nor does a rank that receives and then computes hold up its sender.
CASE(promise05_no_further_call_is_needed) {
    const Node n({.caps = FI_TAGGED});
    CHECK_EQ(inject_unheard(n, 10, 100), rank() == 1 ? 10 : 0);
    for (size_t i = 0; initiator() && i < 10; ++i)
        n.recv_pattern(100, i);
    meet_idle();
    for (const size_t size : some_sizes(n.max_size())) {
        note("%zu bytes", size);
        initiator() ? n.send_pattern(size, 1, {.flags = FI_DELIVERY_COMPLETE}) : void(n.recv_pattern(size, 1));
        meet_idle();
    }
}

CASE(promise05_close_does_not_wait_for_the_peer, .types = rdm) {
    Node n({.caps = FI_TAGGED});
    const size_t size = n.inject_size();
    size_t count = inject_unheard(n, 100000, size);
    if (rank() == 1) {
        const double start = now();
        n.close();
        CHECK(now() - start < 3); // one second is promised, and the rest is for a busy host
    }
    count = share_idle(count, 1);
    for (size_t i = 0; initiator() && i < count; ++i)
        n.recv_pattern(size, i);
    meet();
    n.close();
}

CASE(promise05_sends_fail_and_receives_stay, .types = rdm) {
    Node n({.caps = everything});
    const Remote gone = Window(n, 8).peer;
    n.round_trip();
    meet_idle();
    if (rank() == 1) {
        meet_idle();
        return n.close();
    }
    Op directed;
    n.recv(&directed, {}, {.addr = n.peer});
    const Unfinished unfinished(n, gone);
    meet();
    unfinished.all_fail();
    settle();
    n.cancel(&directed);
}

CASE(promise06_senders_killed_while_flooding, .types = rdm, .time_limits = 2) {
    check_kills(60);
}

CASE(promise06_thousand_kills, .types = rdm, .time_limits = 20, .long_mode = true) {
    check_kills(1000);
}

CASE(promise10_nothing_is_left_in_files, .types = connectionless, .ranks = 3) {
    enter_private_host();
    Node n;
    exercise(n);
    if (rank() < 2)
        die();
    n.close();
    meet();
    for (const char* path : {"/dev/shm", "/tmp"})
        for (const std::string& name : directory(path))
            fail({}, "%s/%s is left", path, name.c_str());
}

} // namespace weft::suite
