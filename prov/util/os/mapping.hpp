// Memory that processes share through sealed memfds.
#pragma once

#include "prov/util/os/fd.hpp"

#include <cstddef>
#include <memory>

namespace weft {

// Zeroed memory whose size nobody can change.
Fd make_sealed_memory(const char* name, size_t size);

// Throws unless a peer's descriptor is such memory, of this size. Anything else could raise SIGBUS once mapped.
void check_sealed_memory(const Fd& memory, size_t size);

class Mapping {
public:
    enum class Access { read, read_write };

    Mapping() = default;
    Mapping(const Fd& memory, size_t offset, size_t size, Access access);

    std::byte* data() const noexcept { return data_.get(); }
    size_t size() const noexcept { return data_.get_deleter().size; }
    // Maps more of the same memory, perhaps at another address. Returns false if there is no room.
    bool grow(size_t size) noexcept;
    explicit operator bool() const noexcept { return data_ != nullptr; }

    // Asks for pages not yet touched to come from this thread's NUMA node. Where that is forbidden, it does nothing.
    void prefer_local_node(size_t offset, size_t size) const noexcept;

private:
    struct Unmap {
        size_t size;
        void operator()(std::byte* data) const noexcept;
    };

    std::unique_ptr<std::byte, Unmap> data_;
};

} // namespace weft
