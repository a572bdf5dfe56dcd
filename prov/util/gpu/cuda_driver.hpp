// CUDA as a GpuDriver. A Location stands for one of the program's contexts, in which Weft has a stream of its own.
// Each call leaves the calling thread's current context as it was.
#pragma once

#include "prov/util/gpu/cuda_library.hpp"
#include "prov/util/gpu/gpu_driver.hpp"

#include <mutex>
#include <vector>

namespace weft {

class CudaDriver final : public GpuDriver {
public:
    // Throws unless there is a device.
    CudaDriver() { cuda::start(); }

    Location locate(const void* address) override;
    int device_of(Location location) override { return context_at(location).ordinal; }
    void on_registered(Location location, const void* address) noexcept override;
    std::shared_ptr<std::byte> pin(Location location, MutableBytes memory) override;
    void start_copy(Location location, Direction direction, void* to, const void* from, size_t size) override;
    void await_copies(Location location) override;
    Allocation allocation_at(Location location, const void* address) override;
    IpcExport export_allocation(const Allocation& allocation) override;
    std::shared_ptr<std::byte> import(Location location, const IpcExport& exported, size_t size) override;

private:
    struct Context {
        // As the driver gives it for an address. Virtual-memory and pool allocations have none, and use their
        // device's primary context.
        cuda::Context owner;
        int ordinal;
        cuda::Context handle;
        cuda::Stream stream;
        // These release the primary context, and before that destroy the stream.
        std::shared_ptr<void> retained;
        std::shared_ptr<void> owned_stream;
    };

    Location find_or_add(cuda::Context owner, int ordinal);
    const Context& context_at(Location location) noexcept;

    std::mutex mutex_;
    // Location n is at index n - 1.
    std::vector<std::unique_ptr<Context>> contexts_;
};

} // namespace weft
