// Pinned host memory.
#include "driver.hpp"

using namespace stand_in;

namespace {

void allocate(Call& call, void** address, size_t size) {
    require(address && size);
    Context& context = current_context();
    auto storage = std::make_shared<Storage>(size);
    call.memory().add({Kind::host_allocated, storage->bytes.address(), size, context.device, &context, storage});
    *address = storage->bytes.data();
}

void release(Call& call, void* address, Kind kind) {
    const Allocation& pinned = call.memory().at(reinterpret_cast<CUdeviceptr>(address));
    require(pinned.kind == kind);
    CUdeviceptr base = pinned.base;
    call.driver.scheduler.check_unused(base, pinned.size, "pinned memory was released while a queued copy uses it");
    call.driver.scheduler.wait_for_kernel(call.lock);
    call.memory().allocations.erase(base);
}

} // namespace

CUresult cuMemHostAlloc(void** address, size_t size, unsigned flags) {
    return enter(Needs::context, [&](Call& call) {
        require(flags < 8);
        allocate(call, address, size);
    });
}

CUresult cuMemAllocHost_v2(void** address, size_t size) {
    return enter(Needs::context, [&](Call& call) { allocate(call, address, size); });
}

CUresult cuMemFreeHost(void* address) {
    return enter(Needs::context, [&](Call& call) {
        if (address)
            release(call, address, Kind::host_allocated);
    });
}

CUresult cuMemHostRegister_v2(void* address, size_t size, unsigned flags) {
    return enter(Needs::context, [&](Call& call) {
        auto base = reinterpret_cast<CUdeviceptr>(address);
        require(base && size && flags < 16 && !call.memory().space.contains(base));
        require(!call.memory().overlaps(base, size), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
        Context& context = current_context();
        call.memory().add({Kind::host_registered, base, size, context.device, &context});
    });
}

CUresult cuMemHostUnregister(void* address) {
    return enter(Needs::context, [&](Call& call) {
        require(call.memory().find(reinterpret_cast<CUdeviceptr>(address)), CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
        release(call, address, Kind::host_registered);
    });
}
