// The registrations of the program's buffers. One is used again only if the Monitor vouches for its pages, and
// otherwise lasts for one transfer.
#pragma once

#include "prov/util/base/bytes.hpp"
#include "prov/util/base/list.hpp"
#include "prov/verbs/monitor.hpp"

#include <map>
#include <optional>
#include <rdma/providers/fi_prov.h>

struct ibv_mr;

namespace weft::verbs {

// A protection domain, as the cache sees it.
class Registrar {
public:
    // Null, with errno set, if it fails.
    virtual ibv_mr* register_pages(const Range& range, unsigned access) noexcept = 0;
    virtual void deregister(ibv_mr* region) noexcept = 0;

protected:
    ~Registrar() = default;
};

// A mapping can have only one monitor, so the devices of a process share one cache. Any thread may call it.
class RegistrationCache {
    struct Entry;

public:
    struct Limits {
        size_t count;
        size_t bytes;
    };

    // Keeps a buffer registered. It may be empty.
    class Pin {
    public:
        Pin() = default;
        explicit operator bool() const noexcept { return entry_ != nullptr; }
        ibv_mr* region() const noexcept { return entry_->region; }

    private:
        friend class RegistrationCache;

        struct Release {
            void operator()(Entry* entry) const noexcept { entry->cache->release(*entry); }
        };

        explicit Pin(Entry& entry) noexcept : entry_(&entry) {}

        std::unique_ptr<Entry, Release> entry_;
    };

    // `provider` is for the log.
    RegistrationCache(const fi_provider* provider, Limits limits) noexcept : provider_(provider), limits_(limits) {}

    // Empty, with errno set, if the buffer can't be registered even with all idle entries evicted.
    Pin pin(Registrar& registrar, Bytes buffer, unsigned access) noexcept;
    // Calls `attempt` to make something that locks about `size` bytes, for the caller to keep, evicting as pin() does.
    template <class Attempt>
    auto evicting(size_t size, Attempt attempt) noexcept {
        const auto held = lock();
        return register_or_evict(size, attempt);
    }

    // Lets go of pages that the program has unmapped.
    void sweep() noexcept;
    // Every Pin of the registrar must be gone.
    void forget(const Registrar& registrar) noexcept;

private:
    struct Key {
        const Registrar* registrar;
        unsigned access;
        uintptr_t start;

        auto operator<=>(const Key&) const = default;
    };

    // While it is cached and has no users, it is on `idle_`.
    struct Entry : ListNode<> {
        RegistrationCache* cache;
        Registrar* registrar;
        unsigned access;
        Range range;
        ibv_mr* region = nullptr;
        size_t users = 1;
        bool cached = false;

        Key key() const noexcept { return {registrar, access, range.start}; }
    };

    Entry* find(const Key& key, const Range& range) noexcept;
    Entry* make(Registrar& registrar, const Range& range, unsigned access, bool keep);

    template <class Attempt>
    auto register_or_evict(size_t size, Attempt attempt) noexcept {
        auto made = attempt();
        while (!made && evict(size))
            made = attempt();
        return made;
    }

    // After a failed registration. Returns whether another try may do better.
    bool evict(size_t size) noexcept;
    bool is_monitored() noexcept;
    void drop_changed() noexcept;
    template <class Predicate>
    void drop_if(Predicate stale) noexcept;
    void drop(Entry& entry) noexcept;
    void release(Entry& entry) noexcept;
    static void destroy(Entry& entry) noexcept;
    std::unique_lock<std::mutex> lock() noexcept;

    const fi_provider* provider_;
    Limits limits_;
    ForkGuard fork_guard_;
    std::mutex mutex_;
    bool monitor_tried_ = false;
    std::optional<Monitor> monitor_;
    std::map<Key, Entry*> entries_;
    size_t cached_bytes_ = 0;
    // Least recently used first.
    List<Entry> idle_;
};

Range pages_of(Bytes buffer) noexcept;

} // namespace weft::verbs
