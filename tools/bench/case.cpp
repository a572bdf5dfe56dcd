#include "tools/bench/case.hpp"

#include "tools/common/arguments.hpp"

#include <algorithm>
#include <vector>

namespace weft::bench {

using tools::UsageError;

namespace {

struct TestName {
    std::string_view name;
    const char* unit;
};

// In the order of Test.
constexpr std::array<TestName, 9> tests{{
    {"latency", "ns"},
    {"rate", "M/s"},
    {"stream", "GB/s"},
    {"write-rate", "M/s"},
    {"write-stream", "GB/s"},
    {"read", "ns"},
    {"fetch-add", "ns"},
    {"startup", "ms"},
    {"memory", "MiB"},
}};

constexpr std::array<Modifier, 24> all_modifiers{{
    {"posted", &Case::posted, 0, 1 << 22, "post N receives first that nothing matches"},
    {"unexpected", &Case::unexpected, 0, 1 << 22, "send N messages first that nothing receives"},
    {"idle", &Case::idle, 0, 4096, "connect N more peers to each side, which then stay silent"},
    {"active", &Case::active, 1, 4096, "send from N endpoints in turn to one"},
    {"window", &Case::window, 1, 4096, "operations in flight in a stream (64)"},
    {"busy", &Case::busy, 0, 1000000, "the sender computes for N microseconds after posting"},
    {"cold", &Case::cold, 0, 1, "rotate through more buffers than the cache holds"},
    {"fresh", &Case::fresh, 0, 1, "write each message before it is sent, and read it after it has come"},
    {"offset", &Case::offset, 0, 4095, "place buffers N bytes into a page; malloc places large ones at 16"},
    {"shift", &Case::shift, 0, 4095, "place the buffers that are written N bytes further"},
    {"blocking", &Case::blocking, 0, 1, "wait in fi_cq_sread"},
    {"auto-progress", &Case::auto_progress, 0, 1, "ask for FI_PROGRESS_AUTO and FI_THREAD_SAFE"},
    {"away", &Case::away, 0, 1, "for reads and writes: the target never polls"},
    {"both", &Case::both, 0, 1, "stream in both directions at once, and report the sum"},
    {"thread-safe", &Case::thread_safe, 0, 1, "ask for FI_THREAD_SAFE instead of FI_THREAD_DOMAIN"},
    {"directed", &Case::directed, 0, 1, "receives name their source"},
    {"delivery", &Case::delivery, 0, 1, "make FI_DELIVERY_COMPLETE the default, as MPICH does"},
    {"idle-tcp", &Case::idle_tcp, 0, 1, "for auto: the idle peers use the tcp provider"},
    {"apart", &Case::apart, 0, 1, "for auto: hide the two sides' shm sockets from each other, as two hosts do"},
    {"device", &Case::device, 0, 1, "keep all buffers in GPU memory"},
    {"from-device", &Case::from_device, 0, 1, "keep only the buffers that are read in GPU memory"},
    {"to-device", &Case::to_device, 0, 1, "keep only the buffers that are written in GPU memory"},
    {"two-gpus", &Case::two_gpus, 0, 1, "the second process uses the second GPU"},
    {"bare", &Case::bare, 0, 1, "no library: a bare loop over shared memory or a socket"},
}};

constexpr std::array all_standard_cases{
    "shm/latency/8",
    "shm/latency/1k",
    "shm/latency/8k",
    "shm/rate/8",
    "shm/stream/64k",
    "shm/stream/1m",
    "shm/stream/16m",
    "shm/latency/8/posted=4096",
    "shm/latency/8/idle=200",
    "shm/write-rate/8",
    "shm/write-stream/1m",
    "shm/read/8",
    "shm/fetch-add/8",
    "shm/latency/128/fresh",
    "shm/latency/1k/fresh",
    "shm/latency/8k/fresh/offset=16",
    "shm/latency/64k/fresh/offset=16",
    "shm/latency/1m/fresh/offset=16",
    "shm/stream/256/window=4/fresh/both",
    "shm/stream/4k/window=4/fresh/offset=16/both",
    "shm/stream/256k/window=4/fresh/offset=16/both",
    "shm/rate/8/active=16",
    "shm/read/8k/offset=16",
    "shm/latency/8/blocking",
    "shm/startup/8",
    "shm/memory/8",
    "tcp/latency/8",
    "tcp/rate/8",
    "tcp/stream/8k",
    "tcp/stream/1m",
    "tcp/latency/8/posted=4096",
    "tcp/latency/8/idle=200",
    "tcp/write-rate/8",
    "tcp/fetch-add/8",
    "tcp/latency/1m/fresh/offset=16",
    "tcp/stream/256/window=4/fresh/both",
    "tcp/rate/8/active=16",
    "tcp/latency/8/blocking",
    "tcp/latency/8/auto-progress",
    "tcp/startup/8",
    "tcp/memory/8",
};

std::vector<std::string> split(std::string_view text, char separator) {
    std::vector<std::string> parts;
    for (size_t start = 0; start <= text.size();) {
        const size_t end = std::min(text.find(separator, start), text.size());
        parts.push_back(tools::normalized(text.substr(start, end - start)));
        start = end + 1;
    }
    return parts;
}

} // namespace

std::span<const Modifier> modifiers() {
    return all_modifiers;
}

std::span<const char* const> standard_cases() {
    return all_standard_cases;
}

Case Case::parse(std::string_view text) {
    const auto parts = split(text, '/');
    if (parts.size() < 3 || parts[0].empty())
        throw UsageError("a case is PROVIDER/TEST/SIZE, such as shm/latency/8, not \"" + std::string(text) + '"');
    const auto* test = std::find_if(tests.begin(), tests.end(), [&](auto& t) { return t.name == parts[1]; });
    if (test == tests.end())
        throw UsageError("unknown test \"" + parts[1] + '"');
    Case result{parts[0], static_cast<Test>(test - tests.begin()), tools::parse_size(parts[2], "a size", 0, max_size)};
    for (const auto& modifier : std::span(parts).subspan(3))
        result.modify(modifier);
    return result;
}

void Case::modify(std::string_view modifier) {
    const auto parts = split(modifier, '=');
    for (const Modifier& known : all_modifiers) {
        if (parts[0] != known.name)
            continue;
        if (parts.size() != (known.is_switch() ? 1 : 2))
            throw UsageError(parts[0] + (known.is_switch() ? " takes no value" : " needs one value"));
        this->*known.field = known.is_switch() ? 1 : tools::parse_size(parts[1], known.name, known.least, known.most);
        return;
    }
    throw UsageError("unknown modifier \"" + parts[0] + '"');
}

const char* Case::problem() const {
    if (test == Test::fetch_add && size != 8)
        return "fetch-add works on 8 bytes";
    if (both && !is_stream())
        return "only rate and stream run in both directions";
    if (fresh && ((test != Test::latency && !is_stream()) || bare))
        return "only a library's latency, rate and stream are measured with fresh buffers";
    if (blocking && (active > 1 || bare))
        return "a blocking wait needs a library, and one active endpoint";
    if (away && test != Test::read && !is_write())
        return "only reads and writes can do without their target";
    if (uses_device() && (fresh || bare || is_first_message()))
        return "fresh buffers, bare loops, startup and memory are measured in host memory only";
    if (from_device && test == Test::fetch_add)
        return "only the target of fetch-add can be in GPU memory";
    if (two_gpus && !uses_device())
        return "two-gpus needs device, from-device or to-device";
    const bool moves_data = size > 0 && (test == Test::latency || is_stream() || is_write());
    if (bare &&
        (!moves_data || (provider != "shm" && provider != "tcp") || both || busy || active > 1 || auto_progress))
        return "there is no such bare loop";
    return nullptr;
}

std::string Case::name() const {
    std::string text = provider + '/' + std::string(tests[size_t(test)].name) + '/' + tools::format_size(size);
    const Case plain;
    for (const Modifier& modifier : all_modifiers) {
        if (this->*modifier.field == plain.*modifier.field)
            continue;
        text.append("/").append(modifier.name);
        if (!modifier.is_switch())
            text.append("=").append(std::to_string(this->*modifier.field));
    }
    return text;
}

const char* Case::unit() const {
    return tests[size_t(test)].unit;
}

double Case::figure(double seconds) const {
    const double messages = double(burst()) * (both ? 2 : 1);
    switch (test) {
    case Test::latency:
        return seconds / 2 * 1e9;
    case Test::rate:
    case Test::write_rate:
        return messages / seconds / 1e6;
    case Test::stream:
    case Test::write_stream:
        return messages * double(size) / seconds / 1e9;
    case Test::startup:
        return seconds * 1e3;
    default:
        return seconds * 1e9;
    }
}

} // namespace weft::bench
