// fi_conformance: the command line, and the choice of providers and cases.
#include "config.h"
#include "fabtests/harness/report.hpp"
#include "fabtests/harness/system.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdlib>
#include <stdexcept>

#include <fnmatch.h>
#include <getopt.h>
#include <sys/socket.h>
#include <sys/wait.h>

namespace weft::suite {
namespace {

constexpr const char* usage = R"(usage: fi_conformance [OPTION]... [PATTERN]...
Checks the providers of a libfabric.so.1 against the API's manual. A PATTERN, such
as 'rma_*', picks cases by name. LD_LIBRARY_PATH picks the library.

  -p, --provider NAME      test this provider; may be repeated (default: all)
  -e, --endpoint TYPE      rdm, msg or dgram (default: all that the provider has)
  -d, --domain NAME        use this domain on this host (default: the first)
  -g, --group GROUP        api, promises, device or all (default: api; all with a PATTERN)
  -m, --memory KIND[,KIND] ask for FI_HMEM, with buffers in host or device memory;
                           a second KIND is for the odd ranks
      --bare-pointers      with FI_HMEM, do not allow FI_MR_HMEM
  -x, --exclude PATTERN    leave these cases out; may be repeated
      --skip PATTERN:WHY   report these cases as skipped, and why; may be repeated
      --long               add the cases that take minutes or gigabytes
  -l, --list               print the names of the chosen cases, and run none
  -t, --time-limit SECONDS for each case; heavy ones get a multiple (default: 30)
      --seed NUMBER        for the cases that draw random numbers (default: 1)
      --strict             count a skipped case as a failure
      --junit FILE         also write the results as JUnit XML
  -v, --verbose            show what passing cases wrote, too
      --serve HOST:PORT    be the second host; anyone who can connect may start cases
      --server HOST:PORT   run the odd ranks on that second host
  -h, --help               print this text
  -V, --version            print the version

Exit status: 0 if no case failed, 1 if one did, 2 if the run could not be made.
)";

struct Skip {
    std::string pattern, reason;
};

struct Options {
    std::vector<std::string> providers, patterns, excluded;
    std::vector<Skip> skips;
    unsigned types = any_type;
    std::string domain, group, junit, serve, server;
    std::vector<Memory> memory;
    int seconds = 30;
    uint64_t seed = 1;
    bool long_mode = false, list = false, strict = false, verbose = false, bare_pointers = false;
};

struct Target {
    bool operator==(const Target&) const = default;
    std::string provider;
    fi_ep_type type;
};

const char* type_name(fi_ep_type type) {
    return type == FI_EP_RDM ? "rdm" : type == FI_EP_MSG ? "msg" : "dgram";
}

std::string lower(std::string word) {
    for (char& c : word)
        c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
    return word;
}

unsigned parse_type(const std::string& word) {
    for (const fi_ep_type type : {FI_EP_RDM, FI_EP_MSG, FI_EP_DGRAM})
        if (lower(word) == type_name(type) || lower(word) == std::string("fi_ep_") + type_name(type))
            return 1U << type;
    throw std::runtime_error("the endpoint type '" + word + "' is none of rdm, msg and dgram");
}

uint64_t parse_number(const std::string& word, const char* what, uint64_t least, uint64_t most) {
    uint64_t value = 0;
    const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), value);
    if (error != std::errc() || *end || value < least || value > most)
        throw std::runtime_error(std::string(what) + " '" + word + "' is not a whole number from " +
                                 std::to_string(least) + " to " + std::to_string(most));
    return value;
}

std::vector<Memory> parse_memory(const std::string& word) {
    const size_t comma = word.find(',');
    std::vector<Memory> both;
    for (const std::string& kind :
         {word.substr(0, comma), comma == std::string::npos ? word : word.substr(comma + 1)}) {
        if (lower(kind) != "host" && lower(kind) != "device")
            throw std::runtime_error("the memory '" + kind + "' is neither host nor device");
        both.push_back(lower(kind) == "host" ? Memory::host : Memory::device);
    }
    return both;
}

Skip parse_skip(const std::string& word) {
    const size_t colon = word.find(':');
    const size_t reason = word.find_first_not_of(": ", colon);
    if (colon == 0 || reason == std::string::npos)
        throw std::runtime_error("the skip '" + word + "' is not PATTERN:WHY");
    return {word.substr(0, colon), word.substr(reason)};
}

[[noreturn]] void print_and_exit(const char* text) {
    if (std::fputs(text, stdout) < 0 || std::fflush(stdout) != 0)
        throw std::runtime_error(std::string("cannot write the output: ") + std::strerror(errno));
    std::exit(0);
}

