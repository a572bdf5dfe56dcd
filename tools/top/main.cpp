// fi_top: shows what running processes' endpoints are doing, and why they are stalled.
#include "src/snapshot/explain.hpp"
#include "src/snapshot/words.hpp"
#include "src/text.hpp"
#include "tools/common/arguments.hpp"
#include "tools/top/json.hpp"
#include "tools/top/prometheus.hpp"
#include "tools/top/screen.hpp"
#include "tools/top/views.hpp"

#include <climits>
#include <cmath>
#include <getopt.h>
#include <set>
#include <thread>
#include <unistd.h>

namespace {

using namespace weft;
using namespace weft::tools;
using namespace weft::tools::top;
using std::chrono::milliseconds;

constexpr const char* help = R"(usage: fi_top [OPTION]... [PID | FILE]...

Shows what the endpoints of running Weft processes are doing, and why they are
stalled. With no PID it shows all of this user's on this host. A FILE holds
what --json printed, on any host, and - is the standard input.

On a terminal it is a live screen. Otherwise it is as with --once.

  -1, --once              print it all as text
  -j, --json              print it all as JSON
  -p, --prometheus        print the counters for Prometheus
  -w, --why               explain stalls in sentences
  -d, --interval SECONDS  the time between refreshes, and over which rates are
                          measured (0.5)
  -m, --min-wait SECONDS  a wait is a stall once it has lasted so long (1)
  -a, --all-users         with no PID, look at other users' processes too; this
                          takes root
  -h, --help              print this help
  -V, --version           print the version

Keys: arrows move, enter opens a process or a peer, esc goes back, s sorts by
the next column, r reverses, w explains, q quits.

Exit status: 0 on success, 1 if a PID or FILE can't be read, 2 for a bad
command line.
)";

struct Options {
    bool once = false;
    bool json = false;
    bool prometheus = false;
    bool why = false;
    bool all_users = false;
    milliseconds interval{500};
    milliseconds min_wait{1000};
    std::vector<pid_t> pids;
    std::vector<std::string> files;
};

milliseconds parse_seconds(const char* given, const char* option, double least) {
    constexpr int most = 86400;
    const std::string text = normalized(given);
    char* end = nullptr;
    double seconds = std::strtod(text.c_str(), &end);
    const std::string_view unit = text::clean(end);
    seconds /= unit == "ms" ? 1000 : 1;
    if (end == text.c_str() || !(unit.empty() || unit == "s" || unit == "ms") || !(seconds >= least && seconds <= most))
        throw UsageError(std::string(option) + " must be from " + (least == 0 ? "0" : "0.01") + " to " +
                         std::to_string(most) + " seconds, not \"" + printable(given) + '"');
    return milliseconds(std::llround(seconds * 1000));
}

// Pids may come as pgrep or pidof prints them, even in one word.
void add_operand(Options& options, const std::string& word) {
    constexpr std::string_view separators = ", \t\n";
    if (word.find_first_not_of("0123456789, \t\n") != word.npos)
        return options.files.push_back(word);
    std::string_view rest = word;
    std::string_view item = text::next_item(rest, separators);
    do {
        const auto pid = static_cast<pid_t>(parse_size(item, "a PID", 1, INT_MAX));
        if (std::ranges::count(options.pids, pid) == 0)
            options.pids.push_back(pid);
    } while (!(item = text::next_item(rest, separators)).empty());
}

