// Narrows an offer to what the hints ask for.
#include "prov/util/info/offer.hpp"
#include "prov/util/limits.hpp"

#include "src/info.hpp"

namespace weft {
namespace {

constexpr uint64_t message_caps = FI_MSG | FI_TAGGED | FI_MULTICAST | FI_COLLECTIVE;
constexpr uint64_t memory_caps = FI_RMA | FI_ATOMIC;
constexpr uint64_t primary_caps = message_caps | memory_caps | FI_NAMED_RX_CTX | FI_DIRECTED_RECV |
                                  FI_TAGGED_DIRECTED_RECV | FI_EXACT_DIRECTED_RECV | FI_HMEM | FI_AV_USER_ID | FI_PEER;
constexpr uint64_t message_modifiers = FI_SEND | FI_RECV;
constexpr uint64_t target_modifiers = FI_REMOTE_READ | FI_REMOTE_WRITE;
constexpr uint64_t memory_modifiers = FI_READ | FI_WRITE | target_modifiers;

// Primary capabilities only as selected, all modifiers of a kind unless some are selected, and the secondary
// capabilities that apply and cost nothing.
uint64_t narrow_caps(uint64_t wanted, uint64_t offered) {
    if (!wanted)
        return offered;
    uint64_t caps = wanted & primary_caps ? wanted : wanted | (offered & primary_caps);
    if (caps & message_caps && !(caps & message_modifiers))
        caps |= offered & message_modifiers;
    if (caps & memory_caps && !(caps & memory_modifiers))
        caps |= offered & memory_modifiers;
    caps |= offered & (FI_LOCAL_COMM | FI_REMOTE_COMM | FI_TRIGGER | FI_FENCE);
    if (caps & FI_RECV)
        caps |= offered & FI_MULTI_RECV;
    if (caps & target_modifiers)
        caps |= offered & FI_RMA_EVENT;
    return caps;
}

void fill_caps(const Offer& offer, const Hints& hints, fi_info& entry) {
    const uint64_t offered = offer.caps() & ~offer.on_request_caps;
    const uint64_t caps = narrow_caps(hints.info.caps, offered);
    const uint64_t tx = hints.tx.caps ? narrow_caps(hints.tx.caps, caps | hints.tx.caps) : caps;
    const uint64_t rx = hints.rx.caps ? narrow_caps(hints.rx.caps, caps | hints.rx.caps) : caps;
    entry.caps = caps | tx | rx | hints.domain.caps;
    entry.tx_attr->caps = tx & offer.tx.caps;
    entry.rx_attr->caps = rx & offer.rx.caps;
    entry.domain_attr->caps = (entry.caps & offer.domain.caps) | hints.domain.caps;
}

// Before API 1.5 there were just two modes. A program may still insist on either.
int choose_mr_mode(const Offer& offer, const Hints& hints) {
    const int required = offer.domain.mr_mode;
    const int named = hints.domain.mr_mode & (FI_MR_BASIC | FI_MR_SCALABLE);
    if (named == FI_MR_BASIC || named == FI_MR_SCALABLE)
        return named;
    if (hints.version < FI_VERSION(1, 5))
        return required & ~FI_MR_LOCAL ? FI_MR_BASIC : FI_MR_SCALABLE;
    return required | (offer.preferred_mr_mode & hints.domain.mr_mode);
}

bool allows_device_rma(const Hints& hints, const fi_info& entry) {
    return (entry.caps & FI_RMA) != 0 && (entry.domain_attr->mr_mode & (FI_MR_BASIC | FI_MR_SCALABLE)) == 0 &&
           (hints.domain.mr_mode & FI_MR_ALLOCATED) != 0 &&
           ((hints.tx.msg_order | hints.rx.msg_order) & limits::order_lost_on_device) == 0;
}

template <class T>
T hint_or(T hint, T otherwise) {
    return hint ? hint : otherwise;
}

template <class Attr>
void copy_key(const Attr& wanted, uint32_t version, Attr& attr) {
    attr.auth_key_size = version >= FI_VERSION(1, 5) ? wanted.auth_key_size : 0;
    if (attr.auth_key_size)
        attr.auth_key = static_cast<uint8_t*>(duplicate_bytes(wanted.auth_key, attr.auth_key_size));
}

} // namespace

void fill_attributes(const Offer& offer, const Hints& hints, fi_info& entry) {
    fi_tx_attr& tx = *entry.tx_attr = offer.tx;
    tx.op_flags = hints.tx.op_flags;
    tx.size = hint_or(hints.tx.size, offer.default_queue_size);
    tx.tclass = hints.tx.tclass;

    fi_rx_attr& rx = *entry.rx_attr = offer.rx;
    rx.op_flags = hints.rx.op_flags;
    rx.size = hint_or(hints.rx.size, offer.default_queue_size);

    fi_ep_attr& ep = *entry.ep_attr = offer.ep;
    ep.protocol = hint_or(hints.ep.protocol, ep.protocol);
    ep.protocol_version = hint_or(hints.ep.protocol_version, ep.protocol_version);
    // All 64 bits match under any mask, so every division into fields works.
    if (ep.mem_tag_format)
        ep.mem_tag_format = hint_or(hints.ep.mem_tag_format, ep.mem_tag_format);
    ep.tx_ctx_cnt = hint_or<size_t>(hints.ep.tx_ctx_cnt, 1);
    ep.rx_ctx_cnt = hint_or<size_t>(hints.ep.rx_ctx_cnt, 1);
    copy_key(hints.ep, hints.version, ep);

    fi_domain_attr& domain = *entry.domain_attr = offer.domain;
    domain.threading = hint_or(hints.domain.threading, FI_THREAD_SAFE);
    domain.progress = hint_or(hints.domain.progress, FI_PROGRESS_MANUAL);
    domain.control_progress = hint_or(hints.domain.control_progress, domain.progress);
    domain.resource_mgmt = FI_RM_ENABLED;
    domain.av_type = hints.domain.av_type;
    domain.mr_mode = choose_mr_mode(offer, hints);
    domain.tclass = hints.domain.tclass;
    copy_key(hints.domain, hints.version, domain);

    entry.mode = offer.mode;
    // The two old modes can't carry this requirement themselves.
    if (offer.domain.mr_mode & FI_MR_LOCAL && !(domain.mr_mode & FI_MR_LOCAL))
        entry.mode |= FI_LOCAL_MR;
    entry.handle = hints.info.handle;
    fill_caps(offer, hints, entry);
    if ((entry.caps & FI_HMEM) != 0 && (domain.mr_mode & (FI_MR_BASIC | FI_MR_SCALABLE)) == 0)
        domain.mr_mode |= hints.domain.mr_mode & FI_MR_HMEM;
    if (offer.device_rma && allows_device_rma(hints, entry)) {
        domain.mr_mode |= FI_MR_ALLOCATED;
        tx.msg_order &= ~limits::order_lost_on_device;
        rx.msg_order &= ~limits::order_lost_on_device;
    }
}

} // namespace weft
