// Virtual memory management. Each physical allocation is a memfd of its own, with a trailer for importers.
#include "driver.hpp"

#include <sys/stat.h>

using namespace stand_in;

namespace {

constexpr size_t granularity = 2 << 20;

struct Trailer {
    static constexpr uint64_t expected = 0x6d6d762d74666577;

    uint64_t magic;
    int64_t device;
};

int device_at(Call& call, const CUmemLocation& location) {
    require(location.type == CU_MEM_LOCATION_TYPE_DEVICE);
    call.driver.check_device(location.id);
    return location.id;
}

int device_for(Call& call, const CUmemAllocationProp* properties) {
    require(required(properties).type == CU_MEM_ALLOCATION_TYPE_PINNED);
    return device_at(call, properties->location);
}

CUmemGenericAllocationHandle retain(Call& call, const std::shared_ptr<Physical>& physical) {
    Memory::Handle& entry = call.memory().handles[physical->handle];
    entry.physical = physical;
    ++entry.references;
    return physical->handle;
}

CUmemGenericAllocationHandle make_handle(Call& call, CUmemAllocationHandleType types, std::shared_ptr<Storage> bytes) {
    return retain(call, std::make_shared<Physical>(Physical{call.driver.new_handle(), types, std::move(bytes)}));
}

Memory::Handle& entry_of(Call& call, CUmemGenericAllocationHandle handle) {
    auto found = call.memory().handles.find(handle);
    require(found != call.memory().handles.end());
    return found->second;
}

Allocation& mapping_at(Call& call, CUdeviceptr address) {
    Allocation& mapping = required(call.memory().find(address));
    require(mapping.kind == Kind::vmm);
    return mapping;
}

// The range must consist of whole mappings.
std::vector<Allocation*> mappings_of(Call& call, CUdeviceptr address, size_t size) {
    require(size > 0);
    std::vector<Allocation*> mappings;
    for (CUdeviceptr next = address; next != address + size; next = mappings.back()->end()) {
        mappings.push_back(&mapping_at(call, next));
        require(mappings.back()->base == next && mappings.back()->end() <= address + size);
    }
    return mappings;
}

} // namespace

CUresult cuMemGetAllocationGranularity(size_t* result, const CUmemAllocationProp* properties, int option) {
    return enter(Needs::init, [&](Call& call) {
        device_for(call, properties);
        require(option == CU_MEM_ALLOC_GRANULARITY_MINIMUM || option == CU_MEM_ALLOC_GRANULARITY_RECOMMENDED);
        required(result) = granularity;
    });
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t size, const CUmemAllocationProp* properties,
                     unsigned long long flags) {
    return enter(Needs::init, [&](Call& call) {
        int device = device_for(call, properties);
        require(handle && size && size % granularity == 0 && flags == 0);
        require(!(properties->requestedHandleTypes & ~CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR),
                CUDA_ERROR_NOT_SUPPORTED);
        auto file = std::make_shared<Fd>(make_memfd(size));
        Trailer trailer{Trailer::expected, device};
        require(pwrite(file->get(), &trailer, sizeof trailer, size) == sizeof trailer, CUDA_ERROR_OUT_OF_MEMORY);
        *handle = make_handle(call, properties->requestedHandleTypes,
                              std::make_shared<Storage>(call.memory().ledger, file, Extent{0, size, device}));
    });
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
    return enter(Needs::init, [&](Call& call) {
        if (--entry_of(call, handle).references == 0)
            call.memory().handles.erase(handle);
    });
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle* handle, void* address) {
    return enter(Needs::init, [&](Call& call) {
        require(handle);
        *handle = retain(call, mapping_at(call, reinterpret_cast<CUdeviceptr>(address)).physical);
    });
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp* properties, CUmemGenericAllocationHandle handle) {
    return enter(Needs::init, [&](Call& call) {
        const Physical& physical = *entry_of(call, handle).physical;
        required(properties) = {CU_MEM_ALLOCATION_TYPE_PINNED,
                                physical.handle_types,
                                {CU_MEM_LOCATION_TYPE_DEVICE, physical.storage->extent.device}};
    });
}

