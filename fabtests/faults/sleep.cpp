// Promise 21: a thread that waits uses no processor, and misses no wake-up.
#include "fabtests/faults/support.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <ctime>
#include <sys/mman.h>

namespace weft::suite {
namespace {

// The promised 1% of a core, over the second for which sleepers are watched.
constexpr double most_seconds = 0.01;

double cpu_seconds(pid_t pid) {
    clockid_t clock = 0;
    timespec time{};
    CHECK(clock_getcpuclockid(pid, &clock) == 0 && clock_gettime(clock, &time) == 0);
    return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) * 1e-9;
}

enum Sleep { in_sread, in_counter_wait, on_descriptor };

// One receive at a time, waited for in one of the three ways.
struct Sleeper : Node {
    explicit Sleeper(fi_progress mode = FI_PROGRESS_UNSPEC)
        : Node({.wait = FI_WAIT_FD,
                .hints = [&](fi_info& hints) { hints.domain_attr->progress = mode; },
                .prepare = [](Node& node) { ends = node.counter(FI_SEND | FI_RECV, {.wait_obj = FI_WAIT_UNSPEC}); }}) {
        collect = false;
    }

    void await_one(Sleep how) {
        fi_cq_tagged_entry entry{};
        ++count;
        if (how == in_counter_wait)
            OK(fi_cntr_wait(ends, count, -1));
        ssize_t result = 0;
        while ((result = how == in_sread ? fi_cq_sread(cq, &entry, 1, nullptr, -1) : fi_cq_read(cq, &entry, 1)) ==
               -FI_EAGAIN)
            sleep_on(&cq->fid);
        RETURNS(result, 1);
    }

    // Waits in vain until nothing is in flight: until a whole wait, with the spin before it, costs next to nothing.
    void come_to_rest(Sleep how) const {
        for (Waiting waiting("a wait that uses no processor");; waiting.pause()) {
            const double before = cpu_seconds(getpid());
            fi_cq_tagged_entry entry{};
            if (how == in_counter_wait)
                RETURNS(fi_cntr_wait(ends, count + 1, 100), -FI_ETIMEDOUT);
            else
                RETURNS(fi_cq_sread(cq, &entry, 1, nullptr, 100), -FI_EAGAIN);
            if (cpu_seconds(getpid()) - before < most_seconds)
                return;
        }
    }

    static inline fid_cntr* ends = nullptr;
    uint64_t count = 0;
};

// A barrier, after which the other ranks go to sleep and `watcher` reads their clocks. They can't read their own: a
// virtual machine charges a running process with the time for which the host has taken its processor away.
void watch_the_others_sleep(int watcher, std::vector<std::string> pids) {
    meet_idle();
    if (rank() != watcher)
        return;
    pids.erase(pids.begin() + watcher);
    std::vector<double> before;
    for (const std::string& pid : pids) {
        for (Waiting waiting("sleep"); status_field(read_file("/proc/" + pid + "/status"), "State")[0] != 'S';)
            waiting.pause();
        before.push_back(cpu_seconds(std::stoi(pid)));
    }
    sleep_for(1);
    for (size_t i = 0; i < pids.size(); ++i) {
        const double used = cpu_seconds(std::stoi(pids[i])) - before[i];
        note("sleeper %zu used %.1f ms of processor time", i + 1, used * 1e3);
        CHECK(used < most_seconds);
    }
}

// Ranks 1 to 3 each sleep in another way. The first message makes the link, and the second comes late.
void check_idle(fi_progress mode) {
    Sleeper n(mode);
    const Buffer buffer(n, 8, 1);
    const auto how = static_cast<Sleep>(std::max(rank() - 1, 0));
    const std::vector<std::string> pids = gather(std::to_string(getpid()));
    Op op;
    for (const bool late : {false, true}) {
        if (!initiator())
            n.recv(&op, buffer);
        meet();
        if (late) {
            n.come_to_rest(how);
            watch_the_others_sleep(0, pids);
        }
        for (int to = 1; initiator() && to < ranks(); ++to) {
            n.send(&op, buffer, {.addr = n.addrs[to]});
            n.await_one(how);
        }
        if (!initiator())
            n.await_one(how);
    }
}

} // namespace

CASE(promise21_sleepers_use_no_processor, .types = connectionless, .ranks = 4) {
    check_idle(FI_PROGRESS_UNSPEC);
}

CASE(promise21_automatic_progress_uses_no_processor, .types = rdm, .ranks = 4) {
    check_idle(FI_PROGRESS_AUTO);
}

