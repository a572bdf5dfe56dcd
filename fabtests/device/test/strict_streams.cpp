// The stand-in's copies are late, and show it.
#include "objects.hpp"

#include <algorithm>
#include <atomic>
#include <csignal>
#include <thread>

namespace {

void hold_copies() {
    CALL(stand_in_set_delay, STAND_IN_NEVER, STAND_IN_NEVER);
}

uint64_t queued_copies() {
    return CALL(stand_in_held).queued_copies;
}

// For each round, whether the later of two streams ended first, and how many polls the round took.
std::vector<std::pair<bool, int>> race(uint64_t seed) {
    CALL(stand_in_set_seed, seed);
    CUstream earlier = make_stream(), later = make_stream();
    CUdeviceptr memory = device_memory(4 * kib);
    std::vector<std::pair<bool, int>> rounds(32);
    for (auto& [overtook, polls] : rounds) {
        OK(cuMemcpyAsync, memory, memory + kib, kib, earlier);
        OK(cuMemcpyAsync, memory + 2 * kib, memory + 3 * kib, kib, later);
        while (CALL(cuStreamQuery, later) == CUDA_ERROR_NOT_READY)
            ++polls;
        CHECK(polls >= 1 && polls <= 8);
        overtook = queued_copies() == 1;
        OK(cuCtxSynchronize);
    }
    return rounds;
}

// The call must have begun, and not return until the kernel ends.
void check_waits_for_kernel(const char* name, const std::function<void()>& call) {
    CUcontext context = current_context();
    CUstream stream = make_stream();
    CUdeviceptr memory = device_memory(2 * kib);
    uint64_t before = CALL(stand_in_calls, name, nullptr);
    std::atomic<bool> busy = true;
    CALL(stand_in_set_busy, 1);
    std::jthread caller([&] {
        OK(cuCtxPushCurrent_v2, context);
        call();
        if (busy)
            fail(name);
    });
    eventually([&] { return CALL(stand_in_calls, name, nullptr) > before; });
    OK(cuMemcpyAsync, memory, memory + kib, kib, stream);
    eventually([] { return queued_copies() == 0; });
    busy = false;
    CALL(stand_in_set_busy, 0);
}

} // namespace

STRICT(destination_is_poisoned_first_and_source_read_last) {
    start();
    CUstream stream = make_stream();
    CUdeviceptr memory = device_memory(pattern(kib, 1));
    Pinned in(Bytes(kib, 1)), out{Bytes(kib)};
    hold_copies();
    OK(cuMemcpyAsync, out.address(), memory, kib, stream);
    CHECK(out.holds(Bytes(kib, STAND_IN_POISON)));
    OK(cuStreamSynchronize, stream);
    CHECK(out.holds(pattern(kib, 1)));

    OK(cuMemcpyAsync, memory, in.address(), kib, stream);
    CHECK(download(memory, kib) == Bytes(kib, STAND_IN_POISON));
    std::fill(in.begin(), in.end(), 2);
    CALL(stand_in_set_delay, 0, 0);
    CHECK(queued_copies() == 0 && download(memory, kib) == Bytes(kib, 2));
}

STRICT(streams_overtake_each_other_as_the_seed_says) {
    start();
    CALL(stand_in_set_delay, 8, STAND_IN_NEVER);
    auto rounds = race(1);
    auto overtaken = std::count_if(rounds.begin(), rounds.end(), [](auto round) { return round.first; });
    CHECK(overtaken > 0 && overtaken < std::ssize(rounds));
    CHECK(race(1) == rounds && race(2) != rounds);
}

STRICT(calls_return_as_early_as_they_may) {
    start();
    CUdeviceptr memory = device_memory(2 * kib);
    Bytes pageable(kib);
    Pinned pinned(pageable);
    hold_copies();
    auto left_running = [] {
        uint64_t count = queued_copies();
        OK(cuCtxSynchronize);
        return count == 1;
    };
    OK(cuMemcpyHtoD_v2, memory, pinned.data(), kib);
    CHECK(!left_running());
    OK(cuMemcpyDtoH_v2, pinned.data(), memory, kib);
    CHECK(!left_running());
    OK(cuMemcpyAsync, address_of(pageable.data()), memory, kib, nullptr);
    CHECK(!left_running());
    OK(cuMemcpyAsync, memory, address_of(pageable.data()), kib, nullptr);
    CHECK(left_running());
    for (unsigned sync_memops : {0, 1}) {
        OK(cuPointerSetAttribute, &sync_memops, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, memory);
        OK(cuMemcpyHtoD_v2, memory, pageable.data(), kib);
        CHECK(left_running() == !sync_memops);
        OK(cuMemcpyDtoD_v2, memory, memory + kib, kib);
        CHECK(left_running() == !sync_memops);
        OK(cuMemsetD8_v2, memory, 3, kib);
        CHECK(left_running() == !sync_memops);
    }
    CHECK(download(memory, kib) == Bytes(kib, 3));
}

STRICT(busy_kernel_holds_up_all_but_non_blocking_streams) {
    start();
    CUstream blocking = make_stream(CU_STREAM_DEFAULT);
    CUdeviceptr memory = device_memory(kib);
    Pinned pinned{Bytes(kib)};
    check_waits_for_kernel("cuCtxSynchronize", [] { OK(cuCtxSynchronize); });
    check_waits_for_kernel("cuStreamSynchronize", [] { OK(cuStreamSynchronize, nullptr); });
    check_waits_for_kernel("cuStreamSynchronize", [&] { OK(cuStreamSynchronize, blocking); });
    check_waits_for_kernel("cuMemFree_v2", [&] { OK(cuMemFree_v2, memory); });
    check_waits_for_kernel("cuMemFreeHost", [&] { OK(cuMemFreeHost, pinned.data()); });
    CALL(stand_in_set_busy, 1);
    GIVES(CUDA_ERROR_NOT_READY, cuStreamQuery, nullptr);
}

STRICT(releasing_memory_under_a_copy_aborts) {
    for (bool unmap : {false, true})
        CHECK(dies_of(SIGABRT, [&] {
            start();
            CUdeviceptr memory = virtual_memory(1);
            Pinned pinned{Bytes(kib)};
            hold_copies();
            OK(cuMemcpyAsync, memory, pinned.address(), kib, make_stream());
            unmap ? OK(cuMemUnmap, memory, piece_size()) : OK(cuMemFreeHost, pinned.data());
        }));
}

STRICT(host_function_may_not_call_the_driver) {
    start();
    CUhostFn call = [](void*) { GIVES(CUDA_ERROR_NOT_PERMITTED, cuCtxSynchronize); };
    OK(cuLaunchHostFunc, nullptr, call, nullptr);
    OK(cuCtxSynchronize);
}

STRICT(copy_needs_a_context_and_a_live_stream) {
    start();
    CUstream stream = make_stream(), destroyed = make_stream();
    CUdeviceptr memory = device_memory(2 * kib);
    OK(cuStreamDestroy_v2, destroyed);
    GIVES(CUDA_ERROR_INVALID_HANDLE, cuMemcpyAsync, memory, memory + kib, kib, destroyed);
    OK(cuCtxPopCurrent_v2, nullptr);
    GIVES(CUDA_ERROR_INVALID_CONTEXT, cuMemcpyAsync, memory, memory + kib, kib, stream);
}
