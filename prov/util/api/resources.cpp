#include "prov/util/api/resources.hpp"

#include "prov/util/api/contexts.hpp"

namespace weft {

Resources::Resources(const fi_info& info) noexcept
    : needs_shared_receive(info.ep_attr->rx_ctx_cnt == FI_SHARED_CONTEXT) {}

Resources::~Resources() = default;

bool Resources::bind(const InDomain& owner, fid& other, OptionalMutex& mutex) {
    if (Av* vector = owner.sibling<Av>(&other)) {
        require(!av, FI_EINVAL, "the endpoint has an address vector already");
        av = Use(vector);
    } else if (Eq* queue = try_object<Eq>(&other)) {
        require(!events || events.get() == queue, FI_EINVAL, "the endpoint has an event queue already");
        events = Use(queue);
    } else if (owner.sibling<SharedTransmit>(&other)) {
        require(!shared_transmit || shared_transmit == &other, FI_EINVAL,
                "the endpoint has a shared transmit context already");
        shared_transmit = &other;
    } else if (other.fclass == FI_CLASS_SRX_CTX && owner.sibling<Endpoint>(&other)) {
        require(!shared_receive, FI_EINVAL, "the endpoint has a shared receive context already");
        shared_receive = Use(&static_cast<SharedReceive&>(object_of<Endpoint>(&other).original()));
        mutex.share(shared_receive->mutex());
    } else {
        return false;
    }
    return true;
}

void Resources::complete(Bindings& bindings, uint64_t caps) const {
    require(shared_receive || !needs_shared_receive, FI_EOPBADSTATE, "no shared receive context is bound");
    if (shared_receive)
        shared_receive->lend_bindings(bindings);
    bindings.require_queues(caps, true, true);
}

} // namespace weft
