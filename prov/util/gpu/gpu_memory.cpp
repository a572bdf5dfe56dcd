#include "prov/util/gpu/gpu_memory.hpp"

#include "prov/util/base/error.hpp"
#include "prov/util/gpu/copy_override.hpp"
#include "prov/util/gpu/cuda_driver.hpp"
#include "src/log.hpp"
#include "src/settings.hpp"
#include "src/text.hpp"

namespace weft {
namespace {

std::unique_ptr<GpuDriver> open_driver() {
    const std::string wanted = settings::hmem.get();
    const text::NameList names(wanted);
    require(!names.negated() && names.any_of([](std::string_view name) { return text::same(name, "cuda"); }),
            FI_ENODATA, "the variable FI_HMEM doesn't name cuda");
    return std::make_unique<CudaDriver>();
}

} // namespace

std::string GpuMemory::obstacle() {
    try {
        open_driver();
        return {};
    } catch (const Error& error) {
        return error.what();
    }
}

GpuMemory::GpuMemory(const fi_provider* provider) : provider_(provider) {
    driver_ = drivers_.emplace_back(open_driver()).get();
}

Location GpuMemory::locate(const void* address) {
    try {
        const Location location = driver().locate(address);
        if (location != Location::host)
            pool_.prepare(driver(), location);
        return location;
    } catch (const Error& error) {
        notice(provider_, FI_LOG_MR, "can't use a buffer that may be on a GPU: %s", error.what());
        throw;
    }
}

void GpuMemory::override_copies(const fi_hmem_override_ops& ops) {
    const std::scoped_lock lock(mutex_);
    driver_ = drivers_.emplace_back(std::make_unique<CopyOverride>(*drivers_.front(), ops)).get();
}

void GpuMemory::note_not_shared(const char* reason) noexcept {
    try {
        const std::scoped_lock lock(mutex_);
        if (reasons_.contains(reason))
            return;
        reasons_.emplace(reason);
    } catch (const std::bad_alloc&) {
        return;
    }
    notice(provider_, FI_LOG_EP_DATA, "GPU memory is staged through the host, even between local peers: %s", reason);
}

} // namespace weft
