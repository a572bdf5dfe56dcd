// fi_strerror: says what an error code means.
#include "tools/common/arguments.hpp"

#include <climits>
#include <cstdio>
#include <cstdlib>
#include <rdma/fi_errno.h>

namespace {

using namespace weft::tools;

constexpr const char* help = R"(usage: fi_strerror CODE...

Says what each error code means. A code may have either sign, and be decimal,
hexadecimal (0x10) or octal (020).

  -h, --help     print this help
  -V, --version  print the version

Exit status: 0 on success, 1 if the output can't be written, 2 for a bad command line.
)";

int parse_code(const std::string& word) {
    char* end = nullptr;
    const long long code = std::strtoll(word.c_str(), &end, 0);
    if (word.empty() || *end || code < -INT_MAX || code > INT_MAX)
        throw UsageError('"' + word + "\" is not an error code");
    return std::abs(static_cast<int>(code));
}

// Not with getopt, to which a negative code looks like an option.
int explain_codes(int argc, char** argv) {
    if (argc < 2)
        throw UsageError("name an error code");
    for (int i = 1; i < argc; ++i) {
        const std::string word = normalized(argv[i]);
        if (word == "-h" || word == "--help")
            std::fputs(help, stdout);
        else if (word == "-v" || word == "--version")
            print_version("fi_strerror");
        else if (word != "--")
            std::puts(fi_strerror(parse_code(word)));
    }
    return 0;
}

} // namespace

int main(int argc, char** argv) {
    return run_tool("fi_strerror", explain_codes, argc, argv);
}
