#include "tools/info/check.hpp"

#include <cstring>
#include <linux/io_uring.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

namespace weft::tools::info {
namespace {

using Status = Finding::Status;

// Runs a probe that returns an errno value, and gives the cause of its failure, or nothing. It runs in a child,
// because a seccomp filter may answer a forbidden call by killing the caller.
std::string try_in_child(auto probe) {
    const pid_t child = check_system(fork(), "fork");
    if (child == 0)
        _exit(probe());
    int status = 0;
    check_system(TEMP_FAILURE_RETRY(waitpid(child, &status, 0)), "waitpid");
    if (WIFSIGNALED(status))
        return std::string("the caller is killed: ") + strsignal(WTERMSIG(status));
    return WEXITSTATUS(status) ? strerror(WEXITSTATUS(status)) : "";
}

rlimit get_limit(__rlimit_resource resource) {
    rlimit limit{};
    check_system(getrlimit(resource, &limit), "getrlimit");
    return limit;
}

Finding check_memlock() {
    const rlim_t limit = get_limit(RLIMIT_MEMLOCK).rlim_cur;
    if (limit == RLIM_INFINITY)
        return {"memlock", Status::ok, "unlimited"};
    return {"memlock", Status::restricted, std::to_string(limit / 1024) + " KiB; verbs can register no more than that",
            "run `ulimit -l unlimited`, or set memlock in limits.conf, LimitMEMLOCK in systemd or --ulimit memlock=-1 "
            "in Docker"};
}

Finding check_descriptors() {
    // Enough for a thousand peers, when both ends of each link connect at once.
    constexpr rlim_t ample = 4096;
    const rlimit limit = get_limit(RLIMIT_NOFILE);
    const std::string detail = std::to_string(limit.rlim_cur) + " open files";
    if (limit.rlim_cur >= ample)
        return {"descriptors", Status::ok, detail};
    return {"descriptors", Status::restricted, detail + "; each active peer takes one or two",
            limit.rlim_max >= ample ? "run `ulimit -n " + std::to_string(limit.rlim_max) + "`"
                                    : "raise nofile in limits.conf or LimitNOFILE in systemd, and then `ulimit -n`"};
}

Finding check_io_uring() {
    const std::string cause = try_in_child([] {
        io_uring_params parameters{};
        return syscall(SYS_io_uring_setup, 1, &parameters) < 0 ? errno : 0;
    });
    if (cause.empty())
        return {"io_uring", Status::ok, "allowed"};
    return {"io_uring", Status::restricted, cause + "; tcp uses epoll",
            "for FI_TCP_IO_URING, set the sysctl kernel.io_uring_disabled to 0 and allow io_uring in the container's "
            "seccomp profile"};
}

// Yama lets a process read its descendants but not its peers, so it is the child that reads.
Finding check_cross_memory() {
    const std::string cause = try_in_child([] {
        char byte = 0;
        const iovec both{&byte, 1};
        return process_vm_readv(getppid(), &both, 1, &both, 1, 0) < 0 ? errno : 0;
    });
    if (cause.empty())
        return {"process_vm_readv", Status::ok, "allowed"};
    return {"process_vm_readv", Status::restricted, cause + "; shm copies through shared memory",
            "to allow it, set the sysctl kernel.yama.ptrace_scope to 0, or give the container CAP_SYS_PTRACE"};
}

} // namespace

std::vector<Finding> check_host() {
    return {check_memlock(), check_descriptors(), check_io_uring(), check_cross_memory()};
}

} // namespace weft::tools::info
