// What a process can see of itself in /proc. Shared with the guest program, so it needs nothing of the harness.
#pragma once

#include "fabtests/harness/system.hpp"

#include <cinttypes>
#include <cstdlib>
#include <vector>

#include <dirent.h>

namespace weft::suite {

inline std::vector<std::string> directory(const char* path) {
    std::vector<std::string> names;
    if (DIR* stream = opendir(path)) {
        while (const dirent* entry = readdir(stream))
            if (const std::string name = entry->d_name; name != "." && name != "..")
                names.push_back(name);
        closedir(stream);
    }
    return names;
}

// The text after "NAME:" in a status file.
inline std::string status_field(const std::string& status, const std::string& name) {
    const size_t start = status.find(name + ":\t") + name.size() + 2;
    return status.substr(start, status.find('\n', start) - start);
}

struct Mapping {
    uintptr_t start, end;
    char permissions[5];
    std::string line;

    [[nodiscard]] bool writable() const { return permissions[1] == 'w'; }
    [[nodiscard]] bool executable() const { return permissions[2] == 'x'; }
    [[nodiscard]] bool shared() const { return permissions[3] == 's'; }
};

inline std::vector<Mapping> mappings() {
    std::vector<Mapping> all;
    const std::string maps = read_file("/proc/self/maps");
    for (size_t at = 0; at < maps.size(); at += all.back().line.size() + 1) {
        Mapping& mapping = all.emplace_back();
        mapping.line = maps.substr(at, maps.find('\n', at) - at);
        char* rest = nullptr;
        mapping.start = std::strtoull(mapping.line.c_str(), &rest, 16);
        mapping.end = std::strtoull(rest + 1, &rest, 16);
        std::snprintf(mapping.permissions, sizeof mapping.permissions, "%.4s", rest + 1);
    }
    return all;
}

} // namespace weft::suite
