// How a link copies bulk data out of its peer's cells, where memcpy can't know enough.
#pragma once

#include "prov/util/base/bytes.hpp"

namespace weft::shm {

// For data that is in no cache.
void copy_from_memory(std::byte* to, Bytes from) noexcept;
// Leaves the data in no cache. A release store may follow at once.
void copy_to_memory(std::byte* to, Bytes from) noexcept;

} // namespace weft::shm
