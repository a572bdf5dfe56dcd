#include "prov/hook/special.hpp"

#include "prov/hook/forward.hpp"
#include "src/enum.hpp"

#include <rdma/fi_ext.h>

namespace weft::hook {
namespace {

const char* bind_signature(size_t fclass) noexcept {
    switch (fclass) {
    case FI_CLASS_AV:
        return "fi_av_bind(av, fid, flags)";
    case FI_CLASS_DOMAIN:
        return "fi_domain_bind(domain, fid, flags)";
    case FI_CLASS_MR:
        return "fi_mr_bind(mr, fid, flags)";
    case FI_CLASS_PEP:
        return "fi_pep_bind(pep, fid, flags)";
    case FI_CLASS_SEP:
        return "fi_scalable_ep_bind(sep, fid, flags)";
    default:
        return "fi_ep_bind(ep, fid, flags)";
    }
}

// Null for the commands that no function of their own sends.
const char* control_signature(size_t fclass, int command) noexcept {
    switch (command) {
    case FI_ALIAS:
        return "fi_ep_alias(ep, request)";
    case FI_ENABLE:
        return fclass == FI_CLASS_MR ? "fi_mr_enable(mr)" : "fi_enable(ep)";
    case FI_EXPORT_FID:
        return "fi_export_fid(fid, request)";
    case FI_GET_RAW_MR:
        return "fi_mr_raw_attr(mr, request)";
    case FI_GET_VAL:
        return "fi_get_val(fid, request)";
    case FI_MAP_RAW_MR:
        return "fi_mr_map_raw(domain, request)";
    case FI_REFRESH:
        return "fi_mr_refresh(mr, request)";
    case FI_SET_VAL:
        return "fi_set_val(fid, request)";
    case FI_UNMAP_KEY:
        return "fi_mr_unmap_key(domain, request)";
    default:
        return nullptr;
    }
}

int open_alias(Wrapper& original, struct fi_alias& request) noexcept {
    const int status =
        open_wrapped(original, request.fid, [&] { return call_inner(original, &fi_ops::control, FI_ALIAS, &request); });
    if (status == 0 && request.fid && *request.fid)
        Wrapper::of(*request.fid).set_default_flags(request.flags);
    return status;
}

int queue_work(Wrapper& domain, fi_deferred_work& work) noexcept {
    Replacements replacements;
    replacements.unwrap(work.triggering_cntr);
    replacements.unwrap(work.completion_cntr);
    // Every other kind of operation starts with its endpoint.
    const auto type = number_in(work.op_type);
    if (work.op.cntr && (type == FI_OP_CNTR_SET || type == FI_OP_CNTR_ADD))
        replacements.unwrap(work.op.cntr->cntr);
    else if (work.op.msg && type <= FI_OP_COMPARE_ATOMIC)
        replacements.unwrap(*reinterpret_cast<fid_ep**>(work.op.msg));
    const int status = call_inner(domain, &fi_ops::control, FI_QUEUE_WORK, &work);
    if (status != 0)
        replacements.undo();
    return status;
}

int run_command(Wrapper& wrapper, int command, void* arg) noexcept {
    if (arg && command == FI_ALIAS)
        return open_alias(wrapper, *static_cast<struct fi_alias*>(arg));
    if (arg && command == FI_QUEUE_WORK)
        return queue_work(wrapper, *static_cast<fi_deferred_work*>(arg));
    if (command == FI_FLUSH_WORK)
        return call_inner(wrapper, &fi_ops::control, command, unwrapped(arg));
    const int status = call_inner(wrapper, &fi_ops::control, command, arg);
    if (arg && command == FI_SETOPSFLAG && status == 0)
        wrapper.set_default_flags(*static_cast<uint64_t*>(arg));
    wrapper.refresh();
    return status;
}

} // namespace

int close_object(fid* self) noexcept {
    Wrapper& wrapper = Wrapper::of(self);
    const int status = report(wrapper, "fi_close(fid)", call_inner(wrapper, &fi_ops::close), {});
    if (status != 0)
        return status;
    if (self->fclass == FI_CLASS_FABRIC)
        wrapper.family->observer->fabric_closed();
    wrapper.destroy();
    return 0;
}

int bind_object(fid* self, fid* other, uint64_t flags) noexcept {
    Wrapper& wrapper = Wrapper::of(self);
    const int status = call_inner(wrapper, &fi_ops::bind, other, flags);
    wrapper.refresh();
    return report(wrapper, bind_signature(self->fclass), status, {}, other, flags);
}

int control_object(fid* self, int command, void* arg) noexcept {
    Wrapper& wrapper = Wrapper::of(self);
    const int status = run_command(wrapper, command, arg);
    if (const char* signature = control_signature(self->fclass, command))
        return report(wrapper, signature, status, {}, arg);
    return report(wrapper, "fi_control(fid, command, arg)", status, {}, command, arg);
}

// Not reported, because an imported logger may itself call fi_tostr.
int describe_object(const fid* self, char* buf, size_t len) noexcept {
    return call_inner(Wrapper::of(self), &fi_ops::tostr, buf, len);
}

int try_wait(fid_fabric* self, fid** fids, int count) noexcept {
    Wrapper& fabric = Wrapper::of(self);
    std::unique_ptr<fid*[]> inner;
    if (fids && count > 0) {
        inner.reset(new (std::nothrow) fid*[count]);
        if (!inner)
            return -FI_ENOMEM;
        std::transform(fids, fids + count, inner.get(), unwrapped<fid>);
    }
    const int status = call_inner(fabric, &fi_ops_fabric::trywait, inner ? inner.get() : fids, count);
    return report(fabric, "fi_trywait(fabric, fids, count)", status, {}, fids, count);
}

// fi_poll reports a member's context, which the program may have changed since it opened it.
int add_to_poll_set(fid_poll* self, fid* member, uint64_t flags) noexcept {
    if (is_wrapper(member))
        unwrapped(member)->context = member->context;
    return plain<"fi_poll_add(set, member, flags)", &fi_ops_poll::poll_add>(self, member, flags);
}

int join_group(fid_ep* self, const void* name, uint64_t flags, fid_mc** mc, void* context) noexcept {
    if (!name || !(flags & FI_COLLECTIVE))
        return opens<fid_mc, "fi_join(ep, name, flags, mc, context)", &fi_ops_cm::join>(self, name, flags, mc, context);
    auto group = *static_cast<const fi_collective_addr*>(name);
    group.set = unwrapped(group.set);
    return opens<fid_mc, "fi_join_collective(ep, set, flags, mc, context)", &fi_ops_cm::join>(self, &group, flags, mc,
                                                                                              context);
}

} // namespace weft::hook
