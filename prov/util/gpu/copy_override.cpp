#include "prov/util/gpu/copy_override.hpp"

#include "prov/util/base/error.hpp"

namespace weft {
namespace {

[[noreturn]] void refuse_to_share() {
    refuse(FI_EOPNOTSUPP, "the program has set its own copy functions");
}

} // namespace

CopyOverride::CopyOverride(GpuDriver& vendor, const fi_hmem_override_ops& ops) : vendor_(vendor) {
    require(ops.size >= sizeof ops && ops.copy_from_hmem_iov && ops.copy_to_hmem_iov, FI_EINVAL,
            "hmem_override_ops needs its size, and both of its functions");
    ops_ = ops;
}

void CopyOverride::start_copy(Location location, Direction direction, void* to, const void* from, size_t size) {
    if (direction == Direction::between_gpus)
        refuse_to_share();
    const auto device = static_cast<uint64_t>(vendor_.device_of(location));
    const bool to_gpu = direction == Direction::to_gpu;
    const iovec piece{to_gpu ? to : const_cast<void*>(from), size};
    const ssize_t copied = to_gpu ? ops_.copy_to_hmem_iov(FI_HMEM_CUDA, device, &piece, 1, 0, from, size)
                                  : ops_.copy_from_hmem_iov(to, size, FI_HMEM_CUDA, device, &piece, 1, 0);
    if (copied != static_cast<ssize_t>(size))
        throw Error(FI_EIO, std::string(to_gpu ? "copy_to_hmem_iov" : "copy_from_hmem_iov") + " has returned " +
                                std::to_string(copied) + " for " + std::to_string(size) + " bytes");
}

Allocation CopyOverride::allocation_at(Location /*location*/, const void* /*address*/) {
    refuse_to_share();
}

IpcExport CopyOverride::export_allocation(const Allocation& /*allocation*/) {
    refuse_to_share();
}

std::shared_ptr<std::byte> CopyOverride::import(Location /*location*/, const IpcExport& /*exported*/, size_t /*size*/) {
    refuse_to_share();
}

} // namespace weft