CUresult cuMemExportToShareableHandle(void* shared, CUmemGenericAllocationHandle handle, CUmemAllocationHandleType type,
                                      unsigned long long flags) {
    return enter(Needs::init, [&](Call& call) {
        const Physical& physical = *entry_of(call, handle).physical;
        Storage& storage = *physical.storage;
        // What was imported can't be exported again.
        require(shared && flags == 0 && type != CU_MEM_HANDLE_TYPE_NONE && type == physical.handle_types &&
                storage.charge);
        storage.charge->allow_imports();
        std::string path = "/proc/self/fd/" + std::to_string(storage.charge->fd());
        *static_cast<int*>(shared) = open_extent(path.c_str(), storage.extent).release();
    });
}

// `shared` is the descriptor itself, and not its address. The caller still owns it.
CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle* handle, void* shared,
                                        CUmemAllocationHandleType type) {
    return enter(Needs::init, [&](Call& call) {
        require(handle && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
        int fd = static_cast<int>(reinterpret_cast<intptr_t>(shared));
        struct stat status;
        require(fstat(fd, &status) == 0 && status.st_size % granularity == sizeof(Trailer));
        size_t size = status.st_size - sizeof(Trailer);
        Trailer trailer;
        require(pread(fd, &trailer, sizeof trailer, size) == sizeof trailer && trailer.magic == Trailer::expected);
        Extent extent{0, size, static_cast<int>(trailer.device)};
        call.driver.check_device(extent.device);
        *handle = make_handle(call, type, std::make_shared<Storage>(fd, extent));
    });
}

CUresult cuMemAddressReserve(CUdeviceptr* address, size_t size, size_t alignment, CUdeviceptr wanted,
                             unsigned long long flags) {
    return enter(Needs::init, [&](Call& call) {
        require(address && size && size % granularity == 0 && (alignment & (alignment - 1)) == 0 && flags == 0);
        auto range =
            std::make_unique<AddressSpace::Range>(call.memory().space, size, std::max(alignment, granularity), wanted);
        CUdeviceptr base = range->base();
        call.memory().reservations[base] = std::move(range);
        *address = base;
    });
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size) {
    return enter(Needs::init, [&](Call& call) {
        const AddressSpace::Range& range = required(call.memory().reservation_at(address));
        require(range.base() == address && range.end() == address + size && !call.memory().overlaps(address, size));
        call.memory().reservations.erase(address);
    });
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags) {
    return enter(Needs::init, [&](Call& call) {
        auto physical = entry_of(call, handle).physical;
        const Extent& extent = physical->storage->extent;
        require(offset == 0 && size == extent.size, CUDA_ERROR_NOT_SUPPORTED);
        require(flags == 0 && address % granularity == 0 && !call.memory().overlaps(address, size) &&
                address + size <= required(call.memory().reservation_at(address)).end());
        call.memory().add({Kind::vmm, address, size, extent.device, nullptr, physical->storage}).physical = physical;
    });
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size) {
    return enter(Needs::init, [&](Call& call) {
        auto mappings = mappings_of(call, address, size);
        call.driver.scheduler.check_unused(address, size, "cuMemUnmap: a queued copy uses the mapping");
        for (const Allocation* mapping : mappings)
            call.memory().allocations.erase(CUdeviceptr{mapping->base});
    });
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc* access, size_t count) {
    return enter(Needs::init, [&](Call& call) {
        require(access && count);
        for (Allocation* mapping : mappings_of(call, address, size))
            for (size_t i = 0; i < count; ++i) {
                int device = device_at(call, access[i].location);
                require(call.driver.can_map(device, mapping->device), CUDA_ERROR_INVALID_DEVICE);
                mapping->access[device] = access[i].flags;
            }
    });
}

CUresult cuMemGetAccess(unsigned long long* flags, const CUmemLocation* location, CUdeviceptr address) {
    return enter(Needs::init, [&](Call& call) {
        required(flags) = mapping_at(call, address).access[device_at(call, required(location))];
    });
}
