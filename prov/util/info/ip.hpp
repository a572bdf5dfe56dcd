// The entries of a provider that runs over IP: one for each offer and each interface that suits the query.
#pragma once

#include "prov/util/info/query.hpp"
#include "src/settings.hpp"

#include <span>
#include <sys/socket.h>

namespace weft {

struct IpOffer {
    Offer offer;
    // The one address family that the offer holds for, if it matters.
    int family = AF_UNSPEC;
};

// An interface is chosen by the first of these that is given: a source address; a domain or fabric name, and the
// `filter` variable; the route to the destination. With none of them the best class of interfaces is offered.
void add_ip_entries(Query& query, std::span<const IpOffer> offers, const settings::Text& filter);

} // namespace weft
