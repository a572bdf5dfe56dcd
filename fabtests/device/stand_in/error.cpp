#include "error.hpp"

#include <cstdio>
#include <cstdlib>

void stand_in::misuse(const char* what) {
    std::fprintf(stderr, "CUDA stand-in: %s\n", what);
    std::abort();
}

namespace {

struct Description {
    CUresult result;
    const char* name;
    const char* text;
};

#define NAMED(result) result, #result
constexpr Description descriptions[] = {
    {NAMED(CUDA_SUCCESS), "success"},
    {NAMED(CUDA_ERROR_INVALID_VALUE), "an argument is wrong"},
    {NAMED(CUDA_ERROR_OUT_OF_MEMORY), "too little memory is left"},
    {NAMED(CUDA_ERROR_NOT_INITIALIZED), "cuInit has not succeeded in this process"},
    {NAMED(CUDA_ERROR_DEINITIALIZED), "the process is exiting"},
    {NAMED(CUDA_ERROR_NO_DEVICE), "there is no device"},
    {NAMED(CUDA_ERROR_INVALID_DEVICE), "there is no such device"},
    {NAMED(CUDA_ERROR_INVALID_CONTEXT), "the context is missing or wrong"},
    {NAMED(CUDA_ERROR_MAP_FAILED), "the memory can't be mapped"},
    {NAMED(CUDA_ERROR_ALREADY_MAPPED), "a mapping of that address is still open"},
    {NAMED(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED), "the devices can't map each other's memory"},
    {NAMED(CUDA_ERROR_OPERATING_SYSTEM), "a system call failed"},
    {NAMED(CUDA_ERROR_INVALID_HANDLE), "there is no such handle"},
    {NAMED(CUDA_ERROR_NOT_FOUND), "nothing was found"},
    {NAMED(CUDA_ERROR_NOT_READY), "the work has not ended"},
    {NAMED(CUDA_ERROR_CONTEXT_IS_DESTROYED), "the current context has been destroyed"},
    {NAMED(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED), "some of the range is pinned already"},
    {NAMED(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED), "the address is not pinned"},
    {NAMED(CUDA_ERROR_NOT_PERMITTED), "the call is not allowed here"},
    {NAMED(CUDA_ERROR_NOT_SUPPORTED), "the device can't do that"},
    {NAMED(CUDA_ERROR_UNKNOWN), "the stand-in was told to fail this call"},
};

CUresult describe(CUresult result, const char* Description::*part, const char** answer) {
    *answer = nullptr;
    for (const Description& description : descriptions)
        if (description.result == result)
            *answer = description.*part;
    return *answer ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

} // namespace

// These two work in every state, and are neither counted nor failed.
CUresult cuGetErrorName(CUresult error, const char** name) {
    return describe(error, &Description::name, name);
}

CUresult cuGetErrorString(CUresult error, const char** text) {
    return describe(error, &Description::text, text);
}
