// An endpoint's streams, and what they share: the connection manager's channel, the link groups and the second port.
// It can go on without the engine, for the streams that have yet to drain when the endpoint closes.
#pragma once

#include "prov/util/engine/link_events.hpp"
#include "prov/verbs/second_port.hpp"
#include "prov/verbs/stream.hpp"

#include <list>

namespace weft::verbs {

class StreamSet final : CmHandler {
public:
    // `grants` says whether RMA may be the device's own.
    StreamSet(LinkEvents& events, Service service, bool grants);
    StreamSet(const StreamSet&) = delete;
    StreamSet& operator=(const StreamSet&) = delete;
    ~StreamSet() = default;

    // Comes before any stream.
    void open_second_port(const SockAddr& address, bool is_as_fast);

    // These read the completion queues, with no system call. The first returns whether they had anything.
    bool reap() noexcept {
        bool worked = false;
        for (const std::unique_ptr<LinkGroup>& group : groups_)
            worked |= group->reap();
        return worked;
    }
    void reap_all() noexcept;
    bool has_work() const noexcept { return !active_.empty() || !owing_.empty(); }
    // Returns whether any stream has delivered all that it had.
    bool serve() noexcept;
    // As in Transport.
    void tick(Time now) noexcept;
    bool arm() noexcept;
    bool is_connecting() const noexcept { return !streams_.empty() && streams_.back().is_starting(); }

    // For closing.
    List<Stream>& streams() noexcept { return streams_; }
    // Takes a stream whose link has gone, until it has drained.
    void keep(std::unique_ptr<Stream> stream) noexcept;
    bool keeps_any() const noexcept { return !kept_.empty(); }
    // All that a poll and a tick do, for when no stream has a link. Returns whether anything has happened.
    bool progress() noexcept;
    // Follows the last link's end. Any one thread may use the set afterwards.
    void leave_engine() noexcept;

    // For streams and their rails.
    const fi_provider* provider() const noexcept { return provider_; }
    CmChannel& channel() noexcept { return channel_; }
    Service service() const noexcept { return service_; }
    bool grants() const noexcept { return grants_; }
    const std::optional<SecondPort>& second_port() const noexcept { return second_port_; }
    // What a request for a stream's second rail must show. It is 0 if there is no second port.
    uint64_t new_token() const;
    // Returns false if there is no memory.
    bool expect_second_rail(Stream& stream, uint64_t token) noexcept;
    LinkGroup& group_for(ibv_context* context);
    void add(Stream& stream) noexcept;
    void on_rail_started(Stream& stream) noexcept;
    void remove(Stream& stream, uint64_t token) noexcept;
    // It has something to deliver.
    void activate(Stream& stream) noexcept {
        active_.include(stream);
        if (events_)
            events_->wake_sleepers();
    }
    // It could not send what is due.
    void retry_later(Stream& stream) noexcept { owing_.include(stream); }
    // Stream::check_dials() has a new time.
    void watch_reachability() noexcept { next_dial_check_ = {}; }
    void report_failover(const SockAddr& local, const SockAddr& peer, const Device& second) const noexcept;

private:
    void on_event(CmEvent& event) noexcept override;
    void check_devices() noexcept;

    std::vector<std::unique_ptr<LinkGroup>> groups_;
    List<Stream, ActiveTag> active_;
    List<Stream, OwingTag> owing_;
    // Null after leave_engine().
    LinkEvents* events_;
    const fi_provider* provider_;
    Service service_;
    bool grants_;
    CmChannel channel_;
    std::optional<SecondPort> second_port_;
    // The last is that which has started a rail most lately.
    List<Stream> streams_;
    std::unordered_map<uint64_t, Stream*> by_token_;
    unsigned alarms_seen_ = 0;
    Time next_keepalive_;
    Time next_dial_check_ = Time::max();
    // They use all of the above.
    std::list<std::unique_ptr<Stream>> kept_;
};

// Turns a connection request down, and tells the dialler why.
void reject(rdma_cm_id& request, RejectReason reason, std::string_view data = {}) noexcept;

} // namespace weft::verbs
