// Faults in the middle of a message's copy between two processes.
#include "fabtests/faults/cross_memory.hpp"

#include <algorithm>
#include <csignal>
#include <sstream>
#include <utility>

#include <sched.h>
#include <sys/syscall.h>
#include <sys/uio.h>

namespace weft::suite {
namespace {

ssize_t copy_after(std::atomic<void (*)()>& hook, long call, pid_t pid, const iovec* local, size_t locals,
                   const iovec* remote, size_t remotes, size_t flags) {
    if (void (*const run)() = hook.exchange(nullptr))
        run();
    const ssize_t result = syscall(call, pid, local, locals, remote, remotes, flags);
    bytes_copied += std::max<ssize_t>(result, 0);
    return result;
}

// Waking a peer maps the page of its Bell, which is the peer's own memory.
enum class Bells : uint8_t { counted, left_out };

// Snapshots are left out: they grow to fit the peers whenever they are next taken.
size_t shared_memory(Bells bells = Bells::counted) {
    std::istringstream lines(read_file("/proc/self/smaps"));
    size_t total = 0;
    bool counts = false;
    bool writable_segment = false;
    for (std::string line; std::getline(lines, line);) {
        if (line.find("/memfd:") != std::string::npos) {
            counts = line.find("weft-snapshots") == std::string::npos;
            writable_segment =
                line.find("weft-segment") != std::string::npos && line.find(" rw-s ") != std::string::npos;
        } else if (line.starts_with("Size:") && writable_segment && bells == Bells::left_out) {
            counts = counts && std::stoul(line.substr(5)) != 64;
        } else if (line.starts_with("Rss:") && std::exchange(counts, false)) {
            total += std::stoul(line.substr(4)) * kib;
        }
    }
    return total;
}

} // namespace

// A write that the sender's kernel has started can't be called off, so the sender must make none.
CASE(promise25_only_the_receiver_writes_to_its_buffer, .types = rdm) {
    const DirectPair n;
    before_writing = [] { fail({}, "the library wrote to another process's memory"); };
    for (uint64_t seed = 2; seed != 40; ++seed)
        n.pass(Buffer(n, size_t{16 * kib} << seed % 9), seed, initiator());
}

// The sender is stopped at random instants. A receive that completes meanwhile has made no call wait for it.
CASE(promise25_sender_is_stopped_in_the_middle, .types = rdm, .time_limits = 2) {
    const Node n({.caps = FI_TAGGED});
    const pid_t sender = share(getpid(), 0);
    const Buffer buffer(n, mib, 1);
    Random random;
    Op op;
    for (int round = 0; round != 100; ++round) {
        if (initiator()) {
            n.send(&op, buffer);
            success(&op);
            meet();
            continue;
        }
        buffer.blank();
        n.recv(&op, buffer);
        for (const double stop_at = now() + 1e-6 * static_cast<double>(random.below(300)); now() < stop_at;)
            progress();
        OK(kill(sender, SIGSTOP));
        for (int poll = 0; poll != 2000 && !completed(&op); ++poll)
            progress();
        const bool early = completed(&op);
        if (early) {
            received(&op, buffer, 1);
            buffer.blank();
        }
        OK(kill(sender, SIGCONT));
        if (!early)
            received(&op, buffer, 1);
        meet();
        if (early)
            buffer.verify_blank();
    }
}

CASE(promise04_sender_dies_before_a_copy, .types = rdm) {
    const DirectPair n;
    const Buffer buffer(n, mib);
    Op op;
    if (!initiator()) {
        before_reading = [] { meet_idle(), meet_idle(); };
        n.recv(&op, buffer);
    }
    meet_idle();
    if (initiator()) {
        n.send(&op, buffer);
        meet_idle();
        die();
    }
    failure(&op);
}

// These would fit a frame, but in a dialogue they may be handed over.
CASE(promise05_dialogue_changes_route, .types = rdm) {
    const DirectPair n;
    for (uint64_t seed = 2; seed != 200; ++seed)
        n.pass(Buffer(n, 6 * kib + seed / 2 * 23), seed, initiator() == (seed % 2 == 0));
}

// The sender gives up on it, completes, and reuses its buffer, all before the receiver's call starts.
CASE(promise07_receiver_stalls_before_a_copy, .types = rdm) {
    cpu_set_t cpus;
    if (sched_getaffinity(0, sizeof cpus, &cpus) != 0 || CPU_COUNT(&cpus) < 2)
        skip("a send is handed over only to a receiver that is running");
    const DirectPair n;
    const Buffer buffer(n, 32 * kib);
    before_reading = initiator() ? nullptr : +[] { sleep_for(0.02); };
    for (uint64_t seed = 2; share(before_reading != nullptr, 1); ++seed) {
        n.round_trip();
        n.pass(buffer, seed, initiator());
    }
}

CASE(promise07_eager_sends_complete_while_the_receiver_is_away, .types = rdm) {
    const DirectPair n;
    Batch batch(n, std::vector<size_t>(6, 32 * kib), initiator() ? Batch::patterns : Batch::blank);
    // Credit grows with use.
    for (int round = 0; round < 64; ++round)
        n.round_trip(64 * kib);
    meet_idle();
    if (initiator()) {
        batch.send_all();
        batch.all_succeed();
    }
    meet_idle();
    if (!initiator()) {
        batch.recv_all();
        batch.all_received();
    }
}

// Neither side needs a call by the other.
CASE(promise07_burst_from_a_busy_sender, .types = rdm) {
    const DirectPair n;
    Batch batch(n, std::vector<size_t>(192, 70 * kib), initiator() ? Batch::patterns : Batch::blank);
    if (initiator())
        batch.send_all();
    else
        batch.recv_all();
    meet_idle();
    if (!initiator())
        batch.all_received();
    meet_idle();
    if (initiator())
        batch.all_succeed();
    meet_idle();
}

CASE(promise11_a_few_large_messages_take_no_shared_memory, .types = rdm) {
    require_shared_memory();
    const Node n;
    n.round_trip();
    const Buffer buffer(n, 512 * kib, 1);
    const iovec own{buffer.data, 1};
    const iovec senders = share(own, 0);
    if (const pid_t sender = share(getpid(), 0);
        share(!initiator() && process_vm_readv(sender, &own, 1, &senders, 1, 0) != 1, 1))
        skip("process_vm_readv is forbidden here");
    const size_t before = shared_memory();
    for (int round = 0; round != 4; ++round) {
        Op op;
        if (!initiator())
            n.recv(&op, buffer);
        meet();
        if (initiator())
            n.send(&op, buffer);
        success(&op);
    }
    CHECK(shared_memory() < before + 256 * kib);
    meet();
}

namespace {

// Rank 1 has many endpoints, and rank 0 a link to each.
struct FanOut : DirectPair {
    explicit FanOut(size_t peers) : endpoints(initiator() ? 0 : peers) {
        for (size_t i = 0; i != peers; ++i) {
            if (!initiator())
                open_endpoint(endpoints[i]), OK(fi_enable(endpoints[i]));
            addresses.push_back(insert(gather(initiator() ? "" : name_of(&endpoints[i]->fid))[1]));
            initiator() ? send_pattern(8, i, {.addr = addresses[i], .flags = FI_DELIVERY_COMPLETE})
                        : void(recv_pattern(8, i, {.via = endpoints[i]}));
        }
        settle();
    }

