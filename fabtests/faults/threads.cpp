// Promise 3 under FI_THREAD_DOMAIN, where the program serialises data calls but control calls come from any thread.
#include "fabtests/faults/support.hpp"

#include <array>
#include <atomic>

#include <rdma/fi_collective.h>

namespace weft::suite {
namespace {

// One thread repeats an exchange with the other rank while a second repeats a control call.
void beside(Callback<> exchange, Callback<> control) {
    std::atomic<bool> done = false;
    std::atomic<int> calls = 0;
    in_threads(2, [&](int thread) {
        if (thread == 1) {
            for (; !done; ++calls, sched_yield())
                control();
            return;
        }
        for (bool enough = false; !enough;) {
            for (int round = 0; round != 50; ++round)
                exchange();
            enough = share(calls > 20, 0) && share(calls > 20, 1);
        }
        done = true;
    });
}

void beside_traffic(const Node& n, Callback<> control) {
    beside([&] { n.round_trip(); }, control);
}

} // namespace

CASE(promise03_endpoints_come_and_go_on_a_busy_queue, .types = connectionless) {
    Node n({.wait = FI_WAIT_UNSPEC});
    beside_traffic(n, [&] {
        Fid<fid_ep> endpoint;
        n.open_endpoint(endpoint);
        OK(fi_enable(endpoint));
    });
}

CASE(promise03_counters_are_bound_to_regions_beside_traffic, .types = rdm) {
    const Node n({.caps = FI_MSG | FI_RMA | FI_RMA_EVENT});
    const Buffer buffer(n, 8);
    beside_traffic(n, [&] {
        fi_cntr_attr attr{.wait_obj = FI_WAIT_UNSPEC};
        Fid<fid_cntr> counter;
        OK(fi_cntr_open(n.domain, &attr, counter.out(), nullptr));
        OK(fi_mr_bind(Region(n, buffer).mr, &counter->fid, FI_REMOTE_WRITE));
    });
}

// Closing a counter runs the triggered operations that are due, so the second thread makes some of the sends.
CASE(promise03_counters_are_closed_beside_triggered_sends, .types = rdm) {
    fid_cntr* receives = nullptr;
    const Node n({.caps = FI_MSG | FI_TRIGGER, .prepare = [&](Node& node) { receives = node.counter(FI_RECV); }});
    constexpr size_t burst = 16;
    const Buffer out(n, 8), in(n, 8 * burst);
    uint64_t received = 0;
    const auto exchange = [&] {
        std::array<fi_triggered_context2, burst> sends{};
        std::array<Op, burst> ops;
        for (size_t i = 0; i != burst; ++i) {
            n.recv(&ops[i], in.part(8 * i, 8));
            sends[i] = when(receives, initiator() ? received : received + i + 1);
            n.send(&sends[i], out, {.flags = FI_TRIGGER});
        }
        for (size_t i = 0; i != burst; ++i)
            success(&sends[i]), success(&ops[i]);
        received += burst;
        CHECK_EQ(fi_cntr_read(receives), received);
    };
    beside(exchange, [&] {
        fi_cntr_attr attr{};
        Fid<fid_cntr> counter;
        OK(fi_cntr_open(n.domain, &attr, counter.out(), nullptr));
    });
}

CASE(promise03_event_queue_is_read_after_a_join, .types = rdm) {
    const Node n({.caps = FI_MSG | FI_COLLECTIVE});
    fi_av_set_attr attr{.count = 2, .start_addr = n.addrs[0], .end_addr = n.addrs[1], .stride = 1};
    Fid<fid_av_set> set;
    OK(fi_av_set(n.av, &attr, set.out(), nullptr));
    Fid<fid_mc> group;
    POST(fi_join_collective(n.ep, FI_ADDR_NOTAVAIL, set, 0, group.out(), nullptr));
    CHECK_EQ(next_event(n.eq).type, FI_JOIN_COMPLETE);
    beside_traffic(n, [&] {
        fi_eq_entry entry{};
        RETURNS(fi_eq_read(n.eq, nullptr, &entry, sizeof entry, 0), -FI_EAGAIN);
    });
    meet();
}

CASE(promise03_wait_set_is_waited_on_beside_traffic, .types = rdm) {
    Node n({.stage = Stage::bound});
    fi_wait_attr attr{.wait_obj = FI_WAIT_UNSPEC};
    fid_wait* set = nullptr;
    optional(fi_wait_open(n.fabric, &attr, &set), "wait sets");
    n.adopt(&set->fid);
    n.counter(FI_RECV, {.wait_obj = FI_WAIT_SET, .wait_set = set});
    OK(fi_enable(n.ep));
    n.join();
    beside_traffic(n, [&] { fi_wait(set, 1); });
}

} // namespace weft::suite
