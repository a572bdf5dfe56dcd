// fi_trigger(3): operations that wait for a counter, and deferred work.
#include "fabtests/harness/memory.hpp"

#include <rdma/fi_trigger.h>

namespace weft::suite {
namespace {

// A request with everything that it points to, which must all stay in place until it has run.
struct Work {
    Work(const Node& n, fi_op_type type, Span span, Remote remote = {}, uint64_t flags = 0)
        : iov{span.data, span.size}, desc(span.desc), target{remote.addr, span.size, remote.key},
          words{{span.data, 1}, {span.data + 8, 1}, {span.data + 16, 1}}, atomic_target{remote.addr, 1, remote.key} {
        void* context = &request.context;
        const fi_addr_t addr = type == FI_OP_RECV || type == FI_OP_TRECV ? FI_ADDR_UNSPEC : n.peer;
        const fi_msg_atomic update{words,          &desc, 1,         addr,
                                   &atomic_target, 1,     FI_UINT64, type == FI_OP_COMPARE_ATOMIC ? FI_CSWAP : FI_SUM,
                                   context,        0};
        request.op_type = type;
        request.op.msg = &op.msg;
        if (type == FI_OP_SEND || type == FI_OP_RECV)
            op.msg = {n.ep, {&iov, &desc, 1, addr, context, 0}, flags};
        else if (type == FI_OP_TSEND || type == FI_OP_TRECV)
            op.tagged = {n.ep, {&iov, &desc, 1, addr, 0, 0, context, 0}, flags};
        else if (type == FI_OP_READ || type == FI_OP_WRITE)
            op.rma = {n.ep, {&iov, &desc, 1, addr, &target, 1, context, 0}, flags};
        else if (type == FI_OP_ATOMIC)
            op.atomic = {n.ep, update, flags};
        else if (type == FI_OP_FETCH_ATOMIC)
            op.fetch = {n.ep, update, {&words[1], &desc, 1}, flags};
        else
            op.compare = {n.ep, update, {&words[1], &desc, 1}, {&words[2], &desc, 1}, flags};
    }
    Work(fi_op_type type, fid_cntr* counter, uint64_t value) {
        op.counter = {counter, value};
        request.op_type = type;
        request.op.cntr = &op.counter;
    }
    Work(const Work&) = delete;

    void queue(const Node& n, fid_cntr* trigger, uint64_t threshold, fid_cntr* completion, Where where = {}) {
        request.threshold = threshold;
        request.triggering_cntr = trigger;
        request.completion_cntr = completion;
        optional(fi_control(&n.domain->fid, FI_QUEUE_WORK, &request), "this deferred work", where);
    }

