#include "memory.hpp"

namespace stand_in {

std::shared_ptr<Storage> Memory::make_storage(size_t size, int device) {
    require(size > 0);
    require(size <= file_size - next_offset_, CUDA_ERROR_OUT_OF_MEMORY);
    auto storage = std::make_shared<Storage>(ledger, file_, Extent{next_offset_, size, device});
    next_offset_ += round_up(size, getpagesize());
    return storage;
}

Allocation& Memory::add(Allocation allocation) {
    allocation.buffer_id = ++last_buffer_id_;
    CUdeviceptr base = allocation.base;
    auto [entry, added] = allocations.emplace(base, std::move(allocation));
    if (!added)
        misuse("host memory was unmapped while it was registered");
    return entry->second;
}

Allocation& Memory::add_on_device(Kind kind, Context* context, std::shared_ptr<Storage> storage) {
    constexpr size_t alignment = 512;
    Extent extent = storage->extent;
    auto range = std::make_unique<AddressSpace::Range>(space, extent.size, alignment);
    CUdeviceptr base = range->base();
    return add({kind, base, extent.size, extent.device, context, std::move(storage), std::move(range)});
}

Allocation* Memory::find(CUdeviceptr address) {
    auto next = allocations.upper_bound(address);
    return next != allocations.begin() && address < (--next)->second.end() ? &next->second : nullptr;
}

Allocation& Memory::at(CUdeviceptr base) {
    auto found = allocations.find(base);
    require(found != allocations.end());
    return found->second;
}

bool Memory::overlaps(CUdeviceptr base, size_t size) const {
    auto next = allocations.lower_bound(base + size);
    return next != allocations.begin() && base < std::prev(next)->second.end();
}

const AddressSpace::Range* Memory::reservation_at(CUdeviceptr address) const {
    auto next = reservations.upper_bound(address);
    return next != reservations.begin() && address < (--next)->second->end() ? next->second.get() : nullptr;
}

} // namespace stand_in
