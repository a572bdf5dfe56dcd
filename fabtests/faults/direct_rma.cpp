// RMA and atomics whose local target isn't polling.
#include "fabtests/faults/cross_memory.hpp"

#include <algorithm>
#include <array>
#include <csignal>
#include <deque>

#include <fcntl.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#if defined(__x86_64__) && __has_include(<sys/rseq.h>)
#include <sys/rseq.h>
#endif

namespace weft::suite {
namespace {

constexpr uint64_t all_accesses = FI_TAGGED | FI_RMA | FI_ATOMIC;

// Gives an access every chance to complete without its target.
void expect_to_wait(const Op& op) {
    for (const double end = now() + 0.02; now() < end;)
        progress();
    CHECK(!completed(&op));
}

// Rank 1 makes no call of the library from here until its next wait.
void target_leaves() {
    settle();
    meet_idle();
}

void require_mapped_accesses() {
#ifdef RSEQ_SIG
    if (__rseq_size != 0)
        return;
#endif
    skip("accesses through a mapping need restartable sequences, on x86-64");
}

void forbid_cross_memory_writes() {
    filter_calls({SYS_process_vm_writev}, SECCOMP_RET_ERRNO | EPERM);
}

// Blank memory in a shared mapping of a file that stays open, and the way to rank 1's.
struct SharedWindow : Span {
    SharedWindow(const Node& n, size_t length) {
        size = length;
        map_new_file();
        region = Region(n, *this);
        peer = share(region.remote, 1);
    }
    SharedWindow(const SharedWindow&) = delete;
    ~SharedWindow() {
        region.mr.close();
        munmap(data, size);
        close(file);
    }

    // At the same addresses, and at an offset into the file.
    void map_new_file() {
        const off_t offset = getpagesize();
        const int old = std::exchange(file, memfd_create("window", MFD_CLOEXEC));
        OK(ftruncate(file, offset + static_cast<off_t>(size)));
        void* mapped = mmap(data, size, PROT_READ | PROT_WRITE, MAP_SHARED | (data ? MAP_FIXED : 0), file, offset);
        CHECK(mapped != MAP_FAILED);
        data = static_cast<uint8_t*>(mapped);
        blank();
        close(old);
    }

    int file = -1;
    Region region;
    Remote peer;
};

uint64_t fetch(const Node& n, fi_op operation, Remote remote, uint64_t value) {
    const Buffer operand(n, 8), result(n, 8);
    operand.word() = value;
    Op op;
    POST(n.try_atomic(&op, {operation, FI_UINT64, 1, operand, {}, result}, remote));
    success(&op);
    return result.word();
}

void await_stop(pid_t process) {
    const std::string path = text("/proc/%d/status", process);
    for (Waiting waiting("the initiator to stop"); !status_field(read_file(path.c_str()), "State").starts_with("T");)
        waiting.pause();
}

// The initiator stops itself in the middle of `write`. The target then takes the memory back by `close`, which must not
// wait, and nothing may land afterwards.
void check_stopped_write(const Span& memory, Callback<> write, Callback<> close) {
    const pid_t writer = share(getpid(), 0);
    target_leaves();
    if (initiator())
        return write(), meet();
    await_stop(writer);
    close();
    memory.blank();
    OK(kill(writer, SIGCONT));
    meet();
    memory.verify_blank();
}

// Random writes and reads that overlap, many at a time, beside what they must leave in the target's memory.
class RandomAccesses {
public:
    RandomAccesses(const Node& n, Remote remote, size_t size) : n_(n), remote_(remote), model_(n, size) {}

    // Every rank keeps the model, and rank 0 posts.
    void add() {
        const bool reads = random_.below(4) == 0;
        const size_t size = 1 + random_.below(size_t{8} << random_.below(reads ? 6 : 17));
        const size_t offset = random_.below(model_.size - size) >> random_.below(16);
        const Span place = model_.part(offset, size);
        const uint64_t seed = random_.next();
        if (!reads)
            place.fill(seed);
        if (!initiator())
            return;
        Posted& posted = posted_.emplace_back(Buffer(n_, size, seed), place.load());
        if (reads) {
            n_.read(&posted.op, posted.buffer, remote_.at(offset));
        } else if (size <= n_.inject_size() && seed % 2 == 0) {
            n_.write(&posted.op, posted.buffer, remote_.at(offset), {.flags = FI_INJECT});
            posted.buffer.blank();
            posted.expected = posted.buffer.load();
        } else {
            n_.write(&posted.op, posted.buffer, remote_.at(offset));
        }
    }

