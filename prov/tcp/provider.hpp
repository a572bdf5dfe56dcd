#pragma once

#include <rdma/fabric.h>
#include <rdma/providers/fi_prov.h>

namespace weft::tcp {

extern fi_provider provider;

} // namespace weft::tcp
