// What the core and the built-in providers know of each other beyond struct fi_provider.
#pragma once

#include <cstdint>
#include <rdma/fabric.h>
#include <rdma/providers/fi_prov.h>
#include <string_view>

namespace weft {

inline constexpr uint32_t api_version = FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION);

// The address format of auto's entries, unless the program has asked for socket addresses.
inline constexpr uint32_t addr_format_auto = (1U << 31) | 0x5746;

// In fi_getinfo's order, ending in null. Defined in prov/builtin.cpp.
// The core calls each one's cleanup, if it has one, on dlclose and also at exit, when other threads may still run.
extern fi_provider* const builtin_providers[];

// Flags that the core adds when it calls a built-in provider's getinfo.
// No provider has anything to offer: say why with explain().
inline constexpr uint64_t getinfo_explain = uint64_t{1} << 62;
// FI_PROVIDER or the hints name this provider and no other.
inline constexpr uint64_t getinfo_named_alone = uint64_t{1} << 63;

// Logs why a provider has nothing to offer, as "shm: lacks FI_HMEM".
void explain(std::string_view provider, std::string_view reason) noexcept;

} // namespace weft
