// The memory that a domain has registered: by key for peers, and by descriptor for local operations.
#pragma once

#include "prov/util/base/buffers.hpp"
#include "prov/util/base/list.hpp"
#include "prov/util/state/counter.hpp"

#include <shared_mutex>
#include <unordered_map>
#include <unordered_set>

namespace weft {

// A region's registration with a device, through which peers' devices can reach it. It is in use while a local
// operation relies on it too.
struct DeviceMr : Usable {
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
    // Lets peers reach regions of host memory with no engine's help. It is called with the lock held.
    class Mirror : public ListNode<Mirror> {
    public:
        // `access` is the part of the region's that it may allow.
        virtual void on_added(uint64_t key, const Region& region, uint64_t access) noexcept = 0;
        virtual void on_removed(uint64_t key) noexcept = 0;

    protected:
        ~Mirror() = default;
    };

    // Refers to the memory of some regions after its engine has let go of the lock.
    class Borrower : public ListNode<Borrower> {
    public:
        // Any thread may call it. Returns whether it still refers to other regions.
        virtual bool give_back(uint64_t key) noexcept = 0;

    protected:
        ~Borrower() = default;
    };

    std::shared_mutex& mutex() noexcept { return mutex_; }

    // Returns false if the key is in use.
    bool insert(uint64_t key, const Region& region);
    void remove(uint64_t key) noexcept;

    // It is told of the regions that exist already, and at the end that they are all removed.
    void add_mirror(Mirror& mirror) noexcept;
    void remove_mirror(Mirror& mirror) noexcept;
    // Such accesses are counted somewhere in the domain, so from now on they must all pass through an engine.
    void stop_mirroring(uint64_t access) noexcept;

    // Neither may be called with a lock that give_back() takes. The first needs this one's, and fails in a forked
    // child.
    [[nodiscard]] bool add_borrower(Borrower& borrower) noexcept;
    void remove_borrower(Borrower& borrower) noexcept;

    // Needs the lock.
    const Region* find(uint64_t key) const noexcept {
        const auto found = regions_.find(key);
        return found != regions_.end() ? found->second : nullptr;
    }

    // A descriptor is the address of a Region. Only those that have a DeviceMr are listed.
    void add_descriptor(const Region& region);
    // Returns false, having done nothing, while its DeviceMr is in use.
    bool try_remove_descriptor(const Region& region) noexcept;
    // Null unless `descriptor`, which may be junk or stale, is that of a listed region which holds the buffers.
    const Region* resolve(const void* descriptor, const Buffers& buffers) noexcept;
    // Empty if the buffers have no region, or it has been closed since they were posted.
    Use<DeviceMr> use_device_mr(const Buffers& buffers) noexcept;

private:
    void show(Mirror& mirror, uint64_t key, const Region& region) const noexcept;
    // Needs `descriptors_mutex_`.
    const Region* find_holder(const void* descriptor, const Buffers& buffers) const noexcept;

    ResetOnFork<std::shared_mutex> mutex_;
    std::unordered_map<uint64_t, const Region*> regions_;
    List<Mirror, Mirror> mirrors_;
    uint64_t mirrored_access_ = FI_REMOTE_READ | FI_REMOTE_WRITE;
    std::mutex borrowers_mutex_;
    List<Borrower, Borrower> borrowers_;
    ForkGuard fork_guard_;
    // No other lock is taken under it.
    ResetOnFork<std::mutex> descriptors_mutex_;
    std::unordered_set<const void*> descriptors_;
};

} // namespace weft
