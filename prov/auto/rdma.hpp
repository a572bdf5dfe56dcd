// auto's use of verbs. An endpoint has that route only if its address belongs to a working InfiniBand or RoCE port.
#pragma once

#include "prov/util/engine/link_events.hpp"
#include "prov/util/info/ip.hpp"

namespace weft::automatic {

// Null on a host with no device, where nothing is loaded.
std::unique_ptr<RdmaPorts> find_rdma_ports();

struct RdmaRoute {
    std::unique_ptr<Transport> transport;
    // Why there is none. Empty if the user needn't know.
    std::string why_none;
    // Whether another port number might do.
    bool port_taken = false;
};

// Listens under the tcp listener's name, which on InfiniBand and RoCE is in another space of ports.
RdmaRoute open_rdma_route(LinkEvents& events, const Name& name, bool device_rma);
// Gives the route's reason as a notice, once in a process.
void report_unused_device(const fi_provider* provider, const RdmaRoute& route) noexcept;

bool allows_device_rma(const fi_info& info) noexcept;
// Null if the engine is to serve every region of the domain.
std::unique_ptr<MrBackend> open_rdma_regions(const fi_info& info, int family);

// At exit.
void finish_rdma_routes() noexcept;

} // namespace weft::automatic
