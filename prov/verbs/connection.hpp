// FI_EP_MSG: the active and the passive endpoint.
#pragma once

#include "prov/util/api/domain.hpp"

namespace weft::verbs {

fid_ep* open_connection(Domain& domain, const fi_info& info, void* context);
fid_pep* open_passive(Fabric& fabric, const fi_info& info, void* context);

} // namespace weft::verbs
