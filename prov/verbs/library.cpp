#include "prov/verbs/library.hpp"

#include "prov/util/base/error.hpp"
#include "prov/verbs/provider.hpp"
#include "src/log.hpp"

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/resource.h>

namespace weft::verbs {
namespace {

constinit std::mutex loading;
constinit bool loaded = false;

// Through the global scope, so that a preloaded tracer sees these calls as it would if they were linked.
template <class Function>
void find(Function*& call, const char* name) {
    call = reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
    if (!call)
        throw Error(FI_ENODATA, std::string("rdma-core is too old: it lacks ") + name);
}

// Before Linux 5.12, a fork would take the device's queues and regions from the parent. The remedy keeps registered
// pages from the child and splits their mappings, and some versions of rdma-core apply it even where it isn't needed.
void prepare_for_fork() noexcept {
    const auto status =
        reinterpret_cast<decltype(&ibv_is_fork_initialized)>(dlsym(RTLD_DEFAULT, "ibv_is_fork_initialized"));
    if (status && status() != IBV_FORK_DISABLED)
        return;
    if (const int error = ibv.fork_init())
        WEFT_LOG(&provider, FI_LOG_WARN, FI_LOG_CORE, "fork is not safe while verbs is in use: ibv_fork_init: %s",
                 fi_strerror(error));
}

rlim_t locked_memory_limit() noexcept {
    rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
    getrlimit(RLIMIT_MEMLOCK, &limit);
    return limit.rlim_cur;
}

} // namespace

constinit IbvCalls ibv{};
constinit CmCalls cm{};

bool host_has_devices() noexcept {
    const std::unique_ptr<DIR, int (*)(DIR*)> directory(opendir("/sys/class/infiniband_verbs"), closedir);
    if (!directory && errno != ENOENT)
        WEFT_LOG(&provider, FI_LOG_WARN, FI_LOG_CORE, "can't list the RDMA devices: %s", fi_strerror(errno));
    while (const dirent* entry = directory ? readdir(directory.get()) : nullptr) // NOLINT(concurrency-mt-unsafe)
        if (std::string_view(entry->d_name).starts_with("uverbs"))
            return true;
    return false;
}

// The libraries are never unloaded: librdmacm keeps its devices open for good.
void load_library() {
    const std::scoped_lock lock(loading);
    if (loaded)
        return;
    require(host_has_devices(), FI_ENODATA, "this host has no RDMA device");
    for (const char* name : {"libibverbs.so.1", "librdmacm.so.1"})
        if (!dlopen(name, RTLD_NOW | RTLD_GLOBAL | RTLD_NODELETE))
            throw Error(FI_ENODATA, std::string("install rdma-core: ") + dlerror()); // NOLINT(concurrency-mt-unsafe)
#define WEFT_FIND(name) find(ibv.name, "ibv_" #name);
    WEFT_IBV_CALLS(WEFT_FIND)
#undef WEFT_FIND
#define WEFT_FIND(name) find(cm.name, "rdma_" #name);
    WEFT_CM_CALLS(WEFT_FIND)
#undef WEFT_FIND
    ibv.reg_mr_iova2 = reinterpret_cast<decltype(ibv.reg_mr_iova2)>(dlsym(RTLD_DEFAULT, "ibv_reg_mr_iova2"));
    prepare_for_fork();
    loaded = true;
}

bool lacks_locked_memory() noexcept {
    return (errno == ENOMEM || errno == EPERM) && locked_memory_limit() != RLIM_INFINITY;
}

void throw_verbs_errno(const char* action) {
    const int code = errno != 0 ? errno : EIO;
    const bool memlock = lacks_locked_memory();
    const std::string cause = std::string(action) + ": " + fi_strerror(code);
    // To the engine and to programs, FI_EAGAIN would mean that trying again helps.
    if (code == EAGAIN)
        throw Error(FI_ENOSPC, cause + "; the cgroup's rdma.max may be too low");
    if (memlock)
        throw Error(FI_ENOMEM, cause + "; raise the limit on locked memory, RLIMIT_MEMLOCK (ulimit -l), from " +
                                   std::to_string(locked_memory_limit() / 1024) + " KiB");
    errno = code;
    throw_errno(action);
}

void Destroy::destroy(rdma_cm_id* object) noexcept {
    if (object->qp)
        cm.destroy_qp(object);
    cm.destroy_id(object);
}

Fd watchable(int descriptor) {
    checked(fcntl(descriptor, F_SETFL, O_NONBLOCK), "stop a descriptor from blocking");
    return {fcntl(descriptor, F_DUPFD_CLOEXEC, 0), "copy a descriptor"};
}

} // namespace weft::verbs
