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

int EngineEndpoint::join(const void* address, uint64_t flags, fid_mc** group, void* context) {
    require((flags & FI_COLLECTIVE) != 0 && !is_connection() && !scalable(), FI_ENOSYS,
            "only collective groups can be joined, and only by a plain FI_EP_RDM endpoint");
    require((flags & ~(FI_COLLECTIVE | FI_SEND | FI_RECV)) == 0, FI_EBADFLAGS, "unknown flags for a join");
    require_state(enabled(), "the endpoint is not enabled");
    require(event_queue(), FI_ENOEQ, "a join needs an event queue");
    const AvSet& set =
        AvSet::of(required(static_cast<const fi_collective_addr*>(address), "no set").set, resources_.av.get());
    {
        const std::scoped_lock lock(contexts_mutex_);
        if (!driven_by_events_)
            driven_by_events_.emplace(*event_queue(), *engine_);
        const Engine::Entry entry(*engine_);
        if (!collectives_)
            collectives_ = std::make_unique<collective::Collectives>(*engine_, resources_.av->table());
    }
    return open_object<Membership>(group, *this, set, context);
}

} // namespace weft
