// Copies, their order, and how their end is seen.
#include "objects.hpp"

#include <algorithm>
#include <atomic>
#include <thread>

namespace {

void poll_until_done(CUevent event) {
    CUresult result;
    eventually([&] { return (result = CALL(cuEventQuery, event)) != CUDA_ERROR_NOT_READY; });
    CHECK(result == CUDA_SUCCESS);
}

void round_trip(CUstream stream, CUdeviceptr first, CUdeviceptr second, size_t size) {
    Pinned in(pattern(size, 1)), out{Bytes(size)};
    OK(cuMemcpyAsync, first, in.address(), size, stream);
    OK(cuMemcpyAsync, second, first, size, stream);
    OK(cuMemcpyAsync, out.address(), second, size, stream);
    poll_until_done(record(stream));
    CHECK(out.holds(pattern(size, 1)));
}

} // namespace

CONTRACT(copies_in_a_stream_keep_their_order) {
    start();
    CUstream stream = make_stream();
    CUdeviceptr other = device_memory(mib);
    for (CUdeviceptr memory : {device_memory(mib), managed_memory(mib), pool_memory(mib), virtual_memory(1)})
        for (size_t size : {size_t{1}, 64 * kib + 3})
            round_trip(stream, memory + 1, other + 7, size);
    OK(cuMemcpyAsync, other, other + kib, 0, stream);
}

CONTRACT(copy_crosses_pieces_of_virtual_memory) {
    start();
    round_trip(make_stream(), virtual_memory(2) + piece_size() - 5, virtual_memory(2) + piece_size() - kib, 2 * kib);
}

CONTRACT(copy_may_not_leave_its_allocation) {
    start();
    Pinned in{Bytes(4 * kib)};
    GIVES(CUDA_ERROR_INVALID_VALUE, cuMemcpyAsync, device_memory(2 * mib) + 2 * mib - kib, in.address(), 4 * kib,
          make_stream());
}

CONTRACT(event_fires_after_the_work_before_it) {
    start();
    CUstream stream = make_stream();
    CUdeviceptr memory = device_memory(pattern(kib, 1));
    Pinned out{Bytes(kib)};
    CUevent event = make_event();
    OK(cuEventQuery, event);
    for (int use = 0; use < 2; ++use) {
        std::fill(out.begin(), out.end(), 0);
        Gate gate(stream);
        OK(cuMemcpyAsync, out.address(), memory, kib, stream);
        OK(cuEventRecord, event, stream);
        GIVES(CUDA_ERROR_NOT_READY, cuEventQuery, event);
        GIVES(CUDA_ERROR_NOT_READY, cuStreamQuery, stream);
        CHECK(out.holds(Bytes(kib)));
        gate.open();
        poll_until_done(event);
        CHECK(out.holds(pattern(kib, 1)));
    }
    OK(cuStreamQuery, stream);
    OK(cuEventDestroy_v2, event);
}

CONTRACT(pinned_source_is_read_when_the_copy_runs) {
    start();
    CUstream stream = make_stream();
    CUdeviceptr memory = device_memory(mib);
    Pinned in(Bytes(mib, 1));
    {
        Gate gate(stream);
        OK(cuMemcpyAsync, memory, in.address(), mib, stream);
        std::fill(in.begin(), in.end(), 2);
    }
    CHECK(download(memory, mib) == Bytes(mib, 2));
}

CONTRACT(pageable_memory_is_done_with_on_return) {
    start();
    CUstream stream = make_stream();
    CUdeviceptr memory = device_memory(mib);
    Bytes host = pattern(mib, 1);
    OK(cuMemcpyAsync, memory, address_of(host.data()), mib, stream);
    std::fill(host.begin(), host.end(), 0);
    OK(cuMemcpyAsync, address_of(host.data()), memory, mib, stream);
    CHECK(host == pattern(mib, 1));
}

CONTRACT(host_function_runs_after_the_copy_with_no_poll) {
    start();
    CUstream stream = make_stream();
    struct State {
        Pinned out{Bytes(mib)};
        std::thread::id caller = std::this_thread::get_id();
        std::atomic<bool> ran = false;
    } state;
    CUhostFn check = [](void* argument) {
        State& state = *static_cast<State*>(argument);
        CHECK(state.out.holds(pattern(mib, 1)) && std::this_thread::get_id() != state.caller);
        state.ran = true;
    };
    OK(cuMemcpyAsync, state.out.address(), device_memory(pattern(mib, 1)), mib, stream);
    CUevent event = record(stream);
    OK(cuLaunchHostFunc, stream, check, &state);
    eventually([&] { return state.ran.load(); });
    // A sleeper that the function wakes must find the event fired.
    OK(cuEventQuery, event);
}

