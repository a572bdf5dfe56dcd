// Which of the host's addresses lead to a usable RDMA device, and what is offered there.
#pragma once

#include "prov/util/state/addressing.hpp"
#include "prov/verbs/device.hpp"

#include <rdma/fabric.h>

namespace weft::verbs {

// For fi_provider::getinfo.
int getinfo(uint32_t version, const char* node, const char* service, uint64_t flags, const fi_info* hints,
            fi_info** info) noexcept;

// The best address of the named device or interface, or of any if `domain_name` is null. Throws if there is none.
SockAddr default_address(int family, const char* domain_name);
// That address's device.
std::shared_ptr<Device> default_device(int family, const char* domain_name);

// An address of this host, and the port of a device that it leads to.
struct Port {
    SockAddr address;
    // librdmacm's. Null if the address is of no use.
    ibv_context* context = nullptr;
    uint8_t number = 0;
    Nic nic;
    size_t max_queue_pairs = 0;
    bool is_iwarp = false;
};

struct UsablePorts {
    std::vector<Port> ports;
    std::string why_none;
};

// Those that work and that the FI_VERBS variables admit, in the order of FI_VERBS_IFACE.
UsablePorts usable_ports();

// What peers can reach a bound identifier by, also if it is bound to a wildcard.
Name name_of(rdma_cm_id& id);

} // namespace weft::verbs
