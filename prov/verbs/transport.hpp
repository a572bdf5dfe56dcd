// The verbs transport of one endpoint. A poll reads the completion queues, with no system call. Connections and
// wake-ups come through the Reactor.
#pragma once

#include "prov/util/engine/engine.hpp"
#include "prov/verbs/link.hpp"

namespace weft::verbs {

class VerbsTransport final : public Dialler, CmHandler {
public:
    // `grants` says whether RMA may be the device's own.
    VerbsTransport(Engine& engine, Service service, bool grants = false);

    Name listen(const Name& wanted) override;
    std::unique_ptr<Link> dial(const Name& peer, unsigned attempt) override;

    bool poll() noexcept {
        bool worked = false;
        for (const std::unique_ptr<Hub>& hub : hubs_)
            worked |= hub->reap();
        return (active_.empty() && owing_.empty()) ? worked : serve() || worked;
    }

    void tick(Time now) noexcept;
    // The steps of connecting come through the Reactor.
    Patience patience() const noexcept {
        return !links_.empty() && links_.back().is_starting() ? Patience{1, 64} : Patience{4096, 65536};
    }
    void allow_sleep() noexcept {}
    bool arm() noexcept;
    void drain() noexcept;

    // For links.
    Engine& engine() const noexcept { return engine_; }
    Channel& channel() noexcept { return channel_; }
    Service service() const noexcept { return service_; }
    bool grants() const noexcept { return grants_; }
    bool draining() const noexcept { return draining_; }
    Hub& hub_for(ibv_context* context);
    void add(VerbsLink& link) noexcept {
        links_.push_back(link);
        if (!link.connected())
            next_scout_ = {};
        engine_.hurry();
    }
    void remove(VerbsLink& link) noexcept;
    // It has something to tell the engine.
    void activate(VerbsLink& link) noexcept {
        active_.include(link);
        engine_.disturb();
    }
    // It could not send what is due.
    void retry_later(VerbsLink& link) noexcept { owing_.include(link); }

private:
    void on_event(CmEvent& event) noexcept override;
    bool serve() noexcept;
    void check_devices() noexcept;

    Engine& engine_;
    Service service_;
    bool grants_;
    Channel channel_;
    SockAddr address_;
    Owned<rdma_cm_id> listener_;
    std::vector<std::unique_ptr<Hub>> hubs_;
    List<VerbsLink> links_;
    List<VerbsLink, ActiveTag> active_;
    List<VerbsLink, OwingTag> owing_;
    unsigned alarms_seen_ = 0;
    Time next_probe_;
    Time next_scout_ = Time::max();
    bool draining_ = false;
};

// Turns a connection request down, and tells the dialler why.
void reject(rdma_cm_id& request, Refusal reason, std::string_view data = {}) noexcept;
// The same for one that is meant for another service, which is logged.
void turn_away(const fi_provider* provider, rdma_cm_id& request);

} // namespace weft::verbs
