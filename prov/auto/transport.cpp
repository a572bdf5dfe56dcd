#include "prov/auto/transport.hpp"

#include "prov/util/net/private_name.hpp"
#include "prov/util/os/random.hpp"
#include "src/log.hpp"
#include "src/settings.hpp"

namespace weft::automatic {
namespace {

// Dials that are dropped in their handshake. One may be bad luck, but a peer can also lack the descriptors for shm.
constexpr unsigned local_attempts = 8;
// How many TCP ports an endpoint tries, to find one whose number is free for RDMA too.
constexpr unsigned port_attempts = 32;

// Abstract sockets and IP addresses both belong to a network namespace, so this name means the same endpoint.
std::string local_name(const Name& address) {
    return "auto/" + to_sockaddr(address).str();
}

} // namespace

Name AutoTransport::listen(const Name& wanted) {
    std::optional<PrivateName> private_name = PrivateName::from(wanted.data(), wanted.size());
    if (private_name && private_name->secret == PrivateName::Secret())
        private_name->secret = random_value<PrivateName::Secret>();
    Name name = listen_remotely(wanted);
    if (private_name)
        name = PrivateName{to_sockaddr(name), private_name->secret}.bytes();
    routes_.reserve(3);
    routes_.push_back({&shm_, local_attempts});
    if (shm_permitted_)
        listen_locally(name);
    // verbs itself says when to give it up.
    if (rdma_)
        routes_.push_back({rdma_.get(), UINT_MAX});
    routes_.push_back({&tcp_, UINT_MAX});
    return name;
}

Name AutoTransport::listen_remotely(const Name& wanted) {
    Name name = tcp_.listen(wanted);
    RdmaRoute route = open_rdma_route(events_, name, device_rma_);
    try {
        for (unsigned tried = 1; route.port_taken && to_sockaddr(wanted).port() == 0 && tried < port_attempts;
             ++tried) {
            name = tcp_.listen(wanted);
            route = open_rdma_route(events_, name, device_rma_);
        }
    } catch (const Error&) {
        // There is no other TCP port, so the endpoint keeps this one.
    }
    report_unused_device(events_.provider(), route);
    routes_.clear();
    rdma_ = std::move(route.transport);
    return name;
}

void AutoTransport::listen_locally(const Name& name) {
    try {
        shm_.listen_as(local_name(name));
    } catch (const Error& error) {
        notice(events_.provider(), FI_LOG_EP_CTRL, "local peers will use tcp: %s", error.what());
    }
}

// Peers take an endpoint whose socket doesn't answer for a remote one.
void AutoTransport::permit_shared_memory(bool permitted, const Name& name) {
    if (!permitted)
        shm_.drain();
    else if (!shm_permitted_ && !name.empty())
        listen_locally(name);
    shm_permitted_ = permitted;
}

// A link never changes its route, so a dial waits for shm's congestion to pass before it falls back to the network.
bool AutoTransport::waits_for_shm() const {
    return shm_.congestion().length() < milliseconds(settings::peer_timeout_ms.get());
}

std::unique_ptr<Link> AutoTransport::dial(const Name& peer, unsigned attempt) {
    if (shm_permitted_ && attempt == 0 && shm_.must_wait_to_dial() && waits_for_shm())
        return nullptr;
    for (const Route& route : std::span(routes_).first(routes_.size() - 1))
        if (std::unique_ptr<Link> link = dial_on(route, peer, attempt))
            return link;
    return routes_.back().transport->dial(peer, attempt);
}

// Null if the next route is to be tried.
std::unique_ptr<Link> AutoTransport::dial_on(const Route& route, const Name& peer, unsigned attempt) {
    const bool local = route.transport == &shm_;
    // A local peer is dialled once more, to learn whether it is worth a notice.
    if (attempt >= route.attempts + (local ? 1 : 0) || (local && !shm_permitted_))
        return nullptr;
    try {
        std::unique_ptr<Link> link = local ? shm_.dial_text(local_name(peer)) : route.transport->dial(peer, attempt);
        if (attempt < route.attempts)
            return link;
        notice(events_.provider(), FI_LOG_EP_CTRL,
               "using the network to reach %s: it is on this host, but keeps hanging up on shared memory",
               to_sockaddr(peer).str().c_str());
    } catch (const Error& error) {
        if (local && error.code() == FI_EAGAIN && waits_for_shm())
            throw;
        WEFT_LOG(events_.provider(), FI_LOG_INFO, FI_LOG_EP_CTRL, "%s can't reach %s: %s", local ? "shm" : "verbs",
                 to_sockaddr(peer).str().c_str(), error.what());
    }
    return nullptr;
}

void AutoTransport::tick(Time now) noexcept {
    for (const Route& route : routes_)
        route.transport->tick(now);
}

bool AutoTransport::arm() noexcept {
    return std::ranges::all_of(routes_, [](const Route& route) { return route.transport->arm(); });
}

PollBudget AutoTransport::poll_budget() const noexcept {
    if (!tcp_.has_links())
        return rdma_ ? std::min(shm_.poll_budget(), rdma_->poll_budget(),
                                [](PollBudget a, PollBudget b) { return a.idle < b.idle; })
                     : shm_.poll_budget();
    if (local_streak_ == 0)
        return tcp_.poll_budget();
    return remote_is_active() ? PollBudget{polls_between_active_reads, polls_between_active_reads}
                              : PollBudget{polls_after_local, 2 * polls_between_reads};
}

void AutoTransport::drain() noexcept {
    for (const Route& route : routes_)
        route.transport->drain();
}

} // namespace weft::automatic
