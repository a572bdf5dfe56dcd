#pragma once

#include <rdma/fabric.h>
#include <rdma/providers/fi_prov.h>

namespace weft::automatic {

extern fi_provider provider;

} // namespace weft::automatic