    // Rank 1 is away from then on, until its next call.
    void post_receives(Batch& batch) {
        for (size_t i = 0; !initiator() && i != batch.size(); ++i)
            recv(&batch.ops[i], batch.buffers[i], {.via = endpoints[i]});
        meet_idle();
    }

    std::vector<Fid<fid_ep>> endpoints;
    std::vector<fi_addr_t> addresses;
};

} // namespace

CASE(promise11_rounds_to_many_peers_take_few_cells, .types = rdm) {
    constexpr size_t peers = 48;
    set_descriptor_limit(4096);
    FanOut n(peers);
    const auto round = [&](size_t width) {
        Batch batch(n, std::vector<size_t>(width, 20 * kib), initiator() ? Batch::patterns : Batch::blank);
        n.post_receives(batch);
        for (size_t i = 0; initiator() && i != width; ++i)
            n.send(&batch.ops[i], batch.buffers[i], {.addr = n.addresses[i]});
        // A lone send still completes while its receiver is away.
        if (initiator() && width == 1)
            batch.all_succeed();
        meet_idle();
        if (!initiator())
            batch.all_received();
        else if (width != 1)
            batch.all_succeed();
        settle();
    };
    round(peers);
    const size_t before = shared_memory();
    for (int i = 0; i != 5; ++i)
        round(peers);
    CHECK(!initiator() || shared_memory() < before + 512 * kib);
    round(1);
}

CASE(promise11_shared_memory_is_bounded_and_goes_back, .types = rdm) {
    constexpr size_t peers = 128;
    set_descriptor_limit(4096);
    FanOut n(peers);
    const size_t before = shared_memory(Bells::left_out);
    Batch batch(n, std::vector<size_t>(peers, 40 * kib), initiator() ? Batch::patterns : Batch::blank);
    n.post_receives(batch);
    for (size_t i = 0; initiator() && i != peers; ++i, progress())
        n.send(&batch.ops[i], batch.buffers[i], {.addr = n.addresses[i]});
    const size_t peak = shared_memory(Bells::left_out);
    // The first time that the sender gives memory back, the readers have yet to consume any.
    if (initiator())
        for (const double end = now() + 1.5; now() < end; sleep_for(0.01))
            progress();
    meet_idle();
    initiator() ? batch.all_succeed() : batch.all_received();
    if (initiator()) {
        CHECK(peak > before + 512 * kib && peak < before + 3 * mib);
        UNTIL(shared_memory(Bells::left_out) < before + 256 * kib);
    }
    meet();
}

} // namespace weft::suite

extern "C" [[gnu::visibility("default")]] ssize_t process_vm_readv(pid_t pid, const iovec* lvec, unsigned long liovcnt,
                                                                   const iovec* rvec, unsigned long riovcnt,
                                                                   unsigned long flags) noexcept {
    using namespace weft::suite;
    return copy_after(before_reading, SYS_process_vm_readv, pid, lvec, liovcnt, rvec, riovcnt, flags);
}

extern "C" [[gnu::visibility("default")]] ssize_t process_vm_writev(pid_t pid, const iovec* lvec, unsigned long liovcnt,
                                                                    const iovec* rvec, unsigned long riovcnt,
                                                                    unsigned long flags) noexcept {
    using namespace weft::suite;
    return copy_after(before_writing, SYS_process_vm_writev, pid, lvec, liovcnt, rvec, riovcnt, flags);
}
