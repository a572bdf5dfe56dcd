#include "tools/top/reader.hpp"

#include "src/snapshot/layout.hpp"
#include "src/text.hpp"
#include "tools/common/descriptor.hpp"

#include <bit>
#include <fcntl.h>
#include <filesystem>
#include <fstream>
#include <sched.h>
#include <sys/stat.h>

namespace weft::tools::top {
namespace {

namespace fs = std::filesystem;
using namespace snapshot;

constexpr std::chrono::seconds between_searches(3);

struct Unreadable : std::runtime_error {
    using std::runtime_error::runtime_error;
};

void expect_sound(bool condition) {
    if (!condition)
        throw Unreadable("its snapshot is damaged");
}

uint64_t ms_since(uint64_t time) {
    const auto now = std::chrono::steady_clock::now().time_since_epoch();
    const auto now_ms = static_cast<uint64_t>(std::chrono::duration_cast<std::chrono::milliseconds>(now).count());
    return now_ms - std::min(now_ms, time);
}

template <class Record>
size_t read_records(const Descriptor& file, size_t offset, Record* records, size_t count = 1) {
    const size_t size = count * sizeof(Record);
    expect_sound(size == 0 ||
                 pread(file.get(), records, size, static_cast<off_t>(offset)) == static_cast<ssize_t>(size));
    return offset + size;
}

template <class Record>
size_t read_records(const Descriptor& file, size_t offset, std::vector<Record>& records, size_t count) {
    records.resize(count);
    return read_records(file, offset, records.data(), count);
}

struct Extent {
    ExtentHeader header{};
    // Nothing if the extent is not in use, or is being written.
    std::optional<Observed> endpoint;
};

bool is_unchanged(const Descriptor& file, size_t offset, const ExtentHeader& header) {
    uint64_t sequence = 0;
    read_records(file, offset + offsetof(ExtentHeader, sequence), &sequence);
    return sequence == header.sequence;
}

Extent read_extent(const Descriptor& file, size_t offset) {
    // A writer needs microseconds, unless it has been stopped. Its other extent is whole then.
    constexpr int attempts = 8;
    Extent extent;
    ExtentHeader& header = extent.header;
    for (int attempt = 0; attempt != attempts; ++attempt) {
        read_records(file, offset, &header);
        if (header.capacity == 0)
            break;
        expect_sound(std::has_single_bit(header.capacity) && header.capacity >= smallest_extent &&
                     header.capacity <= largest_extent);
        if (header.sequence % 2 != 0) {
            sched_yield();
            continue;
        }
        if (header.serial == 0)
            break;
        // One read's bytes come in no known order, so the header is read again between the two counts.
        const uint64_t sequence = header.sequence;
        const uint64_t capacity = header.capacity;
        read_records(file, offset, &header);
        header.sequence = sequence;
        header.capacity = capacity;
        Observed endpoint;
        const bool fits = std::max({header.peers, header.entries, header.rails}) <= capacity &&
                          extent_size(header.peers, header.entries, header.rails) <= capacity;
        if (fits) {
            size_t next = read_records(file, offset + sizeof header, &endpoint.summary);
            next = read_records(file, next, endpoint.peers, header.peers);
            next = read_records(file, next, endpoint.entries, header.entries);
            read_records(file, next, endpoint.rails, header.rails);
        }
        if (!is_unchanged(file, offset, header))
            continue;
        expect_sound(fits && endpoint.valid());
        endpoint.age_ms = ms_since(header.taken_at);
        endpoint.has_polled = header.polled_at != 0;
        endpoint.idle_ms = ms_since(endpoint.has_polled ? header.polled_at : header.opened_at);
        endpoint.asleep = header.asleep != 0;
        extent.endpoint = std::move(endpoint);
        break;
    }
    return extent;
}

// In the order of their opening.
std::vector<Observed> read_endpoints(const Descriptor& file) {
    std::map<uint64_t, Extent> newest;
    for (size_t offset = first_extent; offset < file_size;) {
        Extent extent = read_extent(file, offset);
        if (extent.header.capacity == 0)
            break;
        offset += extent.header.capacity;
        if (!extent.endpoint)
            continue;
        if (Extent& known = newest[extent.endpoint->summary.id]; extent.header.serial > known.header.serial)
            known = std::move(extent);
    }
    std::multimap<uint64_t, Observed*> by_opening;
    for (auto& [id, extent] : newest)
        if (extent.endpoint)
            by_opening.emplace(extent.header.opened_at, &*extent.endpoint);
    std::vector<Observed> endpoints;
    for (const auto& [time, endpoint] : by_opening)
        endpoints.push_back(std::move(*endpoint));
    return endpoints;
}

bool leads_to_snapshots(const fs::path& link) {
    std::error_code error;
    return fs::read_symlink(link, error).native() == "/memfd:" + std::string(memfd_name) + " (deleted)";
}

std::optional<Descriptor> open_snapshots(const fs::path& process) {
    std::error_code error;
    for (fs::directory_iterator link(process / "fd", error), end; !error && link != end; link.increment(error)) {
        const int fd = leads_to_snapshots(link->path()) ? open(link->path().c_str(), O_PATH | O_CLOEXEC) : -1;
        if (fd < 0)
            continue;
        // The number may have been reused meanwhile, and opening a device or a pipe has effects.
        const Descriptor found(fd, "open");
        const fs::path own = "/proc/self/fd/" + std::to_string(fd);
        if (leads_to_snapshots(own))
            return Descriptor(open(own.c_str(), O_RDONLY | O_CLOEXEC), "open its snapshots");
    }
    // The kernel may list the links, and still not let them be read.
    if (!error)
        static_cast<void>(fs::read_symlink(process / "exe", error).empty());
    if (error == std::errc::permission_denied)
        throw std::system_error(error);
    return std::nullopt;
}

void read_status(const fs::path& directory, Process& process) {
    std::string line;
    std::getline(std::ifstream(directory / "stat"), line, '\0');
    // The name is in parentheses, and may hold any character.
    const size_t open = line.find('(');
    const size_t close = line.rfind(')');
    if (open == line.npos || close == line.npos || close < open || close + 2 >= line.size())
        return;
    process.command = line.substr(open + 1, close - open - 1);
    process.stopped = text::upper(line[close + 2]) == 'T';
}

Rates rates_between(const Traffic& before, const Traffic& after, double seconds) {
    const auto rate = [&](uint64_t from, uint64_t to) {
        return static_cast<double>(to - std::min(from, to)) / seconds;
    };
    return {rate(before.started(), after.started()), rate(before.started_bytes(), after.started_bytes()),
            rate(before.received_messages, after.received_messages), rate(before.received_bytes, after.received_bytes)};
}

} // namespace

void sort_processes(std::vector<Process>& processes) {
    std::ranges::stable_sort(processes, {},
                             [](const Process& process) { return std::tie(process.rank, process.host, process.pid); });
}

std::optional<Process> Reader::read(pid_t pid) const {
    const fs::path directory = "/proc/" + std::to_string(pid);
    const std::optional<Descriptor> file = open_snapshots(directory);
    if (!file)
        return std::nullopt;
    FileHeader header;
    read_records(*file, 0, &header);
    if (header.version == 0)
        return std::nullopt;
    if (header.version != layout_version)
        throw Unreadable("it runs another version of Weft; use the fi_top that came with that");
    Process process{.host = std::string(header.host.view()),
                    .pid = pid,
                    .rank = std::max<int64_t>(header.rank, -1),
                    .endpoints = read_endpoints(*file)};
    if (process.endpoints.empty())
        return std::nullopt;
    read_status(directory, process);
    return process;
}

std::vector<pid_t> Reader::candidates() {
    if (!pids_.empty())
        return pids_;
    std::erase_if(passed_over_, [](const auto& passed) { return passed.second <= Clock::now(); });
    std::vector<pid_t> pids;
    for (const fs::directory_entry& entry : fs::directory_iterator("/proc")) {
        const auto pid = static_cast<pid_t>(text::parse_int(entry.path().filename().native()).value_or(0));
        if (struct stat status{};
            pid > 0 && !passed_over_.contains(pid) &&
            (all_users_ || (stat(entry.path().c_str(), &status) == 0 && status.st_uid == geteuid())))
            pids.push_back(pid);
    }
    return pids;
}

Reading Reader::read() {
    Reading reading;
    const bool named = !pids_.empty();
    for (const pid_t pid : candidates()) {
        const std::string name = "process " + std::to_string(pid);
        try {
            if (std::optional<Process> process = read(pid))
                reading.processes.push_back(std::move(*process));
            else if (!named)
                passed_over_[pid] = Clock::now() + between_searches;
            else if (access(("/proc/" + std::to_string(pid)).c_str(), F_OK) != 0)
                reading.problems.push_back("there is no " + name);
            else
                reading.problems.push_back(name + " has no reliable endpoint of Weft that is enabled");
        } catch (const Unreadable& error) {
            reading.problems.push_back("can't look into " + name + ": " + error.what());
        } catch (const std::runtime_error& error) {
            if (named)
                reading.problems.push_back("can't look into " + name + ": " + error.what() +
                                           "; only its own user or root can");
        }
    }
    sort_processes(reading.processes);

    const Clock::time_point now = Clock::now();
    add_rates(reading.processes, std::chrono::duration<double>(now - std::exchange(previous_at_, now)).count());
    previous_.clear();
    for (const Process& process : reading.processes)
        for (const Observed& endpoint : process.endpoints)
            previous_[endpoint.summary.id] = endpoint;
    return reading;
}

void Reader::add_rates(std::vector<Process>& processes, double seconds) const {
    for (Process& process : processes) {
        for (Observed& endpoint : process.endpoints) {
            const auto known = previous_.find(endpoint.summary.id);
            if (known == previous_.end())
                continue;
            const Observed& before = known->second;
            // The time between the two snapshots, unless the endpoint has been idle for much of it.
            const double skew = (static_cast<double>(before.age_ms) - static_cast<double>(endpoint.age_ms)) / 1000;
            const double span = seconds + std::clamp(skew, -seconds / 2, seconds / 2);
            endpoint.rates = rates_between(before.summary.traffic(), endpoint.summary.traffic(), span);
            std::map<std::string_view, const Traffic*> earlier;
            for (const Peer& peer : before.peers)
                earlier[peer.name.view()] = &peer.traffic;
            for (const Peer& peer : endpoint.peers) {
                const Traffic* traffic = earlier[peer.name.view()];
                endpoint.peer_rates.push_back(rates_between(traffic ? *traffic : Traffic(), peer.traffic, span));
            }
        }
    }
}

} // namespace weft::tools::top
