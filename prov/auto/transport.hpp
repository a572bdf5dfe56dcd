// A list of routes, best first: shm to the peers whose socket answers on this host, verbs to those that take it, and
// tcp to the rest. The route is fixed per link.
#pragma once

#include "prov/auto/rdma.hpp"
#include "prov/shm/transport.hpp"
#include "prov/tcp/transport.hpp"

namespace weft::automatic {

class AutoTransport final : public Transport {
public:
    AutoTransport(LinkEvents& events, bool device_rma)
        : shm_(events), tcp_(events, tcp::Networks::all), events_(events), device_rma_(device_rma) {}

    Name listen(const Name& wanted) override;
    std::unique_ptr<Link> dial(const Name& peer, unsigned attempt) override;
    // Comes before any link. `name` is what listen() has returned, or empty.
    void permit_shared_memory(bool permitted, const Name& name);

    // A system call takes longer than a message by shm or verbs, so while those are coming sockets are read only now
    // and then, and more often while remote peers are talking too.
    [[gnu::always_inline]] bool poll() noexcept override {
        bool local = shm_.poll();
        if (rdma_) [[unlikely]]
            local |= rdma_->poll();
        if (!tcp_.needs_polls())
            return local;
        if (local)
            local_streak_ = polls_after_local;
        if (local_streak_ == 0 || (until_read_ -= local ? working_poll_cost : 1) <= 0) {
            until_read_ = remote_is_active() ? polls_between_active_reads : polls_between_reads;
            return tcp_.poll() || local;
        }
        --local_streak_;
        return tcp_.flush() || local;
    }

    bool is_pausing() const noexcept override { return local_streak_ == 0 && tcp_.is_pausing(); }
    void tick(Time now) noexcept override;
    PollBudget poll_budget() const noexcept override;
    bool arm() noexcept override;
    void drain() noexcept override;

private:
    struct Route {
        Transport* transport;
        // It is given up for a peer once so many dials have been dropped in their handshake.
        unsigned attempts;
    };

    Name listen_remotely(const Name& wanted);
    bool remote_is_active() const noexcept { return tcp_.polls_since_input() < polls_after_remote; }
    bool waits_for_shm() const;
    void listen_locally(const Name& name);
    std::unique_ptr<Link> dial_on(const Route& route, const Name& peer, unsigned attempt);

    static constexpr unsigned polls_after_local = 128;
    static constexpr unsigned polls_after_remote = 8192;
    // In idle polls.
    static constexpr int working_poll_cost = 16;
    static constexpr int polls_between_reads = 1024;
    static constexpr int polls_between_active_reads = 64;

    shm::ShmTransport shm_;
    std::unique_ptr<Transport> rdma_;
    unsigned local_streak_ = 0;
    int until_read_ = 0;
    bool shm_permitted_ = true;
    tcp::TcpTransport tcp_;
    std::vector<Route> routes_;
    LinkEvents& events_;
    bool device_rma_;
};

} // namespace weft::automatic
