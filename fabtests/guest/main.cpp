// fi_guest: the part of fi_conformance that loads the library with dlopen, and fails its calls one at a time.
#include "fabtests/faults/process.hpp"
#include "fabtests/guest/interpose.hpp"
#include "fabtests/guest/visit.hpp"

#include <csignal>
#include <cstring>

#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

namespace weft::guest {
namespace {

using namespace weft::suite;

// Exit statuses of one round of a sweep. Any other is a failure.
constexpr int survived = 0;
constexpr int nothing_left_to_fail = 3;

struct Holdings {
    Holdings()
        : descriptors(directory("/proc/self/fd").size()), allocations(live_allocations()), mapped(live_mapped_bytes()) {
    }

    void verify() const {
        const Holdings now;
        if (now.descriptors != descriptors || now.allocations > allocations || now.mapped > mapped)
            broken("left behind: %td descriptors, %ld allocations, %ld mapped bytes",
                   static_cast<ptrdiff_t>(now.descriptors - descriptors), now.allocations - allocations,
                   now.mapped - mapped);
        // A joined thread stays listed for a moment.
        for (int patience = 1000; directory("/proc/self/task").size() > 1; usleep(1000))
            if (--patience == 0)
                broken("a thread is left behind");
    }

    size_t descriptors;
    long allocations, mapped;
};

// What the library must never change, as one string.
std::string surroundings() {
    std::string state;
    for (int number = 1; number < NSIG; ++number) {
        struct sigaction action {};
        sigaction(number, nullptr, &action);
        state += std::to_string(reinterpret_cast<uintptr_t>(action.sa_handler)) + " " +
                 std::to_string(action.sa_flags) + "\n";
    }
    state += status_field(read_file("/proc/thread-self/status"), "SigBlk");
    for (char** variable = environ; *variable; ++variable)
        state += *variable;
    for (const Mapping& mapping : mappings())
        if (mapping.executable() && contains(mapping.line, "/libc.so"))
            state.append(reinterpret_cast<const char*>(mapping.start), mapping.end - mapping.start);
    return state;
}

std::string original_surroundings;

void check_surroundings() {
    if (surroundings() != original_surroundings)
        broken("a signal handler, the signal mask, the environment or libc's code has changed");
}

void check_threads() {
    const std::string own_name = status_field(read_file("/proc/self/status"), "Name");
    for (const std::string& thread : directory("/proc/self/task")) {
        if (thread == std::to_string(getpid()))
            continue;
        // A thread may name itself once it runs.
        std::string status;
        for (int patience = 1000;
             status_field(status = read_file("/proc/self/task/" + thread + "/status"), "Name") == own_name;
             usleep(1000))
            if (--patience == 0)
                broken("a thread has no name");
        const uint64_t blocked = std::stoull(status_field(status, "SigBlk"), nullptr, 16);
        for (const int number :
             {SIGHUP, SIGINT, SIGPIPE, SIGALRM, SIGTERM, SIGCHLD, SIGUSR1, SIGPROF, SIGRTMIN, SIGRTMAX})
            if (!(blocked >> (number - 1) & 1))
                broken("thread %s does not block signal %d", status_field(status, "Name").c_str(), number);
    }
}

void visit_cleanly(const Plan& plan) {
    if (const Ending ending = visit(plan); ending.step)
        broken("%s gave %ld, and nothing was made to fail", ending.step, ending.error);
}

// libc keeps a few things for good the first time that it loads a library or starts a thread. It also keeps
// an unloaded library's thread-local block, which an error path may be the first to touch, until the next one comes.
void warm_up(Plan plan) {
    plan.misuse = true;
    for (const fi_progress progress : {FI_PROGRESS_AUTO, FI_PROGRESS_MANUAL}) {
        plan.progress = progress;
        visit_cleanly(plan);
    }
}

int check_unloading(Plan plan) {
    original_surroundings = surroundings();
    plan.in_use = [] { check_surroundings(), check_threads(); };
    warm_up(plan);
    const Holdings before;
    warm_up(plan);
    before.verify();
    check_surroundings();
    if (dlopen(plan.library, RTLD_NOW | RTLD_NOLOAD))
        broken("the library is still loaded after dlclose");
    return 0;
}

// The fault of the round in this process. With no resource, `number` is how many descriptors are left to open.
struct {
    Resource resource;
    long number;
    rlimit limit;
    bool stalled;
} fault;

void inject_fault() {
    if (fault.resource != Resource::none)
        return fail_call(fault.resource, fault.number);
    getrlimit(RLIMIT_NOFILE, &fault.limit);
    const rlimit low{directory("/proc/self/fd").size() - 1 + fault.number, fault.limit.rlim_max};
    setrlimit(RLIMIT_NOFILE, &low);
}

// A library may also wait for descriptors to come free, if it says so.
void lift_limit() {
    if (fault.resource == Resource::none)
        setrlimit(RLIMIT_NOFILE, &fault.limit);
}

[[noreturn]] void run_round(Plan plan) {
    const Descriptor log(memfd_create("log", 0));
    const Descriptor errors(dup(STDERR_FILENO));
    dup2(log, STDERR_FILENO);
    plan.loaded = inject_fault;
    plan.stalled = [] {
        fault.stalled |= lseek(STDERR_FILENO, 0, SEEK_CUR) > 0, fault.stalled ? lift_limit() : void();
    };
    const Holdings before;
    const Ending ending = visit(plan);
    fail_call(Resource::none, 0);
    lift_limit();
    before.verify();
    const bool logged = lseek(log, 0, SEEK_CUR) > 0;
    if (ending.step && !logged && std::strcmp(ending.step, "making hints") != 0)
        broken("%s gave %ld after %s failed, and nothing was logged", ending.step, ending.error,
               failed_call() ? failed_call() : "opening a descriptor");
    const bool struck = fault.resource == Resource::none ? ending.step || logged : failed_call() != nullptr;
    if (!struck && ending.step)
        broken("%s gave %ld, and nothing was made to fail", ending.step, ending.error);
    _exit(struck ? survived : nothing_left_to_fail);
}

// The limit on open files also bounds the descriptors that all of the user's processes may have in flight. With the low
// numbers taken, a limit that leaves few to open is still too high for other programs to have a say.
void take_low_descriptors() {
    constexpr int most = 4096, left = 100;
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = std::min<rlim_t>(limit.rlim_max, most);
    setrlimit(RLIMIT_NOFILE, &limit);
    for (int last = 0; last >= 0 && last + left < static_cast<int>(limit.rlim_cur);)
        last = dup(STDERR_FILENO);
}

// Each round is a fork, so that it starts from the same state and may crash.
int sweep(Plan plan, Resource resource) {
    constexpr int most_failures = 5;
    setenv("FI_LOG_LEVEL", "warn", 1);
    warm_up(plan);
    if (resource == Resource::none)
        take_low_descriptors();
    plan.progress = resource == Resource::allocation ? FI_PROGRESS_MANUAL : FI_PROGRESS_AUTO;
    int failures = 0;
    for (fault = {resource, 0}; failures < most_failures; ++fault.number) {
        const pid_t pid = fork();
        if (pid == 0)
            run_round(plan);
        int status = 0;
        if (pid < 0 || waitpid(pid, &status, 0) < 0)
            broken("cannot fork: %s", std::strerror(errno));
        if (WIFEXITED(status) && WEXITSTATUS(status) == nothing_left_to_fail)
            break;
        if (status != survived) {
            ++failures;
            dprintf(STDOUT_FILENO, "round %ld: %s\n", fault.number,
                    WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "failed");
        }
    }
    dprintf(STDOUT_FILENO, "%ld rounds, %d failed\n", fault.number, failures);
    return failures > 0 || fault.number == 0;
}

} // namespace
} // namespace weft::guest

int main(int argc, char** argv) {
    using namespace weft::guest;
    if (argc == 5) {
        const std::string mode = argv[1];
        const Plan plan{argv[2], argv[3], static_cast<fi_ep_type>(std::strtol(argv[4], nullptr, 10))};
        // Leaks have been counted by now. At exit, a sanitizer would report the block that warm_up() describes.
        if (mode == "unload")
            _exit(check_unloading(plan));
        for (const auto& [name, resource] : {std::pair{"allocations", Resource::allocation},
                                             {"descriptors", Resource::descriptor},
                                             {"mappings", Resource::mapping},
                                             {"verbs", Resource::verbs},
                                             {"limit", Resource::none}})
            if (mode == name)
                _exit(sweep(plan, resource));
    }
    std::fputs(
        "usage: fi_guest unload|allocations|descriptors|mappings|verbs|limit LIBRARY PROVIDER ENDPOINT-TYPE-NUMBER\n"
        "fi_conformance runs this program for promises 1 and 17.\n",
        stderr);
    return 2;
}
