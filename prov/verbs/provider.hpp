#pragma once

#include <rdma/fabric.h>
#include <rdma/providers/fi_prov.h>

namespace weft::verbs {

extern fi_provider provider;

} // namespace weft::verbs
