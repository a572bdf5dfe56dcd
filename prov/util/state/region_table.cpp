#include "prov/util/state/region_table.hpp"

namespace weft {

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
