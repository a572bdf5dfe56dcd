// Finds out whether a peer's host can be reached by RDMA at all. A connection request can't tell that from a busy
// program. A service look-up can: the host's kernel answers it, if only to say that there is no such service.
#pragma once

#include "prov/util/base/error.hpp"
#include "prov/verbs/cm_channel.hpp"
#include "prov/verbs/provider.hpp"

namespace weft::verbs {

class ReachabilityProbe final : CmHandler {
public:
    ReachabilityProbe(CmChannel& channel, const SockAddr& source, const SockAddr& peer, milliseconds timeout)
        : channel_(channel), id_(channel.make_id(this, RDMA_PS_UDP)), timeout_(timeout) {
        channel.resolve(*id_, source, peer);
    }
    ReachabilityProbe(const ReachabilityProbe&) = delete;
    ReachabilityProbe& operator=(const ReachabilityProbe&) = delete;

    // When to give the host up. It never comes once the host has answered.
    Time deadline() const noexcept { return deadline_; }
    bool has_answer() const noexcept { return deadline_ == Time::max(); }

private:
    void on_event(CmEvent& event) noexcept override {
        // A positive status is the peer's, and a negative one a local error.
        if (event.type == RDMA_CM_EVENT_ESTABLISHED || (event.type == RDMA_CM_EVENT_UNREACHABLE && event.status > 0))
            deadline_ = Time::max();
        // Each step waits for this program's next call, which is not the host's fault.
        else if (guarded(&provider, FI_LOG_EP_CTRL, [&] { return int{channel_.continue_look_up(*id_, event)}; }) > 0)
            deadline_ = coarse_now() + timeout_;
    }

    CmChannel& channel_;
    Owned<rdma_cm_id> id_;
    milliseconds timeout_;
    Time deadline_ = coarse_now() + timeout_;
};

} // namespace weft::verbs
