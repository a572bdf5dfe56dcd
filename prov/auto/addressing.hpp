// auto's names: socket addresses, and private names. One address vector takes both.
#pragma once

#include "prov/util/state/addressing.hpp"

namespace weft::automatic {

// Nodes resolve to `family` where they can.
const Addressing& addressing(int family) noexcept;

} // namespace weft::automatic
