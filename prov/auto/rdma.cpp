#include "prov/auto/rdma.hpp"

#include "config.h"

#if WEFT_WITH_VERBS
#include "prov/verbs/info.hpp"
#include "prov/verbs/transport.hpp"
#include "src/log.hpp"

namespace weft::automatic {
namespace {

class VerbsRoute final : public RdmaRoute {
public:
    explicit VerbsRoute(LinkEvents& events) : transport_(events, verbs::Service::automatic) {}

    Name listen(const Name& wanted) override { return transport_.listen(wanted); }
    std::unique_ptr<Link> dial(const Name& peer, unsigned attempt) override { return transport_.dial(peer, attempt); }
    bool poll() noexcept override { return transport_.poll(); }
    void tick(Time now) noexcept override { transport_.tick(now); }
    PollBudget poll_budget() const noexcept override { return transport_.poll_budget(); }
    bool arm() noexcept override { return transport_.arm(); }
    void drain() noexcept override { transport_.drain(); }

private:
    verbs::VerbsTransport transport_;
};

} // namespace

std::unique_ptr<RdmaRoute> RdmaRoute::open(LinkEvents& events, const Name& name) noexcept try {
    if (!verbs::is_usable(to_sockaddr(name)))
        return nullptr;
    auto route = std::make_unique<VerbsRoute>(events);
    route->listen(name);
    return route;
} catch (const std::exception& error) {
    WEFT_LOG(events.provider(), FI_LOG_WARN, FI_LOG_EP_CTRL, "remote peers will use tcp: %s", error.what());
    return nullptr;
}

void RdmaRoute::finish() noexcept {
    verbs::VerbsLink::finish_all();
}

} // namespace weft::automatic
#else
std::unique_ptr<weft::automatic::RdmaRoute> weft::automatic::RdmaRoute::open(LinkEvents& /*events*/,
                                                                             const Name& /*name*/) noexcept {
    return nullptr;
}

void weft::automatic::RdmaRoute::finish() noexcept {}
#endif
