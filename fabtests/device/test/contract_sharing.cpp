// Device memory that two processes share.
#include "objects.hpp"

#include <cstring>
#include <unistd.h>

CONTRACT(classic_handle_opens_the_whole_allocation) {
    Child importer([](const Channel& exporter) {
        start();
        CUdeviceptr mapped = open_classic(exporter.receive<CUipcMemHandle>()), own = device_memory(4 * mib);
        CHECK(attribute<unsigned>(mapped, CU_POINTER_ATTRIBUTE_MEMORY_TYPE) == CU_MEMORYTYPE_DEVICE);
        CUstream stream = make_stream();
        OK(cuMemcpyAsync, own, mapped, 4 * mib, stream);
        OK(cuStreamSynchronize, stream);
        CHECK(download(own, 4 * mib) == pattern(4 * mib, 1));
        upload(mapped + mib, pattern(kib, 2));
        OK(cuIpcCloseMemHandle, mapped);
    });
    start();
    CUdeviceptr memory = device_memory(pattern(4 * mib, 1));
    importer.send(export_classic(memory + mib));
    CHECK(importer.wait() == 0);
    CHECK(download(memory + mib, kib) == pattern(kib, 2));
}

CONTRACT(small_neighbours_open_apart) {
    Child importer([](const Channel& exporter) {
        start();
        CUdeviceptr first = open_classic(exporter.receive<CUipcMemHandle>());
        CUdeviceptr second = open_classic(exporter.receive<CUipcMemHandle>());
        CHECK(download(first, 100) == pattern(100, 1));
        OK(cuIpcCloseMemHandle, first);
        CHECK(download(second, 100) == pattern(100, 2));
        OK(cuIpcCloseMemHandle, second);
    });
    start();
    for (int seed : {1, 2})
        importer.send(export_classic(device_memory(pattern(100, seed))));
}

CONTRACT(opens_are_counted) {
    Child importer([](const Channel& exporter) {
        start();
        auto handle = exporter.receive<CUipcMemHandle>();
        CUdeviceptr mapped = open_classic(handle);
        CHECK(open_classic(handle) == mapped);
        OK(cuIpcCloseMemHandle, mapped);
        CHECK(download(mapped, kib) == pattern(kib, 1));
        OK(cuIpcCloseMemHandle, mapped);
        REFUSED(cuIpcCloseMemHandle, mapped);
        CHECK(download(open_classic(handle), kib) == pattern(kib, 1));
    });
    start();
    importer.send(export_classic(device_memory(pattern(kib, 1))));
}

CONTRACT(new_allocation_has_a_new_handle) {
    Child importer([](const Channel& exporter) {
        start();
        for (int seed : {1, 2}) {
            CUdeviceptr mapped = open_classic(exporter.receive<CUipcMemHandle>());
            CHECK(download(mapped, kib) == pattern(kib, seed));
            OK(cuIpcCloseMemHandle, mapped);
            exporter.meet();
        }
    });
    start();
    CUipcMemHandle previous{};
    for (int seed : {1, 2}) {
        CUdeviceptr memory = device_memory(pattern(kib, seed));
        CUipcMemHandle handle = export_classic(memory);
        CHECK(std::memcmp(&handle, &previous, sizeof handle) != 0);
        importer.send(previous = handle);
        importer.meet();
        OK(cuMemFree_v2, memory);
    }
}

CONTRACT(exporter_cannot_open_its_own_handle) {
    start();
    CUdeviceptr mapped;
    REFUSED(cuIpcOpenMemHandle_v2, &mapped, export_classic(device_memory(mib)), CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
}

CONTRACT(handle_of_a_process_that_ended_does_not_open) {
    Child exporter([](const Channel& importer) {
        start();
        importer.send(export_classic(device_memory(mib)));
    });
    auto handle = exporter.receive<CUipcMemHandle>();
    CHECK(exporter.wait() == 0);
    start();
    CUdeviceptr mapped;
    REFUSED(cuIpcOpenMemHandle_v2, &mapped, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    OK(cuCtxSynchronize);
}

CONTRACT(other_kinds_have_no_classic_handle) {
    start();
    CUipcMemHandle handle;
    for (CUdeviceptr memory : {managed_memory(mib), pool_memory(mib), virtual_memory(1), address_of(&handle)})
        REFUSED(cuIpcGetMemHandle, &handle, memory);
}

CONTRACT(virtual_memory_is_shared_by_descriptors) {
    Child importer([](const Channel& exporter) {
        start();
        size_t piece = piece_size();
        CUdeviceptr mapped = reserve(2);
        for (size_t offset : {size_t{0}, piece}) {
            CUmemGenericAllocationHandle handle = import_piece(exporter.receive_descriptor());
            CUmemAllocationProp properties;
            OK(cuMemGetAllocationPropertiesFromHandle, &properties, handle);
            CHECK(properties.location.type == CU_MEM_LOCATION_TYPE_DEVICE && properties.location.id == 0);
            map_piece(mapped + offset, handle);
        }
        CHECK(download(mapped + piece - kib, 2 * kib) == pattern(2 * kib, 1));
        upload(mapped + piece - kib, pattern(2 * kib, 2));
        exporter.meet();
        exporter.meet();
        CHECK(download(mapped + piece - kib, 2 * kib) == pattern(2 * kib, 2));
        OK(cuMemUnmap, mapped, piece);
        OK(cuMemUnmap, mapped + piece, piece);
        OK(cuMemAddressFree, mapped, 2 * piece);
    });
    start();
    size_t piece = piece_size();
    CUdeviceptr memory = virtual_memory(2);
    upload(memory + piece - kib, pattern(2 * kib, 1));
    for (size_t offset : {size_t{0}, piece + 1}) {
        int fd = export_piece(memory + offset);
        importer.send_descriptor(fd);
        close(fd);
    }
    importer.meet();
    CHECK(download(memory + piece - kib, 2 * kib) == pattern(2 * kib, 2));
    // The importer's mappings keep the memory.
    OK(cuMemUnmap, memory, 2 * piece);
    importer.meet();
}

CONTRACT(virtual_memory_is_exported_only_if_made_for_that) {
    start();
    CUdeviceptr memory = reserve(1);
    map_piece(memory, make_piece(CU_MEM_HANDLE_TYPE_NONE));
    CHECK(attribute<uint64_t>(memory, CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES) == 0);
    CUmemGenericAllocationHandle handle;
    int fd;
    OK(cuMemRetainAllocationHandle, &handle, pointer_to(memory));
    REFUSED(cuMemExportToShareableHandle, &fd, handle, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
}

CONTRACT(other_descriptors_are_not_imported) {
    start();
    int ends[2];
    CHECK(pipe(ends) == 0);
    CUmemGenericAllocationHandle handle;
    REFUSED(cuMemImportFromShareableHandle, &handle, pointer_to(ends[0]), CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
}
