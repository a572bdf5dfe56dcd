// The verbs transport of one endpoint: it listens, dials and accepts. A poll reads the completion queues, with no
// system call. Connections and wake-ups come through the Reactor.
#pragma once

#include "prov/verbs/link.hpp"
#include "prov/verbs/stream_set.hpp"

#include <deque>
#include <unordered_set>

namespace weft::verbs {

class VerbsTransport final : public Transport, CmHandler {
public:
    // `grants` says whether RMA may be the device's own.
    VerbsTransport(LinkEvents& events, Service service, bool grants = false);
    ~VerbsTransport() override;

    Name listen(const Name& wanted) override;
    std::unique_ptr<Link> dial(const Name& peer, unsigned attempt) override;

    bool poll() noexcept override {
        const bool worked = streams_->reap();
        return streams_->has_work() ? serve() || worked : worked;
    }

    void tick(Time now) noexcept override;
    // The steps of connecting come through the Reactor.
    PollBudget poll_budget() const noexcept override {
        return streams_->is_connecting() ? PollBudget{1, 64} : PollBudget{4096, 65536};
    }
    bool arm() noexcept override;
    void drain() noexcept override;

    // For links.
    LinkEvents& events() const noexcept { return events_; }
    StreamSet& streams() const noexcept { return *streams_; }
    CmChannel& channel() const noexcept { return streams_->channel(); }
    // These count the accepted links that have yet to bring a record.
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

    std::unique_ptr<StreamSet> streams_;
    LinkEvents& events_;
    Service service_;
    SockAddr address_;
    Owned<rdma_cm_id> listener_;
    std::deque<CmEvent> requests_;
    size_t hellos_due_ = 0;
    std::unordered_set<Name> ruled_out_;
    ForkGuard fork_guard_;
};

// Turns down a connection request that is meant for another service, and logs that.
void turn_away(const fi_provider* provider, rdma_cm_id& request);

} // namespace weft::verbs
