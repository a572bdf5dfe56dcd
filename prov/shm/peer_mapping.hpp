// Maps memory that a peer has in a shared mapping. The peer may remap a region's addresses at any time between two
// accesses, so each has a PeerMapping of its own.
#pragma once

#include "prov/util/os/mapping.hpp"

#include <cstdint>
#include <sys/types.h>

namespace weft::shm {

struct AddressRange {
    bool holds(uint64_t address) const noexcept { return address >= start && address < end; }

    uint64_t start = 0;
    uint64_t end = 0;
};

class PeerMapping {
public:
    // It is empty unless one shared mapping holds the bytes, allows the access, and has a file that can be opened.
    PeerMapping(pid_t peer, uint64_t address, size_t size, Mapping::Access access) noexcept;

    explicit operator bool() const noexcept { return data_ != nullptr; }
    std::byte* data() const noexcept { return data_; }
    // Not empty if the address turned out to be in this mapping of the peer's, which is private.
    const AddressRange& private_range() const noexcept { return private_range_; }

private:
    Mapping mapping_;
    std::byte* data_ = nullptr;
    AddressRange private_range_;
};

} // namespace weft::shm
