// The driver's state, and what every entry point does first.
#pragma once

#include "context.hpp"
#include "memory.hpp"
#include "scheduler.hpp"

#include <new>

namespace stand_in {

struct Event {
    Context* context;
    Mark mark;
};

struct Driver {
    enum class State { loaded, ready, forked, exited };

    // It is never destroyed, because threads and exit handlers may call at any time.
    static Driver& get();

    void check_device(int device) const { require(device >= 0 && device < devices, CUDA_ERROR_INVALID_DEVICE); }
    bool can_map(int device, int owner) const { return device == owner || peer_access; }
    // Null means the current context's default stream.
    std::shared_ptr<Stream> stream(CUstream handle);

    // No handle is used twice, so a stale one is always refused.
    uintptr_t new_handle() { return last_handle += 16; }

    std::mutex mutex;
    State state = State::loaded;
    int devices = 0;
    bool peer_access = false;
    size_t capacity = 0;
    bool report = false;

    Calls calls;
    Scheduler scheduler{mutex};
    std::optional<Memory> memory; // from cuInit on
    std::map<CUcontext, Context> contexts;
    std::map<CUstream, std::shared_ptr<Stream>> streams;
    std::map<CUevent, Event> events;
    uint64_t stacked_contexts = 0;
    uintptr_t last_handle = 0x1000;
};

// Applies the STAND_IN_* variables.
void read_environment(Driver& driver);

enum class Needs { nothing, init, context };

// One call of an entry point. It holds the driver's lock.
struct Call {
    Call(Needs needs, const char* name, const void* return_address);

    Memory& memory() { return *driver.memory; }

    Driver& driver;
    Lock lock;
    Caller& caller;
};

// The body may return a result, or nothing for success. Only an entry point may call this: the default arguments are
// evaluated there.
template <class Body>
CUresult enter(Needs needs, Body body, const char* name = __builtin_FUNCTION(),
               const void* return_address = __builtin_return_address(0)) {
    try {
        Call call(needs, name, return_address);
        if constexpr (std::is_void_v<decltype(body(call))>)
            return body(call), CUDA_SUCCESS;
        else
            return body(call);
    } catch (const Error& error) {
        return error.result;
    } catch (const std::bad_alloc&) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    } catch (const std::system_error&) {
        return CUDA_ERROR_OPERATING_SYSTEM;
    }
}

} // namespace stand_in
