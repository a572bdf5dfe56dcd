// What Weft shows through the public API, beyond what that API defines. Its own tools rely on these.
#pragma once

#include <climits>
#include <cstdint>

namespace weft {

// Numbers for our own wire protocols. The top bit marks a protocol as provider-specific.
namespace protocol {
inline constexpr uint32_t shm = 0x80570001;
inline constexpr uint32_t tcp = 0x80570002;
inline constexpr uint32_t verbs = 0x80570003;
inline constexpr uint32_t automatic = 0x80570004;

constexpr bool is_ours(uint32_t number) {
    return number >> 16 == shm >> 16;
}
} // namespace protocol

// For fi_get_val on a NIC: its NUMA node as an int, or -1 if the host doesn't say.
inline constexpr int nic_numa_node = INT_MIN + 0x5701;

// The `func` argument with which an imported logger receives the reasons why fi_getinfo found nothing.
inline constexpr const char* explanation_func = "explain";

} // namespace weft
