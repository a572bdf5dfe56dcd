// A GpuDriver whose copies are the program's own functions, from fi_set_ops. They have ended when they return. They
// can't copy between GPUs, so nothing is shared.
#pragma once

#include "prov/util/gpu/gpu_driver.hpp"

#include <rdma/fi_domain.h>

namespace weft {

class CopyOverride final : public GpuDriver {
public:
    // Throws unless both functions are given.
    CopyOverride(GpuDriver& vendor, const fi_hmem_override_ops& ops);

    Location locate(const void* address) override { return vendor_.locate(address); }
    int device_of(Location location) override { return vendor_.device_of(location); }
    void on_registered(Location location, const void* address) noexcept override {
        vendor_.on_registered(location, address);
    }
    std::shared_ptr<std::byte> pin(Location location, MutableBytes memory) override {
        return vendor_.pin(location, memory);
    }
    void start_copy(Location location, Direction direction, void* to, const void* from, size_t size) override;
    // Another thread may have started a copy just before the override was set.
    void await_copies(Location location) override { vendor_.await_copies(location); }
    Allocation allocation_at(Location location, const void* address) override;
    IpcExport export_allocation(const Allocation& allocation) override;
    std::shared_ptr<std::byte> import(Location location, const IpcExport& exported, size_t size) override;

private:
    GpuDriver& vendor_;
    fi_hmem_override_ops ops_{};
};

} // namespace weft
