#pragma once

#include "prov/util/engine/engine.hpp"

namespace weft {

using LinkEvents = Engine;

} // namespace weft
