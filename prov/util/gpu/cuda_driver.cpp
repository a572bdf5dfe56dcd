#include "prov/util/gpu/cuda_driver.hpp"

#include "prov/util/base/error.hpp"

#include <bit>
#include <fcntl.h>

namespace weft {
namespace {

using cuda::Attribute;
using cuda::calls;

cuda::Address address_of(const void* pointer) noexcept {
    return reinterpret_cast<uintptr_t>(pointer);
}

std::byte* pointer_to(cuda::Address address) noexcept {
    return std::bit_cast<std::byte*>(static_cast<uintptr_t>(address));
}

// Makes a context current for a scope.
class Current {
public:
    // A failure is logged and tried again, since a wait or a release must be made all the same.
    struct Insist {};

    explicit Current(cuda::Context context) { calls.push_context(context); }

    Current(cuda::Context context, Insist /*insist*/) noexcept {
        if (const cuda::Result result = calls.push_context.attempt(context)) {
            cuda::log_failure(calls.push_context.name, result);
            pushed_ = calls.push_context.attempt(context) == 0;
        }
    }

    Current(const Current&) = delete;
    Current& operator=(const Current&) = delete;

    ~Current() {
        if (cuda::Context popped = nullptr; pushed_)
            calls.pop_context.release(&popped);
    }

