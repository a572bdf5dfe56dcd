// Reading a tool's command line, and turning its failures into exit codes.
#pragma once

#include <cstddef>
#include <stdexcept>
#include <string>
#include <string_view>

namespace weft::tools {

struct UsageError : std::runtime_error {
    using std::runtime_error::runtime_error;
};

// Lower case, without surrounding spaces and quotes.
std::string normalized(std::string_view text);

// A whole number within [least, most], with an optional binary suffix: 64, 8k, 1MiB. `what` names it in the error.
size_t parse_size(std::string_view text, std::string_view what, size_t least, size_t most);

// The shortest exact spelling that parse_size reads back: 100, 8k, 16m.
std::string format_size(size_t size);

void print_version(const char* tool);

// Runs `body`. An exception is printed, and gives 2 if it is a UsageError and otherwise 1, as lost output does.
int run_tool(const char* tool, int (*body)(int, char**), int argc, char** argv);

// Throws for what getopt_long returned on a bad option. The option string must start with a colon.
[[noreturn]] void reject_option(int result, char** argv);

} // namespace weft::tools
