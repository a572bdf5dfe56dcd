#include "prov/util/api/contexts.hpp"

namespace weft {
namespace {

constexpr fi_ops_ep shared_transmit_ops{
    sizeof(fi_ops_ep), unsupported, unsupported, unsupported, unsupported, unsupported, unsupported, unsupported,
};

} // namespace

Context::Context(Station& station, size_t fclass, int index, uint64_t caps, uint64_t flags, void* context)
    : Endpoint(station.domain(), fclass, context, flags, flags), station_(&station), index_(static_cast<size_t>(index)),
      caps_(caps) {
    const std::scoped_lock lock(station.contexts_mutex_);
    require(index_ < family().count, FI_EINVAL, "the endpoint has no context of that index");
    require(!family().open[index_], FI_EBUSY, "that context is open already");
    const Engine::Entry entry(station.engine());
    if (!transmits())
        station.engine().receiver().inbox(index_);
    family().open[index_] = true;
}

Context::~Context() {
    detach();
    {
        Engine& engine = station_->engine();
        const Engine::Entry entry(engine);
        if (transmits())
            engine.close(engine.outbox(index_));
        else
            engine.close(engine.receiver().inbox(index_));
    }
    const std::scoped_lock lock(station_->contexts_mutex_);
    family().open[index_] = false;
}

Station::Contexts& Context::family() const noexcept {
    return transmits() ? station_->transmit_contexts_ : station_->receive_contexts_;
}

int Context::bind(::fid& other, uint64_t flags) {
    if (Av* av = sibling<Av>(&other))
        return av == station_->resources_.av.get() ? 0 : station_->bind(other, flags);
    // A context has only one direction, so the flags needn't name it.
    if (try_object<Cq>(&other) && (flags & (FI_TRANSMIT | FI_RECV)) == 0)
        flags |= transmits() ? FI_TRANSMIT : FI_RECV;
    return Endpoint::bind(other, flags);
}

void Context::enable() {
    const std::optional<size_t> index = index_;
    // Open MPI enables receive contexts that it never gives a queue, so none is demanded.
    open_on(station_->engine(), station_->start(), transmits() ? index : std::nullopt,
            transmits() ? std::nullopt : index, caps_);
}

SharedTransmit::SharedTransmit(Domain& domain, void* context) noexcept
    : fid_stx{make_fid<SharedTransmit>(FI_CLASS_STX_CTX, context), abi_table(shared_transmit_ops)}, InDomain(domain) {}

SharedReceive::SharedReceive(Domain& domain, const fi_rx_attr* attr, void* context)
    : Endpoint(domain, FI_CLASS_SRX_CTX, context, 0, attr ? attr->op_flags : 0),
      inbox_{&mailbox_} {
    set_path({.inbox = &inbox_,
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

void SharedReceive::admit(Inbox& member, const DataPath& addresses) {
    if (std::ranges::find(members_, &member) == members_.end())
        members_.push_back(&member);
    member.mailbox = &mailbox_;
    member.shared = true;
    choose_queue();
    // Connected endpoints have no addresses to direct a receive at.
    if (addresses.address_mask == 0 && path().directed != 0) {
        DataPath undirected = path();
        undirected.directed = 0;
        set_path(undirected);
    }
}

void SharedReceive::leave(Inbox& member) noexcept {
    std::erase(members_, &member);
    choose_queue();
}

void SharedReceive::on_posted() noexcept {
    for (Endpoint* listener : listeners_)
        listener->on_posted();
}

void SharedReceive::choose_queue() noexcept {
    bindings_.fill(inbox_);
    if (!inbox_.queue && !members_.empty()) {
        inbox_.queue = members_.front()->queue;
        inbox_.receives = members_.front()->receives;
    }
}

} // namespace weft
