// Runs the cases on one driver.
#include "harness.hpp"

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <dlfcn.h>
#include <fnmatch.h>
#include <string>
#include <sys/wait.h>
#include <vector>

namespace {

constexpr char usage[] = R"(Usage: driver_test real | STAND_IN [PATTERN]
Checks what Weft relies on in CUDA's driver: the one that dlopen finds as libcuda.so.1, or the stand-in at a path.
PATTERN chooses cases by name, with the shell's wildcards.

Exit status: 0 if all passed or there is no GPU, and otherwise 1.
)";

struct Case {
    const char* name;
    void (*body)();
    bool strict;
};

std::vector<Case>& cases() {
    static std::vector<Case> all;
    return all;
}

void* library;

// A driver that is present but fails in another way is left to fail the cases.
std::string why_no_gpu() {
    if (!library)
        return dlerror();
    if (dlsym(library, "stand_in_held"))
        return "libcuda.so.1 is the stand-in";
    constexpr CUresult stub_library = 34;
    Child probe([](const Channel& parent) { parent.send(CALL(cuInit, 0)); });
    auto result = probe.receive<CUresult>();
    return result == CUDA_ERROR_NO_DEVICE || result == stub_library ? "cuInit gave " + std::to_string(result) : "";
}

bool passes(const Case& test, const char* driver) {
    int status = Child([&](const Channel&) { test.body(); }).wait();
    const char* cause = !WIFSIGNALED(status)          ? ""
                        : WTERMSIG(status) == SIGALRM ? "out of time"
                                                      : strsignal(WTERMSIG(status));
    std::printf("%s %s %s%s%s\n", status ? "FAIL" : "pass", driver, test.name, *cause ? ": " : "", cause);
    return status == 0;
}

} // namespace

bool add_case(const char* name, void (*body)(), bool strict) {
    cases().push_back({name, body, strict});
    return true;
}

void* symbol(const char* name) {
    void* found = dlsym(library, name);
    if (!found)
        fail(dlerror());
    return found;
}

int main(int argc, char** argv) {
    if (argc < 2 || argc > 3 || argv[1][0] == '-') {
        bool help = argc == 2 && std::strcmp(argv[1], "--help") == 0;
        std::fputs(usage, help ? stdout : stderr);
        return help ? 0 : 2;
    }
    bool real = std::strcmp(argv[1], "real") == 0;
    library = dlopen(real ? "libcuda.so.1" : argv[1], RTLD_NOW);
    if (std::string reason = real ? why_no_gpu() : ""; !reason.empty()) {
        std::printf("SKIP real driver: no GPU: %s\n0 passed, 0 failed, 1 skipped\n", reason.c_str());
        return 0;
    }
    if (!library)
        fail(dlerror());

    int passed = 0, failed = 0;
    for (const Case& test : cases())
        if (!(real && test.strict) && fnmatch(argc == 3 ? argv[2] : "*", test.name, 0) == 0)
            ++(passes(test, real ? "real" : "stand-in") ? passed : failed);
    std::printf("%d passed, %d failed, 0 skipped\n", passed, failed);
    return failed || !passed;
}
