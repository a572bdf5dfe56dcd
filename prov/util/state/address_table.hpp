// An address vector's contents. It is thread-safe under every threading model, as control calls must be; engines keep
// their own copies of what they use, for as long as generation() stays the same.
#pragma once

#include "prov/util/os/fd.hpp"
#include "prov/util/state/addressing.hpp"

#include <atomic>
#include <mutex>
#include <queue>
#include <rdma/fabric.h>
#include <vector>

namespace weft {

class AddressTable {
public:
    struct Entry {
        fi_addr_t address = FI_ADDR_NOTAVAIL;
        // What completions report as the source.
        fi_addr_t user_id = FI_ADDR_NOTAVAIL;
        // It changes each time that the name is inserted.
        uint32_t insertion = 0;
    };

    // Where `ids_unset` holds, sources are reported as FI_ADDR_NOTAVAIL until they are given an id.
    AddressTable(size_t max_name_size, bool ids_unset) noexcept : stride_(max_name_size), ids_unset_(ids_unset) {}

    // Takes the lowest free index. A name that is there already keeps its index, and needs one more remove().
    fi_addr_t insert(const Name& name, std::optional<fi_addr_t> user_id = {});
    // These return false or nothing if the address is not in use.
    bool remove(fi_addr_t address);
    bool set_user_id(fi_addr_t address, fi_addr_t user_id);
    Name name_of(fi_addr_t address) const;
    Entry find(const Name& name) const noexcept;
    // The addresses in use, ascending.
    std::vector<fi_addr_t> addresses() const;

    // Without the lock. False proves nothing.
    bool surely_contains(fi_addr_t address) const noexcept {
        return address < dense_size_.load(std::memory_order_relaxed);
    }
    bool contains(fi_addr_t address) const noexcept { return surely_contains(address) || contains_slowly(address); }

    uint64_t generation() const noexcept { return generation_.load(std::memory_order_acquire); }

private:
    struct Slot {
        // The next slot of the same hash chain.
        uint32_t next;
        uint32_t inserts : 24;
        uint32_t name_size : 8;
        uint32_t insertion;
    };

    static constexpr uint32_t none = UINT32_MAX;

    bool contains_slowly(fi_addr_t address) const noexcept;
    bool in_use(fi_addr_t address) const noexcept { return address < slots_.size() && slots_[address].inserts != 0; }
    std::string_view name_at(uint32_t index) const noexcept;
    size_t chain_of(std::string_view name) const noexcept;
    uint32_t index_of(std::string_view name) const noexcept;
    uint32_t add(const Name& name);
    void grow();
    void extend_user_ids(size_t size);
    fi_addr_t default_id(fi_addr_t address) const noexcept { return ids_unset_ ? FI_ADDR_NOTAVAIL : address; }
    void publish() noexcept;

    std::atomic<uint64_t> generation_{1};
    // Every address below this is in use.
    std::atomic<size_t> dense_size_{0};
    mutable ResetOnFork<std::mutex> mutex_;
    size_t stride_;
    bool ids_unset_;
    std::vector<char> names_;
    std::vector<Slot> slots_;
    std::vector<uint32_t> chains_;
    // Only as long as the highest address that was given an id.
    std::vector<fi_addr_t> user_ids_;
    std::priority_queue<uint32_t, std::vector<uint32_t>, std::greater<>> free_;
};

} // namespace weft
