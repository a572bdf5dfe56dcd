// The tap's part for libibverbs.
#include "fabtests/verbs/tap.hpp"

#include "fabtests/verbs/profiles.hpp"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <infiniband/verbs.h>

namespace weft::suite {
namespace {

// A completion queue as the profile shows it.
class ShownQueue {
public:
    int poll(ibv_cq* queue, int room, ibv_wc* completions);
    // Before a sleep, since no event would tell of what is held.
    void release_all(ibv_cq* queue);
    void clean(ibv_cq* queue, uint32_t pair);

private:
    static constexpr unsigned longest_delay = 32;

    void fetch(ibv_cq* queue);
    void release();

    std::deque<ibv_wc> ready_;
    std::deque<ibv_wc> late_;
    unsigned polls_waited_ = 0;
};

struct HeldReceive {
    ibv_srq* queue;
    uint64_t id;
    ibv_sge buffer;
};

struct State {
    std::mutex mutex;
    std::map<ibv_mr*, size_t> regions;
    std::map<ibv_cq*, ShownQueue> queues;
    std::map<std::string, size_t, std::less<>> rdma_bytes;
    std::set<ibv_qp*> past_last_receive;
    std::vector<HeldReceive> held_receives;
};

// The library still posts while the process exits, so this is never destroyed.
State& state() {
    static auto* const state = new State;
    return *state;
}

ibv_context_ops real;
ibv_qp* last_rma_pair = nullptr;
bool fork_initialised = false;

bool reshapes_completions() {
    return profile().late_sends || profile().cleans_queue;
}

// A send queue's completions keep their order.
void ShownQueue::fetch(ibv_cq* queue) {
    for (ibv_wc completion{}; real.poll_cq(queue, 1, &completion) == 1;) {
        const bool succeeded = completion.status == IBV_WC_SUCCESS;
        if (!succeeded || (completion.opcode != IBV_WC_SEND && completion.opcode != IBV_WC_RECV))
            release();
        (profile().late_sends && succeeded && completion.opcode == IBV_WC_SEND ? late_ : ready_).push_back(completion);
    }
}

void ShownQueue::release() {
    ready_.insert(ready_.end(), late_.begin(), late_.end());
    late_.clear();
    polls_waited_ = 0;
}

int ShownQueue::poll(ibv_cq* queue, int room, ibv_wc* completions) {
    fetch(queue);
    if (!late_.empty() && ++polls_waited_ == longest_delay)
        release();
    const int count = std::min(room, static_cast<int>(ready_.size()));
    std::copy_n(ready_.begin(), count, completions);
    ready_.erase(ready_.begin(), ready_.begin() + count);
    if (count != 0)
        release();
    return count;
}

void ShownQueue::release_all(ibv_cq* queue) {
    fetch(queue);
    release();
}

void ShownQueue::clean(ibv_cq* queue, uint32_t pair) {
    release_all(queue);
    std::erase_if(ready_, [&](const ibv_wc& completion) { return completion.qp_num == pair; });
}

int post_send(ibv_qp* pair, ibv_send_wr* first, ibv_send_wr** refused) {
    ++tap.posting_calls;
    for (const ibv_send_wr* request = first; request; request = request->next) {
        ++tap.requests;
        const bool send = request->opcode == IBV_WR_SEND || request->opcode == IBV_WR_SEND_WITH_IMM;
        size_t size = 0;
        for (int i = 0; i < request->num_sge; ++i)
            size += request->sg_list[i].length;
        tap.sends += send ? 1 : 0;
        (send ? tap.sent_bytes : tap.rdma_bytes) += size;
        if (!send) {
            const std::scoped_lock lock(state().mutex);
            state().rdma_bytes[pair->context->device->name] += size;
        }
        if ((request->send_flags & IBV_SEND_INLINE) != 0 && size > profile().max_inline)
            limit_broken("so much inline data");
    }
    if (ibv_qp_attr broken{.qp_state = IBV_QPS_ERR}; faults.posts_until_break != 0 && --faults.posts_until_break == 0)
        ibv_modify_qp(pair, &broken, IBV_QP_STATE);
    return real.post_send(pair, first, refused);
}

template <class Queue, int (*ibv_context_ops::*post)(Queue*, ibv_recv_wr*, ibv_recv_wr**)>
int post_receive(Queue* queue, ibv_recv_wr* first, ibv_recv_wr** refused) {
    ++tap.posting_calls;
    for (const ibv_recv_wr* request = first; request; request = request->next)
        ++tap.requests;
    return (real.*post)(queue, first, refused);
}

int post_shared_receive(ibv_srq* queue, ibv_recv_wr* first, ibv_recv_wr** refused) {
    if (faults.receives_left == 0)
        return post_receive<ibv_srq, &ibv_context_ops::post_srq_recv>(queue, first, refused);
    for (const ibv_recv_wr* request = first; request; request = request->next) {
        ibv_recv_wr one{request->wr_id, nullptr, request->sg_list, 1};
        if (faults.receives_left <= 1)
            state().held_receives.push_back({queue, one.wr_id, *one.sg_list});
        else if (const int error = real.post_srq_recv(queue, &one, refused))
            return error;
        faults.receives_left -= faults.receives_left > 1 ? 1 : 0;
    }
    return 0;
}

int poll_queue(ibv_cq* queue, int room, ibv_wc* completions) {
    int count = 0;
    if (reshapes_completions()) {
        const std::scoped_lock lock(state().mutex);
        count = state().queues[queue].poll(queue, room, completions);
    } else {
        count = real.poll_cq(queue, room, completions);
    }
    tap.completions += count > 0 ? static_cast<size_t>(count) : 0;
    return count;
}

int arm_queue(ibv_cq* queue, int solicited_only) {
    const int result = real.req_notify_cq(queue, solicited_only);
    if (reshapes_completions()) {
        const std::scoped_lock lock(state().mutex);
        state().queues[queue].release_all(queue);
    }
    return result;
}

// Posting and polling are inline calls through this table.
void tap_into(ibv_context& context) {
    if (context.ops.post_send == post_send)
        return;
    real = context.ops;
    context.ops.post_send = post_send;
    context.ops.post_recv = post_receive<ibv_qp, &ibv_context_ops::post_recv>;
    context.ops.post_srq_recv = post_shared_receive;
    context.ops.poll_cq = poll_queue;
    context.ops.req_notify_cq = arm_queue;
}

// One of the two registering calls may use the other.
ibv_mr* note(ibv_mr* region, size_t size, unsigned access) {
    const std::scoped_lock lock(state().mutex);
    if (region && state().regions.emplace(region, size).second) {
        ++tap.registrations;
        tap.relaxed_registrations += (access & IBV_ACCESS_RELAXED_ORDERING) != 0 ? 1 : 0;
        tap.registered_bytes += size;
    }
    return region;
}

[[gnu::destructor]] void report() {
    if (std::getenv("WEFT_TAP_REPORT")) // NOLINT(concurrency-mt-unsafe)
        std::fprintf(stderr, "tap: sent_bytes=%zu rdma_bytes=%zu\n", tap.sent_bytes, tap.rdma_bytes);
}

} // namespace

Tap tap;
Faults faults;

void release_receives() {
    faults.receives_left = 0;
    for (HeldReceive& held : std::exchange(state().held_receives, {})) {
        ibv_recv_wr request{held.id, nullptr, &held.buffer, 1};
        if (ibv_recv_wr* refused = nullptr; real.post_srq_recv(held.queue, &request, &refused) != 0)
            limit_broken("so many receives");
    }
}

size_t rdma_bytes_on(std::string_view device) {
    const std::scoped_lock lock(state().mutex);
    const auto found = state().rdma_bytes.find(device);
    return found != state().rdma_bytes.end() ? found->second : 0;
}

} // namespace weft::suite

