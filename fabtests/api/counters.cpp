// fi_cntr(3).
#include "fabtests/harness/memory.hpp"

namespace weft::suite {
namespace {

void check_count(fid_cntr* counter, uint64_t count, uint64_t errors = 0, Where where = {}) {
    for (Waiting waiting("a counter", where); fi_cntr_read(counter) < count || fi_cntr_readerr(counter) < errors;)
        waiting.turn();
    check_equal(static_cast<int64_t>(fi_cntr_read(counter)), static_cast<int64_t>(count), "the count", where);
    check_equal(static_cast<int64_t>(fi_cntr_readerr(counter)), static_cast<int64_t>(errors), "the error count", where);
}

struct RmaCounters {
    void bind(Node& n, bool at_target) {
        read = n.counter(FI_READ);
        write = n.counter(FI_WRITE);
        if (at_target) {
            remote_read = n.counter(FI_REMOTE_READ);
            remote_write = n.counter(FI_REMOTE_WRITE);
        }
    }
    // Rank 0 has started these operations on rank 1.
    void verify(uint64_t reads, uint64_t writes, Where where = {}) const {
        for (int pass = 0; pass < 2; ++pass) {
            check_count(read, initiator() ? reads : 0, 0, where);
            check_count(write, initiator() ? writes : 0, 0, where);
            if (remote_read) {
                check_count(remote_read, initiator() ? 0 : reads, 0, where);
                check_count(remote_write, initiator() ? 0 : writes, 0, where);
            }
            settle();
        }
    }
    fid_cntr *read = nullptr, *write = nullptr, *remote_read = nullptr, *remote_write = nullptr;
};

void check_rma(uint64_t caps) {
    RmaCounters counters;
    const Node n({.caps = FI_RMA | caps, .selective = true, .prepare = [&](Node& node) { counters.bind(node, caps); }});
    const std::vector<size_t> sizes = some_sizes(n.max_size(), 1);
    const Window window(n, 2 * sizes.back() + 1);
    const Buffer out(n, sizes.back(), 1), in(n, sizes.back()), injected(n, 1, n.inject_memory());
    window.first(in.size).fill(2);
    meet();
    for (size_t i = 0; initiator() && i < sizes.size(); ++i) {
        n.write(nullptr, out.first(sizes[i]), window.peer.at(in.size), {.flags = FI_DELIVERY_COMPLETE});
        n.read(nullptr, in.first(sizes[i]), window.peer);
    }
    if (initiator())
        POST(fi_inject_write(n.ep, injected.data, 1, n.peer, window.peer.addr + 2 * in.size, window.peer.key));
    counters.verify(sizes.size(), sizes.size() + 1);
    initiator() ? in.verify(2) : window.part(in.size, out.size).verify(1);
}

void check_atomics(uint64_t caps) {
    RmaCounters counters;
    const Node n(
        {.caps = FI_ATOMIC | caps, .selective = true, .prepare = [&](Node& node) { counters.bind(node, caps); }});
    const Window window(n, 8);
    const Buffer one(n, 8), old(n, 16);
    one.word() = window.word() = 1;
    meet();
    if (initiator()) {
        POST(n.try_atomic(nullptr, {.operand = one}, window.peer, {.flags = FI_DELIVERY_COMPLETE}));
        check_count(counters.write, 1);
        POST(n.try_atomic(nullptr, {.operand = one, .result = old}, window.peer));
        POST(n.try_atomic(nullptr, {.op = FI_CSWAP, .operand = one, .compare = one, .result = old.after(8)},
                          window.peer));
    }
    counters.verify(2, 1);
    CHECK_EQ(initiator() ? old.word() + 1 : window.word(), 3);
}

} // namespace

CASE(counter_arithmetic, .types = any_type, .ranks = 1) {
    Node n({.stage = Stage::domain});
    fid_cntr* counter = n.counter();
    check_count(counter, 0);
    OK(fi_cntr_add(counter, 5));
    OK(fi_cntr_adderr(counter, 2));
    check_count(counter, 5, 2);
    OK(fi_cntr_set(counter, 100));
    OK(fi_cntr_seterr(counter, 50));
    OK(fi_cntr_add(counter, 1));
    check_count(counter, 101, 50);
    const uint64_t most = n.info->domain_attr->max_cntr_value;
    OK(fi_cntr_set(counter, most ? most : 101));
    check_count(counter, most ? most : 101, 50);
}

CASE(counter_wait_ends_at_an_error_after_a_reset, .types = any_type, .ranks = 1) {
    Node n({.stage = Stage::domain});
    fid_cntr* counter = n.counter(0, {.wait_obj = FI_WAIT_UNSPEC});
    OK(fi_cntr_adderr(counter, 1));
    check_count(counter, 0, 1);
    OK(fi_cntr_seterr(counter, 0));
    OK(fi_cntr_adderr(counter, 1));
    RETURNS(fi_cntr_wait(counter, 1, 1000), -FI_EAVAIL);
}

// Completions are suppressed and the queue is never read, so the counters alone must drive the endpoint.
MESSAGE_CASE(counters, .types = any_type) {
    fid_cntr *sends = nullptr, *receives = nullptr;
    const auto prepare = [&](Node& n) {
        sends = n.counter(FI_SEND);
        receives = n.counter(FI_RECV);
    };
    const Node n({.caps = kind, .selective = true, .prepare = prepare});
    fid_cntr* mine = initiator() ? sends : receives;
    uint64_t count = 0;
    for (const size_t size : some_sizes(n.max_size())) {
        const bool injects = initiator() && size == 21;
        const Buffer buffer(n, size, injects ? n.inject_memory() : n.memory);
        initiator() ? buffer.fill(size) : n.recv(nullptr, buffer);
        meet();
        if (injects)
            POST(kind == FI_MSG ? fi_inject(n.ep, buffer.data, size, n.peer)
                                : fi_tinject(n.ep, buffer.data, size, n.peer, 0));
        else if (initiator())
            n.send(nullptr, buffer);
        ++count;
        for (Waiting waiting("a counter, with no other call"); fi_cntr_read(mine) < count;)
            waiting.pause();
        buffer.verify(size);
    }
    settle();
    check_count(mine, count);
    check_count(initiator() ? receives : sends, 0);
}

CASE(counter_for_several_events) {
    fid_cntr* all = nullptr;
    const Node n({.prepare = [&](Node& node) { all = node.counter(FI_SEND | FI_RECV); }});
    n.round_trip();
    n.round_trip(std::min(n.max_size(), mib));
    check_count(all, 4);
}

CASE(counter_counts_errors_apart) {
    fid_cntr* receives = nullptr;
    const Node n({.prepare = [&](Node& node) { receives = node.counter(FI_RECV); }});
    const Buffer buffer(n, 8);
    Op op;
    n.recv(&op, buffer);
    n.cancel(&op);
    check_count(receives, 0, 1);
    n.round_trip();
    check_count(receives, 1, 1);
}

CASE(counter_of_bytes) {
    fid_cntr* bytes = nullptr;
    const auto prepare = [&](Node& n) {
        fi_cntr_attr attr{.events = FI_CNTR_EVENTS_BYTES};
        if (fi_cntr_open(n.domain, &attr, &bytes, nullptr) != 0)
            not_advertised("FI_CNTR_EVENTS_BYTES");
        n.adopt(&bytes->fid);
        OK(fi_ep_bind(n.ep, &bytes->fid, FI_SEND | FI_RECV));
    };
    const Node n({.prepare = prepare});
    uint64_t total = 0;
    for (const size_t size : some_sizes(n.max_size())) {
        n.round_trip(size);
        check_count(bytes, total += 2 * size);
    }
}

CASE(counter_of_rma) {
    check_rma(0);
}

CASE(counter_of_rma_at_target) {
    check_rma(FI_RMA_EVENT);
}

CASE(counter_of_atomics) {
    check_atomics(0);
}

CASE(counter_of_atomics_at_target) {
    check_atomics(FI_RMA_EVENT);
}

CASE(counter_wait) {
    fid_cntr* counter = nullptr;
    const auto prepare = [&](Node& n) { counter = n.counter(FI_SEND | FI_RECV, {.wait_obj = FI_WAIT_UNSPEC}); };
    const Node n({.order = FI_ORDER_SAS, .selective = true, .prepare = prepare});
    OK(fi_cntr_wait(counter, 0, 0));
    RETURNS(fi_cntr_wait(counter, 1, 0), -FI_ETIMEDOUT);
    const double start = now();
    RETURNS(fi_cntr_wait(counter, 1, 20), -FI_ETIMEDOUT);
    CHECK(now() - start > 0.018);
    meet();

    const Batch batch(n, some_sizes(n.max_size()), initiator() ? Batch::patterns : Batch::blank);
    if (initiator())
        sleep_for(0.01);
    for (const Buffer& buffer : batch.buffers)
        initiator() ? n.send(nullptr, buffer) : n.recv(nullptr, buffer);
    OK(fi_cntr_wait(counter, batch.size(), -1));
    for (size_t i = 0; i < batch.size(); ++i)
        batch.buffers[i].verify(i);
}

CASE(counter_wait_ended_by_another_thread, .ranks = 1) {
    Node n({.stage = Stage::domain, .threading = FI_THREAD_SAFE});
    fid_cntr* counter = n.counter(0, {.wait_obj = FI_WAIT_UNSPEC});
    in_threads(2, [&](int thread) {
        if (thread == 0)
            return OK(fi_cntr_wait(counter, 3, -1));
        for (int i = 0; i < 3; ++i) {
            sleep_for(0.003);
            OK(fi_cntr_add(counter, 1));
        }
    });
    // Only a change during the wait ends it, so errors are added until the waiter has seen one.
    in_threads(2, [&](int thread) {
        if (thread == 0) {
            RETURNS(fi_cntr_wait(counter, 100, -1), -FI_EAVAIL);
            OK(fi_cntr_add(counter, 1));
        }
        for (; thread == 1 && fi_cntr_read(counter) == 3; sleep_for(0.003))
            OK(fi_cntr_adderr(counter, 1));
    });
}

// The endpoint's counters take these two for reads. A region's counts whatever changes it.
CASE(counter_of_region_counts_fetching_atomics) {
    Node n({.caps = FI_ATOMIC | FI_RMA_EVENT});
    const Window window(n, 8);
    fid_cntr* changes = n.counter();
    optional(fi_mr_bind(window.region.mr, &changes->fid, FI_REMOTE_WRITE), "a counter on a region");
    const Buffer one(n, 8), two(n, 8), old(n, 8);
    one.word() = window.word() = 1;
    two.word() = 2;
    const std::pair<Atomic, uint64_t> steps[] = {
        {{.operand = one, .result = old}, 1},
        {{.op = FI_CSWAP, .operand = one, .compare = two, .result = old}, 2},
        {{.op = FI_ATOMIC_READ, .operand = one, .result = old}, 2},
    };
    for (const auto& step : steps) {
        Op op;
        meet();
        if (initiator()) {
            POST(n.try_atomic(&op, step.first, window.peer));
            success(&op);
        }
        meet();
        check_count(changes, initiator() ? 0 : step.second);
    }
    CHECK_EQ(initiator() ? old.word() : window.word(), 1);
}

// The manual forbids this, but libfabric's providers allow it. The counters alone must then drive the endpoint.
CASE(counter_bound_after_enabling, .types = any_type) {
    Node n;
    n.round_trip();
    Fid<fid_ep> alias;
    OK(fi_ep_alias(n.ep, alias.out(), FI_TRANSMIT));
    fid_cntr* sends = n.counter(FI_SEND);
    fid_cntr* receives = n.counter(FI_RECV, {.wait_obj = FI_WAIT_UNSPEC});
    CHECK(fi_ep_bind(n.ep, &receives->fid, FI_SEND) < 0);
    const Buffer buffer(n, 8, rank());
    Op op;
    uint64_t count = 0;
    for (fid_ep* via : {static_cast<fid_ep*>(n.ep), static_cast<fid_ep*>(alias)}) {
        if (!initiator())
            POST(fi_recv(via, buffer.data, buffer.size, buffer.desc, FI_ADDR_UNSPEC, &op));
        meet_idle();
        if (initiator())
            POST(fi_send(via, buffer.data, buffer.size, buffer.desc, n.peer, &op));
        OK(fi_cntr_wait(initiator() ? sends : receives, ++count, job().seconds * 500));
        success(&op);
        buffer.verify(0);
    }
    check_count(sends, initiator() ? 2 : 0);
    check_count(receives, initiator() ? 0 : 2);
}

CASE(counter_bound_after_a_receive_was_posted, .types = any_type) {
    Node n;
    const Buffer buffer(n, 8);
    Op op;
    n.recv(&op, buffer);
    fid_cntr* receives = n.counter(FI_RECV);
    meet();
    n.send_pattern(8, 1);
    received(&op, buffer, 1);
    check_count(receives, 1);
}

CASE(counter_default_flags, .types = rdm, .ranks = 1) {
    Node n({.stage = Stage::domain});
    fid_cntr* counter = n.counter();
    uint64_t flags = FI_SEND;
    optional(fi_control(&counter->fid, FI_GETOPSFLAG, &flags), "a counter's default flags");
    CHECK_EQ(flags, 0);
    OK(fi_control(&counter->fid, FI_SETOPSFLAG, &flags));
}

} // namespace weft::suite
