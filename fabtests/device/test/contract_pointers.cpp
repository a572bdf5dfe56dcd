// The kinds of memory, and what the driver says about each.
#include "objects.hpp"

#include <cerrno>
#include <csignal>
#include <unistd.h>

namespace {

unsigned type_of(CUdeviceptr address) {
    return attribute<unsigned>(address, CU_POINTER_ATTRIBUTE_MEMORY_TYPE);
}

bool is_managed(CUdeviceptr address) {
    return attribute<unsigned>(address, CU_POINTER_ATTRIBUTE_IS_MANAGED);
}

bool allows_classic_ipc(CUdeviceptr address) {
    return attribute<unsigned>(address, CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE);
}

uint64_t buffer_id(CUdeviceptr address) {
    return attribute<uint64_t>(address, CU_POINTER_ATTRIBUTE_BUFFER_ID);
}

uint64_t handle_types(CUdeviceptr address) {
    return attribute<uint64_t>(address, CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES);
}

std::pair<CUdeviceptr, size_t> range_of(CUdeviceptr address) {
    std::pair<CUdeviceptr, size_t> range;
    OK(cuMemGetAddressRange_v2, &range.first, &range.second, address);
    return range;
}

} // namespace

CONTRACT(device_memory_is_described) {
    CUcontext context = start();
    CUdeviceptr base = device_memory(4 * mib), inside = base + mib + 1;
    CHECK(type_of(inside) == CU_MEMORYTYPE_DEVICE && !is_managed(inside) && allows_classic_ipc(inside));
    CHECK(attribute<CUcontext>(inside, CU_POINTER_ATTRIBUTE_CONTEXT) == context);
    CHECK(attribute<int>(inside, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) == 0);
    CHECK(attribute<CUdeviceptr>(inside, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR) == base);
    CHECK(attribute<size_t>(inside, CU_POINTER_ATTRIBUTE_RANGE_SIZE) == 4 * mib);
    CHECK(range_of(inside) == std::pair(base, 4 * mib));
    CHECK(buffer_id(inside) == buffer_id(base));
    CHECK(!(handle_types(inside) & CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR));
    CUmemGenericAllocationHandle handle;
    REFUSED(cuMemRetainAllocationHandle, &handle, pointer_to(base));

    unsigned on = 1;
    OK(cuPointerSetAttribute, &on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, inside);
    CHECK(attribute<unsigned>(base, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS));
}

CONTRACT(cpu_faults_on_device_memory) {
    CHECK(dies_of(SIGSEGV, [] {
        start();
        *static_cast<volatile char*>(pointer_to(device_memory(kib))) = 1;
    }));
}

CONTRACT(system_calls_refuse_device_memory) {
    start();
    int ends[2];
    CHECK(pipe(ends) == 0);
    CHECK(write(ends[1], pointer_to(device_memory(kib)), 1) == -1 && errno == EFAULT);
}

CONTRACT(unknown_memory_has_zero_attributes) {
    start();
    unsigned type = 7, managed = 7;
    CUcontext context = current_context();
    CUpointer_attribute which[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                   CU_POINTER_ATTRIBUTE_CONTEXT};
    void* values[] = {&type, &managed, &context};
    OK(cuPointerGetAttributes, 3, which, values, address_of(which));
    CHECK(type == 0 && managed == 0 && context == nullptr);
    GIVES(CUDA_ERROR_INVALID_VALUE, cuPointerGetAttribute, &type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address_of(which));
    CUdeviceptr base;
    size_t size;
    REFUSED(cuMemGetAddressRange_v2, &base, &size, address_of(which));
}

CONTRACT(buffer_ids_are_not_reused) {
    start();
    CUdeviceptr first = device_memory(4 * mib);
    uint64_t id = buffer_id(first);
    OK(cuMemFree_v2, first);
    CHECK(type_of(first) == 0);
    CHECK(buffer_id(device_memory(4 * mib)) != id);
}

CONTRACT(managed_memory_is_described) {
    start();
    CUdeviceptr memory = managed_memory(mib);
    CHECK(type_of(memory) == CU_MEMORYTYPE_DEVICE && is_managed(memory) && !allows_classic_ipc(memory));
    upload(memory, Bytes(mib, 5));
    CHECK(static_cast<char*>(pointer_to(memory))[mib - 1] == 5);
}

CONTRACT(pool_memory_is_described) {
    start();
    CUdeviceptr memory = pool_memory(mib);
    CHECK(type_of(memory) == CU_MEMORYTYPE_DEVICE && !is_managed(memory) && !allows_classic_ipc(memory));
    CHECK(attribute<CUcontext>(memory, CU_POINTER_ATTRIBUTE_CONTEXT) == nullptr);
    CHECK(attribute<int>(memory, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) == 0);
    CHECK(attribute<CUmemoryPool>(memory, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE) != nullptr);
    upload(memory, pattern(mib, 1));
    CHECK(download(memory, mib) == pattern(mib, 1));
    OK(cuMemFreeAsync, memory, nullptr);
}

CONTRACT(virtual_memory_is_described_by_the_piece) {
    start();
    size_t piece = piece_size();
    CUdeviceptr base = virtual_memory(2), inside = base + piece + 1;
    CHECK(type_of(inside) == CU_MEMORYTYPE_DEVICE && !is_managed(inside) && !allows_classic_ipc(inside));
    CHECK(attribute<CUcontext>(inside, CU_POINTER_ATTRIBUTE_CONTEXT) == nullptr);
    CHECK(attribute<int>(inside, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) == 0);
    CHECK(handle_types(inside) & CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    CHECK(range_of(inside) == std::pair(base + piece, piece));
    CHECK(attribute<CUdeviceptr>(inside, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR) == base);
    CHECK(attribute<size_t>(inside, CU_POINTER_ATTRIBUTE_RANGE_SIZE) == 2 * piece);
    CHECK(buffer_id(inside) != buffer_id(base));
    unsigned on = 1;
    GIVES(CUDA_ERROR_NOT_SUPPORTED, cuPointerSetAttribute, &on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, base);
}

CONTRACT(remapped_virtual_memory_has_a_new_buffer_id) {
    start();
    CUdeviceptr base = virtual_memory(1);
    uint64_t id = buffer_id(base);
    OK(cuMemUnmap, base, piece_size());
    map_piece(base, make_piece());
    CHECK(buffer_id(base) != id);
}

CONTRACT(pinned_memory_is_described) {
    start();
    CHECK(type_of(Pinned(Bytes(kib)).address()) == CU_MEMORYTYPE_HOST);

    Bytes memory(mib);
    OK(cuMemHostRegister_v2, memory.data(), mib, CU_MEMHOSTREGISTER_PORTABLE);
    CHECK(type_of(address_of(&memory[kib])) == CU_MEMORYTYPE_HOST && !is_managed(address_of(&memory[kib])));
    GIVES(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, cuMemHostRegister_v2, &memory[kib], kib, 0);
    OK(cuMemHostUnregister, memory.data());
    CHECK(type_of(address_of(&memory[kib])) == 0);
    GIVES(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED, cuMemHostUnregister, memory.data());
}
