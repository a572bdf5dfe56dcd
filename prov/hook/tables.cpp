// The tables of all objects but endpoints.
#include "prov/hook/forward.hpp"
#include "prov/hook/special.hpp"
#include "src/fid_ops.hpp"

namespace weft::hook {
namespace {

constexpr fi_ops fid_table = {
    .size = sizeof(fi_ops),
    .close = close_object,
    .bind = bind_object,
    .control = control_object,
    .ops_open = plain<"fi_open_ops(fid, name, flags, ops, context)", &fi_ops::ops_open>,
    .tostr = describe_object,
    .ops_set = plain<"fi_set_ops(fid, name, flags, ops, context)", &fi_ops::ops_set>,
};

constexpr fi_ops_fabric fabric_table = {
    .size = sizeof(fi_ops_fabric),
    .domain = opens<fid_domain, "fi_domain(fabric, info, domain, context)", &fi_ops_fabric::domain>,
    .passive_ep = opens<fid_pep, "fi_passive_ep(fabric, info, pep, context)", &fi_ops_fabric::passive_ep>,
    .eq_open = opens<fid_eq, "fi_eq_open(fabric, attr, eq, context)", &fi_ops_fabric::eq_open>,
    .wait_open = opens<fid_wait, "fi_wait_open(fabric, attr, set)", &fi_ops_fabric::wait_open>,
    .trywait = try_wait,
    .domain2 = opens<fid_domain, "fi_domain2(fabric, info, domain, flags, context)", &fi_ops_fabric::domain2>,
};

constexpr fi_ops_domain domain_table = {
    .size = sizeof(fi_ops_domain),
    .av_open = opens<fid_av, "fi_av_open(domain, attr, av, context)", &fi_ops_domain::av_open>,
    .cq_open = opens<fid_cq, "fi_cq_open(domain, attr, cq, context)", &fi_ops_domain::cq_open>,
    .endpoint = opens<fid_ep, "fi_endpoint(domain, info, ep, context)", &fi_ops_domain::endpoint>,
    .scalable_ep = opens<fid_ep, "fi_scalable_ep(domain, info, sep, context)", &fi_ops_domain::scalable_ep>,
    .cntr_open = opens<fid_cntr, "fi_cntr_open(domain, attr, cntr, context)", &fi_ops_domain::cntr_open>,
    .poll_open = opens<fid_poll, "fi_poll_open(domain, attr, set)", &fi_ops_domain::poll_open>,
    .stx_ctx = opens<fid_stx, "fi_stx_context(domain, attr, stx, context)", &fi_ops_domain::stx_ctx>,
    .srx_ctx = opens<fid_ep, "fi_srx_context(domain, attr, srx, context)", &fi_ops_domain::srx_ctx>,
    .query_atomic = plain<"fi_query_atomic(domain, datatype, op, attr, flags)", &fi_ops_domain::query_atomic>,
    .query_collective = plain<"fi_query_collective(domain, coll, attr, flags)", &fi_ops_domain::query_collective>,
    .endpoint2 = opens<fid_ep, "fi_endpoint2(domain, info, ep, flags, context)", &fi_ops_domain::endpoint2>,
};

constexpr fi_ops_mr mr_table = {
    .size = sizeof(fi_ops_mr),
    .reg = opens<fid_mr, "fi_mr_reg(domain, buf, len, access, offset, key, flags, mr, context)", &fi_ops_mr::reg>,
    .regv = opens<fid_mr, "fi_mr_regv(domain, iov, count, access, offset, key, flags, mr, context)", &fi_ops_mr::regv>,
    .regattr = opens<fid_mr, "fi_mr_regattr(domain, attr, flags, mr)", &fi_ops_mr::regattr>,
};

constexpr fi_ops_av av_table = {
    .size = sizeof(fi_ops_av),
    .insert = plain<"fi_av_insert(av, names, count, peers, flags, context)", &fi_ops_av::insert>,
    .insertsvc = plain<"fi_av_insertsvc(av, node, service, peer, flags, context)", &fi_ops_av::insertsvc>,
    .insertsym = plain<"fi_av_insertsym(av, node, node_count, service, service_count, peers, flags, context)",
                       &fi_ops_av::insertsym>,
    .remove = plain<"fi_av_remove(av, peers, count, flags)", &fi_ops_av::remove>,
    .lookup = plain<"fi_av_lookup(av, peer, name, len)", &fi_ops_av::lookup>,
    .straddr = plain<"fi_av_straddr(av, name, buf, len)", &fi_ops_av::straddr>,
    .av_set = opens<fid_av_set, "fi_av_set(av, attr, set, context)", &fi_ops_av::av_set>,
    .insert_auth_key = plain<"fi_av_insert_auth_key(av, key, key_size, handle, flags)", &fi_ops_av::insert_auth_key>,
    .lookup_auth_key = plain<"fi_av_lookup_auth_key(av, handle, key, key_size)", &fi_ops_av::lookup_auth_key>,
    .set_user_id = plain<"fi_av_set_user_id(av, peer, user_id, flags)", &fi_ops_av::set_user_id>,
};

constexpr fi_ops_av_set av_set_table = {
    .size = sizeof(fi_ops_av_set),
    .set_union = plain<"fi_av_set_union(set, other)", &fi_ops_av_set::set_union>,
    .intersect = plain<"fi_av_set_intersect(set, other)", &fi_ops_av_set::intersect>,
    .diff = plain<"fi_av_set_diff(set, other)", &fi_ops_av_set::diff>,
    .insert = plain<"fi_av_set_insert(set, peer)", &fi_ops_av_set::insert>,
    .remove = plain<"fi_av_set_remove(set, peer)", &fi_ops_av_set::remove>,
    .addr = plain<"fi_av_set_addr(set, group)", &fi_ops_av_set::addr>,
};

constexpr fi_ops_cq cq_table = {
    .size = sizeof(fi_ops_cq),
    .read = plain<"fi_cq_read(cq, entries, count)", &fi_ops_cq::read>,
    .readfrom = plain<"fi_cq_readfrom(cq, entries, count, sources)", &fi_ops_cq::readfrom>,
    .readerr = plain<"fi_cq_readerr(cq, entry, flags)", &fi_ops_cq::readerr>,
    .sread = plain<"fi_cq_sread(cq, entries, count, cond, timeout)", &fi_ops_cq::sread>,
    .sreadfrom = plain<"fi_cq_sreadfrom(cq, entries, count, sources, cond, timeout)", &fi_ops_cq::sreadfrom>,
    .signal = plain<"fi_cq_signal(cq)", &fi_ops_cq::signal>,
    .strerror = plain<"fi_cq_strerror(cq, prov_errno, err_data, buf, len)", &fi_ops_cq::strerror>,
};

constexpr fi_ops_cntr cntr_table = {
    .size = sizeof(fi_ops_cntr),
    .read = plain<"fi_cntr_read(cntr)", &fi_ops_cntr::read>,
    .readerr = plain<"fi_cntr_readerr(cntr)", &fi_ops_cntr::readerr>,
    .add = plain<"fi_cntr_add(cntr, value)", &fi_ops_cntr::add>,
    .set = plain<"fi_cntr_set(cntr, value)", &fi_ops_cntr::set>,
    .wait = plain<"fi_cntr_wait(cntr, threshold, timeout)", &fi_ops_cntr::wait>,
    .adderr = plain<"fi_cntr_adderr(cntr, value)", &fi_ops_cntr::adderr>,
    .seterr = plain<"fi_cntr_seterr(cntr, value)", &fi_ops_cntr::seterr>,
};

constexpr fi_ops_eq eq_table = {
    .size = sizeof(fi_ops_eq),
    .read = reads_event<void, "fi_eq_read(eq, event, buf, len, flags)", &fi_ops_eq::read>,
    .readerr = reads_event<fi_eq_err_entry, "fi_eq_readerr(eq, entry, flags)", &fi_ops_eq::readerr>,
    .write = plain<"fi_eq_write(eq, event, buf, len, flags)", &fi_ops_eq::write>,
    .sread = reads_event<void, "fi_eq_sread(eq, event, buf, len, timeout, flags)", &fi_ops_eq::sread>,
    .strerror = plain<"fi_eq_strerror(eq, prov_errno, err_data, buf, len)", &fi_ops_eq::strerror>,
};

constexpr fi_ops_wait wait_table = {
    .size = sizeof(fi_ops_wait),
    .wait = plain<"fi_wait(set, timeout)", &fi_ops_wait::wait>,
};

constexpr fi_ops_poll poll_table = {
    .size = sizeof(fi_ops_poll),
    .poll = plain<"fi_poll(set, contexts, count)", &fi_ops_poll::poll>,
    .poll_add = add_to_poll_set,
    .poll_del = plain<"fi_poll_del(set, member, flags)", &fi_ops_poll::poll_del>,
};

} // namespace

void set_tables(Face& face) noexcept {
    face.base.ops = abi_table(fid_table);
    switch (face.base.fclass) {
    case FI_CLASS_FABRIC:
        face.fabric.ops = abi_table(fabric_table);
        break;
    case FI_CLASS_DOMAIN:
        face.domain.ops = abi_table(domain_table);
        face.domain.mr = abi_table(mr_table);
        break;
    case FI_CLASS_AV:
        face.av.ops = abi_table(av_table);
        break;
    case FI_CLASS_AV_SET:
        face.av_set.ops = abi_table(av_set_table);
        break;
    case FI_CLASS_CQ:
        face.cq.ops = abi_table(cq_table);
        break;
    case FI_CLASS_CNTR:
        face.cntr.ops = abi_table(cntr_table);
        break;
    case FI_CLASS_EQ:
        face.eq.ops = abi_table(eq_table);
        break;
    case FI_CLASS_WAIT:
        face.wait.ops = abi_table(wait_table);
        break;
    case FI_CLASS_POLL:
        face.poll.ops = abi_table(poll_table);
        break;
    case FI_CLASS_MC:
    case FI_CLASS_MR:
        break;
    default:
        set_endpoint_tables(face.ep);
    }
}

bool is_wrapper(const void* object) noexcept {
    return object && static_cast<const fid*>(object)->ops == &fid_table;
}

} // namespace weft::hook
