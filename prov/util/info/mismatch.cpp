// Checks hints against an offer, in the order in which a user would want to hear of a failure.
#include "prov/util/info/offer.hpp"

#include <algorithm>
#include <cinttypes>
#include <cstdio>

namespace weft {
namespace {

// Keeps the first failure.
class Checker {
public:
    void bits(const char* verb, uint64_t missing, fi_type type) {
        if (!missing || failed())
            return;
        // Programs may pass bits that have no name, which must not vanish from the message.
        std::string names;
        for (uint64_t bit = 1; bit; bit <<= 1)
            if (missing & bit)
                names.append(names.empty() ? "" : ", ").append(bit_name(bit, type));
        reason_.append(verb).append(" ").append(names);
    }

    void at_most(const char* field, uint64_t wanted, uint64_t limit) {
        if (wanted <= limit || failed())
            return;
        char line[128];
        snprintf(line, sizeof line, "%s is at most %" PRIu64 ", not %" PRIu64, field, limit, wanted);
        reason_ = line;
    }

    void that(bool holds, const char* otherwise) {
        if (!holds && !failed())
            reason_ = otherwise;
    }

    bool failed() const { return !reason_.empty(); }
    std::string take() { return std::move(reason_); }

private:
    static std::string bit_name(uint64_t bit, fi_type type) {
        const int mr_bit = static_cast<int>(bit);
        std::string name = type == FI_TYPE_MR_MODE ? name_of(&mr_bit, type) : name_of(&bit, type);
        return name.starts_with("FI_") ? name : std::string("bit ").append(std::to_string(__builtin_ctzll(bit)));
    }

