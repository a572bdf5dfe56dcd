#include "fabtests/verbs/tap.hpp"

#include <map>

#include <dlfcn.h>
#include <infiniband/verbs.h>

namespace weft::suite {
namespace {

ibv_context_ops real;
std::map<ibv_mr*, size_t> regions;
bool events_are_fatal = false;

template <class Function>
Function* next(Function* /*own*/, const char* name) {
    return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

int post_send(ibv_qp* pair, ibv_send_wr* first, ibv_send_wr** refused) {
    ++tap.posting_calls;
    for (const ibv_send_wr* request = first; request; request = request->next) {
        ++tap.requests;
        const bool send = request->opcode == IBV_WR_SEND || request->opcode == IBV_WR_SEND_WITH_IMM;
        for (int i = 0; i < request->num_sge; ++i)
            (send ? tap.sent_bytes : tap.rdma_bytes) += request->sg_list[i].length;
    }
    return real.post_send(pair, first, refused);
}

template <class Queue, int (*ibv_context_ops::*post)(Queue*, ibv_recv_wr*, ibv_recv_wr**)>
int post_receive(Queue* queue, ibv_recv_wr* first, ibv_recv_wr** refused) {
    ++tap.posting_calls;
    for (const ibv_recv_wr* request = first; request; request = request->next)
        ++tap.requests;
    return (real.*post)(queue, first, refused);
}

int poll_queue(ibv_cq* queue, int room, ibv_wc* completions) {
    const int count = real.poll_cq(queue, room, completions);
    tap.completions += count > 0 ? static_cast<size_t>(count) : 0;
    return count;
}

// Posting and polling are inline calls through this table.
void tap_into(ibv_context& context) {
    if (context.ops.post_send == post_send)
        return;
    real = context.ops;
    context.ops.post_send = post_send;
    context.ops.post_recv = post_receive<ibv_qp, &ibv_context_ops::post_recv>;
    context.ops.post_srq_recv = post_receive<ibv_srq, &ibv_context_ops::post_srq_recv>;
    context.ops.poll_cq = poll_queue;
}

// One of the two registering calls may use the other.
ibv_mr* note(ibv_mr* region, size_t size) {
    if (region && regions.emplace(region, size).second) {
        ++tap.registrations;
        tap.registered_bytes += size;
    }
    return region;
}

} // namespace

Tap tap;

void make_events_fatal() {
    events_are_fatal = true;
}

} // namespace weft::suite

using namespace weft::suite;

#undef ibv_reg_mr
#pragma GCC visibility push(default)

ibv_pd* ibv_alloc_pd(ibv_context* context) {
    tap_into(*context);
    return next(ibv_alloc_pd, __func__)(context);
}

ibv_mr* ibv_reg_mr(ibv_pd* pd, void* addr, size_t length, int access) {
    return note(next(ibv_reg_mr, __func__)(pd, addr, length, access), length);
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* addr, size_t length, uint64_t iova, unsigned access) {
    return note(next(ibv_reg_mr_iova2, __func__)(pd, addr, length, iova, access), length);
}

int ibv_dereg_mr(ibv_mr* mr) {
    if (const auto known = regions.extract(mr))
        tap.registered_bytes -= known.mapped();
    return next(ibv_dereg_mr, __func__)(mr);
}

int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
    const int result = next(ibv_get_async_event, __func__)(context, event);
    if (result == 0 && events_are_fatal) {
        ibv_async_event original = *event;
        next<decltype(ibv_ack_async_event)>(nullptr, "ibv_ack_async_event")(&original);
        *event = {.event_type = IBV_EVENT_DEVICE_FATAL};
    }
    return result;
}

#pragma GCC visibility pop
