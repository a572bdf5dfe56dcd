// The live screen.
#pragma once

#include "tools/top/reader.hpp"

#include <functional>

namespace weft::tools::top {

// Calls `read` once per interval, until the user quits. `patience_ms` is for the explanations.
void run_screen(const std::function<Reading()>& read, std::chrono::milliseconds interval, uint64_t patience_ms);

} // namespace weft::tools::top
