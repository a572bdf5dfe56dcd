// The table of all memory that the driver knows.
#pragma once

#include "address_space.hpp"
#include "storage.hpp"

#include <vector>

namespace stand_in {

struct Context;

enum class Kind { device, pool, ipc, vmm, managed, host_allocated, host_registered };

// What cuMemCreate makes. Its handle and its mappings share it.
struct Physical {
    CUmemGenericAllocationHandle handle;
    CUmemAllocationHandleType handle_types;
    std::shared_ptr<Storage> storage;
};

// The allocation behind a mapping by classic IPC.
struct Origin {
    uint64_t inode;
    uint64_t buffer_id;
    CUdeviceptr base;
};

struct Allocation {
    Kind kind;
    CUdeviceptr base;
    size_t size;
    int device;
    Context* context;                 // null for pool and VMM memory
    std::shared_ptr<Storage> storage; // null for registered memory
    std::unique_ptr<AddressSpace::Range> range;
    uint64_t buffer_id = 0;
    bool sync_memops = false;

    Origin origin = {};
    unsigned opens = 0;

    std::shared_ptr<Physical> physical;
    CUmemAccess_flags access[max_devices] = {};

    CUdeviceptr end() const { return base + size; }
    bool on_host() const { return kind == Kind::host_allocated || kind == Kind::host_registered; }
    bool imported() const { return kind == Kind::ipc || (kind == Kind::vmm && !storage->charge); }
};

class Memory {
public:
    explicit Memory(size_t capacity) : ledger(capacity) {}

    std::shared_ptr<Storage> make_storage(size_t size, int device);
    // These give it a new buffer id. The second also gives it a device address.
    Allocation& add(Allocation allocation);
    Allocation& add_on_device(Kind kind, Context* context, std::shared_ptr<Storage> storage);

    Allocation* find(CUdeviceptr address);
    // The allocation must begin at `base`.
    Allocation& at(CUdeviceptr base);
    bool overlaps(CUdeviceptr base, size_t size) const;
    const AddressSpace::Range* reservation_at(CUdeviceptr address) const;

    struct Handle {
        std::shared_ptr<Physical> physical;
        unsigned references = 0;
    };

    AddressSpace space;
    Ledger ledger;
    std::map<CUdeviceptr, Allocation> allocations;
    std::map<CUdeviceptr, std::unique_ptr<AddressSpace::Range>> reservations;
    std::map<CUmemGenericAllocationHandle, Handle> handles;

private:
    // All but VMM allocations share one sparse file, so that they use up no descriptors.
    static constexpr uint64_t file_size = uint64_t{1} << 50;
    std::shared_ptr<Fd> file_ = std::make_shared<Fd>(make_memfd(file_size));
    uint64_t next_offset_ = 0;
    uint64_t last_buffer_id_ = 0;
};

// Each device has one pool.
inline CUmemoryPool pool_of(int device) {
    return reinterpret_cast<CUmemoryPool>(uintptr_t{0x100} + device);
}

} // namespace stand_in
