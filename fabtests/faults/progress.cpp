// Hangs that need a peer to stop polling at the wrong moment, or a program to poll only one object.
#include "fabtests/faults/support.hpp"

namespace weft::suite {

CASE(mr_registered_while_a_write_is_half_in, .types = rdm) {
    const Node n({.caps = FI_MSG | FI_RMA});
    const Window window(n, 32 * mib);
    const Buffer other(n, 64);
    for (int i = 0; i < 4; ++i)
        n.round_trip();
    Op op;
    if (initiator()) {
        for (int i = 0; i < 4; ++i) {
            n.write(&op, window, window.peer);
            success(&op);
        }
        return n.send_pattern(8, 1);
    }
    n.recv(&op, other);
    for (Waiting waiting("the writes"); !completed(&op); waiting.turn())
        const Region region(n, window.first(64));
    received(&op, other.first(8), 1);
}

CASE(mr_counter_alone_drives_progress, .types = rdm) {
    Node n({.caps = FI_RMA | FI_RMA_EVENT});
    fid_cntr* writes = n.counter(0, {.wait_obj = FI_WAIT_UNSPEC});
    const Window window(n, 64);
    optional(fi_mr_bind(window.region.mr, &writes->fid, FI_REMOTE_WRITE), "counters on regions");
    meet_idle();
    Op op;
    if (initiator()) {
        n.write(&op, window, window.peer);
        success(&op);
    } else {
        OK(fi_cntr_wait(writes, 1, job().seconds * 500));
    }
}

// Manuals forbid it, but programs do it.
CASE(promise23_waiting_on_a_counter_with_no_wait_object, .types = rdm) {
    Node n({.caps = FI_MSG, .stage = Stage::domain});
    fid_cntr* counter = n.counter(0, {.wait_obj = FI_WAIT_NONE});
    RETURNS(fi_cntr_wait(counter, 1, 5), -FI_ETIMEDOUT);
    OK(fi_cntr_add(counter, 1));
    OK(fi_cntr_wait(counter, 1, -1));
}

CASE(tagged_peek_that_misses_still_makes_progress, .types = rdm) {
    Node n({.caps = FI_TAGGED});
    n.round_trip();
    const Buffer buffer(n, 8, 1);
    for (uint64_t tag = 1; tag <= 8; ++tag) {
        meet_idle();
        if (initiator())
            n.send_pattern(8, 1, {.tag = tag});
        meet_idle();
        if (initiator())
            continue;
        // Each miss is one call that reads the queue.
        Op op;
        fi_cq_tagged_entry entry{};
        for (int misses = 0;; ++misses, sleep_for(0.005)) {
            CHECK(misses < 10);
            OK(n.try_recv(&op, {}, {.tag = tag, .flags = FI_PEEK}));
            if (fi_cq_read(n.cq, &entry, 1) == 1)
                break;
            fi_cq_err_entry error{};
            RETURNS(fi_cq_readerr(n.cq, &error, 0), 1);
        }
        n.recv_pattern(8, 1, {.tag = tag});
    }
}

CASE(promise11_reported_inject_past_the_byte_budget, .types = rdm) {
    set_variable("FI_UNEXPECTED_BYTES", "16K");
    const Node n({.caps = FI_TAGGED});
    n.round_trip();
    Batch batch(n, std::vector<size_t>(8, 4000), initiator() ? Batch::patterns : Batch::blank);
    // Each waits for the one before, so one of them is the last to be posted, and finds no credit.
    for (size_t i = 0; i < batch.size(); ++i) {
        Op op;
        if (initiator())
            n.send(&batch.ops[i], batch.buffers[i], {.tag = i, .flags = FI_INJECT});
        else
            n.peek(&op, {.tag = i});
        meet();
    }
    if (!initiator())
        batch.recv_all({}, true);
    initiator() ? batch.all_succeed() : batch.all_received();
}

// Rank 0 spins with rank 1, and then reads once per step of its work. Rank 2's message has arrived by the first.
CASE(progress_after_spinning_finds_another_peer, .types = rdm, .ranks = 3) {
    const Node n({.caps = FI_TAGGED});
    const Buffer buffer(n, 8);
    Op op;
    for (int round = 0; round != 6; ++round) {
        for (int i = 0; i != 50 + round && rank() != 2; ++i)
            n.round_trip();
        if (initiator())
            n.recv(&op, buffer, {.tag = 5});
        // The first round makes the link.
        round == 0 ? meet() : meet_idle();
        if (rank() == 2)
            n.send_pattern(8, 1, {.tag = 5});
        round == 0 ? meet() : meet_idle();
        for (int reads = 0; initiator() && round != 0 && !completed(&op); ++reads, progress()) {
            CHECK(reads < 2);
            sleep_for(0.02);
        }
        if (initiator())
            received(&op, buffer, 1);
    }
}

} // namespace weft::suite
