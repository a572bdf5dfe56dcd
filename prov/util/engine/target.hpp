// Serves peers' RMA and atomics. Key, access and range are checked for every segment before any byte is touched.
// Its on_...() calls change nothing if they throw std::bad_alloc.
#pragma once

#include "prov/util/engine/match_queues.hpp"
#include "prov/util/state/region_table.hpp"

namespace weft {

class Engine;

class Target {
public:
    Target(Engine& engine, RegionTable& regions) noexcept
        : engine_(engine), regions_(regions), held_(regions.mutex(), std::defer_lock) {}

    void on_write(Channel& channel, const wire::Access& access, Bytes rest);
    void on_read(Channel& channel, const wire::Access& access, Bytes rest);
    void on_atomic(Channel& channel, const wire::Atomic& request, Bytes rest);

    // For the write that is coming in.
    MutableBytes rx_buffer(Channel& channel) noexcept;
    void on_bulk(Channel& channel, Bytes bytes) noexcept;

    // The contiguous memory at an offset into the segments. It is looked up anew each time, and is empty if the region
    // has gone. It stays valid until release().
    MutableBytes memory_at(const wire::RmaIov& iov, uint64_t offset, uint64_t access) noexcept;
    void on_read_served(const wire::Header& header, const wire::RmaIov& iov, size_t size) noexcept;

    // The region with this key, if there is one. It stays valid until release().
    const Region* region(uint64_t key) noexcept { return look_up(key); }
    // Whether accesses to the region are counted, and so must pass through here.
    bool counts(const Region& region) noexcept;

    // Lets regions be closed again. Call it before leaving the engine.
    void release() noexcept {
        if (held_) [[unlikely]]
            held_.unlock();
    }

private:
    const Region* find(uint64_t key) noexcept;
    const Region* look_up(uint64_t key) noexcept;
    int check(const wire::RmaIov& iov, uint64_t access) noexcept;
    bool splits_element(const wire::RmaIov& iov, size_t size, size_t element) noexcept;
    void store(InboundWrite& write, Bytes bytes) noexcept;
    void finish_write(Channel& channel) noexcept;
    void count(const wire::Header& header, const wire::RmaIov& iov, size_t size, bool read) noexcept;
    void report_data(Channel& channel, const wire::Header& header, uint64_t data, size_t size, uint64_t flags) noexcept;
    // Only an access with CQ data takes credit.
    bool has_credit(Channel& channel, const wire::Header& header) noexcept;
    void charge(Channel& channel, const wire::Header& header) noexcept;
    void reject(Channel& channel, int error) noexcept;

    Engine& engine_;
    RegionTable& regions_;
    // Taken at the first access of a poll.
    std::shared_lock<std::shared_mutex> held_;
    // Valid while the lock is held.
    uint64_t last_key_ = 0;
    const Region* last_region_ = nullptr;
};

} // namespace weft
