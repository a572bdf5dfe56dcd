// How an entry point fails.
#pragma once

#include "fabtests/device/cuda.h"

namespace stand_in {

struct Error {
    CUresult result;
};

inline void require(bool condition, CUresult result = CUDA_ERROR_INVALID_VALUE) {
    if (!condition)
        throw Error{result};
}

template <class T>
T& required(T* pointer) {
    require(pointer != nullptr);
    return *pointer;
}

// Aborts, for a mistake that the real driver would answer with corrupt data and no error.
[[noreturn]] void misuse(const char* what);

} // namespace stand_in
