// The ordering bits and FI_FENCE. The second operation is always posted before the first has completed.
#include "fabtests/harness/memory.hpp"

#include <algorithm>

namespace weft::suite {
namespace {

constexpr size_t tail = 8;

// The plain bit, or else its RMA-only form.
uint64_t rma_order(uint64_t general, uint64_t specific) {
    const Info all = advertised();
    return all && (all->tx_attr->msg_order & general) ? general : specific;
}

// Data order holds for transfers smaller than the advertised size.
std::vector<size_t> ordered_sizes(const Node& n, size_t limit) {
    if (limit <= tail)
        not_advertised("data order");
    std::vector<size_t> sizes = some_sizes(std::min(n.max_size(), limit - 1), tail);
    if (limit < mib)
        sizes.push_back(limit - 1);
    return sizes;
}

// A large transfer, and then a small one on its last bytes, which would overtake it if anything could.
void check_write_then(uint64_t second, const Node& n, size_t limit, uint64_t flags) {
    for (const size_t size : ordered_sizes(n, limit)) {
        note("%zu bytes", size);
        const Window window(n, size);
        const Buffer large(n, size, 1), small(n, tail, 2);
        Op ops[2];
        if (initiator()) {
            n.write(&ops[0], large, window.peer, {.flags = flags ? 0 : FI_DELIVERY_COMPLETE});
            POST(n.try_rma(second, &ops[1], small, window.peer.at(size - tail),
                           {.flags = flags | (second == FI_WRITE ? FI_DELIVERY_COMPLETE : 0)}));
            success(&ops[0]);
            success(&ops[1]);
        }
        meet();
        if (initiator() && second == FI_READ)
            small.verify(1, size - tail);
        if (!initiator() && second == FI_WRITE) {
            window.first(size - tail).verify(1);
            window.after(size - tail).verify(2);
        }
    }
}

void check_write_after_read(const Node& n, size_t limit, uint64_t flags) {
    for (const size_t size : ordered_sizes(n, limit)) {
        note("%zu bytes", size);
        const Window window(n, size);
        window.fill(1);
        meet();
        // Several reads queue up at the target, so that it cannot answer them all at once.
        Batch reads(n, std::vector<size_t>(size > 64 * kib ? 2 : 64, size), Batch::blank);
        const Buffer small(n, tail, 2);
        Op op;
        if (initiator()) {
            for (size_t i = 0; i < reads.size(); ++i)
                n.read(&reads.ops[i], reads.buffers[i], window.peer);
            n.write(&op, small, window.peer.at(size - tail), {.flags = flags | FI_DELIVERY_COMPLETE});
            reads.all_succeed();
            success(&op);
            for (const Buffer& buffer : reads.buffers)
                buffer.verify(1);
        }
        meet();
        if (!initiator())
            window.after(size - tail).verify(2);
    }
}

// The receive's completion promises the data of the write before it.
void check_send_after_write(const Node& n, uint64_t flags) {
    for (const size_t size : some_sizes(n.max_size(), 1)) {
        note("%zu bytes", size);
        const Window window(n, size);
        const Buffer out(n, size, size);
        Op op;
        if (initiator()) {
            n.write(&op, out, window.peer, {.flags = FI_INJECT_COMPLETE});
            n.send_pattern(1, 1, {.flags = flags});
            success(&op);
        } else {
            n.recv_pattern(1, 1);
            window.verify(size);
        }
        meet();
    }
}

} // namespace

CASE(order_read_after_write) {
    const Node n({.caps = FI_RMA, .order = rma_order(FI_ORDER_RAW, FI_ORDER_RMA_RAW)});
    check_write_then(FI_READ, n, n.info->ep_attr->max_order_raw_size, 0);
}

CASE(order_write_after_write) {
    const Node n({.caps = FI_RMA, .order = rma_order(FI_ORDER_WAW, FI_ORDER_RMA_WAW)});
    check_write_then(FI_WRITE, n, n.info->ep_attr->max_order_waw_size, 0);
}

CASE(order_write_after_read) {
    const Node n({.caps = FI_RMA, .order = rma_order(FI_ORDER_WAR, FI_ORDER_RMA_WAR)});
    check_write_after_read(n, n.info->ep_attr->max_order_war_size, 0);
}

CASE(order_send_after_write) {
    check_send_after_write(Node({.caps = FI_RMA | FI_MSG, .order = FI_ORDER_SAW}), 0);
}

// The target counts up in its own memory meanwhile, so a later read can never see a lower number.
CASE(order_read_after_read) {
    const Node n({.caps = FI_RMA, .order = rma_order(FI_ORDER_RAR, FI_ORDER_RMA_RAR)});
    constexpr size_t count = 200;
    const Window window(n, 1);
    const Buffer in(n, count);
    std::vector<Op> ops(count);
    uint8_t number = 0;
    window.store(&number);
    meet();
    for (; number < count; ++number) {
        if (initiator())
            n.read(&ops[number], in.part(number, 1), window.peer);
        else
            window.store(&number), progress(), sleep_for(10e-6);
    }
    for (size_t i = 0; initiator() && i < count; ++i) {
        success(&ops[i]);
        const std::vector<uint8_t> seen = in.first(i + 1).load();
        CHECK(seen[i] < count && (i == 0 || seen[i] >= seen[i - 1]));
    }
    meet();
}

// The send lands in registered memory, where the RMA operation after it finds, or replaces, its data.
CASE(order_rma_after_send) {
    const Node n({.caps = FI_RMA | FI_MSG, .order = FI_ORDER_RAS | FI_ORDER_WAS});
    const Window window(n, tail);
    for (const uint64_t second : {FI_READ, FI_WRITE}) {
        const Buffer message(n, tail, second), other(n, tail, 2);
        Op ops[2];
        if (!initiator())
            n.recv(&ops[0], window);
        meet();
        if (initiator()) {
            n.send(&ops[0], message);
            POST(n.try_rma(second, &ops[1], other, window.peer,
                           {.flags = second == FI_WRITE ? FI_DELIVERY_COMPLETE : 0}));
            success(&ops[1]);
        }
        success(&ops[0]);
        meet();
        if (initiator() == (second == FI_READ))
            initiator() ? other.verify(second) : window.verify(2);
    }
}

CASE(order_send_after_read) {
    const Node n({.caps = FI_RMA | FI_MSG, .order = FI_ORDER_SAR});
    const Window window(n, tail);
    const Buffer in(n, tail);
    Op op;
    window.fill(1);
    if (!initiator())
        n.recv(&op, window);
    meet();
    if (initiator()) {
        n.read(&op, in, window.peer);
        n.send_pattern(tail, 2);
    }
    success(&op);
    initiator() ? in.verify(1) : window.verify(2);
    meet();
}

CASE(fence_read_after_write) {
    check_write_then(FI_READ, Node({.caps = FI_RMA | FI_FENCE}), SIZE_MAX, FI_FENCE);
}

CASE(fence_write_after_write) {
    check_write_then(FI_WRITE, Node({.caps = FI_RMA | FI_FENCE}), SIZE_MAX, FI_FENCE);
}

CASE(fence_write_after_read) {
    check_write_after_read(Node({.caps = FI_RMA | FI_FENCE}), SIZE_MAX, FI_FENCE);
}

CASE(fence_send_after_write) {
    check_send_after_write(Node({.caps = FI_RMA | FI_MSG | FI_FENCE}), FI_FENCE | FI_DELIVERY_COMPLETE);
}

// The read fills the operand of an atomic that is fenced, and of one that is only behind that.
CASE(fence_atomic_after_read) {
    const Node n({.caps = FI_RMA | FI_ATOMIC | FI_FENCE});
    const Window window(n, 24);
    const Buffer operand(n, 8);
    for (size_t i = 0; i != 3; ++i)
        window.word(i) = i == 0 ? 42 : 0;
    operand.word() = 1;
    meet();
    if (initiator()) {
        Op ops[3];
        n.read(&ops[0], operand, window.peer);
        POST(n.try_atomic(&ops[1], {.operand = operand}, window.peer.at(8), {.flags = FI_FENCE}));
        POST(n.try_atomic(&ops[2], {.operand = operand}, window.peer.at(16), {.flags = FI_DELIVERY_COMPLETE}));
        for (const Op& op : ops)
            success(&op);
    }
    meet();
    CHECK(initiator() || (window.word(1) == 42 && window.word(2) == 42));
}

// A send that cannot complete until it is matched holds back the fenced send, and the plain one after that.
CASE(fence_holds_later_operations) {
    const Node n({.caps = FI_TAGGED | FI_FENCE});
    Batch batch(n, {8, 8, 8}, initiator() ? Batch::patterns : Batch::blank);
    const uint64_t flags[] = {FI_MATCH_COMPLETE, FI_FENCE, 0};
    for (size_t i = 0; i < batch.size(); ++i) {
        if (initiator())
            n.send(&batch.ops[i], batch.buffers[i], {.tag = i, .flags = flags[i]});
        else if (i > 0)
            n.recv(&batch.ops[i], batch.buffers[i], {.tag = i});
    }
    settle();
    const bool arrived = share(completed(&batch.ops[1]) || completed(&batch.ops[2]), 1);
    settle();
    if (!share(completed(batch.ops.data()), 0))
        CHECK(!arrived);
    if (!initiator())
        n.recv(batch.ops.data(), batch.buffers[0]);
    initiator() ? batch.all_succeed() : batch.all_received();
}

} // namespace weft::suite
