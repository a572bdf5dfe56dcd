#include "fabtests/guest/interpose.hpp"

#include <cerrno>
#include <cstddef>

#include <dlfcn.h>
#include <sys/types.h>

// A sanitizer's runtime calls these before it is ready for instrumented code.
#define PLAIN __attribute__((no_sanitize("address", "undefined", "thread")))
#define REPLACEMENT extern "C" PLAIN __attribute__((visibility("default")))

// dlsym allocates, so the allocator beneath is reached by name: a sanitizer's if there is one, or else libc's.
#define ALLOCATOR(result, name, ...)                                                                                   \
    extern "C" result __libc_##name(__VA_ARGS__);                                                                      \
    extern "C" [[gnu::weak]] result __interceptor_##name(__VA_ARGS__);
#define BENEATH(name) (__interceptor_##name ? __interceptor_##name : __libc_##name)

ALLOCATOR(void*, malloc, size_t)
ALLOCATOR(void*, calloc, size_t, size_t)
ALLOCATOR(void*, realloc, void*, size_t)
ALLOCATOR(void*, memalign, size_t, size_t)
ALLOCATOR(void, free, void*)

namespace weft::guest {
namespace {

// Plain variables under the compiler's atomic built-ins: std::atomic's members would be instrumented.
Resource failing = Resource::none;
long countdown = 0;
const char* failed = nullptr;
long allocations = 0;
long mapped_bytes = 0;

PLAIN long add(long& counter, long amount) {
    return __atomic_fetch_add(&counter, amount, __ATOMIC_RELAXED);
}

PLAIN bool fails(Resource resource, const char* call) {
    if (resource != failing || add(countdown, -1) != 0)
        return false;
    __atomic_store_n(&failed, call, __ATOMIC_RELAXED);
    errno = resource == Resource::descriptor ? EMFILE : ENOMEM;
    return true;
}

PLAIN void* counted(void* block) {
    add(allocations, block ? 1 : 0);
    return block;
}

PLAIN long whole_pages(size_t size) {
    return static_cast<long>((size + 4095) & ~size_t{4095});
}

} // namespace

void fail_call(Resource resource, long number) {
    countdown = number;
    failing = resource;
}

const char* failed_call() {
    return failed;
}

long live_allocations() {
    return add(allocations, 0);
}

long live_mapped_bytes() {
    return add(mapped_bytes, 0);
}

} // namespace weft::guest

using namespace weft::guest;

REPLACEMENT void* malloc(size_t size) noexcept {
    return fails(Resource::allocation, "malloc") ? nullptr : counted(BENEATH(malloc)(size));
}

REPLACEMENT void* calloc(size_t count, size_t size) noexcept {
    return fails(Resource::allocation, "calloc") ? nullptr : counted(BENEATH(calloc)(count, size));
}

REPLACEMENT void* aligned_alloc(size_t alignment, size_t size) noexcept {
    return fails(Resource::allocation, "aligned_alloc") ? nullptr : counted(BENEATH(memalign)(alignment, size));
}

REPLACEMENT void* memalign(size_t alignment, size_t size) noexcept {
    return aligned_alloc(alignment, size);
}

REPLACEMENT int posix_memalign(void** block, size_t alignment, size_t size) noexcept {
    *block = aligned_alloc(alignment, size);
    return *block ? 0 : ENOMEM;
}

REPLACEMENT void free(void* block) noexcept {
    add(allocations, block ? -1 : 0);
    BENEATH(free)(block);
}

REPLACEMENT void* realloc(void* block, size_t size) noexcept {
    if (!block)
        return malloc(size);
    if (size == 0)
        return free(block), nullptr;
    return fails(Resource::allocation, "realloc") ? nullptr : BENEATH(realloc)(block, size);
}

