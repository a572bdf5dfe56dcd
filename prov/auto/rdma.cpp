#include "prov/auto/rdma.hpp"

#include "config.h"

#if WEFT_WITH_VERBS
#include "prov/verbs/info.hpp"
#include "prov/verbs/transport.hpp"
#include "src/log.hpp"
#endif

namespace weft::automatic {

#if WEFT_WITH_VERBS

std::unique_ptr<Transport> open_rdma_route(LinkEvents& events, const Name& name) noexcept try {
    if (!verbs::is_usable(to_sockaddr(name)))
        return nullptr;
    auto route = std::make_unique<verbs::VerbsTransport>(events, verbs::Service::automatic);
    route->listen(name);
    return route;
} catch (const std::exception& error) {
    WEFT_LOG(events.provider(), FI_LOG_WARN, FI_LOG_EP_CTRL, "remote peers will use tcp: %s", error.what());
    return nullptr;
}

void finish_rdma_routes() noexcept {
    verbs::ExitFlush::run_all();
}

#else

std::unique_ptr<Transport> open_rdma_route(LinkEvents& /*events*/, const Name& /*name*/) noexcept {
    return nullptr;
}

void finish_rdma_routes() noexcept {}

#endif

} // namespace weft::automatic
