// The stand-in reuses addresses, and shows memory that is kept alive.
#include "objects.hpp"

#include <cstdlib>
#include <unistd.h>

namespace {

uint64_t charged() {
    return CALL(stand_in_bytes_charged, 0);
}

} // namespace

STRICT(freed_address_comes_back_at_once) {
    start();
    CUdeviceptr first = device_memory(kib), second = device_memory(kib), third = device_memory(kib);
    OK(cuMemFree_v2, first);
    OK(cuMemFree_v2, third);
    GIVES(CUDA_ERROR_INVALID_VALUE, cuMemcpyAsync, second, third, kib, nullptr);
    CHECK(device_memory(kib) == third);
}

STRICT(device_runs_out_of_memory) {
    setenv("STAND_IN_MEMORY", "4096", 1);
    start();
    CUdeviceptr memory = device_memory(3 * kib), more;
    size_t available, total;
    OK(cuMemGetInfo_v2, &available, &total);
    CHECK(available == kib && total == 4 * kib);
    GIVES(CUDA_ERROR_OUT_OF_MEMORY, cuMemAlloc_v2, &more, 2 * kib);
    OK(cuMemFree_v2, memory);
    device_memory(4 * kib);
}

STRICT(stale_mapping_keeps_the_old_bytes_and_their_charge) {
    Child importer([](const Channel& exporter) {
        start();
        auto stale = exporter.receive<CUipcMemHandle>();
        CUdeviceptr mapped = open_classic(stale), other;
        CHECK(CALL(stand_in_held).imported_mappings == 1);
        exporter.meet();
        auto fresh = exporter.receive<CUipcMemHandle>();
        CHECK(download(mapped, kib) == pattern(kib, 1));
        GIVES(CUDA_ERROR_ALREADY_MAPPED, cuIpcOpenMemHandle_v2, &other, fresh, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
        OK(cuIpcCloseMemHandle, mapped);
        REFUSED(cuIpcOpenMemHandle_v2, &other, stale, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
        CHECK(download(open_classic(fresh), kib) == pattern(kib, 2));
        exporter.meet();
        pause();
    });
    start();
    CUdeviceptr memory = device_memory(pattern(kib, 1));
    importer.send(export_classic(memory));
    importer.meet();
    OK(cuMemFree_v2, memory);
    CHECK(device_memory(pattern(kib, 2)) == memory && charged() == 2 * kib);
    importer.send(export_classic(memory));
    importer.meet();
    OK(cuMemFree_v2, memory);
    CHECK(charged() == kib);
    importer.kill();
    eventually([] { return charged() == 0; });
}

STRICT(virtual_memory_is_charged_while_anything_refers_to_it) {
    start();
    size_t piece = piece_size();
    CUdeviceptr memory = virtual_memory(1);
    int fd = export_piece(memory);
    OK(cuMemUnmap, memory, piece);
    CHECK(charged() == piece);
    CUmemGenericAllocationHandle handle = import_piece(fd);
    CHECK(charged() == piece && CALL(stand_in_held).vmm_handles == 1);
    map_piece(memory, handle);
    CHECK(charged() == piece && CALL(stand_in_held).imported_mappings == 1);
    REFUSED(cuMemAddressFree, memory, piece);
    OK(cuMemUnmap, memory, piece);
    CHECK(charged() == 0);
}

STRICT(virtual_memory_needs_access_and_no_gap) {
    start();
    size_t piece = piece_size();
    CUdeviceptr memory = reserve(2);
    Bytes host(2 * kib);
    map_piece(memory, make_piece());
    REFUSED(cuMemcpyDtoH_v2, host.data(), memory + piece - kib, 2 * kib);
    OK(cuMemMap, memory + piece, piece, 0, make_piece(), 0);
    REFUSED(cuMemcpyDtoH_v2, host.data(), memory + piece - kib, 2 * kib);
    CUmemAccessDesc read_only{{CU_MEM_LOCATION_TYPE_DEVICE, 0}, CU_MEM_ACCESS_FLAGS_PROT_READ};
    OK(cuMemSetAccess, memory + piece, piece, &read_only, 1);
    OK(cuMemcpyDtoH_v2, host.data(), memory + piece - kib, 2 * kib);
    REFUSED(cuMemcpyHtoD_v2, memory + piece - kib, host.data(), 2 * kib);
}

STRICT(other_device_maps_memory_only_with_peer_access) {
    auto importer = [](bool peer_access) {
        return [=](const Channel& exporter) {
            CALL(stand_in_set_devices, 2, peer_access);
            start(1);
            int can;
            OK(cuDeviceCanAccessPeer, &can, 1, 0);
            CHECK(can == peer_access);
            CUdeviceptr mapped;
            GIVES(can ? CUDA_SUCCESS : CUDA_ERROR_PEER_ACCESS_UNSUPPORTED, cuIpcOpenMemHandle_v2, &mapped,
                  exporter.receive<CUipcMemHandle>(), CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
            CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_DEVICE, 1}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
            GIVES(can ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE, cuMemSetAccess, virtual_memory(1), piece_size(),
                  &access, 1);
            CHECK(attribute<int>(device_memory(kib), CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) == 1);
        };
    };
    Child with(importer(true)), without(importer(false));
    start();
    CUipcMemHandle handle = export_classic(device_memory(kib));
    with.send(handle);
    without.send(handle);
}
