#include "prov/util/api/contexts.hpp"

namespace weft {
namespace {

constexpr fi_ops_ep shared_transmit_ops{
    sizeof(fi_ops_ep), unsupported, unsupported, unsupported, unsupported, unsupported, unsupported, unsupported,
};

} // namespace

ScalableContext::ScalableContext(EngineEndpoint& parent, size_t fclass, int index, uint64_t caps, uint64_t flags,
                                 void* context)
    : Endpoint(parent.domain(), fclass, context, flags, flags), parent_(&parent), index_(static_cast<size_t>(index)),
      caps_(caps) {
    const std::scoped_lock lock(parent.contexts_mutex_);
    require(index_ < family().count, FI_EINVAL, "the endpoint has no context of that index");
    require(!family().open[index_], FI_EBUSY, "that context is open already");
    const Engine::Entry entry(parent.engine());
    if (!transmits())
        parent.engine().rx(index_);
    family().open[index_] = true;
}

ScalableContext::~ScalableContext() {
    detach();
    {
        Engine& engine = parent_->engine();
        const Engine::Entry entry(engine);
        if (transmits())
            engine.close(engine.tx(index_));
        else
            engine.close(engine.rx(index_));
    }
    const std::scoped_lock lock(parent_->contexts_mutex_);
    family().open[index_] = false;
}

EngineEndpoint::Contexts& ScalableContext::family() const noexcept {
    return transmits() ? parent_->transmit_contexts_ : parent_->receive_contexts_;
}

int ScalableContext::bind(::fid& other, uint64_t flags) {
    if (Av* av = sibling<Av>(&other))
        return av == parent_->resources_.av.get() ? 0 : parent_->bind(other, flags);
    // A context has only one direction, so the flags needn't name it.
    if (try_object<Cq>(&other) && (flags & (FI_TRANSMIT | FI_RECV)) == 0)
        flags |= transmits() ? FI_TRANSMIT : FI_RECV;
    return Endpoint::bind(other, flags);
}

void ScalableContext::enable() {
    const std::optional<size_t> index = index_;
    // Open MPI enables receive contexts that it never gives a queue, so none is demanded.
    open_on(parent_->engine(), parent_->start(), transmits() ? index : std::nullopt, transmits() ? std::nullopt : index,
            caps_);
}

SharedTransmit::SharedTransmit(Domain& domain, void* context) noexcept
    : fid_stx{make_fid<SharedTransmit>(FI_CLASS_STX_CTX, context), abi_table(shared_transmit_ops)}, InDomain(domain) {}

SharedReceive::SharedReceive(Domain& domain, const fi_rx_attr* attr, void* context)
    : Endpoint(domain, FI_CLASS_SRX_CTX, context, 0, attr ? attr->op_flags : 0), rx_{&match_queues_} {
    set_path({.rx = &rx_,
              .mutex = &mutex_,
              .directed = directed_kinds(attr && attr->caps != 0 ? attr->caps : domain.caps()),
              .address_mask = UINT64_MAX,
              .null_buffer_is_empty = true});
}

int SharedReceive::bind(::fid& other, uint64_t flags) {
    const std::scoped_lock lock(mutex_);
    require(members_.empty(), FI_EOPBADSTATE, "an endpoint that shares this context is enabled already");
    require(bindings_.bind(*this, other, flags), FI_EINVAL, "that kind of object can't be bound here");
    bindings_.choose_locks(mutex_);
    choose_queue();
    return 0;
}

void SharedReceive::lend_bindings(Bindings& endpoint) const noexcept {
    if (!endpoint.receive.queue)
        endpoint.receive = bindings_.receive;
    if (!endpoint.receives)
        endpoint.receives = bindings_.receives;
}

void SharedReceive::admit(RxContext& member, const DataPath& addresses) {
    if (std::ranges::find(members_, &member) == members_.end())
        members_.push_back(&member);
    member.match_queues = &match_queues_;
    member.shared = true;
    choose_queue();
    // Connected endpoints have no addresses to direct a receive at.
    if (addresses.address_mask == 0 && path().directed != 0) {
        DataPath undirected = path();
        undirected.directed = 0;
        set_path(undirected);
    }
}

void SharedReceive::leave(RxContext& member) noexcept {
    match_queues_.drop_receives(&member);
    std::erase(members_, &member);
    choose_queue();
}

void SharedReceive::on_posted() noexcept {
    for (Endpoint* listener : listeners_)
        listener->on_posted();
}

void SharedReceive::choose_queue() noexcept {
    bindings_.fill(rx_);
    if (!rx_.queue && !members_.empty()) {
        rx_.queue = members_.front()->queue;
        rx_.receives = members_.front()->receives;
    }
}

} // namespace weft
