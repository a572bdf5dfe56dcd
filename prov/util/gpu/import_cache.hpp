// The allocations of local peers that a domain has mapped. A mapping keeps its memory from being freed, so a thread
// unmaps those that are idle, whether or not the program is polling.
#pragma once

#include "prov/util/gpu/gpu_driver.hpp"
#include "prov/util/os/clock.hpp"

#include <condition_variable>
#include <list>
#include <optional>
#include <thread>

namespace weft {

class ImportCache {
public:
    static constexpr size_t max_count = 256;
    // One allocation may be larger, if it is the only one.
    static constexpr uint64_t max_bytes = uint64_t{32} << 30;
    static constexpr std::chrono::seconds max_idle{2};

    struct Key {
        // The incarnation of the peer's endpoint.
        uint64_t peer;
        Allocation allocation;
        Location location;
    };

    // Null for an allocation that could not be mapped, which is tried again after max_idle.
    using Mapping = std::shared_ptr<std::byte>;

    ImportCache() = default;
    ImportCache(const ImportCache&) = delete;
    ImportCache& operator=(const ImportCache&) = delete;
    ~ImportCache();

    // Also drops the peer's allocations that this one overlaps, since it must have freed them.
    std::optional<Mapping> find(const Key& key) noexcept;
    void add(const Key& key, Mapping mapping);

private:
    struct Entry {
        Key key;
        Mapping mapping;
        Time expiry;
    };

    // The thread and all that it waits on. A forked child has no such thread, and leaves this alone.
    struct Sweeper {
        std::condition_variable changed;
        bool stopping = false;
        std::thread thread;
        ForkGuard fork_guard;
    };

    // Entries are moved to a list that is destroyed after the lock is given up, because unmapping can be slow.
    void drop(std::list<Entry>::iterator entry, std::list<Entry>& dropped) noexcept;
    void sweep(Sweeper& sweeper) noexcept;

    std::mutex mutex_;
    // By expiry.
    std::list<Entry> entries_;
    uint64_t bytes_ = 0;
    std::unique_ptr<Sweeper> sweeper_;
};

} // namespace weft