// Nothing if the command line has been dealt with.
std::optional<Options> parse_options(int argc, char** argv) {
    static constexpr option known[] = {
        {"once", no_argument, nullptr, '1'},           {"json", no_argument, nullptr, 'j'},
        {"prometheus", no_argument, nullptr, 'p'},     {"why", no_argument, nullptr, 'w'},
        {"interval", required_argument, nullptr, 'd'}, {"min-wait", required_argument, nullptr, 'm'},
        {"all-users", no_argument, nullptr, 'a'},      {"help", no_argument, nullptr, 'h'},
        {"version", no_argument, nullptr, 'V'},        {}};
    Options options;
    for (int letter = 0; (letter = getopt_long(argc, argv, ":1jpwd:m:ahV", known, nullptr)) != -1;) {
        switch (letter) {
        case '1':
            options.once = true;
            break;
        case 'j':
            options.json = true;
            break;
        case 'p':
            options.prometheus = true;
            break;
        case 'w':
            options.why = true;
            break;
        case 'd':
            options.interval = parse_seconds(optarg, "--interval", 0.01);
            break;
        case 'm':
            options.min_wait = parse_seconds(optarg, "--min-wait", 0);
            break;
        case 'a':
            options.all_users = true;
            break;
        case 'h':
            std::fputs(help, stdout);
            return std::nullopt;
        case 'V':
            print_version("fi_top");
            return std::nullopt;
        default:
            reject_option(letter, argv);
        }
    }
    if (options.prometheus && (options.json || options.why))
        throw UsageError("--prometheus can't be combined with --json or --why");
    for (int index = optind; index != argc; ++index)
        add_operand(options, argv[index]);
    return options;
}

// The running processes that were asked for, and the saved ones. Of two readings of one process the later counts.
class Sources {
public:
    explicit Sources(const Options& options) {
        if (options.files.empty() || !options.pids.empty())
            reader_.emplace(options.pids, options.all_users);
        try {
            for (const std::string& file : options.files)
                for (Process& process : load_json(file))
                    saved_[Views::key_of(process)] = std::move(process);
        } catch (const std::runtime_error& error) {
            throw std::runtime_error(printable(error.what()));
        }
    }

    Reading read() {
        Reading reading = reader_ ? reader_->read() : Reading();
        std::set<RowKey> running;
        for (const Process& process : reading.processes)
            running.insert(Views::key_of(process));
        for (const auto& [key, process] : saved_)
            if (!running.contains(key))
                reading.processes.push_back(process);
        sort_processes(reading.processes);
        return reading;
    }

    bool is_live() const noexcept { return reader_.has_value(); }

private:
    std::optional<Reader> reader_;
    std::map<RowKey, Process> saved_;
};

void print(const Options& options, std::span<const Process> processes) {
    const auto patience_ms = static_cast<uint64_t>(options.min_wait.count());
    if (options.prometheus)
        return print_metrics(processes);
    if (options.json)
        return print_as_json(processes, snapshot::explain(processes, patience_ms));
    const Lines lines = options.why ? snapshot::explain(processes, patience_ms) : Views(processes).report();
    for (const std::string& line : lines)
        std::puts(printable(line).c_str());
    if (processes.empty())
        std::puts("No Weft process found.");
    else if (lines.empty())
        std::printf("No stall found: nothing has waited %s.\n", snapshot::format_duration(patience_ms).c_str());
}

int show(int argc, char** argv) {
    const std::optional<Options> options = parse_options(argc, argv);
    if (!options)
        return 0;
    Sources sources(*options);
    Reading reading = sources.read();
    const bool nothing_to_show = reading.processes.empty() && !options->pids.empty();
    const bool printed = options->once || options->json || options->prometheus || options->why;
    if (!printed && !nothing_to_show && isatty(STDIN_FILENO) && isatty(STDOUT_FILENO)) {
        run_screen([&] { return sources.read(); }, options->interval, static_cast<uint64_t>(options->min_wait.count()));
        return 0;
    }
    const bool has_rates = !options->prometheus && (options->json || !options->why);
    if (has_rates && sources.is_live() && !reading.processes.empty()) {
        std::this_thread::sleep_for(options->interval);
        reading = sources.read();
    }
    for (const std::string& problem : reading.problems)
        std::fprintf(stderr, "fi_top: %s\n", problem.c_str());
    const bool failed = !reading.problems.empty() && !options->pids.empty();
    if (!failed || !reading.processes.empty())
        print(*options, reading.processes);
    return failed ? 1 : 0;
}

} // namespace

int main(int argc, char** argv) {
    return run_tool("fi_top", show, argc, argv);
}
