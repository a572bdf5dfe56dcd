#include "prov/verbs/cache.hpp"

#include "src/log.hpp"

#include <unistd.h>

namespace weft::verbs {

Range pages_of(Bytes buffer) noexcept {
    const auto mask = static_cast<uintptr_t>(getpagesize()) - 1;
    const auto start = reinterpret_cast<uintptr_t>(buffer.data());
    return {start & ~mask, (start + buffer.size() + mask) & ~mask};
}

// A forked child only ever closes what it inherited, and the lock may have been held at the fork.
std::unique_lock<std::mutex> RegistrationCache::lock() noexcept {
    return fork_guard_.inherited() ? std::unique_lock<std::mutex>() : std::unique_lock(mutex_);
}

bool RegistrationCache::is_monitored() noexcept {
    if (limits_.count != 0 && !std::exchange(monitor_tried_, true)) {
        try {
            monitor_.emplace();
        } catch (const std::exception& error) {
            notice(provider_, FI_LOG_MR, "each large message will be registered anew: %s", error.what());
        }
    }
    return monitor_.has_value();
}

RegistrationCache::Pin RegistrationCache::pin(Registrar& registrar, Bytes buffer, unsigned access) noexcept try {
    const Range range = pages_of(buffer);
    const auto held = lock();
    const bool trusted = is_monitored() && monitor_->is_current();
    drop_changed();
    Entry* entry = trusted ? find({&registrar, access, range.start}, range) : nullptr;
    if (!entry)
        entry = make(registrar, range, access, trusted && range.size() <= limits_.bytes);
    else if (entry->users++ == 0)
        List<Entry>::remove(*entry);
    return entry ? Pin(*entry) : Pin();
} catch (const std::bad_alloc&) {
    errno = ENOMEM;
    return {};
}

RegistrationCache::Entry* RegistrationCache::find(const Key& key, const Range& range) noexcept {
    auto after = entries_.upper_bound(key);
    if (after == entries_.begin())
        return nullptr;
    Entry& entry = *(--after)->second;
    return entry.registrar == key.registrar && entry.access == key.access && entry.range.covers(range) ? &entry
                                                                                                       : nullptr;
}

RegistrationCache::Entry* RegistrationCache::make(Registrar& registrar, const Range& range, unsigned access,
                                                  bool keep) {
    auto entry = std::make_unique<Entry>(Entry{{}, this, &registrar, access, range});
    if (const auto shorter = entries_.find(entry->key()); keep && shorter != entries_.end())
        drop(*shorter->second);
    // The watch comes first, so that no change falls between the two.
    if (keep && monitor_->watch(range)) {
        entries_.emplace(entry->key(), entry.get());
        entry->cached = true;
        cached_bytes_ += range.size();
    }
    while (!idle_.empty() && (entries_.size() > limits_.count || cached_bytes_ > limits_.bytes))
        drop(idle_.front());
    entry->region = register_or_evict(range.size(), [&] { return registrar.register_pages(range, access); });
    if (entry->cached && (!entry->region || entries_.size() > limits_.count || cached_bytes_ > limits_.bytes))
        drop(*entry);
    return entry->region ? entry.release() : nullptr;
}

bool RegistrationCache::evict(size_t size) noexcept {
    // These are RLIMIT_MEMLOCK or the adapter's tables, and a cgroup's limit.
    if ((errno != ENOMEM && errno != EAGAIN) || idle_.empty())
        return false;
    for (size_t freed = 0; freed < size && !idle_.empty();) {
        freed += idle_.front().range.size();
        drop(idle_.front());
    }
    return true;
}

void RegistrationCache::sweep() noexcept {
    const auto held = lock();
    if (monitor_ && monitor_->has_changes())
        drop_changed();
}

void RegistrationCache::forget(const Registrar& registrar) noexcept {
    const auto held = lock();
    drop_if([&](const Entry& entry) { return entry.registrar == &registrar; });
}

void RegistrationCache::drop_changed() noexcept {
    if (!monitor_)
        return;
    for (const Range& changed : monitor_->changes())
        drop_if([&](const Entry& entry) { return entry.range.overlaps(changed); });
}

template <class Predicate>
void RegistrationCache::drop_if(Predicate stale) noexcept {
    for (auto next = entries_.begin(); next != entries_.end();)
        if (Entry& entry = *(next++)->second; stale(entry))
            drop(entry);
}

// An entry that is in use lasts until its users have finished.
void RegistrationCache::drop(Entry& entry) noexcept {
    entries_.erase(entry.key());
    entry.cached = false;
    cached_bytes_ -= entry.range.size();
    if (entry.users == 0) {
        List<Entry>::remove(entry);
        destroy(entry);
    }
}

void RegistrationCache::release(Entry& entry) noexcept {
    const auto held = lock();
    if (--entry.users != 0)
        return;
    if (entry.cached)
        idle_.push_back(entry);
    else
        destroy(entry);
}

void RegistrationCache::destroy(Entry& entry) noexcept {
    const std::unique_ptr<Entry> owned(&entry);
    entry.registrar->deregister(entry.region);
}

} // namespace weft::verbs