using namespace weft::suite;

#undef ibv_reg_mr
#pragma GCC visibility push(default)

ibv_fork_status ibv_is_fork_initialized() {
    return faults.no_copy_on_fork ? IBV_FORK_DISABLED : next(ibv_is_fork_initialized, __func__)();
}

int ibv_fork_init() {
    fork_initialised = true;
    return next(ibv_fork_init, __func__)();
}

ibv_context* ibv_open_device(ibv_device* device) {
    ++tap.devices_opened;
    tap.opened_before_fork_init |= !fork_initialised;
    return next(ibv_open_device, __func__)(device);
}

int ibv_query_device(ibv_context* context, ibv_device_attr* device_attr) {
    const int result = next(ibv_query_device, __func__)(context, device_attr);
    device_attr->max_srq_wr = std::min(device_attr->max_srq_wr, profile().max_srq_wr);
    if (profile().max_srq_wr == 0)
        device_attr->max_srq = 0;
    return result;
}

ibv_pd* ibv_alloc_pd(ibv_context* context) {
    tap_into(*context);
    return next(ibv_alloc_pd, __func__)(context);
}

ibv_srq* ibv_create_srq(ibv_pd* pd, ibv_srq_init_attr* srq_init_attr) {
    if (srq_init_attr->attr.max_wr > static_cast<uint32_t>(profile().max_srq_wr))
        limit_broken("such an SRQ");
    return next(ibv_create_srq, __func__)(pd, srq_init_attr);
}

