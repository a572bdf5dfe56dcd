// The entries of a provider that runs over IP: one for each offer and each interface that suits the query.
#pragma once

#include "prov/util/info/nic.hpp"
#include "prov/util/info/query.hpp"
#include "prov/util/net/interfaces.hpp"
#include "src/settings.hpp"

#include <span>
#include <sys/socket.h>

namespace weft {

struct IpOffer {
    Offer offer;
    // The one address family that the offer holds for, if it matters.
    int family = AF_UNSPEC;
    // Whether endpoints get private names, unless the query asks for an address that others could work out.
    bool private_names = false;
};

// For a provider whose domains are the devices behind interfaces, and not the interfaces themselves.
class Adapters {
public:
    // Null if there is no usable one. It is valid until the next call.
    virtual const Nic* behind(const Interface& interface) = 0;
    virtual std::string why_none() const = 0;
    // Lowers an offer to the limits of an interface's device. Returns false if that lacks the endpoint type.
    virtual bool fit(const Interface& interface, Offer& offer) const = 0;

protected:
    ~Adapters() = default;
};

// For a provider that works on every interface, and uses the RDMA device behind one if there is any.
class RdmaPorts {
public:
    // Keeps those with the best ports. If none has a port, it keeps all.
    virtual void keep_best(std::vector<Interface>& interfaces) = 0;
    // Null if there is none that the provider would use.
    virtual const Nic* behind(const Interface& interface) = 0;

    virtual ~RdmaPorts() = default;
};

// An interface is chosen by the first of these that is given: a source address; a domain or fabric name, and the
// `filter` variable; the route to the destination. With none of them the best class of interfaces is offered.
void add_ip_entries(Query& query, std::span<const IpOffer> offers, const settings::Text& filter,
                    Adapters* adapters = nullptr, RdmaPorts* rdma_ports = nullptr);

} // namespace weft
