// Why processes are stalled, in sentences: for fi_top --why, and for a process's own notice.
#pragma once

#include "src/snapshot/process.hpp"

namespace weft::snapshot {

// Causes come before their effects. A wait counts once it has lasted `patience_ms`. The text may hold any bytes that
// the snapshots do.
std::vector<std::string> explain(std::span<const Process> processes, uint64_t patience_ms);

} // namespace weft::snapshot