    std::string reason_;
};

void check_modes(Checker& check, const Offer& offer, const Hints& hints) {
    constexpr const char* needs = "needs the program to support";
    check.bits(needs, offer.mode & ~hints.info.mode, FI_TYPE_MODE);
    // A context's zero mode stands for the entry's.
    check.bits(needs, hints.tx.mode ? offer.tx.mode & ~hints.tx.mode : 0, FI_TYPE_MODE);
    check.bits(needs, hints.rx.mode ? offer.rx.mode & ~hints.rx.mode : 0, FI_TYPE_MODE);

    int supported = hints.domain.mr_mode;
    if (supported == 0 || supported & FI_MR_BASIC)
        supported |= FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    if (hints.info.mode & FI_LOCAL_MR)
        supported |= FI_MR_LOCAL;
    check.bits(needs, static_cast<unsigned>(offer.domain.mr_mode & ~supported), FI_TYPE_MR_MODE);
}

void check_contexts(Checker& check, const Offer& offer, const Hints& hints) {
    check.bits("lacks", (hints.tx.msg_order & ~offer.tx.msg_order) | (hints.rx.msg_order & ~offer.rx.msg_order),
               FI_TYPE_MSG_ORDER);
    check.that(!(hints.tx.comp_order & ~offer.tx.comp_order) && !(hints.rx.comp_order & ~offer.rx.comp_order),
               "lacks the order of completions that comp_order asks for");
    check.bits("lacks the op_flags",
               (hints.tx.op_flags & ~offer.tx.op_flags) | (hints.rx.op_flags & ~offer.rx.op_flags), FI_TYPE_OP_FLAGS);
    check.at_most("tx_attr->inject_size", hints.tx.inject_size, offer.tx.inject_size);
    check.at_most("tx_attr->size", hints.tx.size, offer.tx.size);
    check.at_most("tx_attr->iov_limit", hints.tx.iov_limit, offer.tx.iov_limit);
    check.at_most("tx_attr->rma_iov_limit", hints.tx.rma_iov_limit, offer.tx.rma_iov_limit);
    check.at_most("rx_attr->size", hints.rx.size, offer.rx.size);
    check.at_most("rx_attr->iov_limit", hints.rx.iov_limit, offer.rx.iov_limit);
}

void check_endpoint(Checker& check, const Offer& offer, const Hints& hints) {
    const fi_ep_attr& wanted = hints.ep;
    const auto& aliases = offer.protocol_aliases;
    if (wanted.protocol == FI_PROTO_UNSPEC || wanted.protocol == offer.ep.protocol)
        check.at_most("ep_attr->protocol_version", wanted.protocol_version, offer.ep.protocol_version);
    else if (std::find(aliases.begin(), aliases.end(), wanted.protocol) == aliases.end())
        check.that(false, ("lacks the protocol " + name_of(&wanted.protocol, FI_TYPE_PROTOCOL)).c_str());

    check.at_most("ep_attr->max_msg_size", wanted.max_msg_size, offer.ep.max_msg_size);
    check.at_most("ep_attr->max_order_raw_size", wanted.max_order_raw_size, offer.ep.max_order_raw_size);
    check.at_most("ep_attr->max_order_war_size", wanted.max_order_war_size, offer.ep.max_order_war_size);
    check.at_most("ep_attr->max_order_waw_size", wanted.max_order_waw_size, offer.ep.max_order_waw_size);
    if (wanted.tx_ctx_cnt == FI_SHARED_CONTEXT)
        check.that(offer.domain.max_ep_stx_ctx > 0, "lacks shared transmit contexts");
    else
        check.at_most("ep_attr->tx_ctx_cnt", wanted.tx_ctx_cnt, offer.domain.max_ep_tx_ctx);
    if (wanted.rx_ctx_cnt == FI_SHARED_CONTEXT)
        check.that(offer.domain.max_ep_srx_ctx > 0, "lacks shared receive contexts");
    else
        check.at_most("ep_attr->rx_ctx_cnt", wanted.rx_ctx_cnt, offer.domain.max_ep_rx_ctx);
}

void check_domain(Checker& check, const Offer& offer, const Hints& hints) {
    const fi_domain_attr& wanted = hints.domain;
    const auto known = [](auto value, auto last) {
        return static_cast<unsigned>(value) <= static_cast<unsigned>(last);
    };
    check.that(known(wanted.threading, FI_THREAD_ENDPOINT), "lacks that threading model");
    check.that(known(wanted.progress, FI_PROGRESS_CONTROL_UNIFIED) &&
                   known(wanted.control_progress, FI_PROGRESS_CONTROL_UNIFIED),
               "lacks that progress model");
    check.that(known(wanted.resource_mgmt, FI_RM_ENABLED), "lacks that resource_mgmt model");
    check.that(known(wanted.av_type, FI_AV_TABLE), "lacks that av_type");

#define AT_MOST(field) check.at_most("domain_attr->" #field, wanted.field, offer.domain.field)
    AT_MOST(mr_key_size);
    AT_MOST(cq_data_size);
    AT_MOST(cq_cnt);
    AT_MOST(ep_cnt);
    AT_MOST(tx_ctx_cnt);
    AT_MOST(rx_ctx_cnt);
    AT_MOST(max_ep_tx_ctx);
    AT_MOST(max_ep_rx_ctx);
    AT_MOST(max_ep_stx_ctx);
    AT_MOST(max_ep_srx_ctx);
    AT_MOST(cntr_cnt);
    AT_MOST(mr_iov_limit);
    AT_MOST(max_err_data);
    AT_MOST(mr_cnt);
    AT_MOST(max_ep_auth_key);
    AT_MOST(max_group_id);
    AT_MOST(max_cntr_value);
    AT_MOST(max_err_cntr_value);
    if (hints.version >= FI_VERSION(1, 5)) {
        check.that(wanted.auth_key_size != FI_AV_AUTH_KEY, "lacks FI_AV_AUTH_KEY");
        AT_MOST(auth_key_size);
        check.at_most("ep_attr->auth_key_size", hints.ep.auth_key_size, offer.ep.auth_key_size);
    }
#undef AT_MOST
}

} // namespace

std::string first_mismatch(const Offer& offer, const Hints& hints) {
    if (hints.ep.type != FI_EP_UNSPEC && hints.ep.type != offer.ep.type)
        return "lacks " + name_of(&hints.ep.type, FI_TYPE_EP_TYPE);
    Checker check;
    check.bits("lacks", hints.caps() & ~offer.caps(), FI_TYPE_CAPS);
    check_modes(check, offer, hints);
    check_endpoint(check, offer, hints);
    check_contexts(check, offer, hints);
    check_domain(check, offer, hints);
    return check.take();
}

} // namespace weft
