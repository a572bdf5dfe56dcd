// Where every data call but the simplest ends up: one function each for transmits and receives, now or on a trigger.
#include "prov/util/api/endpoint.hpp"

#include <rdma/fi_trigger.h>

namespace weft {

Counter& Endpoint::trigger_of(void* context, uint64_t& threshold) const {
    const auto& trigger = required(static_cast<fi_triggered_context*>(context), "FI_TRIGGER needs a context");
    require(trigger.event_type == FI_TRIGGER_THRESHOLD, FI_ENOSYS, "only threshold triggers are supported");
    threshold = trigger.trigger.threshold.threshold;
    fid_cntr* counter = trigger.trigger.threshold.cntr;
    return required(counter ? sibling<Cntr>(&counter->fid) : nullptr, "a trigger needs a counter");
}

ssize_t Endpoint::start_transmit(const Request& request) {
    const Engine::Entry entry(*path_.engine);
    if (const int error = path_.address_mask == 0 ? transmit_error() : 0)
        return -error;
    return path_.engine->submit(*path_.tx, request);
}

ssize_t Endpoint::submit(const Request& request) noexcept {
    return guarded(provider(), FI_LOG_EP_DATA, [&] { return original().start_transmit(request); });
}

ssize_t Endpoint::post(const ReceiveRequest& request) noexcept {
    return guarded(provider(), FI_LOG_EP_DATA, [&]() -> ssize_t {
        const std::scoped_lock lock(*path_.mutex);
        path_.rx->match_queues->post(*path_.rx, request);
        original().on_posted();
        if (path_.engine)
            path_.engine->publisher().on_posted();
        return 0;
    });
}

ssize_t Endpoint::transmit(const Request& request) noexcept {
    if ((request.flags & FI_TRIGGER) != 0) [[unlikely]] {
        return guarded(provider(), FI_LOG_EP_DATA, [&]() -> ssize_t {
            uint64_t threshold = 0;
            Counter& counter = trigger_of(request.context, threshold);
            transmit_when(counter, threshold, request.context, request);
            return 0;
        });
    }
    const ssize_t result = submit(request);
    domain().triggers().run();
    return result;
}

ssize_t Endpoint::receive(const ReceiveRequest& request) noexcept {
    if ((request.flags & FI_TRIGGER) != 0) [[unlikely]] {
        return guarded(provider(), FI_LOG_EP_DATA, [&]() -> ssize_t {
            uint64_t threshold = 0;
            Counter& counter = trigger_of(request.context, threshold);
            receive_when(counter, threshold, request.context, request);
            return 0;
        });
    }
    const ssize_t result = post(request);
    domain().triggers().run();
    return result;
}

void Endpoint::transmit_when(Counter& counter, uint64_t threshold, const void* handle, Request request) {
    require((request.flags & FI_INJECT) == 0, FI_EBADFLAGS, "an operation that waits for a trigger can't be injected");
    require(path_.table->contains(request.to.address), FI_EINVAL, "the destination is not in the address vector");
    request.flags |= flag_triggered;
    Endpoint& owner = original();
    const auto action = [&owner, request = std::move(request)](bool run) {
        const ssize_t result = run ? owner.submit(request) : -FI_ECANCELED;
        if (result == 0 || (!run && (request.flags & flag_deferred) != 0))
            return;
        const Failure failure{static_cast<int>(-result), {}};
        owner.path_.tx->report(request.flags, request.context, 0, request.counter.get(), &failure);
    };
    domain().triggers().add(counter, threshold, {&owner, handle, action});
}

void Endpoint::receive_when(Counter& counter, uint64_t threshold, const void* handle, const ReceiveRequest& request) {
    Endpoint& owner = original();
    const auto action = [&owner, request](bool run) {
        const ssize_t result = run ? owner.post(request) : -FI_ECANCELED;
        if (result != 0 && (run || (request.flags & flag_deferred) == 0))
            report_unmatched(*owner.path_.rx, request, {static_cast<int>(-result), {}});
    };
    domain().triggers().add(counter, threshold, {&owner, handle, action});
}

} // namespace weft
