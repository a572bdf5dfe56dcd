#pragma once

#include "prov/util/engine/engine_over.hpp"
#include "prov/verbs/transport.hpp"

namespace weft::verbs {

using VerbsEngine = EngineOver<VerbsTransport, VerbsLink>;

} // namespace weft::verbs
