// Starting the driver, devices and contexts.
#include "objects.hpp"

#include <cstring>
#include <thread>
#include <unistd.h>

CONTRACT(calls_fail_before_init) {
    int count, version = 0;
    GIVES(CUDA_ERROR_NOT_INITIALIZED, cuDeviceGetCount, &count);
    OK(cuDriverGetVersion, &version);
    CHECK(version >= 11030);
    OK(cuInit, 0);
    OK(cuInit, 0);
    OK(cuDeviceGetCount, &count);
    CHECK(count > 0);
}

CONTRACT(errors_have_names) {
    const char* name;
    OK(cuGetErrorName, CUDA_ERROR_NOT_READY, &name);
    CHECK(std::strcmp(name, "CUDA_ERROR_NOT_READY") == 0);
    OK(cuGetErrorString, CUDA_ERROR_NOT_READY, &name);
    GIVES(CUDA_ERROR_INVALID_VALUE, cuGetErrorName, 12345, &name);
    CHECK(name == nullptr);
}

CONTRACT(devices_are_described_without_a_context) {
    OK(cuInit, 0);
    int count;
    OK(cuDeviceGetCount, &count);
    CUuuid previous{};
    CUdevice device;
    for (int ordinal = 0; ordinal < count; ++ordinal) {
        OK(cuDeviceGet, &device, ordinal);
        CHECK(device == ordinal);
        char name[256] = "";
        size_t bytes = 0;
        int unified = 0, own_peer = 1, active = 1;
        unsigned flags;
        CUuuid uuid;
        OK(cuDeviceGetName, name, sizeof name, device);
        OK(cuDeviceTotalMem_v2, &bytes, device);
        OK(cuDeviceGetAttribute, &unified, CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING, device);
        OK(cuDeviceCanAccessPeer, &own_peer, device, device);
        OK(cuDeviceGetUuid_v2, &uuid, device);
        OK(cuDevicePrimaryCtxGetState, device, &flags, &active);
        CHECK(name[0] && bytes && unified && !own_peer && !active);
        CHECK(std::memcmp(&uuid, &previous, sizeof uuid) != 0);
        previous = uuid;
    }
    GIVES(CUDA_ERROR_INVALID_DEVICE, cuDeviceGet, &device, count);
    CHECK(current_context() == nullptr);
}

CONTRACT(primary_context_lasts_until_its_last_release) {
    OK(cuInit, 0);
    CUcontext first, second;
    OK(cuDevicePrimaryCtxRetain, &first, 0);
    OK(cuDevicePrimaryCtxRetain, &second, 0);
    CHECK(first == second && current_context() == nullptr);
    for (int expected : {1, 0}) {
        unsigned flags;
        int active;
        OK(cuDevicePrimaryCtxRelease_v2, 0);
        OK(cuDevicePrimaryCtxGetState, 0, &flags, &active);
        CHECK(active == expected);
    }
}

CONTRACT(each_thread_has_a_stack_of_contexts) {
    CUcontext primary = start(), made, popped;
    OK(cuCtxCreate_v2, &made, 0, 0);
    CHECK(current_context() == made);
    std::thread([&] {
        CHECK(current_context() == nullptr);
        OK(cuCtxPushCurrent_v2, primary);
        OK(cuCtxPopCurrent_v2, &popped);
        CHECK(popped == primary && current_context() == nullptr);
        GIVES(CUDA_ERROR_INVALID_CONTEXT, cuCtxPopCurrent_v2, &popped);
    }).join();
    OK(cuCtxPushCurrent_v2, primary);
    OK(cuCtxPopCurrent_v2, &popped);
    CHECK(current_context() == made);
    OK(cuCtxDestroy_v2, made);
    CHECK(current_context() == primary);
}

CONTRACT(calls_without_a_context) {
    CUcontext context = start();
    CUdeviceptr memory = device_memory(mib), other;
    CUevent event = make_event();
    OK(cuCtxSetCurrent, nullptr);
    CUstream stream;
    CUdevice device;
    GIVES(CUDA_ERROR_INVALID_CONTEXT, cuMemAlloc_v2, &other, mib);
    GIVES(CUDA_ERROR_INVALID_CONTEXT, cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    GIVES(CUDA_ERROR_INVALID_CONTEXT, cuCtxGetDevice, &device);
    OK(cuEventQuery, event);
    CHECK(attribute<CUcontext>(memory, CU_POINTER_ATTRIBUTE_CONTEXT) == context);
    CHECK(attribute<unsigned>(address_of(&device), CU_POINTER_ATTRIBUTE_MEMORY_TYPE) == 0);
    CHECK(current_context() == nullptr);
}

CONTRACT(memory_ends_with_its_context) {
    start();
    CUcontext made;
    OK(cuCtxCreate_v2, &made, 0, 0);
    CUdeviceptr memory = device_memory(mib);
    CHECK(attribute<CUcontext>(memory, CU_POINTER_ATTRIBUTE_CONTEXT) == made);
    OK(cuCtxDestroy_v2, made);
    CHECK(attribute<unsigned>(memory, CU_POINTER_ATTRIBUTE_MEMORY_TYPE) == 0);
}

CONTRACT(capture_mode_is_exchanged) {
    start();
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    OK(cuThreadExchangeStreamCaptureMode, &mode);
    CHECK(mode == CU_STREAM_CAPTURE_MODE_GLOBAL);
    OK(cuThreadExchangeStreamCaptureMode, &mode);
    CHECK(mode == CU_STREAM_CAPTURE_MODE_RELAXED);
}

CONTRACT(forked_child_cannot_use_the_driver) {
    start();
    CUdeviceptr memory = device_memory(pattern(kib, 1));
    Child child([](const Channel&) {
        CUdeviceptr other;
        REFUSED(cuInit, 0);
        REFUSED(cuMemAlloc_v2, &other, kib);
        // LeakSanitizer would look for the parent's threads.
        _exit(0);
    });
    CHECK(child.wait() == 0 && download(memory, kib) == pattern(kib, 1));
}
