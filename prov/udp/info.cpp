#include "prov/udp/info.hpp"

#include "prov/util/info/ip.hpp"

namespace weft::udp {
namespace {

Offer udp_offer(size_t payload) {
    Offer offer = datagram_offer(FI_PROTO_UDP, payload);
    offer.tx.caps |= FI_MULTICAST;
    offer.tx.op_flags |= FI_MULTICAST;
    offer.rx.caps |= FI_SOURCE | FI_SOURCE_ERR;
    return offer;
}

} // namespace

int getinfo(uint32_t version, const char* node, const char* service, uint64_t flags, const fi_info* hints,
            fi_info** info) noexcept {
    return Query::answer("udp", version, node, service, flags, hints, info, [](Query& query) {
        const IpOffer offers[] = {{udp_offer(max_payload_ipv4), AF_INET}, {udp_offer(max_payload_ipv6), AF_INET6}};
        add_ip_entries(query, offers, settings::udp_iface);
    });
}

} // namespace weft::udp
