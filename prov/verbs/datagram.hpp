// FI_EP_DGRAM on an unreliable queue pair. Payloads are copied through packets of our own, so programs register
// nothing.
#pragma once

#include "prov/util/api/domain.hpp"

namespace weft::verbs {

// The largest MTU. A port may allow less.
inline constexpr size_t max_datagram = 4096;

fid_ep* open_datagram(Domain& domain, const fi_info& info, void* context);

} // namespace weft::verbs
