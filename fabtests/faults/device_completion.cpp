// Whatever ends an operation on device memory waits for its copies, and nothing overtakes them.
#include "fabtests/faults/device.hpp"

namespace weft::suite {
namespace {

uint64_t library_copies() {
    uint64_t count = 0;
    for (const auto direction : {STAND_IN_HTOD, STAND_IN_DTOH, STAND_IN_DTOD})
        count += DRIVER(stand_in_copied)(direction, the_library).count;
    return count;
}

// Each copy takes a while, however often it is polled.
void slow_copies(uint32_t microseconds) {
    DRIVER(stand_in_set_delay)(STAND_IN_NEVER, microseconds);
}

// A transfer of many copies, of which the destination has made the first and stopped polling. Any copy that the library
// has not waited for is still running. Pool memory is staged, and the pieces of a range are mapped one by one.
struct Interrupted {
    Interrupted(const Node& n, Operation operation, Allocator allocator)
        : memory(allocator, 12 * mib), one(n, operation, memory, 1) {
        const uint64_t before = library_copies();
        one.start(FI_DELIVERY_COMPLETE);
        UNTIL(rank() != one.destination() || library_copies() > before);
        rank() == one.destination() ? meet_idle() : meet();
    }

    // An error will do, but success needs the right bytes.
    void check_outcome(Where where = {}) {
        CHECK(!completed(&one.op) || queued_copies() == 0);
        held.release();
        const Completion end = outcome(&one.op, where);
        check(queued_copies() == 0, "no copy outlasts its operation", where);
        if (end.err == 0)
            one.verify(where);
    }

    // The program has the memory back, and uses it for something else.
    void reuse_memory(Where where = {}) const {
        check(queued_copies() == 0, "no copy outlasts the close", where);
        memory.blank();
    }

