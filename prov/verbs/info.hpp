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

// Whether FI_VERBS_IFACE admits the address, and its device works. Without a device this loads nothing.
bool is_usable(const SockAddr& address);

// What peers can reach a bound identifier by, also if it is bound to a wildcard.
Name name_of(rdma_cm_id& id);

} // namespace weft::verbs
