// rdma-core, loaded on first use, and owners for its objects. Posting and polling are inline in its headers.
#pragma once

#include "prov/util/os/fd.hpp"

#include <infiniband/verbs.h>
#include <memory>
#include <rdma/rdma_cma.h>

// clang-format off
#define WEFT_IBV_CALLS(X) \
    X(ack_async_event) X(ack_cq_events) X(alloc_pd) X(close_device) X(create_ah) X(create_comp_channel) X(create_cq) X(create_qp) \
    X(create_srq) X(dealloc_pd) X(dereg_mr) X(destroy_ah) X(destroy_comp_channel) X(destroy_cq) X(destroy_qp) \
    X(destroy_srq) X(event_type_str) X(get_async_event) X(get_cq_event) X(query_device) X(query_gid) X(query_port) \
    X(fork_init) X(modify_qp) X(open_device) X(query_qp) X(reg_mr) X(reg_mr_iova) X(wc_status_str)
#define WEFT_CM_CALLS(X) \
    X(accept) X(ack_cm_event) X(bind_addr) X(connect) X(create_event_channel) X(create_id) X(create_qp) \
    X(destroy_event_channel) X(destroy_id) X(destroy_qp) X(disconnect) X(get_cm_event) X(listen) X(migrate_id) \
    X(init_qp_attr) X(reject) X(resolve_addr) X(resolve_route) X(set_option)
// clang-format on

namespace weft::verbs {

// Once load_library() has returned, ibv.create_cq is ibv_create_cq and cm.listen is rdma_listen.
extern struct IbvCalls {
#define WEFT_CALL(name) decltype(&::ibv_##name) name;
    WEFT_IBV_CALLS(WEFT_CALL)
#undef WEFT_CALL
    // Null before rdma-core 28.
    decltype(&::ibv_reg_mr_iova2) reg_mr_iova2;
} ibv;

extern struct CmCalls {
#define WEFT_CALL(name) decltype(&::rdma_##name) name;
    WEFT_CM_CALLS(WEFT_CALL)
#undef WEFT_CALL
} cm;

// Asks only sysfs.
bool host_has_devices() noexcept;
// Throws if the host has no device, or lacks the libraries.
void load_library();

// After a failed call: whether RLIMIT_MEMLOCK may be the cause.
bool lacks_locked_memory() noexcept;
// As throw_errno(), with the limits that RDMA objects count against.
[[noreturn]] void throw_verbs_errno(const char* action);

// Passes on the result of a call that creates an object, or throws.
template <class T>
T* created(T* object, const char* action) {
    if (!object)
        throw_verbs_errno(action);
    return object;
}

// The kernel's objects are shared with a forked child, which must leave them to the parent.
struct Destroy {
    template <class T>
    void operator()(T* object) const noexcept {
        if (!fork_guard.inherited())
            destroy(object);
    }

    static void destroy(ibv_ah* object) noexcept { ibv.destroy_ah(object); }
    static void destroy(ibv_comp_channel* object) noexcept { ibv.destroy_comp_channel(object); }
    static void destroy(ibv_context* object) noexcept { ibv.close_device(object); }
    static void destroy(ibv_cq* object) noexcept { ibv.destroy_cq(object); }
    static void destroy(ibv_mr* object) noexcept { ibv.dereg_mr(object); }
    static void destroy(ibv_pd* object) noexcept { ibv.dealloc_pd(object); }
    static void destroy(ibv_qp* object) noexcept { ibv.destroy_qp(object); }
    static void destroy(ibv_srq* object) noexcept { ibv.destroy_srq(object); }
    static void destroy(rdma_cm_id* object) noexcept;

    ForkGuard fork_guard;
};

template <class T>
using Owned = std::unique_ptr<T, Destroy>;

// A second descriptor for one of rdma-core's, which the Reactor can watch. Both stop blocking.
Fd watchable(int descriptor);

} // namespace weft::verbs
