// fi_info: shows what the providers offer, or why they offer nothing.
#include "tools/common/arguments.hpp"
#include "tools/info/check.hpp"
#include "tools/info/print.hpp"
#include "tools/info/search.hpp"

#include <cstdio>

namespace weft::tools::info {
namespace {

int run_search(const Options& options) {
    const bool providers_only = options.mode == Options::Mode::providers;
    const Answer answer =
        search(options, options.use_hints ? options.hints.get() : nullptr, providers_only ? FI_PROV_ATTR_ONLY : 0);
    (providers_only ? print_providers : print_entries)(options, answer.entries.get());
    if (answer.error)
        fprintf(stderr, "fi_getinfo: %d (%s)\n", answer.error, fi_strerror(-answer.error));
    for (const std::string& reason : answer.reasons)
        fprintf(stderr, "%s\n", reason.c_str());
    // As libfabric's tool does. Errors of the fabric's own don't fit in an exit status.
    return -answer.error < 126 ? -answer.error : 1;
}

int run(int argc, char** argv) {
    const std::optional<Options> options = parse_options(argc, argv);
    if (!options)
        return 0;
    if (options->mode != Options::Mode::variables)
        return options->mode == Options::Mode::check ? run_check(*options) : run_search(*options);
    print_variables(*options);
    return 0;
}

} // namespace
} // namespace weft::tools::info

int main(int argc, char** argv) {
    return weft::tools::run_tool("fi_info", weft::tools::info::run, argc, argv);
}
