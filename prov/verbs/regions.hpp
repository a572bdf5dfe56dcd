// The program's regions on the device. That pins their pages, so it takes the promise of FI_MR_ALLOCATED.
#pragma once

#include "prov/util/state/region_table.hpp"
#include "prov/verbs/device.hpp"
#include "prov/verbs/wire.hpp"

namespace weft::verbs {

class VerbsMr final : public DeviceMr {
public:
    VerbsMr(const Device& device, Owned<ibv_mr> region, uint64_t address, unsigned access) noexcept
        : device_(device), region_(std::move(region)), address_(address), access_(access) {}

    const Device& device() const noexcept { return device_; }

    void describe(Grant& grant) const noexcept {
        grant.address = address_;
        grant.rkey = region_->rkey;
        grant.access = access_;
    }

private:
    const Device& device_;
    Owned<ibv_mr> region_;
    uint64_t address_;
    unsigned access_;
};

bool registers_regions(const fi_info& info) noexcept;
// Null if the engine is to serve every region of this device.
std::unique_ptr<MrBackend> mr_backend_for(std::shared_ptr<Device> device);

} // namespace weft::verbs
