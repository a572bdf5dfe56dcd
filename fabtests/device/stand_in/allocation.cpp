// Allocating and freeing device, managed and pool memory.
#include "driver.hpp"

using namespace stand_in;

CUresult cuMemAlloc_v2(CUdeviceptr* address, size_t size) {
    return enter(Needs::context, [&](Call& call) {
        require(address);
        Context& context = current_context();
        auto storage = call.memory().make_storage(size, context.device);
        *address = call.memory().add_on_device(Kind::device, &context, storage).base;
    });
}

CUresult cuMemAllocManaged(CUdeviceptr* address, size_t size, unsigned flags) {
    return enter(Needs::context, [&](Call& call) {
        require(address && size && (flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST));
        Context& context = current_context();
        auto storage = std::make_shared<Storage>(size);
        Allocation& made =
            call.memory().add({Kind::managed, storage->bytes.address(), size, context.device, &context, storage});
        made.sync_memops = true;
        *address = made.base;
    });
}

CUresult cuMemFree_v2(CUdeviceptr address) {
    return enter(Needs::context, [&](Call& call) {
        if (!address)
            return;
        const Allocation& freed = call.memory().at(address);
        require(freed.kind == Kind::device || freed.kind == Kind::managed || freed.kind == Kind::pool);
        // Freeing pool memory waits for nothing.
        if (freed.kind != Kind::pool)
            call.driver.scheduler.wait_for_device(freed.device, call.lock);
        call.driver.scheduler.check_unused(address, call.memory().at(address).size,
                                           "cuMemFree_v2: a queued copy uses the memory");
        call.memory().allocations.erase(address);
    });
}

CUresult cuMemGetInfo_v2(size_t* available, size_t* total) {
    return enter(Needs::context, [&](Call& call) {
        if (available)
            *available = call.driver.capacity - call.memory().ledger.charged(current_context().device);
        if (total)
            *total = call.driver.capacity;
    });
}

CUresult cuMemAllocAsync(CUdeviceptr* address, size_t size, CUstream stream) {
    return enter(Needs::context, [&](Call& call) {
        require(address);
        auto storage = call.memory().make_storage(size, call.driver.stream(stream)->context->device);
        *address = call.memory().add_on_device(Kind::pool, nullptr, storage).base;
    });
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
    return enter(Needs::context, [&](Call& call) {
        const Allocation& freed = call.memory().at(address);
        require(freed.kind == Kind::pool || freed.kind == Kind::device);
        auto free = [&memory = call.memory(), address] { memory.allocations.erase(address); };
        call.driver.scheduler.enqueue(call.driver.stream(stream), {.at_end = free});
    });
}

CUresult cuMemPoolGetAccess(CUmemAccess_flags* flags, CUmemoryPool pool, CUmemLocation* location) {
    return enter(Needs::init, [&](Call& call) {
        require(pool && required(location).type == CU_MEM_LOCATION_TYPE_DEVICE);
        call.driver.check_device(location->id);
        required(flags) =
            pool == pool_of(location->id) ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE : CU_MEM_ACCESS_FLAGS_PROT_NONE;
    });
}
