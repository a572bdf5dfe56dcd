// Every copy into or out of a program's buffer or region goes through copy_in() or copy_out(), so that another kind
// of memory needs a new case in these two alone. So far every region is host memory.
#pragma once

#include "prov/util/base/bytes.hpp"

namespace weft {

struct Region;

// In place of the region of memory that is not known to lie in one.
inline constexpr const Region* host_memory = nullptr;

// How to copy host memory, unless the caller knows a better way.
struct PlainCopy {
    [[gnu::always_inline]] void operator()(void* to, const void* from, size_t size) const noexcept {
        copy_bytes(to, from, size);
    }
};

// For at most tiny_size bytes.
struct TinyCopy {
    [[gnu::always_inline]] void operator()(void* to, const void* from, size_t size) const noexcept {
        copy_tiny(to, from, size);
    }
};

// `to` is the program's memory.
template <class HostCopy = PlainCopy>
[[gnu::always_inline]] inline void copy_in(void* to, const Region* /*region*/, Bytes from,
                                           HostCopy host_copy = {}) noexcept {
    host_copy(static_cast<std::byte*>(to), from.data(), from.size());
}

// `from` is the program's memory.
template <class HostCopy = PlainCopy>
[[gnu::always_inline]] inline void copy_out(std::byte* to, const void* from, const Region* /*region*/, size_t size,
                                            HostCopy host_copy = {}) noexcept {
    host_copy(to, static_cast<const std::byte*>(from), size);
}

} // namespace weft
