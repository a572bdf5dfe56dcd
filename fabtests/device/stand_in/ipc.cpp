// Classic IPC. A handle names the exporter's memfd, which the importer opens through /proc.
#include "driver.hpp"

#include <cstring>
#include <sys/stat.h>

using namespace stand_in;

namespace {

// It has no padding, so that two handles of one allocation are equal.
struct Exported {
    int32_t process, fd;
    Origin origin;
    uint64_t offset, size;
    int64_t device;
};
static_assert(sizeof(Exported) <= sizeof(CUipcMemHandle) && std::has_unique_object_representations_v<Exported>);

// As with the real driver, the mapping of a freed allocation must be closed before its address is opened again.
Allocation* find_mapping(Memory& memory, const Context& context, const Exported& exported) {
    const Origin& wanted = exported.origin;
    for (auto& [base, mapped] : memory.allocations) {
        if (mapped.kind != Kind::ipc || mapped.context != &context || mapped.origin.inode != wanted.inode)
            continue;
        if (mapped.origin.buffer_id == wanted.buffer_id)
            return &mapped;
        require(mapped.origin.base + mapped.size <= wanted.base || wanted.base + exported.size <= mapped.origin.base,
                CUDA_ERROR_ALREADY_MAPPED);
    }
    return nullptr;
}

Allocation& map(Call& call, Context& context, const Exported& exported) {
    Extent extent{exported.offset, exported.size, static_cast<int>(exported.device)};
    std::string path = "/proc/" + std::to_string(exported.process) + "/fd/" + std::to_string(exported.fd);
    // The process's id may have been reused, or be one of another namespace.
    struct stat status;
    require(stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) && status.st_ino == exported.origin.inode,
            CUDA_ERROR_INVALID_HANDLE);
    require(exported.process != getpid(), CUDA_ERROR_INVALID_CONTEXT);
    call.driver.check_device(extent.device);
    require(call.driver.can_map(context.device, extent.device), CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
    auto storage = std::make_shared<Storage>(open_extent(path.c_str(), extent).get(), extent);
    Allocation& mapped = call.memory().add_on_device(Kind::ipc, &context, storage);
    mapped.origin = exported.origin;
    return mapped;
}

} // namespace

CUresult cuIpcGetMemHandle(CUipcMemHandle* handle, CUdeviceptr address) {
    return enter(Needs::context, [&](Call& call) {
        const Allocation& allocation = required(call.memory().find(address));
        require(handle && allocation.kind == Kind::device);
        Ledger::Charge& charge = *allocation.storage->charge;
        charge.allow_imports();
        struct stat status;
        require(fstat(charge.fd(), &status) == 0, CUDA_ERROR_OPERATING_SYSTEM);
        Exported exported{.process = getpid(),
                          .fd = charge.fd(),
                          .origin = {status.st_ino, allocation.buffer_id, allocation.base},
                          .offset = allocation.storage->extent.offset,
                          .size = allocation.size,
                          .device = allocation.device};
        *handle = {};
        std::memcpy(handle, &exported, sizeof exported);
    });
}

CUresult cuIpcOpenMemHandle_v2(CUdeviceptr* address, CUipcMemHandle handle, unsigned flags) {
    return enter(Needs::context, [&](Call& call) {
        require(address && flags == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
        Exported exported;
        std::memcpy(&exported, &handle, sizeof exported);
        Allocation* known = find_mapping(call.memory(), current_context(), exported);
        Allocation& mapped = known ? *known : map(call, current_context(), exported);
        ++mapped.opens;
        *address = mapped.base;
    });
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address) {
    return enter(Needs::context, [&](Call& call) {
        const Allocation& mapped = call.memory().at(address);
        require(mapped.kind == Kind::ipc);
        require(mapped.context == &current_context(), CUDA_ERROR_INVALID_CONTEXT);
        if (mapped.opens == 1) {
            call.driver.scheduler.check_unused(address, mapped.size,
                                               "cuIpcCloseMemHandle: a queued copy uses the mapping");
            call.driver.scheduler.wait_for_kernel(call.lock);
        }
        if (--call.memory().at(address).opens == 0)
            call.memory().allocations.erase(address);
    });
}

// Events can't be shared. One of Open MPI's components doesn't load without the symbol.
CUresult cuIpcGetEventHandle(CUipcEventHandle*, CUevent) {
    return enter(Needs::context, [](Call&) { return CUDA_ERROR_NOT_SUPPORTED; });
}
