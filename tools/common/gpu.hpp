// A GPU and its memory, through CUDA's driver. libcuda.so.1 is loaded by the first call that needs it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <dlfcn.h>
#include <memory>
#include <rdma/fi_domain.h>
#include <stdexcept>
#include <string>
#include <vector>

namespace weft::tools {

namespace cuda {

// The driver is never unloaded, since it has threads of its own.
inline void* library() {
    static void* const handle = [] {
        void* loaded = dlopen("libcuda.so.1", RTLD_NOW);
        if (!loaded)
            throw std::runtime_error(std::string("no CUDA driver: ") + dlerror());
        return loaded;
    }();
    return handle;
}

// Gives the driver's status, which is 0 for success. The arguments must have the sizes that the driver expects.
template <class... Args>
int try_call(const char* name, Args... args) noexcept {
    constexpr int not_found = 500;
    const auto function = reinterpret_cast<int (*)(Args...)>(dlsym(library(), name));
    return function ? function(args...) : not_found;
}

template <class... Args>
void call(const char* name, Args... args) {
    library();
    const int status = try_call(name, args...);
    if (status == 0)
        return;
    const char* text = nullptr;
    const bool known = try_call("cuGetErrorName", status, &text) == 0;
    throw std::runtime_error(std::string(name) + ": " + (known ? text : "error " + std::to_string(status)));
}

inline int device_count() {
    int count = 0;
    call("cuInit", 0U);
    call("cuDeviceGetCount", &count);
    return count;
}

// In the order of their numbers. This makes no context.
inline std::vector<std::string> device_names() {
    std::vector<std::string> names;
    for (int number = 0, count = device_count(); number < count; ++number) {
        int device = 0;
        std::array<char, 256> name{};
        call("cuDeviceGet", &device, number);
        call("cuDeviceGetName", name.data(), static_cast<int>(name.size()) - 1, device);
        names.emplace_back(name.data());
    }
    return names;
}

} // namespace cuda

// No call leaves a context current or uses the default stream.
class Gpu {
public:
    // While it exists, the device's primary context is current in this thread.
    class Current {
    public:
        explicit Current(const Gpu& gpu) { cuda::call("cuCtxPushCurrent_v2", gpu.context()); }
        Current(const Current&) = delete;
        ~Current() { pop_context(); }
    };

    struct Free {
        void operator()(void* data) const { gpu->free(data); }
        const Gpu* gpu;
    };
    using Allocation = std::unique_ptr<void, Free>;

    explicit Gpu(int number) : number_(number), context_(retain_context(number)) {
        constexpr unsigned non_blocking = 1;
        const Current current(*this);
        cuda::call("cuStreamCreate", &stream_, non_blocking);
    }
    Gpu(const Gpu&) = delete;
    ~Gpu() { clean_up("cuStreamDestroy_v2", stream_); }

    [[nodiscard]] void* context() const { return context_.get(); }

    [[nodiscard]] Allocation allocate(size_t size) const {
        const Current current(*this);
        void* data = nullptr;
        cuda::call("cuMemAlloc_v2", &data, size);
        return {data, {this}};
    }
    void free(void* data) const { clean_up("cuMemFree_v2", data); }

    // Either side may be host or device memory. The bytes are there on return.
    void copy(void* to, const void* from, size_t size) const {
        if (size == 0)
            return;
        const Current current(*this);
        cuda::call("cuMemcpyAsync", to, from, size, stream_);
        cuda::call("cuStreamSynchronize", stream_);
    }

    // For fi_mr_regattr, on memory of this device.
    [[nodiscard]] fi_mr_attr region(const iovec& memory, uint64_t access, uint64_t key) const {
        fi_mr_attr attr{};
        attr.mr_iov = &memory;
        attr.iov_count = 1;
        attr.access = access;
        attr.requested_key = key;
        attr.iface = FI_HMEM_CUDA;
        attr.device.cuda = number_;
        return attr;
    }

private:
    struct Release {
        void operator()(void* /*context*/) const { cuda::try_call("cuDevicePrimaryCtxRelease_v2", device); }
        int device;
    };

    static std::unique_ptr<void, Release> retain_context(int number) {
        if (const int count = cuda::device_count(); number >= count)
            throw std::runtime_error("no CUDA device " + std::to_string(number) + ": this host has " +
                                     std::to_string(count));
        int device = 0;
        void* context = nullptr;
        cuda::call("cuDeviceGet", &device, number);
        cuda::call("cuDevicePrimaryCtxRetain", &context, device);
        return {context, {device}};
    }

    static void pop_context() {
        void* popped = nullptr;
        cuda::try_call("cuCtxPopCurrent_v2", &popped);
    }

    // A failure is of no consequence: at exit the driver may have shut down already.
    void clean_up(const char* name, void* object) const {
        if (cuda::try_call("cuCtxPushCurrent_v2", context()) != 0)
            return;
        cuda::try_call(name, object);
        pop_context();
    }

    int number_;
    std::unique_ptr<void, Release> context_;
    void* stream_ = nullptr;
};

} // namespace weft::tools
