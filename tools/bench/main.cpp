#include "tools/bench/loops.hpp"
#include "tools/common/arguments.hpp"
#include "tools/common/fabric.hpp"
#include "tools/common/json.hpp"

#include <cstdio>
#include <fnmatch.h>
#include <getopt.h>
#include <optional>
#include <sched.h>
#include <sys/resource.h>

namespace weft::bench {

using namespace tools;

namespace {

constexpr const char* usage = R"(Usage: fi_bench [OPTION]... [CASE]...
Measures the libfabric.so.1 that the loader finds, between two processes that it starts and pins.
With no CASE, it runs the standard ones.

A CASE is PROVIDER/TEST/SIZE[/MODIFIER]..., such as shm/latency/8 or tcp/stream/64k/cold/active=16.

Tests, on tagged FI_EP_RDM endpoints:
  latency                    half a round trip (ns)
  rate, stream               windows of sends, with one reply per window (M/s, GB/s)
  write-rate, write-stream   windows of RMA writes (M/s, GB/s)
  read, fetch-add            one RMA read or atomic at a time (ns)
  startup, memory            time from fi_getinfo to a first reply, and resident memory then (ms, MiB)

Options:
  -f, --filter PATTERN       keep only the cases whose names contain PATTERN, which may have wildcards
  -p, --provider NAME        run every case on this provider
  -s, --size SIZE            run every case with messages of this size, such as 100, 8k or 16m
  -t, --time MS              milliseconds to measure each case for (200)
  -q, --quick                a rough figure: one batch of 10 ms
  -c, --cpus A,B             the CPUs to pin to (the first two that are allowed)
      --time-limit SECONDS   give up on a case after this long (60)
      --network FILE         run the second process in this network namespace, such as /run/netns/NAME
  -l, --list                 print the cases' names, and measure nothing
  -j, --json                 print a JSON object per case
  -h, --help
  -V, --version

Modifiers, each also an option that applies to every case (--posted=4096, --cold):
)";

constexpr const char* exit_codes = "\nExit status: 0 on success, 1 if a case failed, 2 for a bad command line.\n";

struct Options {
    Plan plan;
    std::vector<Case> cases;
    bool list = false;
    bool json = false;
};

void print_help() {
    std::fputs(usage, stdout);
    for (const Modifier& modifier : modifiers())
        std::printf("  %-26s %s\n", (std::string(modifier.name) + (modifier.is_switch() ? "" : "=N")).c_str(),
                    modifier.help);
    std::fputs(exit_codes, stdout);
}

std::array<int, 2> first_allowed_cpus() {
    cpu_set_t allowed;
    check_system(sched_getaffinity(0, sizeof allowed, &allowed), "sched_getaffinity");
    std::vector<int> cpus;
    for (int cpu = 0; cpu < CPU_SETSIZE && cpus.size() < 2; ++cpu)
        if (CPU_ISSET(cpu, &allowed))
            cpus.push_back(cpu);
    return {cpus.front(), cpus.back()};
}

std::array<int, 2> parse_cpus(std::string_view text) {
    const size_t comma = text.find(',');
    if (comma == text.npos)
        throw UsageError("--cpus takes two numbers, such as 0,1");
    const auto cpu = [](std::string_view part) { return int(parse_size(part, "a CPU", 0, CPU_SETSIZE - 1)); };
    return {cpu(text.substr(0, comma)), cpu(text.substr(comma + 1))};
}

// How the command line narrows and changes the cases.
struct Selection {
    std::vector<std::string> patterns;
    std::vector<std::string> modifiers;
    std::optional<std::string> provider;
    std::optional<size_t> size;

    bool matches(const Case& c) const {
        return patterns.empty() || std::any_of(patterns.begin(), patterns.end(), [&](const std::string& pattern) {
                   return fnmatch(('*' + pattern + '*').c_str(), c.name().c_str(), 0) == 0;
               });
    }

