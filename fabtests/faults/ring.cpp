// What could go wrong only on tcp's io_uring back end.
#include "config.h"
#include "fabtests/faults/support.hpp"

#include <linux/io_uring.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <thread>

namespace weft::suite {
namespace {

constexpr size_t burst = 400;
constexpr size_t size = 12 * kib;

bool has_ring() {
    for (const std::string& name : directory("/proc/self/fd")) {
        char target[64] = "";
        if (readlink(("/proc/self/fd/" + name).c_str(), target, sizeof target - 1) > 0 && contains(target, "io_uring"))
            return true;
    }
    return false;
}

void ask_for_ring() {
    if (job().provider != "tcp")
        not_advertised("an io_uring back end");
    set_variable("FI_TCP_IO_URING", "1");
}

void require_ring() {
    if (has_ring())
        return;
    io_uring_params wanted{.flags = 1U << 12 | 1U << 13}; // IORING_SETUP_SINGLE_ISSUER and _DEFER_TASKRUN
    if (Descriptor(static_cast<int>(syscall(SYS_io_uring_setup, 1, &wanted))) < 0)
        skip("this host forbids io_uring, or its kernel is older than 6.1");
#if WEFT_WITH_LIBURING
    fail({}, "FI_TCP_IO_URING opened no ring");
#else
    not_advertised("an io_uring back end");
#endif
}

} // namespace

// The burst is more than the ring's buffers hold, and a second thread takes over in the middle of it.
CASE(promise03_io_uring_hands_over_to_epoll) {
    ask_for_ring();
    const Node n({.order = FI_ORDER_SAS});
    n.round_trip();
    require_ring();
    Batch batch(n, std::vector<size_t>(burst, size), initiator() ? Batch::patterns : Batch::blank);
    for (size_t i = 0; !initiator() && i < burst; ++i)
        n.recv(&batch.ops[i], batch.buffers[i]);
    meet_idle();
    if (initiator()) {
        for (size_t i = 0; i < burst; ++i)
            n.send(&batch.ops[i], batch.buffers[i]);
        batch.all_succeed();
    } else {
        UNTIL(completed(batch.ops.data()));
        std::thread([&] {
            while (has_ring())
                fi_cq_read(n.cq, nullptr, 0);
        }).join();
        batch.all_received();
    }
    n.round_trip();
}

CASE(promise01_io_uring_interrupts_no_system_call) {
    ask_for_ring();
    const Node n;
    n.round_trip();
    require_ring();
    const Descriptor nothing(epoll_create1(EPOLL_CLOEXEC));
    epoll_event event{};
    meet_idle();
    if (initiator()) {
        sleep_for(0.02);
        n.send_pattern(8, 1);
    } else {
        RETURNS(epoll_wait(nothing, &event, 1, 100), 0);
        n.recv_pattern(8, 1);
    }
}

} // namespace weft::suite