    Allocation memory;
    Transfer one;
    HeldCopies held;
};

constexpr Allocator staged_and_mapped[] = {Allocator::pool, Allocator::vmm_pieces};

void check_killed_peer(Operation operation, Allocator allocator, int survivor) {
    const DeviceNode n;
    Interrupted cut(n, operation, allocator);
    if (rank() != survivor)
        die();
    meet_idle();
    cut.check_outcome();
}

void check_closed_region(Operation operation) {
    const DeviceNode n;
    Interrupted cut(n, operation, Allocator::classic);
    if (!initiator()) {
        cut.one.mr.close();
        cut.reuse_memory();
    }
    meet_idle();
    if (initiator())
        cut.check_outcome();
    settle();
    if (!initiator())
        cut.memory.verify_blank();
}

void check_closed_endpoint(int closer) {
    for (const Allocator allocator : staged_and_mapped) {
        DeviceNode n;
        {
            Interrupted cut(n, Operation::send, allocator);
            if (rank() == closer) {
                n.ep.close();
                cut.reuse_memory();
            }
            meet_idle();
            if (rank() != closer)
                cut.check_outcome();
            settle();
            if (rank() == closer)
                cut.memory.verify_blank();
        }
        discard_completions();
        n.close();
    }
}

} // namespace

CASE(device_nothing_reports_a_running_copy) {
    fid_cntr* ends = nullptr;
    const DeviceNode n({.caps = device_caps | FI_RMA_EVENT, .prepare = [&](Node& node) {
                            ends = node.counter(FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_WRITE);
                        }});
    const Allocation memory(Allocator::classic, large_size);
    uint64_t seed = 0;
    for (const Operation operation : {Operation::send, Operation::write, Operation::read, Operation::fetch_add}) {
        for (const size_t size : {size_t{16}, 20 * kib, large_size}) {
            for (const int holder : {0, 1}) {
                Transfer one(n, operation, memory.first(size), ++seed);
                const uint64_t before = fi_cntr_read(ends);
                HeldCopies held(rank() == holder);
                one.start(FI_DELIVERY_COMPLETE);
                UNTIL(sum_over_ranks(queued_copies() + (initiator() && completed(&one.op))) > 0);
                settle();
                // An atomic is over at its target before the result is stored.
                const bool concerned = initiator() || operation != Operation::fetch_add;
                const uint64_t reports =
                    sum_over_ranks(concerned && (completed(&one.op) || fi_cntr_read(ends) > before));
                const uint64_t running = sum_over_ranks(rank() == holder ? queued_copies() : 0);
                CHECK(reports == 0 || running == 0);
                held.release();
                one.finish();
            }
        }
    }
}

// The receiver's copies are held, and may be reading the sender's memory.
CASE(device_source_is_free_after_its_completion, .types = rdm) {
    const DeviceNode n;
    const Allocation memory(Allocator::classic, large_size);
    for (const size_t size : {size_t{16}, 20 * kib, 300 * kib, large_size}) {
        Transfer one(n, Operation::send, memory.first(size), size);
        HeldCopies held(!initiator());
        one.start(FI_INJECT_COMPLETE);
        for (Waiting waiting("the receiver's copy"); !share(queued_copies() > 0 || completed(&one.op), 1);)
            waiting.turn();
        settle();
        if (initiator() && completed(&one.op))
            memory.blank();
        meet();
        held.release();
        success(&one.op);
        initiator() ? memory.blank() : one.verify();
        meet();
    }
}

// A receive that has its message may be past cancelling.
CASE(device_cancel_in_mid_transfer, .types = rdm) {
    const DeviceNode n;
    for (const Allocator allocator : staged_and_mapped) {
        Interrupted cut(n, Operation::send, allocator);
        if (!initiator())
            fi_cancel(&n.ep->fid, &cut.one.op);
        cut.check_outcome();
        meet();
    }
}

CASE(device_closed_region_is_not_written, .types = rdm) {
    check_closed_region(Operation::write);
}

CASE(device_closed_region_is_not_read, .types = rdm) {
    check_closed_region(Operation::read);
}

CASE(device_closed_receiver_is_not_written) {
    check_closed_endpoint(1);
}

CASE(device_closed_sender_is_not_read) {
    check_closed_endpoint(0);
}

CASE(device_killed_sender_of_staged_memory, .types = rdm) {
    check_killed_peer(Operation::send, Allocator::pool, 1);
}

CASE(device_killed_sender_of_mapped_memory, .types = rdm) {
    check_killed_peer(Operation::send, Allocator::vmm_pieces, 1);
}

CASE(device_killed_receiver, .types = rdm) {
    check_killed_peer(Operation::send, Allocator::vmm_pieces, 0);
}

CASE(device_killed_target_of_a_read, .types = rdm) {
    check_killed_peer(Operation::read, Allocator::classic, 0);
}

// Polling ends no copy here, and the sleepers have no time limit of their own.
CASE(device_copies_wake_sleepers) {
    fid_cntr* ends = nullptr;
    DeviceNode n({.caps = device_caps, .wait = FI_WAIT_FD, .prepare = [&](Node& node) {
                      ends = node.counter(FI_SEND | FI_RECV, {.wait_obj = FI_WAIT_UNSPEC});
                  }});
    n.collect = false;
    enum Sleep { in_sread, in_counter_wait, on_descriptor };
    uint64_t count = 0;
    for (const Sleep how : {in_sread, in_counter_wait, on_descriptor}) {
        for (const size_t size : {size_t{100}, mib}) {
            note("%zu bytes, way %d", size, how);
            const Buffer buffer(n, size, initiator() ? size : 0);
            slow_copies(5000);
            Op op;
            initiator() ? n.send(&op, buffer) : n.recv(&op, buffer);
            ++count;
            if (how == in_counter_wait)
                OK(fi_cntr_wait(ends, count, -1));
            fi_cq_tagged_entry entry{};
            ssize_t result = 0;
            while ((result = how == in_sread ? fi_cq_sread(n.cq, &entry, 1, nullptr, -1)
                                             : fi_cq_read(n.cq, &entry, 1)) == -FI_EAGAIN)
                n.sleep_on(&n.cq->fid);
            RETURNS(result, 1);
            buffer.verify(size);
        }
    }
}

CASE(device_copies_end_under_automatic_progress, .types = rdm) {
    const DeviceNode n({.caps = device_caps, .threading = FI_THREAD_SAFE, .hints = [](fi_info& hints) {
                            hints.domain_attr->progress = FI_PROGRESS_AUTO;
                        }});
    const Window window(n, large_size);
    slow_copies(3000);
    if (initiator())
        n.write_and_read_back(window, window.peer, 1);
    meet_idle();
    window.verify(1);
}

// Each write is shorter than the last and would end sooner, and so would the read and the send behind them.
CASE(device_slow_copies_keep_their_order) {
    const DeviceNode n({.caps = device_caps, .order = FI_ORDER_WAW | FI_ORDER_RAW | FI_ORDER_SAW});
    const std::vector<size_t> sizes{large_size, mib, 100 * kib, 5000, 40, 8};
    const Window window(n, large_size);
    Batch writes(n, sizes, Batch::patterns);
    const Buffer seen(n, large_size);
    const auto verify_layers = [&](Span all) {
        for (size_t i = 0; i < sizes.size(); ++i) {
            const size_t start = i + 1 < sizes.size() ? sizes[i + 1] : 0;
            all.part(start, sizes[i] - start).verify(i, start);
        }
    };
    slow_copies(3000);
    if (!initiator()) {
        n.recv_pattern(8, 1);
        verify_layers(window);
        return meet();
    }
    for (size_t i = 0; i < sizes.size(); ++i)
        n.write(&writes.ops[i], writes.buffers[i], window.peer);
    Op op;
    n.read(&op, seen, window.peer);
    n.send_pattern(8, 1);
    writes.all_succeed();
    success(&op);
    verify_layers(seen);
    meet();
}

} // namespace weft::suite
