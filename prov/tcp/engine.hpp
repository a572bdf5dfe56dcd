#pragma once

#include "prov/tcp/transport.hpp"
#include "prov/util/engine/engine_over.hpp"

namespace weft::tcp {

using TcpEngine = EngineOver<TcpTransport, TcpLink>;

} // namespace weft::tcp