    fi_deferred_work request{};
    iovec iov{};
    void* desc = nullptr;
    fi_rma_iov target{};
    fi_ioc words[3]{}; // operand, result, and value to compare with
    fi_rma_ioc atomic_target{};
    union {
        fi_op_msg msg;
        fi_op_tagged tagged;
        fi_op_rma rma;
        fi_op_atomic atomic;
        fi_op_fetch_atomic fetch;
        fi_op_compare_atomic compare;
        fi_op_cntr counter;
    } op{};
};

} // namespace

MESSAGE_CASE(triggered_send) {
    Node n({.caps = kind | FI_TRIGGER});
    fid_cntr* counter = n.counter();
    uint64_t count = 0;
    for (const size_t size : some_sizes(n.max_size())) {
        const Buffer buffer(n, size);
        auto context = when(counter, count += 2);
        initiator() ? n.send(&context, buffer, {.flags = FI_TRIGGER}) : n.recv(&context, buffer);
        OK(fi_cntr_add(counter, 1));
        settle();
        CHECK(!completed(&context));
        meet();
        if (initiator())
            buffer.fill(size); // the data is read when the operation fires
        OK(fi_cntr_add(counter, 1));
        initiator() ? success(&context) : received(&context, buffer, size);
    }
    auto met = when(counter, count);
    const Buffer buffer(n, 8, 1);
    initiator() ? n.send(&met, buffer, {.flags = FI_TRIGGER}) : void(n.recv_pattern(8, 1));
    if (initiator())
        success(&met);
}

CASE(trigger_order) {
    Node n({.caps = FI_MSG | FI_TRIGGER, .order = FI_ORDER_SAS});
    fid_cntr* counter = n.counter();
    constexpr size_t thresholds[] = {9, 3, 5, 3, 1, 5};
    constexpr size_t firing_order[] = {4, 1, 3, 2, 5, 0};
    const Batch batch(n, std::vector<size_t>(6, 8), Batch::patterns);
    fi_triggered_context2 contexts[6];
    for (size_t i = 0; initiator() && i < 6; ++i)
        n.send(&(contexts[i] = when(counter, thresholds[i])), batch.buffers[i], {.flags = FI_TRIGGER});
    OK(fi_cntr_set(counter, 10));
    for (const size_t i : firing_order)
        initiator() ? success(&contexts[i]) : n.recv_pattern(8, i);
}

// Rank 1 posts a receive and a send that depends on it, and its program does nothing more than read the queue.
CASE(trigger_forwards_a_message) {
    fid_cntr* receives = nullptr;
    const Node n({.caps = FI_MSG | FI_TRIGGER, .prepare = [&](Node& node) { receives = node.counter(FI_RECV); }});
    uint64_t count = 0;
    for (const size_t size : some_sizes(n.max_size())) {
        const Buffer buffer(n, size);
        auto context = when(receives, ++count);
        Op op;
        n.recv(&op, buffer);
        if (!initiator())
            n.send(&context, buffer, {.flags = FI_TRIGGER});
        meet();
        initiator() ? n.send_pattern(size, size) : void(success(&context));
        received(&op, buffer, size);
    }
}

CASE(trigger_receive) {
    Node n({.caps = FI_MSG | FI_TRIGGER});
    fid_cntr* counter = n.counter();
    const Buffer buffer(n, 8, rank());
    auto context = when(counter, 1);
    initiator() ? n.send(&context, buffer) : n.recv(&context, buffer, {.flags = FI_TRIGGER});
    settle();
    buffer.verify(rank());
    OK(fi_cntr_add(counter, 1));
    success(&context);
    buffer.verify(0);
}

// A write fires a read, which fires an atomic.
CASE(trigger_rma_and_atomics) {
    fid_cntr* done = nullptr;
    const auto prepare = [&](Node& n) { done = n.counter(FI_READ | FI_WRITE); };
    const Node n({.caps = FI_RMA | FI_ATOMIC | FI_TRIGGER, .prepare = prepare});
    const Window window(n, 8);
    const Buffer out(n, 8), in(n, 8), old(n, 8);
    out.word() = 21;
    fi_triggered_context2 contexts[] = {when(done, 1), when(done, 2), when(done, 3)};
    POST(n.try_atomic(&contexts[2], {.operand = in, .result = old}, window.peer, {.flags = FI_TRIGGER}));
    n.read(&contexts[1], in, window.peer, {.flags = FI_TRIGGER});
    n.write(&contexts[0], out, window.peer, {.flags = FI_TRIGGER | FI_DELIVERY_COMPLETE});
    settle();
    window.verify_blank();
    meet();
    OK(fi_cntr_add(done, 1));
    for (const auto& context : contexts)
        success(&context);
    meet();
    CHECK(old.word() == 21 && window.word() == 42);
}

CASE(trigger_cancel) {
    Node n({.caps = FI_MSG | FI_TRIGGER});
    fid_cntr* counter = n.counter();
    const Buffer buffer(n, 8, 1);
    auto context = when(counter, 1);
    n.send(&context, buffer, {.flags = FI_TRIGGER});
    n.cancel(&context);
    OK(fi_cntr_add(counter, 1));
    n.round_trip();
}

// Deferred work leaves no entry and touches no counter of the endpoint, unless it has FI_COMPLETION.
MESSAGE_CASE(deferred) {
    fid_cntr* of_endpoint = nullptr;
    Node n({.caps = kind | FI_TRIGGER, .prepare = [&](Node& node) { of_endpoint = node.counter(FI_SEND | FI_RECV); }});
    fid_cntr *trigger = n.counter(), *done = n.counter();
    const fi_op_type type =
        initiator() ? (kind == FI_MSG ? FI_OP_SEND : FI_OP_TSEND) : (kind == FI_MSG ? FI_OP_RECV : FI_OP_TRECV);
    uint64_t count = 0;
    for (const size_t size : some_sizes(n.max_size())) {
        const bool reported = size > 100000;
        const Buffer buffer(n, size);
        Work work(n, type, buffer, {}, reported ? FI_COMPLETION : 0);
        work.queue(n, trigger, ++count, done);
        settle();
        CHECK_EQ(fi_cntr_read(done), count - 1);
        if (initiator())
            buffer.fill(size);
        OK(fi_cntr_add(trigger, 1));
        UNTIL(fi_cntr_read(done) == count);
        buffer.verify(size);
        if (reported)
            success(&work.request.context);
        else
            CHECK_EQ(fi_cntr_read(of_endpoint), 0);
    }
}

// Each request's completion is the next one's trigger.
CASE(deferred_rma_and_atomics) {
    Node n({.caps = FI_RMA | FI_ATOMIC | FI_TRIGGER});
    fid_cntr* step = n.counter();
    const Window window(n, 8);
    const Batch data(n, {8, 24, 24, 24, 8}, Batch::blank);
    const auto& b = data.buffers;
    b[0].word() = 100;
    b[1].word() = 20;
    b[2].word() = 3;
    b[3].word() = 7;
    b[3].word(2) = 123;
    Work chain[] = {{n, FI_OP_WRITE, b[0], window.peer, FI_DELIVERY_COMPLETE},
                    {n, FI_OP_ATOMIC, b[1], window.peer, FI_DELIVERY_COMPLETE},
                    {n, FI_OP_FETCH_ATOMIC, b[2], window.peer},
                    {n, FI_OP_COMPARE_ATOMIC, b[3], window.peer},
                    {n, FI_OP_READ, b[4], window.peer}};
    for (uint64_t i = 5; i > 0; --i)
        chain[i - 1].queue(n, step, i, step);
    OK(fi_cntr_add(step, 1));
    UNTIL(fi_cntr_read(step) == 6);
    meet();
    CHECK_EQ(b[2].word(1), 120);
    CHECK_EQ(b[3].word(1), 123);
    CHECK(b[4].word() == 7 && window.word() == 7);
}

CASE(deferred_counter_operations) {
    Node n({.caps = FI_MSG | FI_TRIGGER});
    fid_cntr *trigger = n.counter(), *middle = n.counter(), *last = n.counter();
    Work set(FI_OP_CNTR_SET, middle, 40), add(FI_OP_CNTR_ADD, last, 2), at_once(FI_OP_CNTR_ADD, last, 100);
    add.queue(n, middle, 40, nullptr);
    set.queue(n, trigger, 2, nullptr);
    OK(fi_cntr_add(trigger, 1));
    settle();
    CHECK_EQ(fi_cntr_read(middle), 0);
    OK(fi_cntr_adderr(trigger, 1)); // errors count towards the threshold
    UNTIL(fi_cntr_read(last) == 2);
    CHECK_EQ(fi_cntr_read(middle), 40);
    at_once.queue(n, middle, 40, nullptr);
    UNTIL(fi_cntr_read(last) == 102);
}

CASE(deferred_cancel_and_flush) {
    Node n({.caps = FI_MSG | FI_TRIGGER});
    fid_cntr *trigger = n.counter(), *sum = n.counter();
    Work kept(FI_OP_CNTR_ADD, sum, 1), cancelled(FI_OP_CNTR_ADD, sum, 10), flushed(FI_OP_CNTR_ADD, sum, 100);
    cancelled.queue(n, trigger, 1, nullptr);
    kept.queue(n, trigger, 1, nullptr);
    flushed.queue(n, trigger, 2, nullptr);
    OK(fi_control(&n.domain->fid, FI_CANCEL_WORK, &cancelled.request));
    OK(fi_cntr_add(trigger, 1));
    UNTIL(fi_cntr_read(sum) > 0);
    OK(fi_control(&n.domain->fid, FI_FLUSH_WORK, nullptr));
    OK(fi_cntr_add(trigger, 1));
    settle();
    CHECK_EQ(fi_cntr_read(sum), 1);
}

} // namespace weft::suite
