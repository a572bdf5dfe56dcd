// Promise 11: no mix of senders, sizes and calls deadlocks on the budget for unexpected messages, or overruns it.
#include "fabtests/faults/support.hpp"

#include <rdma/fi_collective.h>

namespace weft::suite {
namespace {

constexpr uint64_t last_tag = 7;

// Each message starts with its number.
void inject_numbered(const Node& n, size_t count, size_t size) {
    const Buffer buffer(n, size, 1);
    for (buffer.word() = 0; buffer.word() != count; ++buffer.word())
        POST(fi_tinject(n.ep, buffer.data, size, n.peer, 0));
}

void receive_numbered(const Node& n, size_t count, size_t size, fi_addr_t from) {
    const Buffer buffer(n, size);
    Op op;
    for (size_t number = 0; number != count; ++number) {
        n.recv(&op, buffer, {.addr = from});
        CHECK_EQ(success(&op).len, size);
        CHECK_EQ(buffer.word(), number);
    }
}

// Rank 0 takes nothing until the message that rank 1 sends last has come.
void check_early_injects(size_t count, size_t size) {
    const Node n({.caps = FI_TAGGED});
    if (initiator()) {
        n.recv_pattern(8, 1, {.tag = last_tag});
        receive_numbered(n, count, size, FI_ADDR_UNSPEC);
        CHECK(contains(log_so_far(), "raising FI_UNEXPECTED_"));
    } else {
        inject_numbered(n, count, size);
        n.send_pattern(8, 1, {.tag = last_tag});
    }
}

} // namespace

// The senders that wait their turn fill the budget before the first of them has even connected.
CASE(promise11_gather_rank_by_rank, .types = rdm, .ranks = 5, .time_limits = 3) {
    set_variable("FI_UNEXPECTED_BYTES", "1M");
    constexpr size_t count = 3000, size = 1000;
    const Node n({.caps = FI_TAGGED | FI_DIRECTED_RECV});
    if (rank() == 1)
        n.recv_pattern(8, 1);
    if (!initiator())
        return inject_numbered(n, count, size);
    UNTIL(contains(log_so_far(), "FI_UNEXPECTED_BYTES"));
    n.send_pattern(8, 1);
    for (int from = 1; from != ranks(); ++from)
        receive_numbered(n, count, size, n.addrs[from]);
}

CASE(promise11_byte_budget_grows_for_injects, .types = rdm, .time_limits = 3) {
    check_early_injects(20000, 4 * kib);
}

CASE(promise11_message_budget_grows, .types = rdm, .time_limits = 10, .long_mode = true) {
    check_early_injects(2500000, 8);
}

CASE(promise11_collective_behind_a_full_budget, .types = rdm, .time_limits = 3) {
    const Node n({.caps = FI_TAGGED | FI_COLLECTIVE});
    fi_av_set_attr attr{.count = 2, .start_addr = n.addrs[0], .end_addr = n.addrs[1], .stride = 1};
    Fid<fid_av_set> set;
    OK(fi_av_set(n.av, &attr, set.out(), nullptr));
    Fid<fid_mc> group;
    POST(fi_join_collective(n.ep, FI_ADDR_NOTAVAIL, set, 0, group.out(), nullptr));
    CHECK_EQ(next_event(n.eq).type, FI_JOIN_COMPLETE);
    constexpr size_t count = 20000, size = 4 * kib;
    if (!initiator())
        inject_numbered(n, count, size);
    Op barrier;
    POST(fi_barrier(n.ep, fi_mc_addr(group), &barrier));
    success(&barrier);
    if (initiator())
        receive_numbered(n, count, size, FI_ADDR_UNSPEC);
    meet();
}

// The target makes progress, and reads nothing until it has logged that the initiator must wait.
CASE(promise11_writes_with_data_wait_for_their_reader, .types = rdm) {
    set_variable("FI_UNEXPECTED_MESSAGES", "2000");
    constexpr uint64_t count = 50000;
    Node n({.caps = FI_RMA});
    const Window window(n, 8);
    n.collect = initiator();
    if (initiator()) {
        for (uint64_t number = 0; number != count; ++number)
            POST(fi_inject_writedata(n.ep, &number, sizeof number, number, n.peer, window.peer.addr, window.peer.key));
    } else {
        UNTIL(fi_cq_read(n.cq, nullptr, 0), contains(log_so_far(), "FI_UNEXPECTED_MESSAGES"));
        CHECK(window.word() < count / 4);
        fi_cq_tagged_entry entry{};
        for (uint64_t number = 0; number != count; ++number) {
            UNTIL(fi_cq_read(n.cq, &entry, 1) == 1);
            CHECK_EQ(entry.data, number);
        }
    }
    meet();
}

} // namespace weft::suite
