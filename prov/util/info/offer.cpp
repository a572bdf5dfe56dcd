#include "prov/util/info/offer.hpp"

#include "prov/util/limits.hpp"

namespace weft {
namespace {

// The engine has no limit on these but memory and descriptors.
constexpr size_t many = 65536;
constexpr size_t many_queues = 1024;
constexpr size_t many_regions = size_t{1} << 24;

constexpr fi_info no_hints{.mode = ~uint64_t{0}};

template <class T>
const T& or_zeros(const T* attr) {
    static constexpr T zeros{};
    return attr ? *attr : zeros;
}

} // namespace

Offer rdm_offer(uint32_t protocol) {
    return {
        .tx = {.caps = limits::tx_caps,
               .op_flags = FI_COMPLETION | FI_INJECT | limits::completion_levels,
               .msg_order = limits::msg_order,
               .inject_size = limits::inject_size,
               .size = limits::max_queue_size,
               .iov_limit = limits::iov_limit,
               .rma_iov_limit = limits::rma_iov_limit},
        .rx = {.caps = limits::rx_caps,
               .op_flags = FI_COMPLETION | FI_MULTI_RECV | limits::completion_levels,
               .msg_order = limits::msg_order,
               .size = limits::max_queue_size,
               .iov_limit = limits::iov_limit},
        .ep = {.type = FI_EP_RDM,
               .protocol = protocol,
               .protocol_version = 1,
               .max_msg_size = limits::max_msg_size,
               .max_order_raw_size = limits::max_msg_size,
               .max_order_war_size = limits::max_order_war_size,
               .max_order_waw_size = limits::max_msg_size,
               .mem_tag_format = 0xaaaaaaaaaaaaaaaa,
               .auth_key_size = limits::auth_key_size},
        .domain = {.mr_key_size = limits::mr_key_size,
                   .cq_data_size = limits::cq_data_size,
                   .cq_cnt = many_queues,
                   .ep_cnt = many,
                   .tx_ctx_cnt = many,
                   .rx_ctx_cnt = many,
                   .max_ep_tx_ctx = limits::max_ep_contexts,
                   .max_ep_rx_ctx = limits::max_ep_contexts,
                   .max_ep_stx_ctx = many,
                   .max_ep_srx_ctx = many,
                   .cntr_cnt = many_queues,
                   .mr_iov_limit = limits::mr_iov_limit,
                   .caps = limits::domain_caps | FI_LOCAL_COMM | FI_REMOTE_COMM,
                   .auth_key_size = limits::auth_key_size,
                   .max_err_data = limits::max_err_data,
                   .mr_cnt = many_regions,
                   .max_cntr_value = UINT64_MAX,
                   .max_err_cntr_value = UINT64_MAX},
        .default_queue_size = limits::default_queue_size,
        // The tagged variants add nothing to the plain capabilities, and programs that predate them reject them.
        .on_request_caps = limits::on_request_caps | FI_TAGGED_DIRECTED_RECV | FI_TAGGED_MULTI_RECV,
    };
}

Offer msg_offer(uint32_t protocol) {
    constexpr uint64_t needs_address_vector = FI_COLLECTIVE | FI_NAMED_RX_CTX | FI_DIRECTED_RECV |
                                              FI_TAGGED_DIRECTED_RECV | FI_SOURCE | FI_SOURCE_ERR | FI_AV_USER_ID;
    Offer offer = rdm_offer(protocol);
    offer.ep.type = FI_EP_MSG;
    offer.tx.caps &= ~needs_address_vector;
    offer.rx.caps &= ~needs_address_vector;
    offer.domain.caps &= ~needs_address_vector;
    offer.domain.max_ep_tx_ctx = offer.domain.max_ep_rx_ctx = 1;
    return offer;
}

Offer datagram_offer(uint32_t protocol, size_t payload) {
    // Queues and the domain are the engine's.
    const Offer engine = rdm_offer(protocol);
    Offer offer{
        .tx = {.caps = FI_MSG | FI_SEND,
               .op_flags = FI_COMPLETION | FI_INJECT | FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE,
               .inject_size = payload,
               .size = engine.tx.size,
               .iov_limit = engine.tx.iov_limit},
        .rx = {.caps = FI_MSG | FI_RECV,
               .op_flags = FI_COMPLETION,
               .size = engine.rx.size,
               .iov_limit = engine.rx.iov_limit},
        .ep = {.type = FI_EP_DGRAM, .protocol = protocol, .protocol_version = 1, .max_msg_size = payload},
        .domain = engine.domain,
        .default_queue_size = engine.default_queue_size,
        .on_request_caps = engine.on_request_caps,
    };
    offer.domain.cq_data_size = offer.domain.auth_key_size = 0;
    offer.domain.max_ep_tx_ctx = offer.domain.max_ep_rx_ctx = 1;
    return offer;
}

Hints::Hints(uint32_t version, const fi_info* hints) noexcept
    : version(version), info(hints ? *hints : no_hints), tx(or_zeros(info.tx_attr)), rx(or_zeros(info.rx_attr)),
      ep(or_zeros(info.ep_attr)), domain(or_zeros(info.domain_attr)), fabric(or_zeros(info.fabric_attr)) {}

std::string name_of(const void* value, fi_type type) {
    char name[1024] = "";
    fi_tostr_r(name, sizeof name, value, type);
    return name;
}

} // namespace weft