    void finish() {
        for (; !posted_.empty(); posted_.pop_front()) {
            success(&posted_.front().op);
            CHECK(posted_.front().buffer.load() == posted_.front().expected);
        }
    }

    void verify(const Span& memory) const { CHECK(memory.load() == model_.load()); }

private:
    struct Posted {
        Posted(Buffer own, std::vector<uint8_t> bytes) : buffer(std::move(own)), expected(std::move(bytes)) {}

        Buffer buffer;
        std::vector<uint8_t> expected;
        Op op{};
    };

    const Node& n_;
    Remote remote_;
    Buffer model_;
    Random random_;
    std::deque<Posted> posted_;
};

// In each round the target polls now and then, and at some point stops for good.
void check_random_accesses(const Node& n, const Span& memory, Remote remote) {
    RandomAccesses accesses(n, remote, memory.size);
    Random timing(1);
    for (int round = 0; round != 40; ++round) {
        const auto add_all = [&] {
            for (int i = 0; i != (round % 8 == 0 ? 400 : 30); ++i)
                accesses.add();
        };
        if (!initiator())
            add_all();
        meet_idle();
        if (initiator())
            add_all(), accesses.finish();
        for (size_t spells = timing.below(8); !initiator() && spells != 0; --spells) {
            for (const double end = now() + 1e-6 * static_cast<double>(timing.below(400)); now() < end;) {
            }
            for (size_t polls = timing.below(50); polls != 0; --polls)
                progress();
        }
        meet_idle();
        if (!initiator())
            accesses.verify(memory);
        n.round_trip();
    }
}

} // namespace

CASE(promise14_reads_need_no_target, .types = rdm) {
    const DirectPair n(FI_TAGGED | FI_RMA);
    const Window window(n, 3 * mib);
    window.fill(7);
    target_leaves();
    // More of them than a ring has slots.
    for (size_t i = 0; initiator() && i != 400; ++i) {
        const Buffer buffer(n, i < 21 ? size_t{1} << i : 8);
        Op op;
        n.read(&op, buffer, window.peer.at(i));
        success(&op);
        buffer.verify(7, i);
    }
    meet_idle();
    n.round_trip();
}

// A region may outlive its memory, as one over the whole address space does.
CASE(promise14_target_frees_what_was_read_without_it, .types = rdm) {
    const DirectPair n(FI_TAGGED | FI_RMA);
    for (const size_t size : {size_t{8}, mib}) {
        void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        const Span span{static_cast<uint8_t*>(memory), size};
        span.fill(3);
        const Region region(n, span);
        const Remote remote = share(region.remote, 1);
        const Buffer buffer(n, size);
        target_leaves();
        Op op;
        if (initiator()) {
            n.read(&op, buffer, remote);
            // A later send is no obstacle.
            n.send_pattern(8, 4);
            success(&op);
            buffer.verify(3);
        }
        meet_idle();
        OK(munmap(memory, size));
        if (!initiator())
            n.recv_pattern(8, 4);
        n.round_trip();
    }
}

CASE(promise14_a_read_with_no_target_wakes_an_idle_endpoint, .types = rdm) {
    DirectPair n(FI_TAGGED | FI_RMA);
    std::array<Fid<fid_ep>, 8> others;
    for (Fid<fid_ep>& endpoint : others)
        n.open_endpoint(endpoint), OK(fi_enable(endpoint));
    const Window window(n, kib);
    const Buffer buffer(n, kib);
    window.fill(5);
    target_leaves();
    if (initiator()) {
        for (int i = 0; i != 20; ++i, sleep_for(0.005))
            progress();
        Op op;
        n.read(&op, buffer, window.peer);
        success(&op);
        buffer.verify(5);
    }
    meet_idle();
}

CASE(promise14_a_read_with_no_target_keeps_order_and_rights, .types = rdm) {
    const DirectPair n(FI_TAGGED | FI_RMA);
    const Window window(n, kib), write_only(n, kib, FI_REMOTE_WRITE);
    const Buffer source(n, 8, 1), buffer(n, 8);
    Op write, read;
    for (const Remote refused :
         {write_only.peer, window.peer.at(kib - 4), Remote{window.peer.addr, ~window.peer.key}}) {
        target_leaves();
        if (initiator())
            n.read(&read, buffer, refused), expect_to_wait(read);
        meet_idle();
        if (initiator())
            failure(&read), buffer.verify_blank();
    }
    target_leaves();
    // A write with CQ data needs its target.
    if (initiator()) {
        n.write(&write, source, window.peer, {.flags = FI_REMOTE_CQ_DATA});
        n.read(&read, buffer, window.peer), expect_to_wait(read);
    }
    meet_idle();
    if (initiator())
        success(&write), success(&read), buffer.verify(1);
    else
        success(nullptr);
    meet();
}

CASE(promise14_counted_reads_need_their_target, .types = rdm) {
    DirectPair n(FI_TAGGED | FI_RMA | FI_RMA_EVENT);
    fid_cntr* counter = n.counter();
    const Window window(n, kib);
    OK(fi_mr_bind(window.region.mr, &counter->fid, FI_REMOTE_READ));
    const Buffer buffer(n, 8);
    target_leaves();
    Op op;
    if (initiator())
        n.read(&op, buffer, window.peer), expect_to_wait(op);
    meet_idle();
    if (initiator())
        success(&op);
    meet();
    CHECK_EQ(fi_cntr_read(counter), initiator() ? 0 : 1);
}

// The target closes its region, and reuses the memory, just before the initiator's kernel copies it.
CASE(promise14_region_is_closed_during_a_read_with_no_target, .types = rdm) {
    const DirectPair n(FI_TAGGED | FI_RMA);
    Window window(n, kib);
    const Buffer buffer(n, kib);
    target_leaves();
    if (initiator()) {
        before_reading = [] { meet_idle(), meet_idle(); };
        Op op;
        n.read(&op, buffer, window.peer);
        failure(&op);
        CHECK(!before_reading && std::count(buffer.data, buffer.data + kib, 0x5e) == 0);
    } else {
        meet_idle();
        window.region.mr.close();
        std::memset(window.data, 0x5e, kib);
        meet_idle();
    }
    meet();
}

CASE(promise14_writes_need_no_target, .types = rdm) {
    const DirectPair n(all_accesses);
    const Window window(n, 3 * mib);
    target_leaves();
    // More of them than a ring has slots.
    for (size_t i = 0; i != 400; ++i) {
        const size_t size = i < 22 ? size_t{1} << i : 8;
        if (initiator()) {
            const Buffer buffer(n, size, i);
            Op op;
            n.write(&op, buffer, window.peer.at(i), {.flags = FI_DELIVERY_COMPLETE});
            success(&op);
        }
        meet_idle();
        if (!initiator())
            window.part(i, size).verify(i), window.part(i, size).blank();
        meet_idle();
    }
    // They have left room for a message, and the target repeats none of them.
    if (initiator())
        n.send_pattern(8, 1);
    meet_idle();
    if (!initiator())
        n.recv_pattern(8, 1), window.verify_blank();
    n.round_trip();
}

CASE(promise14_accesses_keep_their_order_wherever_the_target_stops_polling, .types = rdm, .time_limits = 2) {
    const DirectPair n(all_accesses);
    const Window window(n, mib);
    check_random_accesses(n, window, window.peer);
}

CASE(promise14_a_shared_mapping_needs_no_cross_memory_calls, .types = rdm, .time_limits = 2) {
    require_mapped_accesses();
    const DirectPair n(all_accesses);
    filter_calls({SYS_process_vm_readv, SYS_process_vm_writev}, SECCOMP_RET_ERRNO | EPERM);
    const SharedWindow window(n, mib);
    check_random_accesses(n, window, window.peer);
}

CASE(promise14_a_sleeping_writer_needs_no_target, .types = rdm) {
    DirectPair n(all_accesses, FI_WAIT_FD);
    const Window window(n, mib);
    for (const size_t size : {size_t{8}, mib}) {
        const Buffer buffer(n, size, size);
        target_leaves();
        if (initiator()) {
            Op op;
            n.write(&op, buffer, window.peer);
            for (; progress(), !completed(&op);)
                n.sleep_on(&n.cq->fid);
            success(&op);
        }
        meet_idle();
        if (!initiator())
            window.first(size).verify(size);
    }
}

CASE(promise14_a_write_with_no_target_keeps_order_and_rights, .types = rdm) {
    const DirectPair n(all_accesses);
    const Window window(n, kib), read_only(n, kib, FI_REMOTE_READ);
    const Buffer source(n, 8, 1);
    Op op;
    for (const Remote refused : {read_only.peer, window.peer.at(kib - 4), Remote{window.peer.addr, ~window.peer.key}}) {
        target_leaves();
        if (initiator())
            n.write(&op, source, refused), expect_to_wait(op);
        meet_idle();
        if (initiator())
            failure(&op);
    }
    target_leaves();
    if (initiator())
        n.send_pattern(8, 2), n.write(&op, source, window.peer), expect_to_wait(op);
    meet_idle();
    window.verify_blank(), read_only.verify_blank();
    initiator() ? void(success(&op)) : void(n.recv_pattern(8, 2));
    meet();
}

// The reply to the target's own read has taken all the room in the link.
CASE(promise14_a_write_on_a_full_link_needs_no_target, .types = rdm) {
    DirectPair n(all_accesses, FI_WAIT_FD);
    const Window window(n, 4 * mib);
    const Buffer source(n, n.inject_size(), 1), buffer(n, window.size);
    const Remote readable = share(window.region.remote, 0);
    for (const bool injects : {false, true}) {
        Op read, write;
        window.blank();
        target_leaves();
        if (!initiator())
            n.read(&read, buffer, readable);
        meet_idle();
        for (const double end = now() + 0.02; initiator() && now() < end;)
            progress();
        if (initiator() && injects) {
            POST(fi_inject_write(n.ep, source.data, source.size, n.peer, window.peer.addr, window.peer.key));
        } else if (initiator()) {
            n.write(&write, source, window.peer);
            for (; progress(), !completed(&write);)
                n.sleep_on(&n.cq->fid);
            success(&write);
        }
        meet_idle();
        if (!initiator())
            window.first(source.size).verify(1), success(&read), buffer.verify_blank();
        meet();
    }
}

CASE(promise14_counted_writes_need_their_target, .types = rdm) {
    DirectPair n(all_accesses | FI_RMA_EVENT);
    fid_cntr* counter = n.counter();
    const Window window(n, kib);
    OK(fi_mr_bind(window.region.mr, &counter->fid, FI_REMOTE_WRITE));
    const Buffer buffer(n, 8);
    target_leaves();
    Op op;
    if (initiator()) {
        n.read(&op, buffer, window.peer), success(&op);
        n.write(&op, buffer, window.peer), expect_to_wait(op);
    }
    meet_idle();
    if (initiator())
        success(&op);
    meet();
    CHECK_EQ(fi_cntr_read(counter), initiator() ? 0 : 1);
}

// The target adds too, without pause and with the processor's own instruction, and polls now and then. The initiator
// counts up by a sum, which is one instruction, or by an exclusive or, which is a loop that the target keeps defeating.
CASE(promise14_atomics_on_a_shared_mapping_need_no_target, .types = rdm) {
    require_mapped_accesses();
    const DirectPair n(all_accesses);
    const SharedWindow window(n, 64 * kib);
    const Span counter = window.part(40 * kib, 8);
    const std::atomic_ref value(*reinterpret_cast<uint64_t*>(counter.data));
    constexpr uint64_t remote_adds = 300, local_add = 1ULL << 16;
    for (const auto& [polls, operation] :
         {std::pair{false, FI_SUM}, {true, FI_SUM}, {false, FI_BXOR}, {true, FI_BXOR}}) {
        value = 0;
        uint64_t local_adds = 0;
        target_leaves();
        for (uint64_t i = 0; initiator() && i != remote_adds; ++i)
            CHECK_EQ(fetch(n, operation, window.peer.at(40 * kib), operation == FI_SUM ? 1 : i ^ (i + 1)) % local_add,
                     i);
        for (double next_poll = 0; !initiator() && value.fetch_add(local_add) % local_add < remote_adds; ++local_adds)
            if (polls && now() > next_poll)
                progress(), next_poll = now() + 0.002;
        meet();
        CHECK(initiator() || value == (local_adds + 1) * local_add + remote_adds);
    }
}

CASE(promise14_atomics_with_no_target_have_every_width_and_family, .types = rdm) {
    require_mapped_accesses();
    const DirectPair n(all_accesses);
    SharedWindow window(n, 4 * kib);
    const Buffer operand(n, 8), compare(n, 8), result(n, 8);
    for (const auto& [type, size] : {std::pair{FI_UINT8, 1U}, {FI_INT16, 2U}, {FI_UINT32, 4U}, {FI_INT64, 8U}}) {
        // A region may outlive its mapping.
        window.map_new_file();
        const Remote element = window.peer.at(64);
        target_leaves();
        const auto run = [&, type = type](fi_op operation, uint64_t value, Span compared, Span old) {
            Op op;
            operand.word() = value;
            result.word() = 0;
            POST(n.try_atomic(&op, {operation, type, 1, operand, compared, old}, element));
            success(&op);
            return uint64_t{result.word()};
        };
        if (initiator()) {
            run(FI_ATOMIC_WRITE, ~0ULL, {}, {});
            CHECK_EQ(run(FI_SUM, 6, {}, result), ~0ULL >> (64 - 8 * size));
            compare.word() = 4;
            CHECK_EQ(run(FI_CSWAP, 7, compare, result), 5);
            compare.word() = 5;
            CHECK_EQ(run(FI_CSWAP, 9, compare, result), 5);
            CHECK_EQ(run(FI_ATOMIC_WRITE, 3, {}, result), 9);
            CHECK_EQ(run(FI_PROD, 3, {}, result), 3);
            CHECK_EQ(run(FI_ATOMIC_READ, 0, {}, result), 9);
        }
        meet_idle();
        if (!initiator()) {
            const uint64_t nine = 9;
            CHECK(std::memcmp(window.data + 64, &nine, size) == 0);
            window.first(64).verify_blank(), window.after(64 + size).verify_blank();
        }
    }
}

// It has a file, as a program's data has.
CASE(promise14_atomics_on_private_memory_wait_for_their_target, .types = rdm) {
    const DirectPair n(all_accesses);
    const SharedWindow window(n, 8);
    CHECK(mmap(window.data, 8, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED, window.file, 0) == window.data);
    const Buffer operand(n, 8);
    window.word() = 1;
    operand.word() = 2;
    target_leaves();
    Op op;
    if (initiator())
        POST(n.try_atomic(&op, {.operand = operand}, window.peer)), expect_to_wait(op);
    meet_idle();
    if (initiator())
        success(&op);
    meet();
    CHECK_EQ(uint64_t{window.word()}, initiator() ? 1 : 3);
}

// The kernel shows a System V segment as a file beside the memfds, with its id for an inode.
CASE(promise14_a_system_v_segment_is_not_taken_for_a_memfd, .types = rdm) {
    require_shared_memory();
    enter_private_host();
    const Descriptor other(memfd_create("other", MFD_CLOEXEC));
    struct stat status {};
    CHECK(ftruncate(other, getpagesize()) == 0 && fstat(other, &status) == 0);
    if (unshare(CLONE_NEWIPC) != 0 || !write_file("/proc/sys/kernel/shm_next_id", std::to_string(status.st_ino)))
        skip("this host does not let a process choose a segment's id");
    const int segment = shmget(IPC_PRIVATE, 8, 0600);
    CHECK_EQ(segment, status.st_ino);
    const Span memory{static_cast<uint8_t*>(shmat(segment, nullptr, 0)), 8};
    drop_capabilities();

    const DirectPair n(all_accesses);
    const Region region(n, memory);
    const Remote remote = share(region.remote, 1);
    const Buffer operand(n, 8);
    operand.word() = 2;
    target_leaves();
    Op op;
    if (initiator())
        POST(n.try_atomic(&op, {.operand = operand}, remote)), expect_to_wait(op);
    meet_idle();
    if (initiator())
        success(&op);
    meet();
    CHECK_EQ(uint64_t{memory.word()}, initiator() ? 0 : 2);
}

CASE(promise14_an_atomic_leaves_the_record_locks_of_its_process, .types = rdm) {
    const DirectPair n(all_accesses);
    const SharedWindow window(n, 8);
    const std::string path = text("/proc/%d/fd/%d", share(getpid(), 1), share(window.file, 1));
    const int file = open(path.c_str(), O_RDWR | O_CLOEXEC);
    struct flock lock {
        .l_type = F_WRLCK
    };
    const Buffer operand(n, 8);
    target_leaves();
    Op op;
    if (initiator()) {
        OK(fcntl(file, F_SETLK, &lock));
        POST(n.try_atomic(&op, {.operand = operand}, window.peer)), expect_to_wait(op);
    }
    meet_idle();
    if (initiator())
        success(&op);
    else
        CHECK(fcntl(file, F_GETLK, &lock) == 0 && lock.l_type == F_WRLCK);
    meet();
}

// It has always just written when it polls.
CASE(promise14_a_writer_with_no_target_still_accepts_links, .types = rdm) {
    DirectPair n(all_accesses);
    const Window window(n, 8);
    const Buffer source(n, 8, 1), message(n, 8);
    Op write, receive;
    target_leaves();
    if (initiator()) {
        for (int i = 0; i != 100; ++i)
            n.write(nullptr, source, window.peer, {.flags = FI_INJECT});
        n.write(&write, source, window.peer), success(&write), n.recv(&receive, message);
        discard_completions();
    }
    meet_idle();
    for (double end = now() + notice_seconds; initiator() && !completed(&receive); sleep_for(0.001)) {
        CHECK(now() < end);
        POST(fi_inject_write(n.ep, source.data, source.size, n.peer, window.peer.addr, window.peer.key));
        progress();
    }
    Fid<fid_ep> other;
    if (initiator()) {
        received(&receive, message, 2);
    } else {
        for (const double end = now() + 0.02; now() < end;)
            progress();
        n.open_endpoint(other), OK(fi_enable(other));
        n.send_pattern(8, 2, {.via = other});
    }
    meet();
}

CASE(promise25_region_is_closed_while_its_writer_is_stopped, .types = rdm) {
    const DirectPair n(all_accesses);
    const Buffer source(n, kib, 1);
    Window window(n, kib);
    const auto write = [&] {
        Op op;
        before_writing = [] { OK(raise(SIGSTOP)); };
        n.write(&op, source, window.peer);
        failure(&op, FI_ENOKEY);
    };
    check_stopped_write(window, write, [&] { window.region.mr.close(); });
}

CASE(promise25_endpoint_is_closed_while_its_writer_is_stopped, .types = rdm) {
    DirectPair n(all_accesses);
    const Buffer source(n, kib, 1);
    const Window window(n, kib);
    const auto write = [&] {
        Op op;
        before_writing = [] { OK(raise(SIGSTOP)); };
        n.write(&op, source, window.peer);
        failure(&op);
    };
    check_stopped_write(window, write, [&] { n.ep.close(); });
}

// A fault on the payload's last page stops the writer between two of its stores.
CASE(promise25_shared_mapping_is_closed_while_its_writer_is_stopped, .types = rdm) {
    require_mapped_accesses();
    const DirectPair n(all_accesses);
    forbid_cross_memory_writes();
    const size_t size = 16 * static_cast<size_t>(getpagesize());
    SharedWindow window(n, size);
    static uint8_t* last_page = nullptr;
    const auto write = [&] {
        void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        const Span source{static_cast<uint8_t*>(memory), size};
        source.fill(1);
        Op op;
        n.write(&op, source.first(8), window.peer), success(&op);
        last_page = source.data + size - getpagesize();
        OK(mprotect(last_page, 1, PROT_NONE));
        CHECK(std::signal(SIGSEGV, [](int) {
                  static_cast<void>(raise(SIGSTOP));
                  mprotect(last_page, 1, PROT_READ); // NOLINT(*-signal-handler, cert-sig30-c, cert-msc54-cpp)
              }) != SIG_ERR);
        n.write(&op, source, window.peer);
        failure(&op, FI_ENOKEY);
    };
    check_stopped_write(window, write, [&] { window.region.mr.close(); });
}

// Here the close finds the writer inside the kernel's copy, or stopped just around it.
CASE(promise25_region_is_closed_under_a_stream_of_writes, .types = rdm, .time_limits = 2) {
    const DirectPair n(all_accesses);
    const pid_t writer = share(getpid(), 0);
    const Buffer source(n, mib, 1);
    Random random;
    for (int round = 0; round != 100; ++round) {
        Window window(n, mib);
        target_leaves();
        if (initiator()) {
            for (Op op; n.write(&op, source, window.peer), outcome(&op).err == 0;) {
            }
            meet();
            continue;
        }
        const volatile uint8_t& last = window.data[mib - 1];
        for (Waiting waiting("a write"); last != source.data[mib - 1];)
            waiting.pause();
        for (const double end = now() + 1e-6 * static_cast<double>(random.below(300)); now() < end;) {
        }
        if (round % 2 == 0)
            OK(kill(writer, SIGSTOP));
        window.region.mr.close();
        for (size_t at = mib; at != 0; at -= 4 * kib)
            window.part(at - 4 * kib, 4 * kib).blank();
        OK(kill(writer, SIGCONT));
        meet();
        window.verify_blank();
    }
}

// A close might have to wait long for it.
CASE(promise25_a_writer_of_low_priority_waits_for_its_target, .types = rdm) {
    const DirectPair n(all_accesses);
    const Window window(n, kib);
    const Buffer source(n, kib, 1);
    target_leaves();
    Op op;
    if (initiator()) {
        // SCHED_IDLE is the last resort, since a busy host leaves such a process hardly time to exit.
        const sched_param none{};
        if (const int before = getpriority(PRIO_PROCESS, 0); nice(1) == before)
            OK(sched_setscheduler(0, SCHED_IDLE, &none));
        n.write(&op, source, window.peer), expect_to_wait(op);
    }
    meet_idle();
    initiator() ? void(success(&op)) : window.await(1);
    meet();
}

// What it had injected and sent is still delivered, in order.
CASE(promise04_writer_dies_in_a_write_with_no_target, .types = rdm) {
    const DirectPair n(all_accesses);
    Window window(n, kib);
    const Buffer source(n, 64, 1);
    target_leaves();
    if (initiator()) {
        POST(fi_inject_write(n.ep, source.data, source.size, n.peer, window.peer.addr, window.peer.key));
        before_writing = die;
        POST(fi_tinject(n.ep, source.data, source.size, n.peer, 0));
        UNTIL(false);
    }
    meet_idle();
    n.recv_pattern(source.size, 1);
    window.first(source.size).verify(1);
    window.region.mr.close();
}

// The target finds the write under way, with an acknowledgement behind it, and sleeps until it has ended.
CASE(promise25_a_message_waits_for_the_write_before_it, .types = rdm) {
    DirectPair n(all_accesses, FI_WAIT_FD);
    const Window window(n, kib);
    const Buffer source(n, 64, 1), message(n, 64);
    Op op;
    Op opposite;
    target_leaves();
    if (!initiator())
        n.recv(&op, message), n.write(&opposite, source, window.peer);
    meet_idle();
    if (initiator()) {
        before_writing = [] { meet_idle(), meet_idle(), sleep_for(0.05); };
        n.write(&op, source, window.peer);
        POST(fi_tinject(n.ep, source.data, source.size, n.peer, 0));
        success(&op);
    } else {
        meet_idle();
        expect_to_wait(op);
        meet_idle();
        int sleeps = 0;
        for (; progress(), !completed(&op); ++sleeps)
            n.sleep_on(&n.cq->fid);
        CHECK(sleeps < 100);
        received(&op, message, 1), success(&opposite);
        window.first(source.size).verify(1);
    }
    meet_idle();
}

} // namespace weft::suite
