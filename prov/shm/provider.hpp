#pragma once

#include <rdma/fabric.h>
#include <rdma/providers/fi_prov.h>

namespace weft::shm {

extern fi_provider provider;

} // namespace weft::shm