// The sender sleeps until there is room, with a large message half sent, and the receiver comes late.
CASE(promise21_blocked_sender_uses_no_processor) {
    Sleeper n;
    Batch batch(n, std::vector<size_t>(3000, 4000), initiator() ? Batch::patterns : Batch::blank);
    initiator() ? n.send(batch.ops.data(), {}) : n.recv(batch.ops.data(), {});
    n.await_one(in_sread);
    const std::vector<std::string> pids = gather(std::to_string(getpid()));
    meet_idle();
    if (initiator()) {
        batch.send_all({.flags = FI_DELIVERY_COMPLETE});
        n.come_to_rest(in_sread);
    }
    watch_the_others_sleep(1, pids);
    if (!initiator())
        batch.recv_all();
    for (size_t i = 0; i < batch.size(); ++i)
        n.await_one(in_sread);
    batch.buffers.back().verify(batch.size() - 1);
}

// A sender that spins while the network carries its message would use all of the time.
CASE(promise21_sender_sleeps_on_a_slow_network, .types = rdm) {
    enter_two_hosts();
    require_network();
    shell("tc qdisc add dev cable root tbf rate 200mbit burst 32k latency 100ms");
    Sleeper n;
    const Buffer buffer(n, 32 * mib, 1);
    Op op;
    meet_idle();
    const double start = now(), used_before = cpu_seconds(getpid());
    initiator() ? n.send(&op, buffer) : n.recv(&op, buffer);
    n.await_one(in_sread);
    const double share = (cpu_seconds(getpid()) - used_before) / (now() - start);
    note("it used %.0f%% of a core", share * 100);
    CHECK(!initiator() || share < 0.3);
}

// Of more than four endpoints the idle ones are watched in another way, so a close changes what a sleeper must watch.
CASE(promise21_sleeper_outlasts_the_close_of_an_idle_endpoint, .types = connectionless) {
    Node n({.wait = FI_WAIT_UNSPEC, .threading = FI_THREAD_SAFE});
    n.round_trip();
    std::array<Fid<fid_ep>, 4> idle;
    for (Fid<fid_ep>& endpoint : idle) {
        n.open_endpoint(endpoint);
        OK(fi_enable(endpoint));
    }
    if (initiator()) {
        meet();
        return n.send_pattern(8, 1);
    }
    const Buffer buffer(n, 8);
    Op op;
    n.recv(&op, buffer);
    n.collect = false;
    std::atomic<bool> sleeps = false;
    in_threads(2, [&](int thread) {
        fi_cq_tagged_entry entry{};
        if (thread == 1) {
            // Long enough for every timer to have run out.
            for (const double end = now() + 1.5; now() < end;)
                RETURNS(fi_cq_sread(n.cq, &entry, 1, nullptr, 20), -FI_EAGAIN);
            sleeps = true;
            RETURNS(fi_cq_sread(n.cq, &entry, 1, nullptr, -1), 1);
        } else {
            for (Waiting waiting("the other thread's long sleep"); !sleeps;)
                waiting.pause();
            sleep_for(0.5);
            idle.back().close();
            meet_idle();
        }
    });
    buffer.verify(1);
}

// A page fault holds the sender in the middle of its call, while its receiver goes from polling to sleeping.
CASE(promise21_sender_is_descheduled_in_mid_send, .types = rdm) {
    require_shared_memory();
    static void* page = nullptr;
    const Node n({.caps = FI_MSG, .wait = FI_WAIT_FD});
    n.round_trip();
    for (const size_t size : {8, 8, 100}) {
        const Buffer in(n, size);
        fi_context2 context;
        if (!initiator())
            OK(fi_recv(n.ep, in.data, size, in.desc, FI_ADDR_UNSPEC, &context));
        // Long enough for the receiver to count as one that polls.
        for (const double end = now() + 0.1; now() < end;)
            fi_cq_read(n.cq, nullptr, 0);
        meet_idle();
        if (initiator()) {
            page = mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            std::signal(SIGSEGV, [](int) {
                meet_idle();
                sleep_for(0.1);
                mprotect(page, 1, PROT_READ);
            });
            POST(fi_inject(n.ep, page, size, n.peer));
            munmap(page, 1);
        } else {
            meet_idle();
            fi_cq_tagged_entry entry;
            RETURNS(fi_cq_sread(n.cq, &entry, 1, nullptr, -1), 1);
        }
        meet_idle();
    }
}

// Replies come after a random spin, so that some land just as the other side goes to sleep. A lost one is a hang.
CASE(promise21_no_wake_up_is_lost, .types = any_type, .time_limits = 2) {
    Sleeper n;
    const Buffer out(n, std::min(n.max_size(), 300 * kib), 1), in(n, out.size);
    Random random;
    Op send, recv;
    if (!initiator())
        n.recv(&recv, in);
    meet();
    for (int round = 0; round < 3000; ++round) {
        const auto how = static_cast<Sleep>(round / 10 % 3);
        const size_t size = round % 50 ? 8 : out.size;
        const double spin = 1e-7 * static_cast<double>(random.below(1000));
        if (!initiator())
            n.await_one(how);
        for (const double end = now() + spin; now() < end;) {
        }
        n.recv(&recv, in);
        n.send(&send, out.first(size));
        n.await_one(how);
        if (initiator())
            n.await_one(how);
    }
}

} // namespace weft::suite
