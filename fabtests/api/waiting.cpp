// Blocking reads, wait descriptors, event queues, the wait and poll sets of API 1.x, and automatic progress.
#include "fabtests/harness/memory.hpp"

#include <atomic>

namespace weft::suite {
namespace {

// One of the ranks dawdles, so the other blocks: on the first connection, on a message, and in the middle of one.
void check_blocking(Node& n, Callback<fi_cq_tagged_entry&> block) {
    n.collect = false;
    int round = 0;
    for (const size_t size : some_sizes(n.max_size())) {
        note("%zu bytes", size);
        const Buffer buffer(n, size);
        const bool late_receive = job().type != FI_EP_DGRAM && ++round % 2 == 0;
        Op op;
        if (!initiator() && !late_receive)
            n.recv(&op, buffer);
        meet();
        if (initiator() != late_receive)
            sleep_for(0.003);
        if (initiator()) {
            buffer.fill(size);
            n.send(&op, buffer);
        } else if (late_receive) {
            n.recv(&op, buffer);
        }
        fi_cq_tagged_entry entry{};
        block(entry);
        CHECK(entry.op_context == &op);
        buffer.verify(size);
    }
}

void check_sread(fi_wait_obj wait) {
    Node n({.wait = wait});
    fi_cq_tagged_entry none{};
    RETURNS(fi_cq_sread(n.cq, &none, 1, nullptr, 0), -FI_EAGAIN);
    const double start = now();
    RETURNS(fi_cq_sread(n.cq, &none, 1, nullptr, 20), -FI_EAGAIN);
    CHECK(now() - start > 0.018);
    check_blocking(n, [&](fi_cq_tagged_entry& entry) { RETURNS(fi_cq_sread(n.cq, &entry, 1, nullptr, -1), 1); });
}

void write_event(fid_eq* eq, uint64_t data) {
    const fi_eq_entry entry{&eq->fid, eq, data};
    RETURNS(fi_eq_write(eq, FI_NOTIFY, &entry, sizeof entry, 0), sizeof entry);
}

Fid<fid_eq> writable_queue(const Node& n, fi_wait_obj wait) {
    fi_eq_attr attr{.size = 64, .flags = FI_WRITE, .wait_obj = wait};
    Fid<fid_eq> eq;
    optional(fi_eq_open(n.fabric, &attr, eq.out(), nullptr), "a writable event queue with this wait object");
    return eq;
}

void automatic(fi_info& hints) {
    hints.domain_attr->progress = FI_PROGRESS_AUTO;
    hints.domain_attr->control_progress = FI_PROGRESS_AUTO;
}

} // namespace

CASE(wait_sread, .types = any_type) {
    check_sread(FI_WAIT_UNSPEC);
}

CASE(wait_sread_on_descriptor, .types = any_type) {
    check_sread(FI_WAIT_FD);
}

CASE(wait_sread_yielding, .types = any_type) {
    check_sread(FI_WAIT_YIELD);
}

CASE(wait_sreadfrom, .types = connectionless) {
    Node n({.caps = FI_MSG | FI_SOURCE, .wait = FI_WAIT_UNSPEC});
    check_blocking(n, [&](fi_cq_tagged_entry& entry) {
        fi_addr_t source = 99;
        RETURNS(fi_cq_sreadfrom(n.cq, &entry, 1, &source, nullptr, -1), 1);
        CHECK(initiator() || source == n.peer);
    });
}

CASE(wait_sread_finds_an_error) {
    const Node n({.wait = FI_WAIT_UNSPEC});
    const Buffer buffer(n, 8);
    Op op;
    n.recv(&op, buffer);
    OK(fi_cancel(&n.ep->fid, &op));
    fi_cq_tagged_entry entry{};
    RETURNS(fi_cq_sread(n.cq, &entry, 1, nullptr, -1), -FI_EAVAIL);
    failure(&op, FI_ECANCELED);
}

CASE(wait_signal, .types = any_type) {
    const Node n({.wait = FI_WAIT_UNSPEC, .threading = FI_THREAD_SAFE});
    std::atomic<bool> woken = false;
    in_threads(2, [&](int thread) {
        fi_cq_tagged_entry entry{};
        if (thread == 0) {
            RETURNS(fi_cq_sread(n.cq, &entry, 1, nullptr, -1), -FI_EAGAIN);
            woken = true;
        }
        // A signal before the wait has begun need not count.
        for (; !woken; sleep_for(0.003))
            OK(fi_cq_signal(n.cq));
    });
    n.round_trip();
}

CASE(wait_woken_by_another_threads_operation, .types = connectionless, .ranks = 1) {
    const Node n({.wait = FI_WAIT_UNSPEC, .threading = FI_THREAD_SAFE});
    const Buffer out(n, 8, 1), in(n, 8);
    Op ops[2];
    in_threads(2, [&](int thread) {
        fi_cq_tagged_entry entry{};
        for (int i = 0; thread == 0 && i < 2; ++i)
            RETURNS(fi_cq_sread(n.cq, &entry, 1, nullptr, -1), 1);
        if (thread == 0)
            return;
        sleep_for(0.005);
        n.recv(&ops[0], in);
        n.send(&ops[1], out);
    });
    in.verify(1);
}

CASE(wait_on_queue_descriptor, .types = any_type) {
    Node n({.wait = FI_WAIT_FD});
    fi_wait_obj type = FI_WAIT_NONE;
    OK(fi_control(&n.cq->fid, FI_GETWAITOBJ, &type));
    CHECK_EQ(type, FI_WAIT_FD);
    check_blocking(n, [&](fi_cq_tagged_entry& entry) {
        ssize_t count = 0;
        while ((count = fi_cq_read(n.cq, &entry, 1)) == -FI_EAGAIN)
            n.sleep_on(&n.cq->fid);
        RETURNS(count, 1);
    });
}

CASE(wait_refused_while_an_entry_is_queued) {
    const Node n({.wait = FI_WAIT_FD});
    const Buffer buffer(n, 8);
    fid* queue = &n.cq->fid;
    Op op;
    n.recv(&op, buffer);
    OK(fi_cancel(&n.ep->fid, &op));
    fi_cq_tagged_entry entry{};
    for (Waiting waiting("the error entry"); fi_cq_read(n.cq, &entry, 1) != -FI_EAVAIL;)
        waiting.pause();
    RETURNS(fi_trywait(n.fabric, &queue, 1), -FI_EAGAIN);
    failure(&op, FI_ECANCELED);
    UNTIL(fi_trywait(n.fabric, &queue, 1) == 0);
}

CASE(wait_on_counter_descriptor) {
    fid_cntr* counter = nullptr;
    Node n({.prepare = [&](Node& node) { counter = node.counter(FI_SEND | FI_RECV, {.wait_obj = FI_WAIT_FD}); }});
    uint64_t count = 0;
    check_blocking(n, [&](fi_cq_tagged_entry& entry) {
        for (++count; fi_cntr_read(counter) < count;)
            n.sleep_on(&counter->fid);
        RETURNS(TRY(fi_cq_read(n.cq, &entry, 1)), 1);
    });
}

// A target that is asleep on its queue still has to serve the RMA that will never complete there.
CASE(wait_serves_rma_meanwhile) {
    Node n({.caps = FI_MSG | FI_RMA, .wait = FI_WAIT_UNSPEC});
    const Window window(n, std::min(n.max_size(), 2 * mib));
    Op op;
    if (initiator()) {
        sleep_for(0.005);
        n.write_and_read_back(window, window.peer, 1);
        n.send_pattern(0, 0);
    } else {
        n.recv(&op, {});
        fi_cq_tagged_entry entry{};
        RETURNS(fi_cq_sread(n.cq, &entry, 1, nullptr, -1), 1);
    }
    window.verify(1);
}

CASE(wait_set, .types = connectionless) {
    Node n({.stage = Stage::domain, .version = FI_VERSION(1, 18)});
    fi_wait_attr attr{.wait_obj = FI_WAIT_UNSPEC};
    fid_wait* set = nullptr;
    optional(fi_wait_open(n.fabric, &attr, &set), "wait sets");
    n.adopt(&set->fid);
    fid_cq* cq = n.queue({.format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_SET, .wait_set = set});
    OK(fi_endpoint(n.domain, n.info, n.ep.out(), nullptr));
    OK(fi_ep_bind(n.ep, &n.av->fid, 0));
    OK(fi_ep_bind(n.ep, &cq->fid, FI_TRANSMIT | FI_RECV));
    OK(fi_enable(n.ep));
    n.join();
    RETURNS(fi_wait(set, 5), -FI_ETIMEDOUT);
    check_blocking(n, [&](fi_cq_tagged_entry& entry) {
        while (fi_cq_read(cq, &entry, 1) == -FI_EAGAIN)
            OK(fi_wait(set, -1));
    });
}

CASE(wait_poll_set) {
    fid_cntr* counter = nullptr;
    Node n({.version = FI_VERSION(1, 18), .prepare = [&](Node& node) { counter = node.counter(FI_SEND | FI_RECV); }});
    fi_poll_attr attr{};
    Fid<fid_poll> set;
    optional(fi_poll_open(n.domain, &attr, set.out()), "poll sets");
    counter->fid.context = &counter;
    OK(fi_poll_add(set, &n.cq->fid, 0));
    OK(fi_poll_add(set, &counter->fid, 0));
    check_blocking(n, [&](fi_cq_tagged_entry& entry) {
        // fi_poll alone must drive the endpoint. It may name an object that has nothing new.
        bool counted = false;
        for (Waiting waiting("fi_poll"); !entry.op_context || !counted; waiting.pause()) {
            void* contexts[2];
            const int count = fi_poll(set, contexts, 2);
            CHECK(count >= 0 && count <= 2);
            for (int i = 0; i < count; ++i) {
                CHECK(contexts[i] == &n || contexts[i] == &counter);
                counted |= contexts[i] == &counter;
                if (contexts[i] == &n && !entry.op_context)
                    fi_cq_read(n.cq, &entry, 1);
            }
        }
    });
    OK(fi_poll_del(set, &n.cq->fid, 0));
    OK(fi_poll_del(set, &counter->fid, 0));
}

CASE(eq_write_peek_and_read, .types = any_type, .ranks = 1) {
    const Node n({.stage = Stage::domain});
    const Fid<fid_eq> eq = writable_queue(n, FI_WAIT_NONE);
    fi_eq_entry entry{};
    fi_eq_err_entry error{};
    uint32_t event = 0;
    RETURNS(fi_eq_read(eq, &event, &entry, sizeof entry, 0), -FI_EAGAIN);
    for (uint64_t i = 0; i < 64; ++i)
        write_event(eq, i);
    RETURNS(fi_eq_readerr(eq, &error, 0), -FI_EAGAIN);
    for (uint64_t i = 0; i < 128; ++i) {
        RETURNS(fi_eq_read(eq, &event, &entry, sizeof entry, i % 2 ? 0 : FI_PEEK), sizeof entry);
        CHECK(event == FI_NOTIFY && entry.fid == &eq->fid && entry.context == eq && entry.data == i / 2);
    }
    RETURNS(fi_eq_read(eq, &event, &entry, sizeof entry, 0), -FI_EAGAIN);
    write_event(eq, 0); // closing drops it
}

CASE(eq_blocking, .types = any_type, .ranks = 1) {
    const Node n({.stage = Stage::domain, .threading = FI_THREAD_SAFE});
    const Fid<fid_eq> eq = writable_queue(n, FI_WAIT_FD);
    fi_eq_entry entry{};
    uint32_t event = 0;
    const double start = now();
    RETURNS(fi_eq_sread(eq, &event, &entry, sizeof entry, 20, 0), -FI_EAGAIN);
    CHECK(now() - start > 0.018);
    in_threads(2, [&](int thread) {
        for (uint64_t i = 1; thread == 1 && i <= 2; ++i) {
            sleep_for(0.005);
            write_event(eq, i);
        }
        if (thread == 1)
            return;
        RETURNS(fi_eq_sread(eq, &event, &entry, sizeof entry, -1, 0), sizeof entry);
        CHECK_EQ(entry.data, 1);
        while (fi_eq_read(eq, &event, &entry, sizeof entry, 0) == -FI_EAGAIN)
            n.sleep_on(&eq->fid);
        CHECK_EQ(entry.data, 2);
    });
    write_event(eq, 3);
    fid* queue = &eq->fid;
    RETURNS(fi_trywait(n.fabric, &queue, 1), -FI_EAGAIN);
}

// One side posts, and then makes no call until the other has finished.
CASE(progress_automatic_for_messages) {
    const Node n({.hints = [](fi_info& hints) { automatic(hints); }});
    for (const int idle : {1, 0}) {
        for (const size_t size : some_sizes(n.max_size())) {
            note("%zu bytes, rank %d idle", size, idle);
            const Buffer buffer(n, size);
            Op op;
            if (initiator())
                buffer.fill(size);
            initiator() ? n.send(&op, buffer, {.flags = FI_DELIVERY_COMPLETE}) : n.recv(&op, buffer);
            if (rank() == idle)
                meet_idle();
            success(&op);
            if (rank() != idle)
                meet();
            buffer.verify(size);
        }
    }
}

CASE(progress_automatic_for_rma) {
    const Node n({.caps = FI_RMA, .hints = [](fi_info& hints) { automatic(hints); }});
    const Window window(n, std::min(n.max_size(), 2 * mib));
    if (initiator())
        n.write_and_read_back(window, window.peer, 1);
    meet_idle();
    progress(); // orders this thread's reads after the provider's writes
    window.verify(1);
}

} // namespace weft::suite
