// The parameters that plugins define with fi_param_define. Weft's own are in src/settings.def.
#pragma once

#include <rdma/providers/fi_prov.h>

namespace weft::params {

// Drops the definitions of a provider that is being unloaded.
void forget(const fi_provider* provider) noexcept;
void free_all() noexcept;

} // namespace weft::params
