// The verbs transport of one endpoint. A poll reads the completion queues, with no system call. Connections and
// wake-ups come through the Reactor.
#pragma once

#include "prov/util/engine/link_events.hpp"
#include "prov/verbs/link.hpp"

#include <deque>
#include <unordered_set>

namespace weft::verbs {

class VerbsTransport final : public Transport, CmHandler {
public:
    // `grants` says whether RMA may be the device's own.
    VerbsTransport(LinkEvents& events, Service service, bool grants = false);

    Name listen(const Name& wanted) override;
    std::unique_ptr<Link> dial(const Name& peer, unsigned attempt) override;

    bool poll() noexcept override {
        bool worked = false;
        for (const std::unique_ptr<LinkGroup>& group : groups_)
            worked |= group->reap();
        return (active_.empty() && owing_.empty()) ? worked : serve() || worked;
    }

    void tick(Time now) noexcept override;
    // The steps of connecting come through the Reactor.
    PollBudget poll_budget() const noexcept override {
        return !links_.empty() && links_.back().is_starting() ? PollBudget{1, 64} : PollBudget{4096, 65536};
    }
    bool arm() noexcept override;
    void drain() noexcept override;

    // For links.
    LinkEvents& events() const noexcept { return events_; }
    CmChannel& channel() noexcept { return channel_; }
    Service service() const noexcept { return service_; }
    bool grants() const noexcept { return grants_; }
    bool draining() const noexcept { return draining_; }
    LinkGroup& group_for(ibv_context* context);
    void add(VerbsLink& link) noexcept {
        links_.push_back(link);
        events_.poll_fds_next();
    }
    void remove(VerbsLink& link) noexcept;
    // It has something to tell the engine.
    void activate(VerbsLink& link) noexcept {
        active_.include(link);
        events_.wake_sleepers();
    }
    // It could not send what is due.
    void retry_later(VerbsLink& link) noexcept { owing_.include(link); }
    // A dial has come as far as its connection request.
    void watch_reachability() noexcept { next_reachability_check_ = {}; }
    // These count the accepted links that have yet to bring a packet.
    void on_hello_due() noexcept { ++hellos_due_; }
    void on_hello_settled() noexcept { --hellos_due_; }
    // Under auto: the peer's next dials throw, so that they take tcp.
    void rule_out(const SockAddr& peer, const char* cause) noexcept;

private:
    void on_event(CmEvent& event) noexcept override;
    bool can_accept() const noexcept;
    void accept_waiting() noexcept;
    void accept(CmEvent& request) noexcept;
    bool serve() noexcept;
    void check_devices() noexcept;

    LinkEvents& events_;
    Service service_;
    bool grants_;
    CmChannel channel_;
    SockAddr address_;
    Owned<rdma_cm_id> listener_;
    std::deque<CmEvent> requests_;
    size_t hellos_due_ = 0;
    std::unordered_set<Name> ruled_out_;
    std::vector<std::unique_ptr<LinkGroup>> groups_;
    List<VerbsLink> links_;
    List<VerbsLink, ActiveTag> active_;
    List<VerbsLink, OwingTag> owing_;
    unsigned alarms_seen_ = 0;
    Time next_keepalive_;
    Time next_reachability_check_ = Time::max();
    bool draining_ = false;
};

// Turns a connection request down, and tells the dialler why.
void reject(rdma_cm_id& request, RejectReason reason, std::string_view data = {}) noexcept;
// The same for one that is meant for another service, which is logged.
void turn_away(const fi_provider* provider, rdma_cm_id& request);

} // namespace weft::verbs
