#pragma once

#include "fabtests/device/cuda.h"

#include <memory>

namespace stand_in {

struct Stream;

// It is never deleted, so that a thread's stack can hold one that has been destroyed.
struct Context {
    CUcontext handle;
    int device;
    bool primary;
    unsigned flags = 0;
    unsigned references = 0; // 0 once destroyed
    std::shared_ptr<Stream> default_stream;
};

// The top of this thread's stack. Throws if there is none, or if it has been destroyed.
Context& current_context();

} // namespace stand_in
