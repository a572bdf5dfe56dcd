#pragma once

#include "tools/common/fabric.hpp"

#include <optional>
#include <string>

namespace weft::tools::info {

struct Options {
    enum class Mode { entries, providers, variables, check };

    Mode mode = Mode::entries;
    bool verbose = false;
    bool json = false;
    // Only variables or entries that contain this are shown.
    std::string substring;

    uint32_t version = 0;
    const char* node = nullptr;
    const char* service = nullptr;
    uint64_t flags = 0;
    Info hints;
    // Without any filter fi_getinfo gets no hints at all, and so shows every capability.
    bool use_hints = false;
};

// Nothing if the command line asked only for help or the version. Throws UsageError.
std::optional<Options> parse_options(int argc, char** argv);

} // namespace weft::tools::info
