// The part of CUDA's driver API that Weft calls. It is declared here, so that building needs no header of NVIDIA's.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace weft::cuda {

// 0 is success.
using Result = int;
using Address = unsigned long long;
using Context = struct OpaqueContext*;
using Stream = struct OpaqueStream*;
// Physical memory, in the virtual-memory API.
using Memory = unsigned long long;

struct IpcHandle {
    std::array<std::byte, 64> bytes;
};

struct Access {
    static constexpr int on_device = 1;
    static constexpr int read_write = 3;

    int location_type;
    int device;
    int flags;
};

enum class Attribute : int {
    context = 1,
    memory_type = 2,
    sync_memops = 6,
    buffer_id = 7,
    is_managed = 8,
    device_ordinal = 9,
    has_classic_ipc = 10,
    handle_types = 14,
};

inline constexpr unsigned memory_type_device = 2;
inline constexpr unsigned stream_non_blocking = 1;
inline constexpr unsigned register_portable = 1;
inline constexpr unsigned ipc_lazy_peer_access = 1;
inline constexpr int handle_type_descriptor = 1;

// Throws FI_EIO, with the names of the function and of the result.
[[noreturn]] void throw_failure(const char* function, Result result);
void log_failure(const char* function, Result result) noexcept;

template <class... Arguments>
struct Function {
    // What a function that this driver lacks returns.
    static constexpr Result not_supported = 801;

    [[nodiscard]] Result attempt(Arguments... arguments) const noexcept {
        return address ? address(arguments...) : not_supported;
    }

    void operator()(Arguments... arguments) const {
        if (const Result result = attempt(arguments...))
            throw_failure(name, result);
    }

    // For a call that gives something back, whose failure would be a leak. It is made a second time.
    void release(Arguments... arguments) const noexcept {
        if (const Result result = attempt(arguments...)) {
            log_failure(name, result);
            static_cast<void>(attempt(arguments...));
        }
    }

    const char* name;
    Result (*address)(Arguments...) = nullptr;
};

struct Calls {
    Function<unsigned> init{"cuInit"};
    Function<Result, const char**> error_name{"cuGetErrorName"};
    Function<int*> count_devices{"cuDeviceGetCount"};
    Function<int*, int> get_device{"cuDeviceGet"};
    Function<Context*, int> retain_primary{"cuDevicePrimaryCtxRetain"};
    Function<int> release_primary{"cuDevicePrimaryCtxRelease_v2"};
    Function<Context> push_context{"cuCtxPushCurrent_v2"};
    Function<Context*> pop_context{"cuCtxPopCurrent_v2"};
    Function<unsigned, const Attribute*, void**, Address> get_attributes{"cuPointerGetAttributes"};
    Function<const void*, Attribute, Address> set_attribute{"cuPointerSetAttribute"};
    Function<Address*, size_t*, Address> get_range{"cuMemGetAddressRange_v2"};
    Function<void*, size_t, unsigned> register_host{"cuMemHostRegister_v2"};
    Function<void*> unregister_host{"cuMemHostUnregister"};
    Function<Stream*, unsigned> create_stream{"cuStreamCreate"};
    Function<Stream> destroy_stream{"cuStreamDestroy_v2"};
    Function<Stream> synchronize{"cuStreamSynchronize"};
    Function<Address, Address, size_t, Stream> copy{"cuMemcpyAsync"};

    // Without any of the rest, memory is staged rather than shared.
    Function<IpcHandle*, Address> get_ipc_handle{"cuIpcGetMemHandle"};
    Function<Address*, IpcHandle, unsigned> open_ipc_handle{"cuIpcOpenMemHandle_v2"};
    Function<Address> close_ipc_handle{"cuIpcCloseMemHandle"};
    Function<Memory*, void*> retain_memory{"cuMemRetainAllocationHandle"};
    Function<Memory> release_memory{"cuMemRelease"};
    Function<void*, Memory, int, unsigned long long> export_memory{"cuMemExportToShareableHandle"};
    Function<Memory*, void*, int> import_memory{"cuMemImportFromShareableHandle"};
    Function<Address*, size_t, size_t, Address, unsigned long long> reserve_addresses{"cuMemAddressReserve"};
    Function<Address, size_t> free_addresses{"cuMemAddressFree"};
    Function<Address, size_t, size_t, Memory, unsigned long long> map{"cuMemMap"};
    Function<Address, size_t> unmap{"cuMemUnmap"};
    Function<Address, size_t, const Access*, size_t> set_access{"cuMemSetAccess"};
};

// Usable once start() has succeeded.
extern Calls calls;

// Loads libcuda.so.1 for good, and initialises it. Throws unless it has a device. It makes no context.
void start();

} // namespace weft::cuda
