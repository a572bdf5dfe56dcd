// simulate [FIRST [COUNT]] runs the simulation for COUNT seeds. With FIRST alone it replays that seed with a trace.
#include "tests/engine/simulation.hpp"

#include <charconv>
#include <csignal>
#include <sanitizer/common_interface_defs.h>
#include <unistd.h>

#pragma weak __sanitizer_set_death_callback

namespace {

constexpr uint64_t default_count = 1500;
constexpr unsigned seconds_per_seed = 20;

// Made beforehand, for a signal handler to write.
std::array<char, 80> last_words;

void print_seed() {
    [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, last_words.data(), std::strlen(last_words.data()));
}

void on_signal(int /*number*/) {
    print_seed();
    _exit(1);
}

bool parse(std::string_view text, uint64_t& number) {
    const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
    return error == std::errc() && end == text.end();
}

} // namespace

int main(int argc, char** argv) {
    uint64_t first = 1;
    uint64_t count = argc == 2 ? 1 : default_count;
    if (argc > 3 || (argc > 1 && !parse(argv[1], first)) || (argc > 2 && !parse(argv[2], count))) {
        std::fputs("Usage: simulate [FIRST_SEED [COUNT]]\n", stderr);
        return 2;
    }
    std::signal(SIGABRT, on_signal);
    std::signal(SIGALRM, on_signal);
    if (__sanitizer_set_death_callback)
        __sanitizer_set_death_callback(print_seed);
    else
        std::signal(SIGSEGV, on_signal);

    weft::test::Totals totals;
    for (uint64_t seed = first; seed - first < count; ++seed) {
        std::snprintf(last_words.data(), last_words.size(), "failed: replay with tests/engine/simulate %lu\n", seed);
        alarm(seconds_per_seed);
        weft::test::Simulation(seed, argc == 2, totals).run();
    }
    std::printf("%lu seeds passed: %lu operations, %lu of which ended in an error, under %lu faults\n", count,
                totals.operations, totals.errors, totals.faults);
}
