// Keeps the buffers of one transfer registered: by their region's registration if that will do, or else by the cache.
#pragma once

#include "prov/verbs/regions.hpp"

namespace weft::verbs {

class PinnedBuffers {
public:
    // `region_mr` is that of the buffers' region, and may be empty. Returns false if they can't be registered.
    bool pin(Device& device, const Buffers& buffers, unsigned access, Use<DeviceMr> region_mr) noexcept;

    bool uses_region() const noexcept { return static_cast<bool>(region_mr_); }

    // How work requests name `size` bytes at `data`, which lie in the piece with this index.
    ibv_sge local(size_t piece, const void* data, size_t size) const noexcept {
        return {device_address(data), static_cast<uint32_t>(size), registration(piece).lkey};
    }
    fi_rma_iov remote(size_t piece, const void* data, size_t size) const noexcept {
        return {device_address(data), size, registration(piece).rkey};
    }

private:
    const VerbsMr* region_mr() const noexcept { return static_cast<const VerbsMr*>(region_mr_.get()); }

    const ibv_mr& registration(size_t piece) const noexcept {
        return region_mr_ ? region_mr()->registration() : *pins_[piece].region();
    }

    uint64_t device_address(const void* data) const noexcept {
        return region_mr_ ? region_mr()->device_address(data) : reinterpret_cast<uintptr_t>(data);
    }

    Use<DeviceMr> region_mr_;
    // Otherwise, one for each piece that isn't empty.
    std::array<RegistrationCache::Pin, limits::iov_limit> pins_;
};

} // namespace weft::verbs
