// Copies into cells and out of them. They beat memcpy by knowing what is, or should be, cached.
#pragma once

#include "prov/util/base/bytes.hpp"

namespace weft::shm {

// For data that is in no cache.
void copy_from_memory(std::byte* to, const std::byte* source, size_t size) noexcept;
// Leaves the data in no cache. A release store may follow at once.
void copy_to_memory(std::byte* to, const std::byte* source, size_t size) noexcept;
// The same to the start of a line. It may write to the end of the last line.
void copy_to_cell(std::byte* to, const std::byte* source, size_t size) noexcept;

} // namespace weft::shm
