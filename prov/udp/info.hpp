#pragma once

#include <cstdint>
#include <rdma/fabric.h>

namespace weft::udp {

// What an Ethernet frame of 1,500 bytes holds after the IP and UDP headers.
inline constexpr size_t max_payload_ipv4 = 1472;
inline constexpr size_t max_payload_ipv6 = 1452;

// For fi_provider::getinfo.
int getinfo(uint32_t version, const char* node, const char* service, uint64_t flags, const fi_info* hints,
            fi_info** info) noexcept;

} // namespace weft::udp
