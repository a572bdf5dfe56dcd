#pragma once

#include "tools/info/options.hpp"

#include <string>
#include <vector>

namespace weft::tools::info {

struct Answer {
    int error = 0;
    Info entries;
    // If there are no entries, the library's reasons, such as "shm: lacks FI_HMEM".
    std::vector<std::string> reasons;
};

// Calls fi_getinfo with the options' version and addresses. `hints` may be null.
Answer search(const Options& options, const fi_info* hints, uint64_t more_flags = 0);

} // namespace weft::tools::info