#define NEXT(name) reinterpret_cast<decltype(&name)>(dlsym(RTLD_NEXT, #name))
#define FAILING(resource, name, parameters, arguments)                                                                 \
    REPLACEMENT int name parameters {                                                                                  \
        return fails(Resource::resource, #name) ? -1 : NEXT(name) arguments;                                           \
    }

FAILING(descriptor, socket, (int domain, int type, int protocol), (domain, type, protocol))
FAILING(descriptor, socketpair, (int domain, int type, int protocol, int* pair), (domain, type, protocol, pair))
FAILING(descriptor, eventfd, (unsigned value, int flags), (value, flags))
FAILING(descriptor, epoll_create1, (int flags), (flags))
FAILING(descriptor, timerfd_create, (int clock, int flags), (clock, flags))
FAILING(descriptor, memfd_create, (const char* name, unsigned flags), (name, flags))
FAILING(descriptor, accept4, (int fd, void* address, void* size, int flags), (fd, address, size, flags))
FAILING(mapping, ftruncate, (int fd, off_t size), (fd, size))

// Adding a descriptor takes kernel memory. The other operations do not.
REPLACEMENT int epoll_ctl(int epoll, int operation, int fd, void* event) {
    return operation == 1 && fails(Resource::mapping, "epoll_ctl") ? -1 : NEXT(epoll_ctl)(epoll, operation, fd, event);
}

REPLACEMENT void* mmap(void* address, size_t size, int protection, int flags, int fd, off_t offset) {
    void* const no_mapping = reinterpret_cast<void*>(-1);
    void* result =
        fails(Resource::mapping, "mmap") ? no_mapping : NEXT(mmap)(address, size, protection, flags, fd, offset);
    add(mapped_bytes, result == no_mapping || result == address ? 0 : whole_pages(size));
    return result;
}

REPLACEMENT int munmap(void* address, size_t size) {
    add(mapped_bytes, -whole_pages(size));
    return NEXT(munmap)(address, size);
}

REPLACEMENT int pthread_create(pthread_t* thread, const pthread_attr_t* attr, void* (*start)(void*),
                               void* argument) noexcept {
    return fails(Resource::mapping, "pthread_create") ? EAGAIN : NEXT(pthread_create)(thread, attr, start, argument);
}

// None of these has more than five arguments, and each fits a word.
#define FAILING_VERB(Result, failure, name)                                                                            \
    REPLACEMENT Result name(long a, long b, long c, long d, long e) {                                                  \
        return fails(Resource::verbs, #name) ? (failure) : NEXT(name)(a, b, c, d, e);                                  \
    }

FAILING_VERB(void*, nullptr, ibv_open_device)
FAILING_VERB(void*, nullptr, ibv_alloc_pd)
FAILING_VERB(void*, nullptr, ibv_reg_mr)
FAILING_VERB(void*, nullptr, ibv_reg_mr_iova)
FAILING_VERB(void*, nullptr, ibv_create_comp_channel)
FAILING_VERB(void*, nullptr, ibv_create_cq)
FAILING_VERB(void*, nullptr, ibv_create_srq)
FAILING_VERB(void*, nullptr, ibv_create_qp)
FAILING_VERB(void*, nullptr, ibv_create_ah)
FAILING_VERB(void*, nullptr, rdma_create_event_channel)
FAILING_VERB(int, ENOMEM, ibv_query_device)
FAILING_VERB(int, ENOMEM, ibv_query_port)
FAILING_VERB(int, ENOMEM, ibv_modify_qp)
FAILING_VERB(int, -1, rdma_create_id)
FAILING_VERB(int, -1, rdma_bind_addr)
FAILING_VERB(int, -1, rdma_listen)
FAILING_VERB(int, -1, rdma_resolve_addr)
FAILING_VERB(int, -1, rdma_resolve_route)
FAILING_VERB(int, -1, rdma_create_qp)
FAILING_VERB(int, -1, rdma_connect)
FAILING_VERB(int, -1, rdma_accept)
FAILING_VERB(int, -1, rdma_migrate_id)
FAILING_VERB(int, -1, rdma_init_qp_attr)
