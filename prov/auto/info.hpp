#pragma once

#include <cstdint>
#include <rdma/fabric.h>

namespace weft::automatic {

// For fi_provider::getinfo.
int getinfo(uint32_t version, const char* node, const char* service, uint64_t flags, const fi_info* hints,
            fi_info** info) noexcept;

} // namespace weft::automatic
