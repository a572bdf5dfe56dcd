// The stand-in's counts, failures and settings.
#include "objects.hpp"

#include <csignal>
#include <cstdlib>
#include <cstring>
#include <thread>

STRICT(calls_and_copies_are_counted_by_caller) {
    start();
    CALL(stand_in_reset_counts);
    CUdeviceptr memory = device_memory(pattern(kib, 1));
    OK(cuMemcpyDtoD_v2, memory, memory + 100, 10);
    OK(cuMemcpyAsync, memory, memory + 100, 20, nullptr);
    download(memory, 7);
    CHECK(CALL(stand_in_calls, nullptr, nullptr) == 6 && CALL(stand_in_calls, "cuMemAlloc_v2", "driver_test") == 1);
    CHECK(CALL(stand_in_copied, STAND_IN_HTOD, nullptr).bytes == kib);
    CHECK(CALL(stand_in_copied, STAND_IN_DTOH, nullptr).bytes == 7);
    stand_in_copies within = CALL(stand_in_copied, STAND_IN_DTOD, "driver_test");
    CHECK(within.count == 2 && within.bytes == 30);
    CHECK(CALL(stand_in_calls, nullptr, "libcuda") == 0 && CALL(stand_in_copied, STAND_IN_DTOD, "libcuda").count == 0);
}

STRICT(only_the_nth_matching_call_fails) {
    start();
    CUdeviceptr memory;
    CALL(stand_in_fail, 1, nullptr, "libfabric");
    device_memory(kib);
    CALL(stand_in_fail, 2, "cuMemAlloc_v2", nullptr);
    device_memory(kib);
    make_stream();
    CHECK(CALL(stand_in_failed) == nullptr);
    GIVES(CUDA_ERROR_UNKNOWN, cuMemAlloc_v2, &memory, kib);
    CHECK(std::strcmp(CALL(stand_in_failed), "cuMemAlloc_v2") == 0 && CALL(stand_in_bytes_charged, 0) == 2 * kib);
    device_memory(kib);
    CALL(stand_in_fail, 1, nullptr, nullptr);
    GIVES(CUDA_ERROR_UNKNOWN, cuCtxSynchronize);
}

STRICT(variables_set_the_controls) {
    CHECK(dies_of(SIGABRT, [] {
        setenv("STAND_IN_DEVICES", "many", 1);
        start();
    }));
    setenv("STAND_IN_DEVICES", "0", 1);
    setenv("STAND_IN_FAIL", "2:cuInit:driver_test", 1);
    GIVES(CUDA_ERROR_NO_DEVICE, cuInit, 0);
    GIVES(CUDA_ERROR_UNKNOWN, cuInit, 0);
}

STRICT(what_is_not_given_back_shows) {
    CUcontext context = start();
    make_stream();
    make_event();
    make_event();
    reserve(1);
    Pinned pinned{Bytes(kib)};
    std::thread([&] { OK(cuCtxPushCurrent_v2, context); }).join();
    stand_in_resources held = CALL(stand_in_held);
    CHECK(held.streams == 1 && held.events == 2 && held.vmm_reservations == 1 && held.pinned_bytes == kib);
    CHECK(held.context_references == 1 && held.stacked_contexts == 2);
    OK(cuDevicePrimaryCtxRelease_v2, 0);
    held = CALL(stand_in_held);
    CHECK(held.streams + held.events + held.pinned_bytes + held.context_references == 0);
    GIVES(CUDA_ERROR_CONTEXT_IS_DESTROYED, cuCtxSynchronize);
}

STRICT(driver_is_gone_at_exit) {
    std::atexit([] { GIVES(CUDA_ERROR_DEINITIALIZED, cuCtxSynchronize); });
    start();
}
