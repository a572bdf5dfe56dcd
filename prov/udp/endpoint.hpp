// FI_EP_DGRAM on UDP sockets. A packet holds the program's bytes and nothing else, so the peer may be any UDP socket.
#pragma once

#include "prov/util/api/domain.hpp"

namespace weft::udp {

fid_ep* open_endpoint(Domain& domain, const fi_info& info, int family, void* context);

} // namespace weft::udp
