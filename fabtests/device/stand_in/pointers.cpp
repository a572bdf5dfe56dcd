// What the driver says about an address.
#include "driver.hpp"

#include <cstring>

using namespace stand_in;

namespace {

// With no allocation, the result is zero.
void describe(Memory& memory, const Allocation* found, CUdeviceptr address, CUpointer_attribute attribute,
              void* result) {
    require(result);
    auto give = [&]<class T>(T value) {
        value = found ? value : T{};
        std::memcpy(result, &value, sizeof(T));
    };
    const Allocation none{};
    const Allocation& allocation = found ? *found : none;
    const AddressSpace::Range* reservation = memory.reservation_at(address);
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        return give(reinterpret_cast<uintptr_t>(allocation.context ? allocation.context->handle : nullptr));
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        return give(allocation.on_host() ? unsigned{CU_MEMORYTYPE_HOST} : unsigned{CU_MEMORYTYPE_DEVICE});
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        return give(address);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
        return give(memory.space.contains(address) ? 0 : address);
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
        return give(unsigned{allocation.sync_memops});
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
        return give(allocation.buffer_id);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        return give(unsigned{allocation.kind == Kind::managed});
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        return give(allocation.device);
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
        return give(unsigned{allocation.kind == Kind::device});
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        return give(reservation ? reservation->base() : allocation.base);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        return give(reservation ? reservation->end() - reservation->base() : allocation.size);
    case CU_POINTER_ATTRIBUTE_MAPPED:
        return give(1U);
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
        return give(static_cast<uint64_t>(allocation.physical ? allocation.physical->handle_types : 0));
    case CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE:
        return give(0U);
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
        return give(reinterpret_cast<uintptr_t>(allocation.kind == Kind::pool ? pool_of(allocation.device) : nullptr));
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
        return give(allocation.size);
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
        return give(allocation.base);
    default:
        throw Error{CUDA_ERROR_INVALID_VALUE};
    }
}

} // namespace

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr address) {
    return enter(Needs::init, [&](Call& call) {
        describe(call.memory(), &required(call.memory().find(address)), address, attribute, value);
    });
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** values, CUdeviceptr address) {
    return enter(Needs::init, [&](Call& call) {
        require(count && attributes && values);
        const Allocation* found = call.memory().find(address);
        for (unsigned i = 0; i < count; ++i)
            describe(call.memory(), found, address, attributes[i], values[i]);
    });
}

CUresult cuPointerSetAttribute(const void* value, CUpointer_attribute attribute, CUdeviceptr address) {
    return enter(Needs::init, [&](Call& call) {
        require(value && attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS);
        Allocation& allocation = required(call.memory().find(address));
        require(allocation.kind != Kind::vmm, CUDA_ERROR_NOT_SUPPORTED);
        allocation.sync_memops = *static_cast<const unsigned*>(value);
    });
}

CUresult cuMemGetAddressRange_v2(CUdeviceptr* base, size_t* size, CUdeviceptr address) {
    return enter(Needs::context, [&](Call& call) {
        const Allocation* found = call.memory().find(address);
        require(found, CUDA_ERROR_NOT_FOUND);
        if (base)
            *base = found->base;
        if (size)
            *size = found->size;
    });
}

// The devices report no support for dmabuf.
CUresult cuMemGetHandleForAddressRange(void*, CUdeviceptr, size_t, int, unsigned long long) {
    return enter(Needs::context, [](Call&) { return CUDA_ERROR_NOT_SUPPORTED; });
}
