// Streams and events.
#include "driver.hpp"

using namespace stand_in;

namespace {

thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

Event& event_of(Call& call, CUevent handle) {
    auto found = call.driver.events.find(handle);
    require(found != call.driver.events.end(), CUDA_ERROR_INVALID_HANDLE);
    return found->second;
}

CUresult query(Call& call, const Mark& mark) {
    return call.driver.scheduler.poll(mark) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

} // namespace

std::shared_ptr<Stream> Driver::stream(CUstream handle) {
    if (!handle || handle == CU_STREAM_LEGACY)
        return current_context().default_stream;
    auto found = streams.find(handle);
    require(found != streams.end(), CUDA_ERROR_INVALID_HANDLE);
    return found->second;
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
    return enter(Needs::context, [&](Call& call) {
        require(stream && flags <= CU_STREAM_NON_BLOCKING);
        auto handle = reinterpret_cast<CUstream>(call.driver.new_handle());
        call.driver.streams[handle] = std::make_shared<Stream>(Stream{&current_context(), flags == CU_STREAM_DEFAULT});
        *stream = handle;
    });
}

// Its queued work still runs.
CUresult cuStreamDestroy_v2(CUstream stream) {
    return enter(Needs::context,
                 [&](Call& call) { require(call.driver.streams.erase(stream), CUDA_ERROR_INVALID_HANDLE); });
}

CUresult cuStreamQuery(CUstream stream) {
    return enter(Needs::context, [&](Call& call) {
        auto queried = call.driver.stream(stream);
        // Recording may queue an operation, which repeated queries must not pile up.
        return query(call, queried->queue.empty() ? call.driver.scheduler.record(queried) : tail(queried));
    });
}

CUresult cuStreamSynchronize(CUstream stream) {
    return enter(Needs::context, [&](Call& call) {
        call.driver.scheduler.wait(call.driver.scheduler.record(call.driver.stream(stream)), call.lock);
    });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    return enter(Needs::context, [&](Call& call) {
        require(flags == 0);
        call.driver.scheduler.enqueue(call.driver.stream(stream), {.after = {event_of(call, event).mark}});
    });
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* argument) {
    return enter(Needs::context, [&](Call& call) {
        require(function);
        call.driver.scheduler.enqueue(call.driver.stream(stream), {.host_function = [=] { function(argument); }});
    });
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
    return enter(Needs::init, [&](Call&) {
        require(required(mode) >= 0 && *mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
        std::swap(*mode, capture_mode);
    });
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
    return enter(Needs::context, [&](Call& call) {
        require(event && flags < 8);
        auto handle = reinterpret_cast<CUevent>(call.driver.new_handle());
        call.driver.events[handle] = {&current_context()};
        *event = handle;
    });
}

CUresult cuEventDestroy_v2(CUevent event) {
    return enter(Needs::context,
                 [&](Call& call) { require(call.driver.events.erase(event), CUDA_ERROR_INVALID_HANDLE); });
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    return enter(Needs::context, [&](Call& call) {
        Event& recorded = event_of(call, event);
        auto on = call.driver.stream(stream);
        require(recorded.context == on->context, CUDA_ERROR_INVALID_HANDLE);
        recorded.mark = call.driver.scheduler.record(on);
    });
}

// Unlike its neighbours, it is documented to need no context.
CUresult cuEventQuery(CUevent event) {
    return enter(Needs::init, [&](Call& call) { return query(call, event_of(call, event).mark); });
}

CUresult cuEventSynchronize(CUevent event) {
    return enter(Needs::context, [&](Call& call) {
        // Another thread may destroy the event during the wait.
        call.driver.scheduler.wait(Mark(event_of(call, event).mark), call.lock);
    });
}
