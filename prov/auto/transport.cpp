#include "prov/auto/transport.hpp"

#include "prov/util/net/private_name.hpp"
#include "prov/util/os/random.hpp"
#include "src/log.hpp"
#include "src/settings.hpp"

namespace weft::automatic {
namespace {

// Dials that are dropped in their handshake. One may be bad luck, but a peer can also lack the descriptors for shm.
constexpr unsigned max_local_attempts = 8;

// Abstract sockets and IP addresses both belong to a network namespace, so this name means the same endpoint.
std::string local_name(const Name& address) {
    return "auto/" + to_sockaddr(address).str();
}

} // namespace

Name AutoTransport::listen(const Name& wanted) {
    std::optional<PrivateName> private_name = PrivateName::from(wanted.data(), wanted.size());
    if (private_name && private_name->secret == PrivateName::Secret())
        private_name->secret = random_value<PrivateName::Secret>();
    Name name = tcp_.listen(wanted);
    if (private_name)
        name = PrivateName{to_sockaddr(name), private_name->secret}.bytes();
    try {
        shm_.listen_as(local_name(name));
    } catch (const Error& error) {
        notice(shm_.events().provider(), FI_LOG_EP_CTRL, "local peers will use tcp: %s", error.what());
    }
    rdma_ = RdmaRoute::open(shm_.events(), name);
    return name;
}

std::unique_ptr<Link> AutoTransport::dial(const Name& peer, unsigned attempt) {
    try {
        std::unique_ptr<Link> link = shm_.dial_text(local_name(peer));
        if (attempt < max_local_attempts)
            return link;
        if (attempt == max_local_attempts)
            notice(shm_.events().provider(), FI_LOG_EP_CTRL,
                   "using the network to reach %s: it is on this host, but keeps hanging up on shared memory",
                   to_sockaddr(peer).str().c_str());
    } catch (const Error& error) {
        // The link would stay on the network for good, so congestion gets time to pass.
        if (error.code() == FI_EAGAIN && shm_.congestion().length() < milliseconds(settings::peer_timeout_ms.get()))
            throw;
        WEFT_LOG(shm_.events().provider(), FI_LOG_INFO, FI_LOG_EP_CTRL, "using the network to reach %s: %s",
                 to_sockaddr(peer).str().c_str(), error.what());
    }
    // A verbs dial that fails in any way is reset, and so comes back as the next attempt.
    try {
        if (attempt == 0 && rdma_)
            return rdma_->dial(peer, attempt);
    } catch (const Error& error) {
        WEFT_LOG(shm_.events().provider(), FI_LOG_INFO, FI_LOG_EP_CTRL, "using tcp to reach %s: %s",
                 to_sockaddr(peer).str().c_str(), error.what());
    }
    return tcp_.dial(peer, attempt);
}

void AutoTransport::tick(Time now) noexcept {
    shm_.tick(now);
    tcp_.tick(now);
    if (rdma_)
        rdma_->tick(now);
}

PollBudget AutoTransport::poll_budget() const noexcept {
    if (!tcp_.has_links())
        return rdma_ ? std::min(shm_.poll_budget(), rdma_->poll_budget(),
                                [](PollBudget a, PollBudget b) { return a.idle < b.idle; })
                     : shm_.poll_budget();
    return local_streak_ != 0 ? PollBudget{polls_after_local, 4 * polls_between_reads} : tcp_.poll_budget();
}

void AutoTransport::drain() noexcept {
    shm_.drain();
    tcp_.drain();
    if (rdma_)
        rdma_->drain();
}

} // namespace weft::automatic
