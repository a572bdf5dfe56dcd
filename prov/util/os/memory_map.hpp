// Reads a process's mappings from /proc/PID/maps, in the order of their addresses. It throws nothing.
#pragma once

#include "prov/util/os/file.hpp"

#include <array>
#include <climits>
#include <cstdint>
#include <string_view>
#include <sys/types.h>

namespace weft {

class MemoryMap {
public:
    struct Area {
        uint64_t start;
        uint64_t end;
        bool readable;
        bool writable;
        bool shared;
        // Of its file. The inode is 0 for private anonymous memory.
        uint64_t offset;
        dev_t device;
        uint64_t inode;
        // A very long one is cut short.
        std::string_view path;
    };

    explicit MemoryMap(const char* path) noexcept : file_(open_file(path)) {}

    // Valid until the next call. Null after the last one, and if the file can't be read.
    const Area* next() noexcept;

private:
    File file_;
    Area area_{};
    std::array<char, PATH_MAX + 128> line_{};
};

} // namespace weft
