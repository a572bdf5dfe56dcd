#include "prov/util/os/memory_limit.hpp"

#include "prov/util/os/file.hpp"

#include <algorithm>
#include <array>
#include <cinttypes>
#include <climits>
#include <string_view>
#include <sys/resource.h>
#include <unistd.h>

namespace weft {
namespace {

// The least limit of a cgroup and its ancestors. In a container only the last of them may be mounted.
uint64_t least_limit(const char* mount, std::string_view group, const char* name) noexcept {
    uint64_t least = UINT64_MAX;
    for (;; group = group.substr(0, group.rfind('/'))) {
        std::array<char, PATH_MAX> path{};
        std::snprintf(path.data(), path.size(), "%s%.*s/%s", mount, static_cast<int>(group.size()), group.data(), name);
        uint64_t limit = 0;
        // NOLINTNEXTLINE(cert-err34-c): "max" is meant not to convert
        if (const File file = open_file(path.data()); file && std::fscanf(file.get(), "%" SCNu64, &limit) == 1)
            least = std::min(least, limit);
        if (!group.starts_with('/'))
            return least;
    }
}

uint64_t cgroup_limit() noexcept {
    uint64_t least = UINT64_MAX;
    const File groups = open_file("/proc/self/cgroup");
    for (std::array<char, PATH_MAX> text{}; groups && std::fgets(text.data(), text.size(), groups.get());) {
        // cgroups(7): hierarchy-ID:controller-list:cgroup-path
        std::string_view line(text.data());
        line = line.substr(0, line.find('\n'));
        const std::string_view group = line.substr(line.find(':', line.find(':') + 1) + 1);
        if (line.starts_with("0::"))
            least = std::min(least, least_limit("/sys/fs/cgroup", group, "memory.max"));
        else if (line.find(":memory:") != std::string_view::npos)
            least = std::min(least, least_limit("/sys/fs/cgroup/memory", group, "memory.limit_in_bytes"));
    }
    return least;
}

} // namespace

uint64_t memory_limit() noexcept {
    const auto physical = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * static_cast<uint64_t>(getpagesize());
    uint64_t least = std::min(physical, cgroup_limit());
    for (const auto resource : {RLIMIT_AS, RLIMIT_DATA})
        if (rlimit limit{}; getrlimit(resource, &limit) == 0)
            least = std::min<uint64_t>(least, limit.rlim_cur);
    return least;
}

} // namespace weft
