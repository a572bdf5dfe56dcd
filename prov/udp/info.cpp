#include "prov/udp/info.hpp"

#include "prov/util/info/ip.hpp"

namespace weft::udp {
namespace {

Offer datagram_offer(size_t payload) {
    // Queues and the domain are the engine's.
    const Offer engine = rdm_offer(FI_PROTO_UDP);
    Offer offer{
        .tx = {.caps = FI_MSG | FI_SEND | FI_MULTICAST,
               .op_flags = FI_COMPLETION | FI_INJECT | FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_MULTICAST,
               .inject_size = payload,
               .size = engine.tx.size,
               .iov_limit = engine.tx.iov_limit},
        .rx = {.caps = FI_MSG | FI_RECV | FI_SOURCE | FI_SOURCE_ERR,
               .op_flags = FI_COMPLETION,
               .size = engine.rx.size,
               .iov_limit = engine.rx.iov_limit},
        .ep = {.type = FI_EP_DGRAM, .protocol = FI_PROTO_UDP, .protocol_version = 1, .max_msg_size = payload},
        .domain = engine.domain,
        .default_queue_size = engine.default_queue_size,
        .on_request_caps = engine.on_request_caps,
    };
    offer.domain.cq_data_size = offer.domain.auth_key_size = 0;
    offer.domain.max_ep_tx_ctx = offer.domain.max_ep_rx_ctx = 1;
    return offer;
}

} // namespace

int getinfo(uint32_t version, const char* node, const char* service, uint64_t flags, const fi_info* hints,
            fi_info** info) noexcept {
    return Query::answer("udp", version, node, service, flags, hints, info, [](Query& query) {
        const IpOffer offers[] = {{datagram_offer(max_payload_ipv4), AF_INET},
                                  {datagram_offer(max_payload_ipv6), AF_INET6}};
        add_ip_entries(query, offers, settings::udp_iface);
    });
}

} // namespace weft::udp
