// A stdio stream, for the text files of /proc and /sys. It throws nothing, even when memory is short.
#pragma once

#include <cstdio>
#include <memory>

namespace weft {

using File = std::unique_ptr<FILE, int (*)(FILE*)>;

// Null if it can't be read.
inline File open_file(const char* path) noexcept {
    return {std::fopen(path, "re"), std::fclose};
}

} // namespace weft
