#include "prov/util/api/engine_endpoint.hpp"

#include "prov/util/api/contexts.hpp"
#include "prov/util/api/membership.hpp"
#include "prov/util/api/profile.hpp"

namespace weft {
namespace {

template <class Attr>
void describe_context(Attr& attr, uint64_t caps, uint64_t msg_order) noexcept {
    attr.caps = caps;
    attr.mode = 0;
    attr.msg_order = msg_order;
    attr.comp_order = 0;
    attr.iov_limit = limits::iov_limit;
}

} // namespace

EngineEndpoint::Contexts::Contexts(size_t wanted) : count(wanted == 0 || wanted == FI_SHARED_CONTEXT ? 1 : wanted) {
    require(count <= limits::max_ep_contexts, FI_EINVAL, "more contexts than max_ep_tx_ctx or max_ep_rx_ctx");
}

EngineEndpoint::EngineEndpoint(Domain& domain, const fi_info& info, size_t fclass, void* context)
    : Endpoint(domain, fclass, context, info.tx_attr ? info.tx_attr->op_flags : 0,
               info.rx_attr ? info.rx_attr->op_flags : 0),
      caps_(info.caps), msg_order_(info.tx_attr ? info.tx_attr->msg_order : 0),
      queue_size_(info.tx_attr && info.tx_attr->size != 0 ? info.tx_attr->size : limits::default_queue_size),
      wanted_name_(domain.fabric().backend().source_name(info)), resources_(info),
      transmit_contexts_(info.ep_attr->tx_ctx_cnt), receive_contexts_(info.ep_attr->rx_ctx_cnt) {
    require(queue_size_ <= limits::max_queue_size, FI_EINVAL, "the transmit queue is longer than the limit");
    require((info.caps & FI_HMEM) == 0 || domain.gpu(), FI_EINVAL, "FI_HMEM needs a domain that was opened with it");
    // Under FI_THREAD_DOMAIN threads may still have a context each, or drive a group through its event queue.
    const bool locked = domain.locked() || scalable() || (info.caps & FI_COLLECTIVE) != 0;
    engine_ =
        domain.fabric().backend().make_engine({provider(), domain.addressing(), domain.regions(), domain.triggers(),
                                               domain.auth_key(info), queue_size_, locked, domain.gpu()},
                                              info);
}

EngineEndpoint::~EngineEndpoint() {
    detach();
    driven_by_events_.reset();
    if (Eq* queue = event_queue())
        queue->forget(fid);
    const Engine::Entry entry(*engine_);
    RxContext& rx = engine_->rx(0);
    engine_->tx(0) = {};
    // A shared context's receives belong to no one endpoint, so those that are cut short are reported.
    if (!resources_.shared_receive)
        rx = {rx.match_queues, rx.owner};
    engine_->shut_down();
    if (resources_.shared_receive)
        resources_.shared_receive->leave(rx);
}

int EngineEndpoint::bind(::fid& other, uint64_t flags) {
    require(!enabled() || !Resources::comes_before_enabling(other), FI_EOPBADSTATE, late_binding);
    require(other.fclass != FI_CLASS_SRX_CTX || !scalable(), FI_EINVAL, "a scalable endpoint has contexts of its own");
    return resources_.bind(*this, other, engine_->mutex()) ? 0 : Endpoint::bind(other, flags);
}

void EngineEndpoint::listen() {
    if (engine_->name().empty())
        domain().fabric().backend().listen(*engine_, wanted_name_);
}

void EngineEndpoint::permit_shared_memory(bool permitted) {
    const std::scoped_lock lock(contexts_mutex_);
    require(!started_, FI_EOPBADSTATE, "FI_OPT_SHARED_MEMORY_PERMITTED must be set before the endpoint is enabled");
    domain().fabric().backend().permit_shared_memory(*engine_, permitted);
}

void EngineEndpoint::permit_gpu_ipc(bool permitted) {
    const Engine::Entry entry(*engine_);
    engine_->permit_gpu_ipc(permitted);
}

int EngineEndpoint::set_name(void* address, size_t size) {
    const std::scoped_lock lock(contexts_mutex_);
    require(!started_, FI_EOPBADSTATE, "an endpoint can't be renamed once it is enabled");
    const Name name = parse_name(domain().addressing(), address, size);
    if (name != engine_->name())
        engine_->listen(name);
    return 0;
}

int EngineEndpoint::open_ops(const char* name, uint64_t flags, void** ops, void* context) {
    return open_profile(*this, *engine_, name, flags, ops, context);
}

int EngineEndpoint::get_name(void* address, size_t* size) {
    const std::scoped_lock lock(contexts_mutex_);
    listen();
    return copy_result(engine_->name(), address, size);
}

DataPath EngineEndpoint::start() {
    const std::scoped_lock lock(contexts_mutex_);
    require(static_cast<bool>(resources_.av), FI_ENOAV, "no address vector is bound");
    if (!started_) {
        listen();
        engine_->start(resources_.av->table());
        engine_->publish();
        started_ = true;
    }
    return {.table = &resources_.av->table(),
            .address_mask = UINT64_MAX >> resources_.av->context_bits(),
            .context_bits = resources_.av->context_bits()};
}

void EngineEndpoint::enable() {
    if (scalable())
        return open_on(*engine_, start(), {}, {}, caps_);
    resources_.complete(bindings_, caps_);
    const DataPath addresses = start();
    if (resources_.shared_receive) {
        const Engine::Entry entry(*engine_);
        RxContext& rx = engine_->rx(0);
        bindings_.fill(rx);
        resources_.shared_receive->admit(rx, addresses);
    }
    open_on(*engine_, addresses, 0, 0, caps_);
}

int EngineEndpoint::open_transmit_context(int index, fi_tx_attr* attr, fid_ep** result, void* context) {
    require(scalable(), FI_ENOSYS, "only a scalable endpoint has contexts");
    const uint64_t caps = attr && attr->caps != 0 ? attr->caps : caps_;
    open_object<ScalableContext>(result, *this, FI_CLASS_TX_CTX, index, caps, attr ? attr->op_flags : transmit_flags(),
                                 context);
    if (attr) {
        describe_context(*attr, caps & limits::tx_caps, msg_order_);
        attr->inject_size = limits::inject_size;
        attr->rma_iov_limit = limits::rma_iov_limit;
        attr->size = queue_size_;
    }
    return 0;
}

int EngineEndpoint::open_receive_context(int index, fi_rx_attr* attr, fid_ep** result, void* context) {
    require(scalable(), FI_ENOSYS, "only a scalable endpoint has contexts");
    const uint64_t caps = attr && attr->caps != 0 ? attr->caps : caps_;
    open_object<ScalableContext>(result, *this, FI_CLASS_RX_CTX, index, caps, attr ? attr->op_flags : receive_flags(),
                                 context);
    if (attr) {
        describe_context(*attr, caps & limits::rx_caps, msg_order_);
        attr->size = attr->size != 0 ? attr->size : limits::default_queue_size;
    }
    return 0;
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
