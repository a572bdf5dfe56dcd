#include "prov/util/gpu/cuda_library.hpp"

#include "prov/util/base/error.hpp"
#include "prov/util/os/thread.hpp"
#include "src/log.hpp"

#include <dlfcn.h>
#include <mutex>

namespace weft::cuda {
namespace {

// The driver has shut down, as it does while the process exits, and has freed everything.
constexpr Result deinitialized = 4;

constinit std::mutex loading;
constinit bool loaded = false;

const char* name_of(Result result) noexcept {
    const char* name = nullptr;
    return calls.error_name.attempt(result, &name) == 0 && name ? name : "an error with no name";
}

void load() {
    const std::scoped_lock lock(loading);
    if (loaded)
        return;
    // It is never unloaded, because its threads outlive all its objects.
    void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        throw Error(FI_ENODATA, std::string("CUDA's driver can't be loaded: ") + dlerror()); // NOLINT(*-mt-unsafe)
    const auto find = [&](auto& function) {
        function.address = reinterpret_cast<decltype(function.address)>(dlsym(library, function.name));
        return function.address != nullptr;
    };
    const auto need = [&](auto&... functions) {
        for (const char* missing : {(find(functions) ? nullptr : functions.name)...})
            if (missing)
                throw Error(FI_ENODATA, std::string("CUDA's driver is too old: it lacks ") + missing);
    };
    const auto want = [&](auto&... functions) { (find(functions), ...); };
    Calls& c = calls;
    need(c.init, c.error_name, c.count_devices, c.get_device, c.retain_primary, c.release_primary, c.push_context,
         c.pop_context, c.get_attributes, c.get_range, c.register_host, c.unregister_host, c.create_stream,
         c.destroy_stream, c.synchronize, c.copy);
    want(c.set_attribute, c.get_ipc_handle, c.open_ipc_handle, c.close_ipc_handle, c.retain_memory, c.release_memory,
         c.export_memory, c.import_memory, c.reserve_addresses, c.free_addresses, c.map, c.unmap, c.set_access);
    loaded = true;
}

} // namespace

constinit Calls calls;

void throw_failure(const char* function, Result result) {
    throw Error(FI_EIO, std::string(function) + " has failed: " + name_of(result));
}

void log_failure(const char* function, Result result) noexcept {
    if (result != deinitialized)
        WEFT_LOG(nullptr, FI_LOG_WARN, FI_LOG_MR, "%s has failed: %s", function, name_of(result));
}

void start() {
    // The threads that the driver starts inherit this mask, and so take none of the host's signals.
    const AllSignalsBlocked blocked;
    load();
    calls.init(0);
    int count = 0;
    calls.count_devices(&count);
    require(count > 0, FI_ENODATA, "CUDA's driver has no device");
}

} // namespace weft::cuda
