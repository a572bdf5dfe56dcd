// All that Weft asks of a GPU's vendor. Any thread may call. A call that fails throws an Error which names the
// vendor's function, and leaves no copy of its own in flight.
#pragma once

#include "prov/util/base/buffers.hpp"
#include "prov/util/os/fd.hpp"

#include <memory>

namespace weft {

// The unit that one process can share with another.
struct Allocation {
    // Its process never uses it again, even for the same address.
    uint64_t id;
    uint64_t base;
    uint64_t size;
};

// What lets another process map an Allocation: a descriptor if it has one, and otherwise the handle.
struct IpcExport {
    using Handle = std::array<std::byte, 64>;

    Handle handle{};
    Fd descriptor;
};

class GpuDriver {
public:
    enum class Direction : uint8_t { to_gpu, to_host, between_gpus };

    GpuDriver() = default;
    GpuDriver(const GpuDriver&) = delete;
    GpuDriver& operator=(const GpuDriver&) = delete;
    virtual ~GpuDriver() = default;

    virtual Location locate(const void* address) = 0;
    virtual int device_of(Location location) = 0;
    // From now on the program's own blocking copies of this allocation have ended when they return, where possible.
    virtual void on_registered(Location location, const void* address) noexcept = 0;
    // Pins host memory for as long as the result lives, which must not outlive the driver.
    virtual std::shared_ptr<std::byte> pin(Location location, MutableBytes memory) = 0;

    // It waits for none of the program's kernels.
    virtual void start_copy(Location location, Direction direction, void* to, const void* from, size_t size) = 0;
    // Waits for the copies that have been started at that location.
    virtual void await_copies(Location location) = 0;

    // These throw too if the memory can't be shared, with the reason.
    virtual Allocation allocation_at(Location location, const void* address) = 0;
    virtual IpcExport export_allocation(const Allocation& allocation) = 0;
    // Maps it for copies at `location`, for as long as the result lives, which must not outlive the driver.
    virtual std::shared_ptr<std::byte> import(Location location, const IpcExport& exported, size_t size) = 0;
};

} // namespace weft
