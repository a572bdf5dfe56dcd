#include "prov/util/state/region_table.hpp"

namespace weft {

bool RegionTable::insert(uint64_t key, const Region& region) {
    const std::scoped_lock lock(mutex_);
    if (!regions_.try_emplace(key, &region).second)
        return false;
    for (Mirror& mirror : mirrors_)
        show(mirror, key, region);
    return true;
}

void RegionTable::remove(uint64_t key) noexcept {
    const std::scoped_lock lock(mutex_);
    regions_.erase(key);
    for (Mirror& mirror : mirrors_)
        mirror.on_removed(key);
    if (fork_guard_.inherited())
        return;
    const std::scoped_lock borrowers_lock(borrowers_mutex_);
    for (Borrower& borrower : borrowers_)
        if (!borrower.give_back(key))
            List<Borrower, Borrower>::remove(borrower);
}

bool RegionTable::add_borrower(Borrower& borrower) noexcept {
    if (fork_guard_.inherited())
        return false;
    const std::scoped_lock lock(borrowers_mutex_);
    borrowers_.include(borrower);
    return true;
}

void RegionTable::remove_borrower(Borrower& borrower) noexcept {
    if (fork_guard_.inherited())
        return;
    const std::scoped_lock lock(borrowers_mutex_);
    List<Borrower, Borrower>::exclude(borrower);
}

void RegionTable::show(Mirror& mirror, uint64_t key, const Region& region) const noexcept {
    if (const uint64_t access = region.access & mirrored_access_; access != 0 && !region.memory.on_gpu())
        mirror.on_added(key, region, access);
}

void RegionTable::add_mirror(Mirror& mirror) noexcept {
    const std::scoped_lock lock(mutex_);
    mirrors_.push_back(mirror);
    for (const auto& [key, region] : regions_)
        show(mirror, key, *region);
}

void RegionTable::remove_mirror(Mirror& mirror) noexcept {
    const std::scoped_lock lock(mutex_);
    List<Mirror, Mirror>::remove(mirror);
    for (const auto& [key, region] : regions_)
        mirror.on_removed(key);
}

void RegionTable::stop_mirroring(uint64_t access) noexcept {
    const std::scoped_lock lock(mutex_);
    if ((std::exchange(mirrored_access_, mirrored_access_ & ~access) & access) == 0)
        return;
    for (Mirror& mirror : mirrors_) {
        for (const auto& [key, region] : regions_) {
            mirror.on_removed(key);
            show(mirror, key, *region);
        }
    }
}

void RegionTable::add_descriptor(const Region& region) {
    const std::scoped_lock lock(descriptors_mutex_);
    descriptors_.insert(&region);
}

bool RegionTable::try_remove_descriptor(const Region& region) noexcept {
    const std::scoped_lock lock(descriptors_mutex_);
    if (region.device_mr && region.device_mr->in_use())
        return false;
    descriptors_.erase(&region);
    return true;
}

const Region* RegionTable::find_holder(const void* descriptor, const Buffers& buffers) const noexcept {
    if (!descriptors_.contains(descriptor))
        return nullptr;
    const auto* region = static_cast<const Region*>(descriptor);
    return region->memory.holds(buffers) ? region : nullptr;
}

const Region* RegionTable::resolve(const void* descriptor, const Buffers& buffers) noexcept {
    const std::scoped_lock lock(descriptors_mutex_);
    return find_holder(descriptor, buffers);
}

Use<DeviceMr> RegionTable::use_device_mr(const Buffers& buffers) noexcept {
    if (!buffers.region())
        return {};
    const std::scoped_lock lock(descriptors_mutex_);
    const Region* region = find_holder(buffers.region(), buffers);
    return Use<DeviceMr>(region ? region->device_mr.get() : nullptr);
}

} // namespace weft