    explicit operator bool() const noexcept { return pushed_; }

private:
    bool pushed_ = true;
};

// Owns something of a context's. `release` is left out if the context has gone, and in a forked child, where the driver
// can't be used.
template <class Release>
std::shared_ptr<std::byte> own(cuda::Context context, std::byte* address, Release release) {
    return {address, [context, release = std::move(release), guard = ForkGuard()](std::byte* /*address*/) noexcept {
                if (guard.inherited())
                    return;
                if (const Current current(context, Current::Insist()); current)
                    release();
            }};
}

// The driver writes from one to eight bytes of each value. For memory that it doesn't know, it succeeds.
template <Attribute... Wanted>
std::array<uint64_t, sizeof...(Wanted)> attributes_of(const void* address) {
    static_assert(std::endian::native == std::endian::little);
    constexpr std::array wanted{Wanted...};
    std::array<uint64_t, wanted.size()> values{};
    std::array<void*, wanted.size()> places{};
    for (size_t i = 0; i != wanted.size(); ++i)
        places[i] = &values[i];
    calls.get_attributes(wanted.size(), wanted.data(), places.data(), address_of(address));
    return values;
}

std::shared_ptr<std::byte> map_descriptor(cuda::Context context, int ordinal, const Fd& descriptor, size_t size) {
    cuda::Memory memory = 0;
    calls.import_memory(&memory, pointer_to(static_cast<cuda::Address>(descriptor.get())),
                        cuda::handle_type_descriptor);
    // The mapping keeps the memory alive by itself.
    const auto imported = own(context, nullptr, [memory] { calls.release_memory.release(memory); });
    cuda::Address base = 0;
    calls.reserve_addresses(&base, size, 0, 0, 0);
    const auto reserved = own(context, nullptr, [base, size] { calls.free_addresses.release(base, size); });
    calls.map(base, size, 0, memory, 0);
    auto mapping = own(context, pointer_to(base), [base, size, reserved] { calls.unmap.release(base, size); });
    const cuda::Access access{cuda::Access::on_device, ordinal, cuda::Access::read_write};
    calls.set_access(base, size, &access, 1);
    return mapping;
}

} // namespace

// Managed memory is staged too: on some systems the processor faults on it while any kernel runs.
Location CudaDriver::locate(const void* address) {
    const auto [type, managed, owner, ordinal] =
        attributes_of<Attribute::memory_type, Attribute::is_managed, Attribute::context, Attribute::device_ordinal>(
            address);
    if (type != cuda::memory_type_device && managed == 0)
        return Location::host;
    return find_or_add(std::bit_cast<cuda::Context>(owner), static_cast<int>(ordinal));
}

Location CudaDriver::find_or_add(cuda::Context owner, int ordinal) {
    const std::scoped_lock lock(mutex_);
    for (size_t i = 0; i != contexts_.size(); ++i)
        if (contexts_[i]->owner == owner && contexts_[i]->ordinal == ordinal)
            return static_cast<Location>(i + 1);
    require(contexts_.size() + 1 < static_cast<size_t>(Location::unknown), FI_ENOSPC,
            "a domain can use the memory of at most 254 CUDA contexts");
    auto added = std::make_unique<Context>(Context{.owner = owner, .ordinal = ordinal, .handle = owner});
    if (!owner) {
        int device = 0;
        calls.get_device(&device, ordinal);
        calls.retain_primary(&added->handle, device);
        added->retained = {nullptr, [device, guard = ForkGuard()](void* /*nothing*/) noexcept {
                               if (!guard.inherited())
                                   calls.release_primary.release(device);
                           }};
    }
    const Current current(added->handle);
    calls.create_stream(&added->stream, cuda::stream_non_blocking);
    added->owned_stream =
        own(added->handle, nullptr, [stream = added->stream] { calls.destroy_stream.release(stream); });
    contexts_.push_back(std::move(added));
    return static_cast<Location>(contexts_.size());
}

const CudaDriver::Context& CudaDriver::context_at(Location location) noexcept {
    const std::scoped_lock lock(mutex_);
    return *contexts_[static_cast<size_t>(location) - 1];
}

// Only classic allocations take the attribute.
void CudaDriver::on_registered(Location location, const void* address) noexcept {
    const Context& context = context_at(location);
    if (!context.owner)
        return;
    const Current current(context.handle, Current::Insist());
    const unsigned on = 1;
    if (const cuda::Result result = calls.set_attribute.attempt(&on, Attribute::sync_memops, address_of(address)))
        cuda::log_failure(calls.set_attribute.name, result);
}

std::shared_ptr<std::byte> CudaDriver::pin(Location location, MutableBytes memory) {
    const Context& context = context_at(location);
    const Current current(context.handle);
    calls.register_host(memory.data(), memory.size(), cuda::register_portable);
    return own(context.handle, memory.data(), [memory] { calls.unregister_host.release(memory.data()); });
}

void CudaDriver::start_copy(Location location, Direction /*direction*/, void* to, const void* from, size_t size) {
    const Context& context = context_at(location);
    const Current current(context.handle);
    calls.copy(address_of(to), address_of(from), size, context.stream);
}

// A wait that fails twice has met an error that is fatal to the context, after which nothing runs there.
void CudaDriver::await_copies(Location location) {
    const Context& context = context_at(location);
    const Current current(context.handle, Current::Insist());
    if (const cuda::Result result = calls.synchronize.attempt(context.stream)) {
        static_cast<void>(calls.synchronize.attempt(context.stream));
        cuda::throw_failure(calls.synchronize.name, result);
    }
}

// Of a virtual-memory range, the driver gives the one piece that is mapped at the address.
Allocation CudaDriver::allocation_at(Location location, const void* address) {
    const auto [id, managed, classic, types] =
        attributes_of<Attribute::buffer_id, Attribute::is_managed, Attribute::has_classic_ipc, Attribute::handle_types>(
            address);
    require(managed == 0, FI_EOPNOTSUPP, "managed memory can't be shared");
    require(classic != 0 || (types & cuda::handle_type_descriptor) != 0, FI_EOPNOTSUPP,
            "the memory is from a pool, or was created without CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR");
    const Current current(context_at(location).handle);
    cuda::Address base = 0;
    size_t size = 0;
    calls.get_range(&base, &size, address_of(address));
    return {id, base, size};
}

IpcExport CudaDriver::export_allocation(const Allocation& allocation) {
    std::byte* base = pointer_to(allocation.base);
    const Location location = locate(base);
    require(location != Location::host, FI_EINVAL, "the memory has been freed");
    const cuda::Context context = context_at(location).handle; // NOLINT(misc-misplaced-const)
    const Current current(context);
    if (attributes_of<Attribute::has_classic_ipc>(base).front() != 0) {
        cuda::IpcHandle handle{};
        calls.get_ipc_handle(&handle, allocation.base);
        return {.handle = handle.bytes};
    }
    cuda::Memory memory = 0;
    calls.retain_memory(&memory, base);
    const auto retained = own(context, nullptr, [memory] { calls.release_memory.release(memory); });
    int descriptor = -1;
    calls.export_memory(&descriptor, memory, cuda::handle_type_descriptor, 0);
    fcntl(descriptor, F_SETFD, FD_CLOEXEC);
    return {.descriptor = {descriptor, "export GPU memory"}};
}

std::shared_ptr<std::byte> CudaDriver::import(Location location, const IpcExport& exported, size_t size) {
    const Context& context = context_at(location);
    const Current current(context.handle);
    if (exported.descriptor)
        return map_descriptor(context.handle, context.ordinal, exported.descriptor, size);
    cuda::Address base = 0;
    calls.open_ipc_handle(&base, {exported.handle}, cuda::ipc_lazy_peer_access);
    return own(context.handle, pointer_to(base), [base] { calls.close_ipc_handle.release(base); });
}

} // namespace weft
