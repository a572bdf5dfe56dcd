// Copies of bulk data from a peer's cells. They beat memcpy by knowing what is, or should be,
// cached.
#pragma once

#include "prov/util/base/bytes.hpp"

namespace weft::shm {

// For data that is in no cache.
void copy_from_memory(std::byte* to, const std::byte* source, size_t size) noexcept;
// Leaves the data in no cache. A release store may follow at once.
void copy_to_memory(std::byte* to, const std::byte* source, size_t size) noexcept;

} // namespace weft::shm
