// A link's connection through the RDMA connection manager: dialling, accepting, its state, and why it ended.
#pragma once

#include "prov/verbs/device.hpp"
#include "prov/verbs/reachability_probe.hpp"
#include "prov/verbs/wire.hpp"

namespace weft::verbs {

// Hears how an FI_EP_MSG connection turns out. Each call may destroy the link.
class CmListener {
public:
    // It must give the link to the engine.
    virtual void on_established(std::string_view data) noexcept = 0;
    virtual void on_declined(std::string_view data) noexcept = 0;
    virtual void on_broken(int error, const char* cause) noexcept = 0;

protected:
    ~CmListener() = default;
};

// Empty for a link that is the engine's from the start.
struct CmParams {
    CmListener* listener;
    // What this side sends, until the peer's answer replaces it.
    ConnectionData data;
    bool is_second_rail = false;
};

class CmConnection final : CmHandler {
public:
    enum class State : uint8_t {
        dialling,
        // It has accepted, and waits for a first packet: on iWARP the dialler must send first.
        accepted,
        open,
        // Nothing more is sent.
        closing,
    };

    using Cause = std::array<char, 160>;

    class Owner {
    public:
        // Returns the queue pair's device.
        virtual const Device& create_queue_pair(rdma_cm_id& id) = 0;
        // Needs the queue pair.
        virtual ConnectInfo connect_info() const noexcept = 0;
        // The peer has accepted the dial. This must call set_state(State::open), or throw.
        virtual void on_answer(const ConnectInfo& peer) = 0;
        virtual void on_ended() noexcept = 0;

    protected:
        ~Owner() = default;
    };

    static constexpr const char* not_weft = "it is another kind of endpoint, or not this version of Weft";

    CmConnection(Owner& owner, CmChannel& channel, Service service, const CmParams& params) noexcept
        : owner_(owner), channel_(channel), service_(service), params_(params) {}
    CmConnection(const CmConnection&) = delete;
    CmConnection& operator=(const CmConnection&) = delete;

    // One of these comes first. `source` is for an identifier that is not bound.
    void dial(Owned<rdma_cm_id> id, const SockAddr& source, const SockAddr& peer);
    // If it throws, the request is still the caller's, and may have been given a queue pair.
    void accept(CmEvent& request);

    rdma_cm_id& id() const noexcept { return *id_; }
    bool dialled() const noexcept { return dialled_; }
    bool is_second_rail() const noexcept { return params_.is_second_rail; }
    State state() const noexcept { return state_; }
    void set_state(State state) noexcept { state_ = state; }
    // Only the first call counts.
    void end(int error, const char* cause) noexcept;
    // 0 until it has ended.
    int error() const noexcept { return error_; }
    const char* cause() const noexcept { return cause_.data(); }
    // Under auto: whether the dial has ended in a way that another would too.
    bool rules_out_verbs() const noexcept { return rules_out_verbs_; }

    // True of an FI_EP_MSG connection until it has been reported as established.
    bool has_listener() const noexcept { return params_.listener != nullptr; }
    // Tells the listener the outcome, if there is one yet. The listener may destroy this.
    void report_to_listener(bool established) noexcept;
    // Sends a probe after a slow dial, and ends one whose probe has had no answer. Returns when to call it again.
    Time check_reachability(Time now) noexcept;

private:
    void on_event(CmEvent& event) noexcept override;
    void continue_dial(const CmEvent& event);
    void on_rejected(const CmEvent& event) noexcept;
    void on_unreachable() noexcept;
    void connect();
    void resolve_route();
    // Whether the peer can be dialled by tcp instead.
    bool has_choice() const noexcept { return service_ == Service::automatic && !is_second_rail(); }
    milliseconds probe_timeout() const noexcept;
    milliseconds half_timeout() const noexcept { return milliseconds(channel_.timeout_ms()) / 2; }

    State state_ = State::dialling;
    int error_ = 0;
    Owner& owner_;
    CmChannel& channel_;
    Service service_;
    CmParams params_;
    Owned<rdma_cm_id> id_;
    bool dialled_ = false;
    bool declined_ = false;
    bool rules_out_verbs_ = false;
    unsigned route_queries_ = 0;
    // A connection request that is unanswered at `probe_due_` starts one.
    std::unique_ptr<ReachabilityProbe> probe_;
    Time probe_due_ = Time::max();
    Cause cause_{};
};

} // namespace weft::verbs
