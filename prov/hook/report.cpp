#include "prov/hook/report.hpp"

namespace weft::hook {
namespace {

fi_log_subsys subsystem_of(size_t fclass, bool moves_data) noexcept {
    switch (fclass) {
    case FI_CLASS_FABRIC:
    case FI_CLASS_WAIT:
        return FI_LOG_FABRIC;
    case FI_CLASS_DOMAIN:
    case FI_CLASS_POLL:
        return FI_LOG_DOMAIN;
    case FI_CLASS_AV:
    case FI_CLASS_AV_SET:
        return FI_LOG_AV;
    case FI_CLASS_CNTR:
        return FI_LOG_CNTR;
    case FI_CLASS_CQ:
        return FI_LOG_CQ;
    case FI_CLASS_EQ:
        return FI_LOG_EQ;
    case FI_CLASS_MR:
        return FI_LOG_MR;
    default:
        return moves_data ? FI_LOG_EP_DATA : FI_LOG_EP_CTRL;
    }
}

} // namespace

void notify(Wrapper& wrapper, const char* signature, Argument result, std::optional<size_t> bytes,
            std::initializer_list<Argument> arguments) noexcept {
    Call call{signature, {}, arguments, result, bytes, wrapper.last};
    call.subsystem = subsystem_of(wrapper.face.base.fclass, bytes || call.must_retry());
    wrapper.family->observer->called(call);
}

} // namespace weft::hook