Options parse(int argc, char** argv) {
    constexpr option known[] = {{"provider", 1, nullptr, 'p'},      {"endpoint", 1, nullptr, 'e'},
                                {"domain", 1, nullptr, 'd'},        {"group", 1, nullptr, 'g'},
                                {"exclude", 1, nullptr, 'x'},       {"skip", 1, nullptr, 'P'},
                                {"long", 0, nullptr, 'L'},          {"list", 0, nullptr, 'l'},
                                {"time-limit", 1, nullptr, 't'},    {"seed", 1, nullptr, 'R'},
                                {"strict", 0, nullptr, 'K'},        {"junit", 1, nullptr, 'J'},
                                {"verbose", 0, nullptr, 'v'},       {"serve", 1, nullptr, 'S'},
                                {"server", 1, nullptr, 'C'},        {"help", 0, nullptr, 'h'},
                                {"version", 0, nullptr, 'V'},       {"memory", 1, nullptr, 'm'},
                                {"bare-pointers", 0, nullptr, 'B'}, {}};
    Options options;
    for (int letter; (letter = getopt_long(argc, argv, "p:e:d:g:m:x:lt:vhV", known, nullptr)) != -1;) {
        // clang-format off
        switch (letter) {
        case 'p': options.providers.push_back(lower(optarg)); break;
        case 'e': options.types = parse_type(optarg); break;
        case 'd': options.domain = optarg; break;
        case 'g': options.group = lower(optarg); break;
        case 'm': options.memory = parse_memory(optarg); break;
        case 'B': options.bare_pointers = true; break;
        case 'x': options.excluded.emplace_back(optarg); break;
        case 'P': options.skips.push_back(parse_skip(optarg)); break;
        case 'L': options.long_mode = true; break;
        case 'l': options.list = true; break;
        case 't': options.seconds = static_cast<int>(parse_number(optarg, "the time limit", 1, 86400)); break;
        case 'R': options.seed = parse_number(optarg, "the seed", 0, UINT64_MAX); break;
        case 'K': options.strict = true; break;
        case 'J': options.junit = optarg; break;
        case 'v': options.verbose = true; break;
        case 'S': options.serve = optarg; break;
        case 'C': options.server = optarg; break;
        case 'h': print_and_exit(usage);
        case 'V': print_and_exit("fi_conformance (" PACKAGE_NAME ") " PACKAGE_VERSION "\n");
        default: throw std::runtime_error("see --help for the options");
        }
        // clang-format on
    }
    options.patterns.assign(argv + optind, argv + argc);
    if (options.group.empty())
        options.group = options.patterns.empty() || !options.server.empty() ? "api" : "all";
    if (options.group != "api" && options.group != "promises" && options.group != "device" && options.group != "all")
        throw std::runtime_error("the group '" + options.group + "' is none of api, promises, device and all");
    if (options.group != "api" && !options.server.empty())
        throw std::runtime_error("only the api group runs on two hosts");
    if (options.bare_pointers && options.memory.empty() && options.group != "device" && options.group != "all")
        throw std::runtime_error("--bare-pointers needs --memory, or the device group");
    return options;
}

bool matches(const std::vector<std::string>& patterns, const char* name) {
    return std::any_of(patterns.begin(), patterns.end(),
                       [&](const std::string& pattern) { return fnmatch(pattern.c_str(), name, FNM_CASEFOLD) == 0; });
}

std::vector<const Case*> choose_cases(const Options& options) {
    std::vector<const Case*> cases;
    for (const Case* entry = Case::first; entry; entry = entry->next)
        if ((options.patterns.empty() || matches(options.patterns, entry->name)) &&
            !matches(options.excluded, entry->name) && (entry->traits.types & options.types) &&
            (options.long_mode || !entry->traits.long_mode) &&
            (options.group == "all" || options.group == entry->group()))
            cases.push_back(entry);
    std::sort(cases.begin(), cases.end(),
              [](const Case* a, const Case* b) { return strverscmp(a->name, b->name) < 0; });
    for (const std::string& pattern : options.patterns)
        if (std::none_of(cases.begin(), cases.end(), [&](const Case* each) { return matches({pattern}, each->name); }))
            throw std::runtime_error("no chosen case matches '" + pattern + "': see --list and --long");
    if (cases.empty())
        throw std::runtime_error("no case is left to run");
    return cases;
}

// Whether a provider's own protocol has come earlier in the list, under another name.
bool is_alias(const fi_info& entry, const fi_info* list) {
    constexpr uint32_t provider_specific = 1U << 31;
    while (list->ep_attr->protocol != entry.ep_attr->protocol)
        list = list->next;
    return (entry.ep_attr->protocol & provider_specific) != 0 &&
           std::strcmp(list->fabric_attr->prov_name, entry.fabric_attr->prov_name) != 0;
}

