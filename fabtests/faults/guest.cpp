// Promises 1 and 17, which need a process that is not linked with the library. fabtests/guest/ is that program.
#include "fabtests/faults/support.hpp"

#include <dlfcn.h>
#include <sys/wait.h>

namespace weft::suite {
namespace {

// Beside this program's folder, in the build tree and under any prefix; or else where it was installed.
std::string guest_program() {
    char self[4096] = "";
    CHECK(readlink("/proc/self/exe", self, sizeof self - 1) > 0);
    const std::string nearby = std::string(self, std::strrchr(self, '/')) + "/../libexec/weft/fi_guest";
    return access(nearby.c_str(), X_OK) == 0 ? nearby : WEFT_PKGLIBEXECDIR "/fi_guest";
}

void run_guest(const char* mode) {
    Dl_info library{};
    CHECK(dladdr(dlsym(RTLD_NEXT, "fi_version"), &library));
    const std::string program = guest_program(), type = std::to_string(job().type);
    // A cached stack keeps its dead thread's thread-local blocks, which would look like leaks.
    set_variable("GLIBC_TUNABLES", "glibc.pthread.stack_cache_size=0");
    const int status =
        Child([&] {
            execl(program.c_str(), "fi_guest", mode, library.dli_fname, job().provider.c_str(), type.c_str(), nullptr);
            fail({}, "cannot run %s: %s", program.c_str(), std::strerror(errno));
        }).wait();
    if (WIFSIGNALED(status))
        fail({}, "the guest was killed by signal %d", WTERMSIG(status));
    CHECK_EQ(WEXITSTATUS(status), 0);
}

} // namespace

CASE(promise01_leaves_the_process_as_it_was, .types = any_type, .ranks = 1) {
    run_guest("unload");
}

CASE(promise17_each_allocation_fails, .types = any_type, .ranks = 1, .time_limits = 8) {
    run_guest("allocations");
}

CASE(promise17_each_descriptor_fails, .types = any_type, .ranks = 1, .time_limits = 2) {
    run_guest("descriptors");
}

CASE(promise17_each_mapping_and_thread_fails, .types = any_type, .ranks = 1, .time_limits = 2) {
    run_guest("mappings");
}

CASE(promise17_each_verbs_call_fails, .types = any_type, .ranks = 1, .time_limits = 2) {
    if (!contains(job().provider, "verbs"))
        not_advertised("an RDMA device");
    run_guest("verbs");
}

CASE(promise17_descriptors_run_out, .types = any_type, .ranks = 1, .time_limits = 2) {
    run_guest("limit");
}

} // namespace weft::suite
