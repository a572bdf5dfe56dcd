#pragma once

#include "src/snapshot/process.hpp"

namespace weft::tools::top {

// In Prometheus' text format.
void print_metrics(std::span<const snapshot::Process> processes);

} // namespace weft::tools::top
