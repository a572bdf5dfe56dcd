// Promise 29: a blocking call returns once a signal's handler has run.
#include "fabtests/faults/support.hpp"

#include <csignal>

#include <sys/time.h>

namespace weft::suite {
namespace {

// The signal repeats, so one that comes before the call has begun does no harm.
class Alarms {
public:
    explicit Alarms(int flags) {
        struct sigaction action {};
        action.sa_handler = [](int) {};
        action.sa_flags = flags;
        OK(sigaction(SIGALRM, &action, nullptr));
        const itimerval every{{0, 20000}, {0, 20000}};
        OK(setitimer(ITIMER_REAL, &every, nullptr));
    }
    Alarms(const Alarms&) = delete;
    ~Alarms() {
        const itimerval never{};
        setitimer(ITIMER_REAL, &never, nullptr);
    }
};

// None of the calls has a timeout, so one that runs on fails the case by its time limit.
void check_interrupted(fi_wait_obj kind, fi_progress mode) {
    fid_cntr* counter = nullptr;
    const Node n({.wait = kind,
                  .hints = [&](fi_info& hints) { hints.domain_attr->progress = mode; },
                  .prepare = [&](Node& node) { counter = node.counter(FI_RECV, {.wait_obj = kind}); }});
    fi_eq_attr attr{.wait_obj = kind};
    Fid<fid_eq> events;
    OK(fi_eq_open(n.fabric, &attr, events.out(), nullptr));
    n.round_trip();
    for (const int flags : {0, SA_RESTART}) {
        note("wait object %d, sa_flags %#x", kind, flags);
        const Alarms alarms(flags);
        fi_cq_tagged_entry completion{};
        RETURNS(fi_cq_sread(n.cq, &completion, 1, nullptr, -1), -FI_EAGAIN);
        RETURNS(fi_cntr_wait(counter, 100, -1), -FI_EINTR);
        fi_eq_entry event{};
        uint32_t type = 0;
        RETURNS(fi_eq_sread(events, &type, &event, sizeof event, -1, 0), -FI_EAGAIN);
    }
    n.round_trip();
}

} // namespace

CASE(promise29_signal_ends_a_blocking_call, .types = any_type) {
    for (const fi_wait_obj kind : {FI_WAIT_UNSPEC, FI_WAIT_FD, FI_WAIT_YIELD})
        check_interrupted(kind, FI_PROGRESS_MANUAL);
}

CASE(promise29_signal_ends_a_call_beside_a_progress_thread, .types = any_type) {
    check_interrupted(FI_WAIT_UNSPEC, FI_PROGRESS_AUTO);
}

CASE(promise29_signal_ends_the_wait_on_a_set, .types = rdm, .ranks = 1) {
    Node n({.stage = Stage::bound});
    fi_wait_attr attr{.wait_obj = FI_WAIT_UNSPEC};
    fid_wait* set = nullptr;
    optional(fi_wait_open(n.fabric, &attr, &set), "wait sets");
    n.adopt(&set->fid);
    n.counter(FI_RECV, {.wait_obj = FI_WAIT_SET, .wait_set = set});
    OK(fi_enable(n.ep));
    const Alarms alarms(0);
    RETURNS(fi_wait(set, -1), -FI_EINTR);
}

} // namespace weft::suite
