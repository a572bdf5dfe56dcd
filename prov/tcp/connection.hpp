// The active endpoints of FI_EP_MSG.
#pragma once

#include "prov/util/api/domain.hpp"

namespace weft::tcp {

fid_ep* open_connection(Domain& domain, const fi_info& info, void* context);

} // namespace weft::tcp
