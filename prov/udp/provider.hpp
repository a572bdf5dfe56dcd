#pragma once

#include <rdma/fabric.h>
#include <rdma/providers/fi_prov.h>

namespace weft::udp {

extern fi_provider provider;

} // namespace weft::udp