    std::vector<Case> apply(std::span<const char* const> named) const {
        std::vector<Case> cases;
        for (const char* text : named.empty() ? standard_cases() : named) {
            Case c = Case::parse(text);
            if (!matches(c))
                continue;
            c.provider = provider.value_or(c.provider);
            c.size = size.value_or(c.size);
            for (const std::string& modifier : modifiers)
                c.modify(modifier);
            // A standard case that the options make no sense for is left out. One that was named is an error.
            const char* problem = c.problem();
            if (problem && !named.empty())
                throw UsageError(c.name() + ": " + problem);
            if (!problem && std::find(cases.begin(), cases.end(), c) == cases.end())
                cases.push_back(c);
        }
        if (cases.empty())
            throw UsageError("no case is left; --list alone shows the standard ones");
        return cases;
    }
};

// Returns nothing once it has answered --help or --version.
std::optional<Options> parse_options(int argc, char** argv) {
    enum { time_limit_option = 256, network_option, modifier_option };
    std::vector<option> known{
        {"filter", required_argument, nullptr, 'f'}, {"provider", required_argument, nullptr, 'p'},
        {"size", required_argument, nullptr, 's'},   {"time", required_argument, nullptr, 't'},
        {"quick", no_argument, nullptr, 'q'},        {"cpus", required_argument, nullptr, 'c'},
        {"list", no_argument, nullptr, 'l'},         {"json", no_argument, nullptr, 'j'},
        {"help", no_argument, nullptr, 'h'},         {"time-limit", required_argument, nullptr, time_limit_option},
        {"version", no_argument, nullptr, 'V'},      {"network", required_argument, nullptr, network_option},
    };
    for (const Modifier& modifier : modifiers())
        known.push_back(
            {modifier.name, modifier.is_switch() ? no_argument : required_argument, nullptr, modifier_option});
    known.push_back({});

    Options options{{first_allowed_cpus()}};
    Selection selection;
    for (int key = 0, index = 0; (key = getopt_long(argc, argv, ":f:p:s:t:qc:ljhV", known.data(), &index)) != -1;) {
        switch (key) {
        case 'f':
            selection.patterns.push_back(normalized(optarg));
            break;
        case 'p':
            selection.provider = normalized(optarg);
            break;
        case 's':
            selection.size = parse_size(optarg, "--size", 0, Case::max_size);
            break;
        case 't':
            options.plan.seconds = double(parse_size(optarg, "--time", 1, 3600000)) / 1000;
            break;
        case 'q':
            options.plan.seconds = 0.01;
            options.plan.batches = 1;
            break;
        case 'c':
            options.plan.cpus = parse_cpus(optarg);
            break;
        case time_limit_option:
            options.plan.time_limit = parse_size(optarg, "--time-limit", 1, 86400);
            break;
        case network_option:
            options.plan.network = optarg;
            break;
        case modifier_option:
            selection.modifiers.push_back(known[index].name + (optarg ? '=' + std::string(optarg) : ""));
            break;
        case 'l':
            options.list = true;
            break;
        case 'j':
            options.json = true;
            break;
        case 'h':
            print_help();
            return {};
        case 'V':
            print_version("fi_bench");
            return {};
        default:
            reject_option(key, argv);
        }
    }
    options.cases = selection.apply({argv + optind, argv + argc});
    return options;
}

// Returns whether the case ran.
bool report(const Case& c, const Options& options) {
    const std::string name = c.name();
    try {
        const Result result = c.bare ? measure_bare(c, options.plan) : measure_fabric(c, options.plan);
        const std::string provider = result.provider.data();
        if (options.json)
            print_json({{"case", name}, {"provider", provider}, {"value", result.value}, {"unit", c.unit()}},
                       JsonLayout::one_line);
        else
            std::printf("%-36s %10.*f %s%s\n", name.c_str(), result.value < 100 ? 2 : 0, result.value, c.unit(),
                        c.bare || provider == c.provider ? "" : ("  on " + provider).c_str());
        return true;
    } catch (const std::runtime_error& error) {
        if (options.json)
            print_json({{"case", name}, {"error", error.what()}}, JsonLayout::one_line);
        else
            std::fprintf(stderr, "fi_bench: %s: %s\n", name.c_str(), error.what());
        return false;
    }
}

// Hundreds of peers need more descriptors than the usual soft limit.
void raise_descriptor_limit() {
    rlimit limit{};
    check_system(getrlimit(RLIMIT_NOFILE, &limit), "getrlimit");
    limit.rlim_cur = limit.rlim_max;
    check_system(setrlimit(RLIMIT_NOFILE, &limit), "setrlimit");
}

int run(int argc, char** argv) {
    const auto options = parse_options(argc, argv);
    if (!options)
        return 0;
    raise_descriptor_limit();
    bool passed = true;
    for (const Case& c : options->cases) {
        if (options->list)
            std::puts(c.name().c_str());
        else
            passed &= report(c, *options);
    }
    return passed ? 0 : 1;
}

} // namespace

} // namespace weft::bench

int main(int argc, char** argv) {
    return weft::tools::run_tool("fi_bench", weft::bench::run, argc, argv);
}
