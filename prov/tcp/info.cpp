#include "prov/tcp/info.hpp"

#include "prov/util/info/ip.hpp"

int weft::tcp::getinfo(uint32_t version, const char* node, const char* service, uint64_t flags, const fi_info* hints,
                       fi_info** info) noexcept {
    return Query::answer("tcp", version, node, service, flags, hints, info, [](Query& query) {
        IpOffer offers[] = {{rdm_offer(protocol::tcp)}, {msg_offer(protocol::tcp)}};
        offers[0].offer.protocol_aliases = {FI_PROTO_XNET, FI_PROTO_RXM, FI_PROTO_SOCK_TCP};
        offers[1].offer.protocol_aliases = {FI_PROTO_XNET, FI_PROTO_SOCK_TCP};
        add_ip_entries(query, offers, settings::tcp_iface);
    });
}