// To ask for too much inline data is the only way to learn the limit.
ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
    uint32_t& size = qp_init_attr->cap.max_inline_data;
    if (size > profile().max_inline && !profile().lowers_inline) {
        errno = EINVAL;
        return nullptr;
    }
    if (faults.most_registered_for_a_ring != 0 && tap.registered_bytes > faults.most_registered_for_a_ring) {
        errno = ENOMEM;
        return nullptr;
    }
    tap.inline_size = size;
    ibv_qp* pair = next(ibv_create_qp, __func__)(pd, qp_init_attr);
    size = std::min(size, profile().max_inline);
    tap.live_queue_pairs += pair ? 1 : 0;
    if (!qp_init_attr->srq)
        last_rma_pair = pair;
    return pair;
}

int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask) {
    const int result = next(ibv_modify_qp, __func__)(qp, attr, attr_mask);
    const auto was_set = [&](int attribute) { return result == 0 && (attr_mask & attribute) != 0; };
    if (was_set(IBV_QP_AV))
        tap.traffic_class = attr->ah_attr.grh.traffic_class;
    if (was_set(IBV_QP_TIMEOUT))
        tap.ack_timeout = attr->timeout;
    if (was_set(IBV_QP_MIN_RNR_TIMER))
        tap.rnr_timer = attr->min_rnr_timer;
    return result;
}

int ibv_query_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask, ibv_qp_init_attr* init_attr) {
    ++tap.queue_pair_queries;
    return next(ibv_query_qp, __func__)(qp, attr, attr_mask, init_attr);
}

int ibv_destroy_qp(ibv_qp* qp) {
    ibv_cq* queue = qp->send_cq;
    const uint32_t number = qp->qp_num;
    if (const std::scoped_lock lock(state().mutex); state().past_last_receive.erase(qp) == 0 && qp->srq)
        ++tap.destroyed_early;
    const int result = next(ibv_destroy_qp, __func__)(qp);
    --tap.live_queue_pairs;
    if (profile().cleans_queue) {
        const std::scoped_lock lock(state().mutex);
        state().queues[queue].clean(queue, number);
    }
    return result;
}

int ibv_destroy_cq(ibv_cq* cq) {
    const std::scoped_lock lock(state().mutex);
    state().queues.erase(cq);
    return next(ibv_destroy_cq, __func__)(cq);
}

ibv_mr* ibv_reg_mr(ibv_pd* pd, void* addr, size_t length, int access) {
    return note(next(ibv_reg_mr, __func__)(pd, addr, length, access), length, access);
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* addr, size_t length, uint64_t iova, unsigned access) {
    return note(next(ibv_reg_mr_iova2, __func__)(pd, addr, length, iova, access), length, access);
}

int ibv_dereg_mr(ibv_mr* mr) {
    if (const std::scoped_lock lock(state().mutex); const auto known = state().regions.extract(mr))
        tap.registered_bytes -= known.mapped();
    return next(ibv_dereg_mr, __func__)(mr);
}

int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
    const int result = next(ibv_get_async_event, __func__)(context, event);
    if (result == 0 && event->event_type == IBV_EVENT_QP_LAST_WQE_REACHED) {
        const std::scoped_lock lock(state().mutex);
        state().past_last_receive.insert(event->element.qp);
    }
    if (result != 0 || faults.events == Faults::Events::real)
        return result;
    next(ibv_ack_async_event, "ibv_ack_async_event")(event);
    ++tap.faked_events;
    *event = {.element = {.qp = last_rma_pair},
              .event_type =
                  faults.events == Faults::Events::device_fatal ? IBV_EVENT_DEVICE_FATAL : IBV_EVENT_QP_ACCESS_ERR};
    return 0;
}

void ibv_ack_async_event(ibv_async_event* event) {
    if (faults.events == Faults::Events::real)
        next(ibv_ack_async_event, __func__)(event);
}

#pragma GCC visibility pop
