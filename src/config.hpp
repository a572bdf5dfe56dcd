// Where variables come from: the environment and libfabric.conf. Nothing here allocates or logs, because logging is
// itself configured through it.
#pragma once

#include <optional>
#include <string_view>

namespace weft::config {

// The variable's cleaned value, from the environment or else the file; FI_PREFER_SYSCONFIG reverses that.
// Names match in any letter case, and an empty value counts as none. The text need not end in a NUL.
std::optional<std::string_view> lookup(std::string_view name) noexcept;

// A line that is neither blank nor a comment. `name` is empty if it is not of the form NAME=value.
struct Line {
    int number;
    std::string_view name;
    std::string_view value;
};

class Reader {
public:
    explicit Reader(std::string_view text) noexcept;
    std::optional<Line> next() noexcept;

private:
    std::string_view rest_;
    int number_ = 0;
};

struct File {
    const char* path;
    std::string_view text;
    // An errno value. A default file that does not exist is no error.
    int error;
};

// libfabric.conf, read once.
const File& file() noexcept;

} // namespace weft::config
