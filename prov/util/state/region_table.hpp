// The memory that a domain lets peers reach, by key.
#pragma once

#include "prov/util/base/buffers.hpp"
#include "prov/util/state/counter.hpp"

#include <shared_mutex>
#include <unordered_map>

namespace weft {

// A region's registration with an adapter, through which peers' devices can reach it.
struct DeviceMr {
    virtual ~DeviceMr() = default;
};

// A domain has one if its regions are to be registered with a device.
class MrBackend {
public:
    virtual ~MrBackend() = default;
    // Null if the engine has to serve this memory. Throws if that is for a limit which the user can raise.
    virtual std::unique_ptr<DeviceMr> register_memory(Bytes memory, uint64_t access) = 0;
};

struct Region {
    // As integers: MPICH registers all of memory, from the null pointer on.
    Buffers memory;
    // The remote address of the first byte.
    uint64_t base = 0;
    uint64_t access = 0;
    // If set, only endpoints with the same authorization key serve it.
    std::string auth_key;
    Use<Counter> write_counter;
    Use<Counter> read_counter;
    std::unique_ptr<DeviceMr> device_mr;

    // The contiguous memory from a remote address that is inside the region.
    MutableBytes at(uint64_t address) const noexcept {
        uint64_t offset = address - base;
        for (const iovec& piece : memory.pieces()) {
            if (offset < piece.iov_len) {
                const uintptr_t start = reinterpret_cast<uintptr_t>(piece.iov_base) + offset;
                // NOLINTNEXTLINE(performance-no-int-to-ptr)
                return {reinterpret_cast<std::byte*>(start), std::min<size_t>(piece.iov_len - offset, PTRDIFF_MAX)};
            }
            offset -= piece.iov_len;
        }
        return {};
    }

    // No sum is formed, so nothing can wrap.
    bool covers(uint64_t address, uint64_t size) const noexcept {
        return address >= base && address - base <= memory.size() && size <= memory.size() - (address - base);
    }
};

// Engines hold the lock shared for as long as they touch a region's memory, so once remove() has returned the program
// may free it.
class RegionTable {
public:
    std::shared_mutex& mutex() noexcept { return mutex_; }

    // Returns false if the key is taken.
    bool insert(uint64_t key, const Region& region) {
        const std::scoped_lock lock(mutex_);
        return regions_.try_emplace(key, &region).second;
    }

    void remove(uint64_t key) noexcept {
        const std::scoped_lock lock(mutex_);
        regions_.erase(key);
    }

    // Needs the lock.
    const Region* find(uint64_t key) const noexcept {
        const auto found = regions_.find(key);
        return found != regions_.end() ? found->second : nullptr;
    }

private:
    std::shared_mutex mutex_;
    std::unordered_map<uint64_t, const Region*> regions_;
};

} // namespace weft
