#include "objects.hpp"

#include <algorithm>
#include <unistd.h>

namespace {

constexpr CUmemLocation first_device{CU_MEM_LOCATION_TYPE_DEVICE, 0};

} // namespace

CUcontext start(int device) {
    CUcontext context;
    OK(cuInit, 0);
    OK(cuDevicePrimaryCtxRetain, &context, device);
    OK(cuCtxPushCurrent_v2, context);
    return context;
}

CUcontext current_context() {
    CUcontext context;
    OK(cuCtxGetCurrent, &context);
    return context;
}

CUstream make_stream(unsigned flags) {
    CUstream stream;
    OK(cuStreamCreate, &stream, flags);
    return stream;
}

CUevent make_event() {
    CUevent event;
    OK(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING);
    return event;
}

CUevent record(CUstream stream) {
    CUevent event = make_event();
    OK(cuEventRecord, event, stream);
    return event;
}

Bytes pattern(size_t size, int seed) {
    Bytes bytes(size);
    uint32_t state = seed * 0x3c6ef372U;
    for (unsigned char& byte : bytes)
        byte = (state += 2654435761U) >> 24;
    return bytes;
}

CUdeviceptr device_memory(size_t size) {
    CUdeviceptr address;
    OK(cuMemAlloc_v2, &address, size);
    return address;
}

CUdeviceptr device_memory(const Bytes& contents) {
    CUdeviceptr address = device_memory(contents.size());
    upload(address, contents);
    return address;
}

CUdeviceptr managed_memory(size_t size) {
    CUdeviceptr address;
    OK(cuMemAllocManaged, &address, size, CU_MEM_ATTACH_GLOBAL);
    return address;
}

CUdeviceptr pool_memory(size_t size) {
    CUdeviceptr address;
    OK(cuMemAllocAsync, &address, size, nullptr);
    OK(cuStreamSynchronize, nullptr);
    return address;
}

void upload(CUdeviceptr to, const Bytes& contents) {
    OK(cuMemcpyHtoD_v2, to, contents.data(), contents.size());
    OK(cuStreamSynchronize, nullptr);
}

Bytes download(CUdeviceptr from, size_t size) {
    Bytes contents(size);
    OK(cuMemcpyDtoH_v2, contents.data(), from, size);
    return contents;
}

Pinned::Pinned(const Bytes& contents) {
    void* memory;
    OK(cuMemHostAlloc, &memory, contents.size(), CU_MEMHOSTALLOC_PORTABLE);
    span::operator=({static_cast<unsigned char*>(memory), contents.size()});
    std::copy(contents.begin(), contents.end(), data());
}

bool Pinned::holds(const Bytes& contents) const {
    return Bytes(data(), data() + size()) == contents;
}

CUipcMemHandle export_classic(CUdeviceptr address) {
    CUipcMemHandle handle{};
    OK(cuIpcGetMemHandle, &handle, address);
    return handle;
}

CUdeviceptr open_classic(const CUipcMemHandle& handle) {
    CUdeviceptr address;
    OK(cuIpcOpenMemHandle_v2, &address, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    return address;
}

size_t piece_size() {
    CUmemAllocationProp properties{CU_MEM_ALLOCATION_TYPE_PINNED, CU_MEM_HANDLE_TYPE_NONE, first_device};
    size_t size;
    OK(cuMemGetAllocationGranularity, &size, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    return size;
}

CUmemGenericAllocationHandle make_piece(CUmemAllocationHandleType type) {
    CUmemAllocationProp properties{CU_MEM_ALLOCATION_TYPE_PINNED, type, first_device};
    CUmemGenericAllocationHandle handle;
    OK(cuMemCreate, &handle, piece_size(), &properties, 0);
    return handle;
}

CUdeviceptr reserve(size_t pieces) {
    CUdeviceptr address;
    OK(cuMemAddressReserve, &address, pieces * piece_size(), 0, 0, 0);
    return address;
}

void map_piece(CUdeviceptr address, CUmemGenericAllocationHandle handle) {
    CUmemAccessDesc access{first_device, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    OK(cuMemMap, address, piece_size(), 0, handle, 0);
    OK(cuMemRelease, handle);
    OK(cuMemSetAccess, address, piece_size(), &access, 1);
}

CUdeviceptr virtual_memory(size_t pieces) {
    CUdeviceptr address = reserve(pieces);
    for (size_t i = 0; i < pieces; ++i)
        map_piece(address + i * piece_size(), make_piece());
    return address;
}

int export_piece(CUdeviceptr address) {
    CUmemGenericAllocationHandle handle;
    int fd = -1;
    OK(cuMemRetainAllocationHandle, &handle, pointer_to(address));
    OK(cuMemExportToShareableHandle, &fd, handle, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
    OK(cuMemRelease, handle);
    return fd;
}

CUmemGenericAllocationHandle import_piece(int fd) {
    CUmemGenericAllocationHandle handle;
    OK(cuMemImportFromShareableHandle, &handle, pointer_to(fd), CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    CHECK(close(fd) == 0);
    return handle;
}

Gate::Gate(CUstream stream) : stream_(stream) {
    sem_init(&opened_, 0, 0);
    CUhostFn wait = [](void* opened) {
        while (sem_wait(static_cast<sem_t*>(opened)) != 0) {
        }
    };
    OK(cuLaunchHostFunc, stream, wait, &opened_);
}

void Gate::open() {
    sem_post(&opened_);
}

Gate::~Gate() {
    open();
    OK(cuStreamSynchronize, stream_);
    sem_destroy(&opened_);
}
