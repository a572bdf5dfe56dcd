// Promises 3 and 11, and the soak: threads, floods of unexpected messages, and long mixed traffic.
#include "fabtests/faults/scaled.hpp"
#include "fabtests/faults/support.hpp"

#include <algorithm>
#include <atomic>

namespace weft::suite {
namespace {

// Any thread may read the entry, so the context itself carries the news.
struct SharedOp {
    void await(const Node& n) {
        for (Waiting waiting("another thread's completion"); !done.exchange(false); waiting.pause()) {
            fi_cq_tagged_entry entries[4];
            const ssize_t count = fi_cq_read(n.cq, entries, 4);
            CHECK(count > 0 || count == -FI_EAGAIN);
            for (ssize_t i = 0; i < count; ++i)
                CHECK(!static_cast<SharedOp*>(entries[i].op_context)->done.exchange(true));
        }
    }
    Op context{};
    std::atomic<bool> done = false;
};

void check_shared_endpoint(fi_progress mode) {
    constexpr int threads = 4;
    constexpr size_t rounds = 150;
    fid_cntr* receives = nullptr;
    Node n({.caps = FI_TAGGED | FI_RMA,
            .threading = FI_THREAD_SAFE,
            .hints = [&](fi_info& hints) { hints.domain_attr->progress = mode; },
            .prepare = [&](Node& node) { receives = node.counter(FI_RECV); }});
    const Window window(n, threads * 64 * kib);
    n.collect = false;
    in_threads(threads, [&](int thread) {
        const Driving driving(n);
        Random random(thread);
        for (size_t round = 0; round < rounds; ++round) {
            const size_t size = 1 + random.below(size_t{16} << random.below(13));
            const Buffer out(n, size, round), in(n, size);
            const Region local(n, out, local_access);
            const Remote slot = window.peer.at(64 * kib * thread);
            SharedOp first, second;
            n.recv(&first, in, {.tag = static_cast<uint64_t>(thread)});
            n.send(&second, out, {.tag = static_cast<uint64_t>(thread)});
            first.await(n);
            second.await(n);
            in.verify(round);
            in.blank();
            n.write(&first, out, slot, {.flags = FI_DELIVERY_COMPLETE});
            first.await(n);
            n.read(&second, in, slot);
            second.await(n);
            in.verify(round);
            CHECK(fi_cntr_read(receives) >= round);
        }
    });
    meet();
    CHECK_EQ(fi_cntr_read(receives), threads * rounds);
}

// Message i is `size` bytes from offset 8 * i of one pattern, under tag i. Then comes one that the receiver awaits.
void check_flood(size_t count, size_t size, size_t memory_limit) {
    constexpr uint64_t last = uint64_t{1} << 40;
    fid_cntr* sent = nullptr;
    const Node n({.caps = FI_TAGGED, .order = FI_ORDER_SAS, .selective = true, .prepare = [&](Node& node) {
                      sent = node.counter(FI_SEND);
                  }});
    const Buffer buffer(n, size + (initiator() ? 8 * count : 0), 1);
    const Usage before;
    for (size_t i = 0; initiator() && i < count; ++i)
        n.send(nullptr, buffer.part(8 * i, size), {.tag = i});
    initiator() ? n.send_pattern(8, 2, {.tag = last}) : void(n.recv_pattern(8, 2, {.tag = last}));
    settle();
    const size_t growth = std::max(Usage().memory(), before.memory()) - before.memory();
    std::printf("rank %d grew by %zu MiB\n", rank(), growth / mib);
    CHECK(growth < memory_limit);
    meet();
    for (size_t i = 0; !initiator() && i < count; ++i) {
        Op op;
        n.recv(&op, buffer, {.ignore = last - 1});
        CHECK_EQ(success(&op).tag, i);
        buffer.first(std::min(size, i % 64 ? 4 * kib : size)).verify(1, 8 * i);
    }
    UNTIL(!initiator() || fi_cntr_read(sent) == count + 1);
}

// In each epoch every rank draws the same list of transfers, and does its part of them all at once.
void run_epoch(const Node& n, const Window& window, Random& random, uint64_t& additions) {
    enum Kind { message, late_message, write, read, add };
    struct Transfer {
        Kind kind;
        int from, to;
        Buffer out, in;
        Op ops[2];
    };
    constexpr size_t count = 64;
    const size_t slot = (window.size - 8) / count;
    std::vector<Transfer> plan;
    for (size_t i = 0; i < count; ++i) {
        const auto kind = static_cast<Kind>(random.below(5));
        const int from = static_cast<int>(random.below(ranks())), to = static_cast<int>(random.below(ranks()));
        const size_t size = kind == add ? 8 : 1 + random.below(slot >> random.below(16));
        plan.push_back({kind, from, to, {n, rank() == from ? size : 0, size}, {n, rank() == to ? size : 0}, {}});
        if (kind == read && rank() == to)
            window.part(8 + i * slot, size).fill(size + 1);
    }
    for (size_t i = 0; i < count; ++i)
        if (plan[i].kind == message && rank() == plan[i].to)
            n.recv(&plan[i].ops[1], plan[i].in, {.addr = n.addrs[plan[i].from], .tag = i});
    meet();
    for (size_t i = 0; i < count; ++i) {
        Transfer& t = plan[i];
        const Extra to{
            .addr = n.addrs[t.to], .tag = i, .flags = t.kind == write || t.kind == add ? FI_DELIVERY_COMPLETE : 0};
        additions += t.kind == add && rank() == t.to;
        if (rank() != t.from)
            continue;
        if (t.kind == add)
            t.out.word() = 1, POST(n.try_atomic(t.ops, {.operand = t.out}, window.remotes[t.to], to));
        else if (t.kind == write || t.kind == read)
            POST(n.try_rma(t.kind == read ? FI_READ : FI_WRITE, t.ops, t.out, window.remotes[t.to].at(8 + i * slot),
                           to));
        else
            n.send(t.ops, t.out, to);
    }
    for (size_t i = count; i-- > 0;)
        if (plan[i].kind == late_message && rank() == plan[i].to)
            n.recv(&plan[i].ops[1], plan[i].in, {.tag = i});
    for (const Transfer& t : plan) {
        if (rank() == t.to && t.kind <= late_message)
            received(&t.ops[1], t.in, t.in.size);
        if (rank() == t.from)
            success(t.ops);
        if (t.kind == read)
            t.out.verify(t.out.size + 1);
    }
    meet();
    for (size_t i = 0; i < count; ++i)
        if (plan[i].kind == write)
            window.part(8 + i * slot, plan[i].in.size).verify(plan[i].in.size);
    CHECK_EQ(window.word(), additions);
}

// The first reading is taken a quarter of the way in, when every link is up and the pools have grown.
void soak(double seconds) {
    const Node n({.caps = FI_TAGGED | FI_RMA | FI_ATOMIC | FI_DIRECTED_RECV});
    const Window window(n, 8 + 16 * mib);
    window.word() = 0;
    Random random;
    uint64_t additions = 0, epochs = 0;
    const auto run = [&](double duration) {
        const double end = now() + duration;
        for (int least = 20; share(--least >= 0 || now() < end, 0); ++epochs)
            run_epoch(n, window, random, additions);
    };
    run(seconds / 4);
    const Usage before;
    run(seconds * 3 / 4);
    const Usage after;
    std::printf("rank %d, %" PRIu64
                " epochs: %zu to %zu descriptors, %zu to %zu KiB of heap, %zu to %zu KiB resident\n",
                rank(), epochs, before.descriptors, after.descriptors, before.heap / kib, after.heap / kib,
                before.resident / kib, after.resident / kib);
    before.await_return(4 * mib);
    CHECK(after.memory() < before.memory() + 32 * mib);
}

} // namespace

CASE(promise03_threads_open_and_close, .types = connectionless, .ranks = 1) {
    in_threads(4, [](int thread) {
        for (int round = 0; round < 15; ++round) {
            CHECK(query(nullptr));
            Node n({.stage = Stage::enabled, .threading = thread % 2 ? FI_THREAD_SAFE : FI_THREAD_DOMAIN});
            n.peer = n.insert(n.name());
            const Buffer in(n, 100);
            Op op;
            n.recv(&op, in);
            n.send_pattern(100, thread);
            received(&op, in, thread);
        }
    });
}

CASE(promise03_threads_share_a_domain, .types = connectionless, .ranks = 1) {
    Node n({.stage = Stage::domain, .threading = FI_THREAD_SAFE});
    n.collect = false;
    in_threads(4, [&](int thread) {
        const Driving driving(n);
        for (int round = 0; round < 30; ++round) {
            Fid<fid_ep> endpoint;
            n.open_endpoint(endpoint);
            OK(fi_enable(endpoint));
            fi_addr_t self = n.insert(name_of(&endpoint->fid));
            const Buffer out(n, 100, thread), in(n, 100);
            SharedOp send, recv;
            n.recv(&recv, in, {.via = endpoint});
            n.send(&send, out, {.addr = self, .via = endpoint});
            recv.await(n);
            send.await(n);
            in.verify(thread);
            OK(fi_av_remove(n.av, &self, 1, 0));
        }
    });
}

CASE(promise03_threads_share_an_endpoint) {
    check_shared_endpoint(FI_PROGRESS_MANUAL);
}

CASE(promise03_threads_share_an_endpoint_with_auto_progress) {
    check_shared_endpoint(FI_PROGRESS_AUTO);
}

CASE(promise09_mixed_traffic, .types = rdm, .ranks = 8, .time_limits = 2) {
    soak(1);
}

CASE(promise09_mixed_traffic_for_ten_minutes, .types = rdm, .ranks = 8, .time_limits = 25, .long_mode = true) {
    soak(job().seconds * 0.8);
}

CASE(promise11_a_million_small_messages, .types = rdm, .time_limits = 4) {
    check_flood(scaled(1000000), 8, 256 * mib);
}

CASE(promise11_2000_large_messages, .types = rdm, .time_limits = 4) {
    check_flood(scaled(2000), mib, 256 * mib);
}

CASE(promise11_eager_messages_past_the_byte_budget, .types = rdm) {
    set_variable("FI_UNEXPECTED_BYTES", "256K");
    check_flood(10000, 4000, 16 * mib);
}

CASE(promise11_senders_wait_past_the_message_budget, .types = rdm) {
    constexpr size_t budget = 2000, count = 10000;
    set_variable("FI_UNEXPECTED_MESSAGES", std::to_string(budget));
    const Node n({.caps = FI_TAGGED, .hints = [](fi_info& hints) { hints.tx_attr->size = 256; }});
    n.round_trip();
    Batch batch(n, std::vector<size_t>(count, 8), initiator() ? Batch::patterns : Batch::blank);
    size_t accepted = 0;
    for (int pass = 0; pass < 10; ++pass, settle())
        while (initiator() && accepted < count && n.try_send(&batch.ops[accepted], batch.buffers[accepted]) == 0)
            ++accepted;
    constexpr size_t smallest_loan = 1024; // by which each link may exceed the budget
    CHECK(!initiator() || (accepted > 0 && accepted <= budget + smallest_loan + n.info->tx_attr->size));
    for (; initiator() && accepted < count; ++accepted)
        n.send(&batch.ops[accepted], batch.buffers[accepted]);
    if (!initiator())
        batch.recv_all();
    initiator() ? batch.all_succeed() : batch.all_received();
}

} // namespace weft::suite
