// Promises 19 and 20: containers and fork.
#include "fabtests/faults/support.hpp"

#include <cerrno>

#include <linux/seccomp.h>
#include <sys/mount.h>
#include <sys/syscall.h>

namespace weft::suite {
namespace {

const Setup with_rma{.caps = FI_MSG | FI_RMA};

void forbid_copying_between_processes(uint32_t action) {
    filter_calls({SYS_process_vm_readv, SYS_process_vm_writev}, action);
}

// Rank 1 ends, and rank 0 must notice.
void check_death_is_noticed(const Node& n, Callback<> end) {
    Op op;
    if (initiator())
        n.recv(&op, {}, {.addr = n.peer});
    meet();
    if (!initiator())
        end();
    const double start = now();
    failure(&op);
    CHECK(now() - start < notice_seconds);
}

// The fork comes right after a burst of injects, some of which the library may still be holding.
void check_fork(Callback<const Node&> in_child) {
    const Node n({.caps = FI_TAGGED | FI_RMA});
    exercise(n);
    const Buffer buffer(n, 64);
    for (uint64_t round = 0; round < 3; ++round) {
        for (uint64_t i = 0; i < 10; ++i) {
            buffer.fill(round * 10 + i);
            POST(fi_tinject(n.ep, buffer.data, buffer.size, n.peer, 0));
        }
        CHECK_EQ(Child([&] { in_child(n); }).wait(), 0);
        for (uint64_t i = 0; i < 10; ++i)
            n.recv_pattern(buffer.size, round * 10 + i);
        exercise(n);
    }
    CHECK(log_so_far().empty());
}

} // namespace

CASE(promise19_dev_shm_is_full, .types = rdm) {
    enter_private_host();
    if (initiator()) {
        OK(mount("tmpfs", "/dev/shm", "tmpfs", 0, "size=4k"));
        CHECK(!write_file("/dev/shm/filler", std::string(mib, 'x')));
    }
    meet();
    exercise(Node(with_rma));
}

CASE(promise19_no_process_vm_readv, .types = rdm) {
    forbid_copying_between_processes(SECCOMP_RET_ERRNO | EPERM);
    exercise(Node(with_rma));
}

CASE(promise19_process_vm_readv_forbidden_later, .types = rdm) {
    const Node n(with_rma);
    for (const int restricted : {-1, 1, 0}) {
        if (rank() == restricted)
            forbid_copying_between_processes(SECCOMP_RET_ERRNO | EPERM);
        exercise(n);
    }
}

// Some sandboxes kill the caller, so the variable must keep the library from even trying.
CASE(promise19_process_vm_readv_switched_off, .types = rdm) {
    set_variable("FI_SHM_DISABLE_CMA", "1");
    forbid_copying_between_processes(SECCOMP_RET_KILL_PROCESS);
    exercise(Node(with_rma));
}

CASE(promise19_no_io_uring) {
    set_variable("FI_TCP_IO_URING", "1");
    if (initiator())
        filter_calls({SYS_io_uring_setup, SYS_io_uring_enter, SYS_io_uring_register}, SECCOMP_RET_ERRNO | EPERM);
    exercise(Node(with_rma));
}

// Both ranks are process 1, and neither can see the other.
CASE(promise19_separate_pid_namespaces, .types = rdm) {
    enter_own_pid_namespace();
    const Node n({.caps = FI_MSG | FI_RMA | FI_DIRECTED_RECV});
    CHECK(n.names[0] != n.names[1]);
    exercise(n);
    check_death_is_noticed(n, [] { expect_death(), _exit(0); });
}

CASE(promise19_separate_networks, .types = rdm) {
    enter_private_host();
    set_variable("FI_SHM_SOCKET_DIR", "/tmp");
    enter_two_hosts();
    exercise(Node(with_rma));
    meet();
    CHECK(directory("/tmp").empty());
}

CASE(promise20_child_exits) {
    check_fork([](const Node&) { std::exit(0); });
}

CASE(promise20_child_opens_its_own_endpoints, .types = rdm) {
    check_fork([](const Node& parent) {
        Node n({.caps = FI_TAGGED, .stage = Stage::enabled});
        CHECK(n.name() != parent.names[rank()]);
        n.peer = n.insert(parent.names[rank()]);
        const Buffer buffer(n, 8, 1);
        for (int i = 0; i < 10; ++i)
            POST(fi_tinject(n.ep, buffer.data, buffer.size, n.peer, 99));
        n.send_pattern(8, 1, {.tag = 99, .flags = FI_DELIVERY_COMPLETE});
    });
}

CASE(promise20_inherited_endpoint_says_why_it_fails, .types = any_type) {
    const Node n;
    n.round_trip();
    const Buffer buffer(n, 8);
    Op op;
    Child child([&] {
        RETURNS(n.try_recv(&op, buffer), -FI_EOPBADSTATE);
        RETURNS(fi_inject(n.ep, buffer.data, 8, n.peer), -FI_EOPBADSTATE);
        fi_cq_err_entry entry{};
        RETURNS(fi_cq_read(n.cq, &entry, 1), -FI_EAVAIL);
        RETURNS(fi_cq_readerr(n.cq, &entry, 0), 1);
        CHECK_EQ(entry.err, FI_EOPBADSTATE);
        RETURNS(fi_cq_read(n.cq, &entry, 1), -FI_EAGAIN);
    });
    CHECK_EQ(child.wait(), 0);
    CHECK(contains(log_so_far(), "before the fork"));
    n.round_trip();
}

// The error that an inherited counter reports would reach the threshold.
CASE(promise20_child_leaves_triggered_work_to_its_parent, .types = rdm) {
    fid_cntr* receives = nullptr;
    Node n({.caps = FI_MSG | FI_TRIGGER, .prepare = [&](Node& node) { receives = node.counter(FI_RECV); }});
    fid_cntr* other = n.counter();
    const Buffer out(n, 8, 1), in(n, 8);
    auto sent = when(receives, 1), arrived = when(receives, 1);
    n.send(&sent, out, {.flags = FI_TRIGGER});
    n.recv(&arrived, in, {.flags = FI_TRIGGER});
    Child child([&] {
        CHECK_EQ(fi_cntr_readerr(receives), 1);
        OK(fi_close(&other->fid));
    });
    CHECK_EQ(child.wait(), 0);
    OK(fi_cntr_add(receives, 1));
    success(&sent);
    received(&arrived, in, 1);
}

// A queue's descriptor can't watch both the parent's endpoints and the child's.
CASE(promise20_inherited_wait_descriptor_says_why_it_fails, .types = rdm, .ranks = 1) {
    Node n({.stage = Stage::domain});
    fid_cq *taken = n.queue({.wait_obj = FI_WAIT_FD}), *untaken = n.queue({.wait_obj = FI_WAIT_FD});
    int descriptor = -1;
    OK(fi_control(&taken->fid, FI_GETWAIT, &descriptor));
    Child child([&] {
        RETURNS(fi_control(&untaken->fid, FI_GETWAIT, &descriptor), -FI_EOPBADSTATE);
        Fid<fid_av> av;
        Fid<fid_ep> ep;
        fi_av_attr attr{};
        OK(fi_av_open(n.domain, &attr, av.out(), nullptr));
        OK(fi_endpoint(n.domain, n.info, ep.out(), nullptr));
        OK(fi_ep_bind(ep, &av->fid, 0));
        const int bound = fi_ep_bind(ep, &taken->fid, FI_TRANSMIT | FI_RECV);
        RETURNS(bound != 0 ? bound : fi_enable(ep), -FI_EOPBADSTATE);
    });
    CHECK_EQ(child.wait(), 0);
    CHECK(contains(log_so_far(), "before the fork"));
}

CASE(promise20_child_has_automatic_progress_in_an_inherited_domain, .types = rdm, .ranks = 1) {
    Node n({.stage = Stage::enabled, .hints = [](fi_info& hints) { hints.domain_attr->progress = FI_PROGRESS_AUTO; }});
    Child child([&] {
        Node sender({.stage = Stage::enabled});
        Fid<fid_cq> unread;
        Fid<fid_ep> ep;
        fi_cq_attr attr{};
        OK(fi_cq_open(n.domain, &attr, unread.out(), nullptr));
        OK(fi_endpoint(n.domain, n.info, ep.out(), nullptr));
        OK(fi_ep_bind(ep, &n.av->fid, 0));
        OK(fi_ep_bind(ep, &unread->fid, FI_TRANSMIT | FI_RECV));
        OK(fi_enable(ep));
        n.collect = false;
        sender.peer = sender.insert(name_of(&ep->fid));
        sender.send_pattern(8, 1, {.flags = FI_DELIVERY_COMPLETE});
    });
    CHECK_EQ(child.wait(), 0);
}

CASE(promise20_death_is_noticed_while_a_child_lingers, .types = rdm) {
    const Node n({.caps = FI_MSG | FI_DIRECTED_RECV});
    exercise(n);
    const Child lingerer([] { pause(); });
    exercise(n);
    check_death_is_noticed(n, [] { die(); });
    // The child must not keep the dead parent's address alive either.
    const Buffer buffer(n, 8, 1);
    Op op;
    n.send(&op, buffer, {.flags = FI_DELIVERY_COMPLETE});
    failure(&op);
}

CASE(promise20_close_is_noticed_while_a_child_lingers, .types = rdm) {
    Node n({.caps = FI_TAGGED});
    n.round_trip();
    const Child lingerer([] { pause(); });
    const Buffer buffer(n, 8, 1);
    Op op;
    if (initiator())
        n.send(&op, buffer, {.flags = FI_MATCH_COMPLETE});
    meet();
    initiator() ? void(failure(&op)) : n.close();
    meet();
}

// Rank 1 sets the option, before or after it has taken its name, and either rank makes the link.
CASE(endpoint_may_forbid_shared_memory, .types = rdm) {
    require_shared_memory();
    const auto permit = [](const Node& n, bool permitted) {
        return fi_setopt(&n.ep->fid, FI_OPT_ENDPOINT, FI_OPT_SHARED_MEMORY_PERMITTED, &permitted, sizeof permitted);
    };
    if (job().provider == "shm")
        return RETURNS(permit(Node({.stage = Stage::bound}), false), -FI_EOPNOTSUPP);
    for (int variant = 0; variant < 8; ++variant) {
        const bool named_first = variant & 1, permitted_again = variant & 2, rank_0_dials = variant & 4;
        note("variant %d", variant);
        const Node n({.prepare = [&](Node& node) {
            if (named_first)
                CHECK(!node.name().empty());
            OK(permit(node, initiator()));
            if (permitted_again)
                OK(permit(node, true));
        }});
        RETURNS(permit(n, false), -FI_EOPBADSTATE);
        const size_t before = Usage().shared_mappings;
        meet_idle();
        initiator() == rank_0_dials ? n.send_pattern(8, 1) : void(n.recv_pattern(8, 1));
        exercise(n);
        CHECK_EQ(Usage().shared_mappings > before, permitted_again);
    }
}

} // namespace weft::suite
