// fi_profile_open on an endpoint: the counters that fi_top shows, as variables.
#pragma once

#include "prov/util/api/endpoint.hpp"

namespace weft {

// What fi_open_ops does for an endpoint with an engine.
int open_profile(Endpoint& endpoint, Engine& engine, const char* name, uint64_t flags, void** ops, void* context);

} // namespace weft
