#include "prov/util/gpu/import_cache.hpp"

#include "prov/util/os/thread.hpp"

namespace weft {
namespace {

bool same(const Allocation& a, const Allocation& b) noexcept {
    return a.id == b.id && a.base == b.base && a.size == b.size;
}

bool overlap(const Allocation& a, const Allocation& b) noexcept {
    return a.base - b.base < b.size || b.base - a.base < a.size;
}

} // namespace

ImportCache::~ImportCache() {
    if (!sweeper_)
        return;
    if (sweeper_->fork_guard.inherited()) {
        static_cast<void>(sweeper_.release());
        return;
    }
    {
        const std::scoped_lock lock(mutex_);
        sweeper_->stopping = true;
    }
    sweeper_->changed.notify_one();
    sweeper_->thread.join();
}

void ImportCache::drop(std::list<Entry>::iterator entry, std::list<Entry>& dropped) noexcept {
    bytes_ -= entry->key.allocation.size;
    dropped.splice(dropped.end(), entries_, entry);
}

std::optional<ImportCache::Mapping> ImportCache::find(const Key& key) noexcept {
    std::list<Entry> dropped;
    const std::scoped_lock lock(mutex_);
    for (auto next = entries_.begin(); next != entries_.end();) {
        const auto entry = next++;
        if (entry->key.peer != key.peer || !overlap(entry->key.allocation, key.allocation))
            continue;
        if (!same(entry->key.allocation, key.allocation)) {
            drop(entry, dropped);
        } else if (entry->key.location == key.location) {
            if (entry->mapping) {
                entry->expiry = Clock::now() + max_idle;
                entries_.splice(entries_.end(), entries_, entry);
            }
            return entry->mapping;
        }
    }
    return {};
}

void ImportCache::add(const Key& key, Mapping mapping) {
    std::list<Entry> dropped;
    const std::scoped_lock lock(mutex_);
    if (!sweeper_) {
        auto sweeper = std::make_unique<Sweeper>();
        sweeper->thread = start_thread("weft-gpu", [this, &own = *sweeper] { sweep(own); });
        sweeper_ = std::move(sweeper);
    }
    entries_.push_back({key, std::move(mapping), Clock::now() + max_idle});
    bytes_ += key.allocation.size;
    while (entries_.size() > max_count || (bytes_ > max_bytes && entries_.size() > 1))
        drop(entries_.begin(), dropped);
    sweeper_->changed.notify_one();
}

void ImportCache::sweep(Sweeper& sweeper) noexcept {
    std::unique_lock lock(mutex_);
    while (!sweeper.stopping) {
        if (entries_.empty()) {
            sweeper.changed.wait(lock);
        } else if (const Time expiry = entries_.front().expiry; Clock::now() < expiry) {
            sweeper.changed.wait_until(lock, expiry);
        } else {
            std::list<Entry> dropped;
            drop(entries_.begin(), dropped);
            lock.unlock();
            dropped.clear();
            lock.lock();
        }
    }
}

} // namespace weft
