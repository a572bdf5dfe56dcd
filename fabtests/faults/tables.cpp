// Promise 2: every ops table of every object is in read-only memory, and has no empty slot.
#include "fabtests/faults/support.hpp"

#include <algorithm>
#include <csignal>

#include <sys/resource.h>
#include <sys/wait.h>

#include <rdma/fi_collective.h>

namespace weft::suite {
namespace {

// Each table is its size in bytes, followed by function pointers.
void check_table(const void* table, const char* name) {
    note("%s", name);
    CHECK(table);
    size_t size = 0;
    std::memcpy(&size, table, sizeof size);
    CHECK(size > sizeof size && size % sizeof(void*) == 0);
    const auto start = reinterpret_cast<uintptr_t>(table);
    for (const Mapping& mapping : mappings())
        CHECK(start >= mapping.end || start + size <= mapping.start || !mapping.writable());
    const auto* slots = static_cast<void* const*>(table);
    CHECK(std::find(slots + 1, slots + size / sizeof(void*), nullptr) == slots + size / sizeof(void*));
}

#define TABLE(table) check_table(table, #table)

template <typename T>
void check_object(const T* object, const char* name) {
    check_table(object->fid.ops, name);
    if constexpr (requires { object->ops; })
        check_table(object->ops, name);
}

void check_endpoint(const fid_ep* ep, const char* name) {
    check_object(ep, name);
    for (const void* table :
         std::initializer_list<const void*>{ep->cm, ep->msg, ep->rma, ep->tagged, ep->atomic, ep->collective})
        check_table(table, name);
}

// Objects that the provider does not have are left out.
void check_contexts(Node& n) {
    Fid<fid_ep> alias, srx, scalable, tx, rx;
    Fid<fid_stx> stx;
    if (fi_ep_alias(n.ep, alias.out(), FI_TRANSMIT) == 0)
        check_endpoint(alias, "alias");
    if (fi_srx_context(n.domain, n.info->rx_attr, srx.out(), nullptr) == 0)
        check_endpoint(srx, "shared receive context");
    if (fi_stx_context(n.domain, n.info->tx_attr, stx.out(), nullptr) == 0)
        check_object<fid_stx>(stx, "shared transmit context");
    if (n.info->domain_attr->max_ep_tx_ctx < 2 || !n.av)
        return;
    OK(fi_scalable_ep(n.domain, n.info, scalable.out(), nullptr));
    OK(fi_scalable_ep_bind(scalable, &n.av->fid, 0));
    OK(fi_tx_context(scalable, 0, nullptr, tx.out(), nullptr));
    OK(fi_rx_context(scalable, 0, nullptr, rx.out(), nullptr));
    check_endpoint(scalable, "scalable endpoint");
    check_endpoint(tx, "transmit context");
    check_endpoint(rx, "receive context");
}

void check_sets(const Node& n) {
    fi_wait_attr wait_attr{.wait_obj = FI_WAIT_UNSPEC};
    fi_poll_attr poll_attr{};
    Fid<fid_wait> wait;
    Fid<fid_poll> poll;
    if (fi_wait_open(n.fabric, &wait_attr, wait.out()) == 0)
        check_object<fid_wait>(wait, "wait set");
    if (fi_poll_open(n.domain, &poll_attr, poll.out()) == 0)
        check_object<fid_poll>(poll, "poll set");
    if (!(n.info->caps & FI_COLLECTIVE) || !n.av)
        return;
    fi_av_set_attr set_attr{.count = 2, .start_addr = 0, .end_addr = 1, .stride = 1};
    Fid<fid_av_set> set;
    Fid<fid_mc> group;
    fi_addr_t all = 0;
    OK(fi_av_set(n.av, &set_attr, set.out(), nullptr));
    OK(fi_av_set_addr(set, &all));
    POST(fi_join_collective(n.ep, all, set, 0, group.out(), nullptr));
    CHECK_EQ(next_event(n.eq).type, FI_JOIN_COMPLETE);
    check_object<fid_av_set>(set, "address vector set");
    check_object<fid_mc>(group, "collective group");
    meet();
}

void check_all_tables() {
    for (const fi_threading threading : {FI_THREAD_DOMAIN, FI_THREAD_SAFE}) {
        const auto prepare = [](Node& n) { check_endpoint(n.ep, "endpoint that is not enabled"); };
        Node n({.caps = FI_MSG | (advertised()->caps & FI_COLLECTIVE), .threading = threading, .prepare = prepare});
        fi_eq_attr eq_attr{};
        Fid<fid_eq> eq;
        OK(fi_eq_open(n.fabric, &eq_attr, eq.out(), nullptr));
        const Buffer memory(n, 8);
        check_object<fid_fabric>(n.fabric, "fabric");
        check_object<fid_domain>(n.domain, "domain");
        TABLE(n.domain->mr);
        check_object<fid_eq>(eq, "event queue");
        check_object<fid_cntr>(n.counter(), "counter");
        check_object<fid_mr>(Region(n, memory, local_access).mr, "memory region");
        for (const fi_cq_format format :
             {FI_CQ_FORMAT_CONTEXT, FI_CQ_FORMAT_MSG, FI_CQ_FORMAT_DATA, FI_CQ_FORMAT_TAGGED})
            check_object<fid_cq>(n.queue({.format = format}), "completion queue");
        check_endpoint(n.ep, "endpoint");
        if (n.av)
            check_object<fid_av>(n.av, "address vector");
        if (n.pep) {
            check_object<fid_pep>(n.pep, "passive endpoint");
            TABLE(n.pep->cm);
        }
        if (n.info->nic)
            TABLE(n.info->nic->fid.ops);
        check_contexts(n);
        check_sets(n);
    }
}

} // namespace

CASE(promise02_tables_are_read_only, .types = any_type) {
    check_all_tables();
}

CASE(promise02_tables_of_hooks_are_read_only, .types = any_type) {
    set_variable("FI_HOOK", "perf");
    check_all_tables();
}

CASE(promise02_a_write_faults, .types = any_type, .ranks = 1) {
    const Node n({.stage = Stage::enabled});
    const int status = Child([&] {
                           const rlimit no_core{};
                           setrlimit(RLIMIT_CORE, &no_core);
                           std::signal(SIGSEGV, SIG_DFL); // a sanitizer would report it
                           *static_cast<volatile size_t*>(&n.ep->msg->size) = 0;
                       }).wait();
    CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV);
}

} // namespace weft::suite
