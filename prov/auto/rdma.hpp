// The verbs route of an auto endpoint. It exists only while the endpoint's address belongs to a working RDMA device.
#pragma once

#include "prov/util/engine/link_events.hpp"

namespace weft::automatic {

// Listens under the tcp listener's name, which on InfiniBand and RoCE is in another space of ports. Null, with the
// reason logged, if it can't.
std::unique_ptr<Transport> open_rdma_route(LinkEvents& events, const Name& name) noexcept;
// At exit.
void finish_rdma_routes() noexcept;

} // namespace weft::automatic
