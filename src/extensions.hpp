// What Weft's own tools can ask of the library through the public API, beyond what that API defines.
#pragma once

#include <climits>

namespace weft {

// For fi_get_val on a NIC: its NUMA node as an int, or -1 if the host doesn't say.
inline constexpr int nic_numa_node = INT_MIN + 0x5701;

// The `func` argument with which an imported logger receives the reasons why fi_getinfo found nothing.
inline constexpr const char* explanation_func = "explain";

} // namespace weft
