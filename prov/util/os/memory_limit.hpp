#pragma once

#include <cstdint>

namespace weft {

// The bytes that this process may use: the least of the host's memory, its cgroups' limits, RLIMIT_AS and RLIMIT_DATA.
uint64_t memory_limit() noexcept;

} // namespace weft