[[noreturn]] void send_offers(int socket, const std::string& provider, bool hmem) {
    fi_info* hints = provider.empty() && !hmem ? nullptr : fi_allocinfo();
    if (hints) {
        hints->fabric_attr->prov_name = provider.empty() ? nullptr : strdup(provider.c_str());
        hints->caps = hmem ? FI_MSG | FI_HMEM : 0;
        hints->mode = ~0ULL;
        hints->domain_attr->mr_mode = ~3;
    }
    fi_info* list = nullptr;
    if (fi_getinfo(fi_version(), nullptr, nullptr, 0, hints, &list) == 0)
        for (const fi_info* info = list; info; info = info->next)
            if (!provider.empty() || !is_alias(*info, list))
                send_message(socket, Frame::job,
                             static_cast<char>(info->ep_attr->type) + lower(info->fabric_attr->prov_name));
    _exit(0);
}

// A child asks, because ranks must inherit a library that has read no variable and started no thread.
void add_targets(std::vector<Target>& targets, const std::string& provider, const Options& options) {
    const bool hmem = !options.memory.empty();
    int pair[2];
    const pid_t pid = socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0 ? fork() : -1;
    if (pid < 0)
        throw std::runtime_error(std::string("cannot start a process: ") + std::strerror(errno));
    if (pid == 0)
        send_offers(pair[1], provider, hmem);
    close(pair[1]);
    const Descriptor socket(pair[0]);
    bool found = false;
    while (const std::optional<Message> offer = receive_message(socket)) {
        const Target target{offer->bytes.substr(1), static_cast<fi_ep_type>(offer->bytes[0])};
        if (!(options.types & 1U << target.type) || (!provider.empty() && provider != target.provider))
            continue;
        found = true;
        if (std::find(targets.begin(), targets.end(), target) == targets.end())
            targets.push_back(target);
    }
    waitpid(pid, nullptr, 0);
    if (!found)
        throw std::runtime_error("fi_getinfo offers no such endpoint from " +
                                 (provider.empty() ? "any provider" : "the provider '" + provider + "'") +
                                 (hmem ? " with FI_HMEM: `fi_info --check` says why" : ""));
}

Report run_target(const Target& target, const std::vector<const Case*>& cases, const Options& options) {
    Report report{target.provider + "/" + type_name(target.type), {}};
    for (const Case* entry : cases) {
        if (!(entry->traits.types & 1U << target.type))
            continue;
        Job job{.name = entry->name,
                .provider = target.provider,
                .domain = options.domain,
                .type = target.type,
                .ranks = entry->traits.ranks,
                .seconds = options.seconds * entry->traits.time_limits,
                .seed = options.seed,
                .hmem = !options.memory.empty(),
                .bare_pointers = options.bare_pointers};
        std::copy(options.memory.begin(), options.memory.end(), job.memory);
        const auto skip = std::find_if(options.skips.begin(), options.skips.end(),
                                       [&](const Skip& each) { return matches({each.pattern}, entry->name); });
        report.results.push_back(skip == options.skips.end()
                                     ? run_case(job, options.server)
                                     : Result{.name = entry->name, .verdict = Frame::skipped, .message = skip->reason});
        print_result(report, report.results.back(), options.verbose);
    }
    return report;
}

void write_junit(const Options& options, const std::vector<Report>& reports) {
    if (!options.junit.empty() && !write_file(options.junit, junit(reports)))
        throw std::runtime_error("cannot write " + options.junit + ": " + std::strerror(errno));
}

int run(const Options& options) {
    if (!options.serve.empty())
        serve(options.serve, options.domain);
    const std::vector<const Case*> cases = choose_cases(options);
    if (options.list) {
        for (const Case* entry : cases)
            std::puts(entry->name);
        return 0;
    }
    std::vector<Target> targets;
    for (const std::string& provider : options.providers.empty() ? std::vector<std::string>(1) : options.providers)
        add_targets(targets, provider, options);

    std::vector<Report> reports;
    write_junit(options, reports); // refuses a bad path before the run, not after it
    for (const Target& target : targets) {
        reports.push_back(run_target(target, cases, options));
        write_junit(options, reports);
    }
    size_t failures = 0;
    size_t reached = 0;
    for (const Report& report : reports) {
        print_summary(report);
        failures += report.count(Frame::failed) + (options.strict ? report.count(Frame::skipped) : 0);
        reached += report.results.size() - report.count(Frame::not_advertised);
    }
    if (reached == 0)
        throw std::runtime_error("no chosen case applies to these providers");
    return failures ? 1 : 0;
}

} // namespace
} // namespace weft::suite

int main(int argc, char** argv) {
    try {
        return weft::suite::run(weft::suite::parse(argc, argv));
    } catch (const std::exception& error) {
        std::fflush(stdout);
        std::fprintf(stderr, "fi_conformance: %s\n", error.what());
        return 2;
    }
}
