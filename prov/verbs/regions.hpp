// The program's regions on the device. That pins their pages, so it takes the promise of FI_MR_ALLOCATED.
#pragma once

#include "prov/util/state/region_table.hpp"
#include "prov/verbs/device.hpp"
#include "prov/verbs/wire.hpp"

namespace weft::verbs {

class VerbsMr final : public DeviceMr {
public:
    // The device knows the first byte of `memory` as `address`. `access` has IBV_ACCESS_... flags.
    VerbsMr(const Device& device, Owned<ibv_mr> registration, Bytes memory, uint64_t address, unsigned access) noexcept
        : device_(device), registration_(std::move(registration)), memory_(memory), address_(address), access_(access) {
    }

    const Device& device() const noexcept { return device_; }
    const ibv_mr& registration() const noexcept { return *registration_; }
    Bytes memory() const noexcept { return memory_; }
    unsigned access() const noexcept { return access_; }

    // Local work requests need this address too, not only the peer's.
    uint64_t device_address(const void* data) const noexcept {
        return address_ + static_cast<uint64_t>(static_cast<const std::byte*>(data) - memory_.data());
    }

    void describe(Grant& grant) const noexcept {
        grant.address = address_;
        grant.rkey = registration_->rkey;
        grant.access = access_ & (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE);
    }

private:
    const Device& device_;
    Owned<ibv_mr> registration_;
    Bytes memory_;
    uint64_t address_;
    unsigned access_;
};

bool registers_regions(const fi_info& info) noexcept;

// What becomes of a region that RLIMIT_MEMLOCK has no room for.
enum class OverLimit : uint8_t { refuse, copy };

// Null if the engine is to serve every region of this device.
std::unique_ptr<MrBackend> mr_backend_for(std::shared_ptr<Device> device, OverLimit over_limit = OverLimit::refuse);

} // namespace weft::verbs