CONTRACT(only_blocking_streams_wait_for_the_default_stream) {
    start();
    CUstream blocking = make_stream(CU_STREAM_DEFAULT), non_blocking = make_stream();
    CUdeviceptr memory = device_memory(pattern(kib, 1));
    Pinned early{Bytes(kib)}, late{Bytes(kib)};
    CUevent event = make_event();
    Gate gate(nullptr);
    OK(cuMemcpyAsync, early.address(), memory, kib, non_blocking);
    OK(cuEventRecord, event, non_blocking);
    OK(cuMemcpyAsync, late.address(), memory, kib, blocking);
    OK(cuEventSynchronize, event);
    CHECK(early.holds(pattern(kib, 1)) && late.holds(Bytes(kib)));
    GIVES(CUDA_ERROR_NOT_READY, cuStreamQuery, blocking);
    gate.open();
    OK(cuStreamSynchronize, blocking);
    CHECK(late.holds(pattern(kib, 1)));
}

CONTRACT(stream_waits_for_an_event_of_another) {
    start();
    CUstream first = make_stream(), second = make_stream();
    CUdeviceptr memory = device_memory(kib);
    Pinned in(pattern(kib, 1)), out{Bytes(kib)};
    Gate gate(first);
    OK(cuMemcpyAsync, memory, in.address(), kib, first);
    OK(cuStreamWaitEvent, second, record(first), 0);
    OK(cuMemcpyAsync, out.address(), memory, kib, second);
    GIVES(CUDA_ERROR_NOT_READY, cuStreamQuery, second);
    gate.open();
    OK(cuStreamSynchronize, second);
    CHECK(out.holds(pattern(kib, 1)));
}

CONTRACT(work_outlives_its_stream) {
    start();
    CUstream stream = make_stream();
    Pinned out{Bytes(mib)};
    OK(cuMemcpyAsync, out.address(), device_memory(pattern(mib, 1)), mib, stream);
    OK(cuStreamDestroy_v2, stream);
    OK(cuCtxSynchronize);
    CHECK(out.holds(pattern(mib, 1)));
}

CONTRACT(event_and_stream_must_share_a_context) {
    start();
    CUevent event = make_event();
    CUcontext other;
    OK(cuCtxCreate_v2, &other, 0, 0);
    REFUSED(cuEventRecord, event, make_stream());
}

CONTRACT(stream_copies_memory_of_another_context) {
    start();
    CUdeviceptr first = device_memory(kib);
    CUcontext other;
    OK(cuCtxCreate_v2, &other, 0, 0);
    round_trip(make_stream(), first, device_memory(kib), kib);
}

CONTRACT(portable_registration_serves_another_context) {
    start();
    Bytes host(mib, 1);
    OK(cuMemHostRegister_v2, host.data(), mib, CU_MEMHOSTREGISTER_PORTABLE);
    CUcontext other;
    OK(cuCtxCreate_v2, &other, 0, 0);
    CUdeviceptr memory = device_memory(mib);
    {
        CUstream stream = make_stream();
        Gate gate(stream);
        OK(cuMemcpyAsync, memory, address_of(host.data()), mib, stream);
        std::fill(host.begin(), host.end(), 2);
    }
    CHECK(download(memory, mib) == Bytes(mib, 2));
    OK(cuCtxDestroy_v2, other);
    OK(cuMemHostUnregister, host.data());
}

CONTRACT(threads_share_a_stream) {
    CUcontext context = start();
    CUstream stream = make_stream();
    std::vector<std::jthread> threads;
    for (int i = 0; i < 4; ++i)
        threads.emplace_back([&] {
            OK(cuCtxPushCurrent_v2, context);
            for (int round = 0; round < 10; ++round) {
                CUdeviceptr memory = device_memory(2 * kib);
                round_trip(stream, memory, memory + kib, kib);
                OK(cuStreamSynchronize, stream);
                OK(cuMemFree_v2, memory);
            }
        });
}
