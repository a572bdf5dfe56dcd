// Contexts, and each thread's stack of them.
#include "driver.hpp"

using namespace stand_in;

namespace {

// It has no destructor, because exit handlers run after those of thread-local objects.
thread_local struct {
    Context* entries[64];
    size_t depth;

    Context* top() const { return depth ? entries[depth - 1] : nullptr; }
} stack;

void push(Driver& driver, Context& context) {
    if (stack.depth == std::size(stack.entries))
        misuse("a thread keeps pushing contexts that it does not pop");
    stack.entries[stack.depth++] = &context;
    ++driver.stacked_contexts;
}

void pop(Driver& driver) {
    --stack.depth;
    --driver.stacked_contexts;
}

Context& make_context(Driver& driver, int device, bool primary) {
    auto handle = reinterpret_cast<CUcontext>(driver.new_handle());
    auto stream = std::make_shared<Stream>(Stream{nullptr, true});
    Context& context = driver.contexts[handle] = {handle, device, primary, 0, 0, stream};
    stream->context = &context;
    return context;
}

Context& primary_context(Driver& driver, int device) {
    driver.check_device(device);
    for (auto& [handle, context] : driver.contexts)
        if (context.primary && context.device == device)
            return context;
    return make_context(driver, device, true);
}

Context& live_context(Driver& driver, CUcontext handle) {
    auto found = driver.contexts.find(handle);
    require(found != driver.contexts.end() && found->second.references, CUDA_ERROR_INVALID_CONTEXT);
    return found->second;
}

// The last reference takes the context's memory, streams and events with it.
void release(Call& call, Context& context) {
    if (context.references == 1)
        call.driver.scheduler.wait_for_device(context.device, call.lock);
    require(context.references > 0, CUDA_ERROR_INVALID_CONTEXT);
    if (--context.references)
        return;
    std::erase_if(call.memory().allocations, [&](const auto& entry) { return entry.second.context == &context; });
    std::erase_if(call.driver.streams, [&](const auto& entry) { return entry.second->context == &context; });
    std::erase_if(call.driver.events, [&](const auto& entry) { return entry.second.context == &context; });
}

} // namespace

Context& stand_in::current_context() {
    require(stack.top(), CUDA_ERROR_INVALID_CONTEXT);
    require(stack.top()->references, CUDA_ERROR_CONTEXT_IS_DESTROYED);
    return *stack.top();
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
    return enter(Needs::init, [&](Call& call) {
        Context& primary = primary_context(call.driver, device);
        required(context) = primary.handle;
        ++primary.references;
    });
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) {
    return enter(Needs::init, [&](Call& call) { release(call, primary_context(call.driver, device)); });
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
    return enter(Needs::init, [&](Call& call) {
        Context& primary = primary_context(call.driver, device);
        required(flags) = primary.flags;
        required(active) = primary.references > 0;
    });
}

CUresult cuCtxCreate_v2(CUcontext* context, unsigned flags, CUdevice device) {
    return enter(Needs::init, [&](Call& call) {
        call.driver.check_device(device);
        Context& made = make_context(call.driver, device, false);
        required(context) = made.handle;
        made.flags = flags;
        made.references = 1;
        push(call.driver, made);
    });
}

CUresult cuCtxDestroy_v2(CUcontext context) {
    return enter(Needs::init, [&](Call& call) {
        Context& destroyed = live_context(call.driver, context);
        require(!destroyed.primary, CUDA_ERROR_INVALID_CONTEXT);
        release(call, destroyed);
        if (stack.top() == &destroyed)
            pop(call.driver);
    });
}

CUresult cuCtxGetCurrent(CUcontext* context) {
    return enter(Needs::init, [&](Call&) { required(context) = stack.top() ? stack.top()->handle : nullptr; });
}

CUresult cuCtxSetCurrent(CUcontext context) {
    return enter(Needs::init, [&](Call& call) {
        Context* next = context ? &live_context(call.driver, context) : nullptr;
        if (stack.top())
            pop(call.driver);
        if (next)
            push(call.driver, *next);
    });
}

CUresult cuCtxPushCurrent_v2(CUcontext context) {
    return enter(Needs::init, [&](Call& call) {
        require(context);
        push(call.driver, live_context(call.driver, context));
    });
}

CUresult cuCtxPopCurrent_v2(CUcontext* context) {
    return enter(Needs::init, [&](Call& call) {
        require(stack.top(), CUDA_ERROR_INVALID_CONTEXT);
        if (context)
            *context = stack.top()->handle;
        pop(call.driver);
    });
}

CUresult cuCtxGetDevice(CUdevice* device) {
    return enter(Needs::context, [&](Call&) { required(device) = current_context().device; });
}

CUresult cuCtxGetFlags(unsigned* flags) {
    return enter(Needs::context, [&](Call&) { required(flags) = current_context().flags; });
}

CUresult cuCtxSetFlags(unsigned flags) {
    return enter(Needs::context, [&](Call&) { current_context().flags = flags; });
}

CUresult cuCtxSynchronize() {
    return enter(Needs::context,
                 [&](Call& call) { call.driver.scheduler.wait_for_device(current_context().device, call.lock); });
}
