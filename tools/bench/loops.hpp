#pragma once

#include "tools/bench/case.hpp"
#include "tools/bench/pair.hpp"

namespace weft::bench {

// Measures a case through the library.
Result measure_fabric(const Case& c, const Plan& plan);

// Measures the same traffic with no library at all, which shows what the machine can do.
Result measure_bare(const Case& c, const Plan& plan);

} // namespace weft::bench
