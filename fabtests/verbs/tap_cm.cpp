// The tap's part for librdmacm, and for userfaultfd.
#include "fabtests/verbs/tap.hpp"

#include <cerrno>
#include <cstdarg>
#include <utility>

#include <linux/userfaultfd.h>
#include <rdma/rdma_cma.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

using namespace weft::suite;

namespace {

// The library asks for the next event as soon as it has handled the one that led to the query.
rdma_cm_event timed_out{.event = RDMA_CM_EVENT_ROUTE_ERROR, .status = -ETIMEDOUT};
bool timeout_is_due = false;

} // namespace

#pragma GCC visibility push(default)

int rdma_bind_addr(rdma_cm_id* id, sockaddr* addr) {
    if (faults.ports_taken == 0 || reinterpret_cast<const sockaddr_in*>(addr)->sin_port == 0)
        return next(rdma_bind_addr, __func__)(id, addr);
    --faults.ports_taken;
    errno = EADDRINUSE;
    return -1;
}

int rdma_resolve_route(rdma_cm_id* id, int timeout_ms) {
    ++tap.route_queries;
    if (faults.route_timeouts == 0)
        return next(rdma_resolve_route, __func__)(id, timeout_ms);
    --faults.route_timeouts;
    timed_out.id = id;
    timeout_is_due = true;
    return 0;
}

int rdma_get_cm_event(rdma_event_channel* channel, rdma_cm_event** event) {
    if (!timeout_is_due)
        return next(rdma_get_cm_event, __func__)(channel, event);
    timeout_is_due = false;
    *event = &timed_out;
    return 0;
}

int rdma_ack_cm_event(rdma_cm_event* event) {
    return event == &timed_out ? 0 : next(rdma_ack_cm_event, __func__)(event);
}

int rdma_connect(rdma_cm_id* id, rdma_conn_param* conn_param) {
    const bool is_look_up = id->ps == RDMA_PS_UDP;
    tap.connection_requests += is_look_up ? 0 : 1;
    return (is_look_up ? faults.lose_look_ups : faults.lose_requests) ? 0
                                                                      : next(rdma_connect, __func__)(id, conn_param);
}

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name, cert-dcl50-cpp)
int ioctl(int descriptor, unsigned long request, ...) noexcept {
    va_list rest;
    va_start(rest, request);
    void* argument = va_arg(rest, void*);
    va_end(rest);
    if (faults.no_write_protection && request == UFFDIO_REGISTER) {
        errno = EINVAL;
        return -1;
    }
    return static_cast<int>(syscall(SYS_ioctl, descriptor, request, argument));
}

#pragma GCC visibility pop
