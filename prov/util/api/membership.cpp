#include "prov/util/api/membership.hpp"

namespace weft {

Membership::Membership(EngineEndpoint& parent, const AvSet& set, void* context)
    : fid_mc{make_fid<Membership>(FI_CLASS_MC, context), FI_ADDR_NOTAVAIL}, parent_(&parent) {
    const Engine::Entry entry(parent.engine());
    fi_addr = parent.collectives()->join(set.members(), *this);
}

Membership::~Membership() {
    const Engine::Entry entry(parent_->engine());
    parent_->collectives()->leave(fi_addr);
    parent_->event_queue()->forget(fid);
}

void Membership::on_joined(const Failure* failure) noexcept {
    Eq& queue = *parent_->event_queue();
    if (failure)
        queue.push_error(fid, fid.context, failure->error, failure->detail);
    else
        queue.push(FI_JOIN_COMPLETE, {&fid, fid.context, 0});
}

} // namespace weft
