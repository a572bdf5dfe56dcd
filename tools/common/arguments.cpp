#include "tools/common/arguments.hpp"

#include "config.h"
#include "src/text.hpp"

#include <cctype>
#include <cerrno>
#include <cstdio>
#include <getopt.h>
#include <rdma/fabric.h>
#include <system_error>

namespace weft::tools {

std::string normalized(std::string_view text) {
    std::string result(text::clean(text));
    for (char& c : result)
        c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
    return result;
}

size_t parse_size(std::string_view text, std::string_view what, size_t least, size_t most) {
    const auto value = text::parse_size(text);
    if (!value || *value < least || *value > most)
        throw UsageError(std::string(what) + " must be a whole number from " + std::to_string(least) + " to " +
                         std::to_string(most) + ", not \"" + std::string(text) + '"');
    return *value;
}

std::string format_size(size_t size) {
    std::string suffix;
    for (const char next : {'k', 'm', 'g'}) {
        if (size == 0 || size % 1024 != 0)
            break;
        size /= 1024;
        suffix = next;
    }
    return std::to_string(size) + suffix;
}

void print_version(const char* tool) {
    std::printf("%s (%s), on libfabric API %u.%u\n", tool, PACKAGE_STRING, FI_MAJOR(fi_version()),
                FI_MINOR(fi_version()));
}

int run_tool(const char* tool, int (*body)(int, char**), int argc, char** argv) {
    try {
        const int status = body(argc, argv);
        if (std::fflush(stdout) != 0 || std::ferror(stdout))
            throw std::system_error(errno, std::generic_category(), "standard output");
        return status;
    } catch (const UsageError& error) {
        std::fprintf(stderr, "%s: %s\nTry %s --help.\n", tool, error.what(), tool);
        return 2;
    } catch (const std::exception& error) {
        std::fprintf(stderr, "%s: %s\n", tool, error.what());
        return 1;
    }
}

void reject_option(int result, char** argv) {
    const std::string word = argv[optind - 1];
    const bool is_long = word.starts_with("--") && (optopt == 0 || result == ':' || word.find('=') != word.npos);
    const std::string option = is_long ? word : std::string{'-', static_cast<char>(optopt)};
    throw UsageError(result == ':' ? "option " + option + " needs a value" : "unknown option " + option);
}

} // namespace weft::tools
