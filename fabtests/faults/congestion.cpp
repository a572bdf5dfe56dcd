// Promise 17, where what runs out is the number of descriptors that a user may have in flight on unix sockets.
#include "fabtests/faults/support.hpp"

#include <algorithm>
#include <array>
#include <optional>

#include <sys/socket.h>

namespace weft::suite {
namespace {

// Root would be exempt.
void limit_descriptors_in_flight(rlim_t limit) {
    set_descriptor_limit(limit);
    drop_capabilities();
}

// While it lives, the kernel passes no descriptor.
class Congestion {
public:
    Congestion() {
        std::array<int, 2> ends{};
        OK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()));
        const Descriptor writer(ends[0]);
        reader_ = Descriptor(ends[1]);
        leave_in_flight(writer);
        OK(getrlimit(RLIMIT_NOFILE, &before_));
        limit_descriptors_in_flight(count - 1);
    }
    Congestion(const Congestion&) = delete;
    ~Congestion() { setrlimit(RLIMIT_NOFILE, &before_); }

private:
    static constexpr size_t count = 100;

    static void leave_in_flight(int socket) {
        alignas(cmsghdr) std::array<char, CMSG_SPACE(count * sizeof(int))> control{};
        char byte = 0;
        iovec piece{&byte, 1};
        const msghdr message{nullptr, 0, &piece, 1, control.data(), control.size(), 0};
        cmsghdr* rights = CMSG_FIRSTHDR(&message);
        *rights = {CMSG_LEN(count * sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
        std::fill_n(reinterpret_cast<int*>(CMSG_DATA(rights)), count, STDERR_FILENO);
        CHECK_EQ(sendmsg(socket, &message, 0), 1);
    }

    Descriptor reader_;
    rlimit before_{};
};

// Rank 0 sends to rank 1, and both sleep. The congestion ends once the library has said why it waits.
void check_link_waits(int congested_rank) {
    require_shared_memory();
    Node n({.wait = FI_WAIT_UNSPEC});
    n.collect = false;
    std::optional<Congestion> congestion;
    if (rank() == congested_rank)
        congestion.emplace();
    meet_idle();
    const Buffer out(n, 8, 1), in(n, 8);
    Op op;
    initiator() ? n.send(&op, out, {.flags = FI_DELIVERY_COMPLETE}) : n.recv(&op, in);
    in_threads(2, [&](int thread) {
        fi_cq_tagged_entry entry{};
        if (thread == 0)
            return RETURNS(fi_cq_sread(n.cq, &entry, 1, nullptr, -1), 1);
        for (Waiting waiting("a notice"); congestion && log_so_far().empty();)
            waiting.pause();
        congestion.reset();
    });
    if (!initiator())
        in.verify(1);
    const std::string log = log_so_far();
    CHECK_EQ(std::ranges::count(log, '\n'), rank() == congested_rank);
    CHECK(rank() != congested_rank || (contains(log, "must wait") && contains(log, "ulimit -n")));
    meet();
}

} // namespace

CASE(promise17_dial_waits_for_descriptors_in_flight, .types = rdm) {
    check_link_waits(0);
}

CASE(promise17_answer_waits_for_descriptors_in_flight, .types = rdm) {
    check_link_waits(1);
}

// The dials alone would be five times the limit.
// Rank 1 has no descriptor to spare at first, so it hangs up on a dial.
CASE(promise07_dropped_dial_costs_no_route, .types = rdm) {
    require_shared_memory();
    enter_private_host();
    const Node n;
    const Buffer buffer(n, 8, 1);
    Op op;
    meet_idle();
    if (initiator())
        n.send(&op, buffer);
    meet_idle();
    if (!initiator()) {
        set_descriptor_limit(Descriptor(dup(0)));
        for (int poll = 0; poll != 10; ++poll, sleep_for(0.005))
            progress();
        set_descriptor_limit(1024);
    }
    meet_idle();
    initiator() ? success(&op) : n.recv_pattern(8, 1);
    exercise(n);
    CHECK(contains(read_file("/proc/self/net/dev"), "lo:       0 "));
}

CASE(promise17_all_to_all_with_few_descriptors_in_flight, .types = rdm, .ranks = 16) {
    require_shared_memory();
    const Node n({.caps = FI_TAGGED});
    limit_descriptors_in_flight(96);
    const std::vector<size_t> sizes(ranks(), 8);
    Batch out(n, sizes, Batch::patterns), in(n, sizes, Batch::blank);
    for (int other = 0; other < ranks(); ++other)
        n.send(&out.ops[other], out.buffers[other], {.addr = n.addrs[other], .tag = static_cast<uint64_t>(rank())});
    meet_idle();
    for (int other = 0; other < ranks(); ++other) {
        n.recv(&in.ops[other], in.buffers[other], {.tag = static_cast<uint64_t>(other)});
        received(&in.ops[other], in.buffers[other], rank());
    }
    out.all_succeed();
    CHECK(!contains(log_so_far(), "dropped"));
    meet();
}

CASE(promise17_descriptors_stay_in_flight, .types = rdm) {
    if (job().provider != "auto")
        not_advertised("a second route to local peers");
    set_variable("FI_PEER_TIMEOUT_MS", "1500");
    const Node n;
    const Congestion congestion;
    meet();
    n.round_trip();
}

} // namespace weft::suite
