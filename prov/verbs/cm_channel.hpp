// The connection manager: its identifiers, and the channel that hands their events to their owners.
#pragma once

#include "prov/util/base/bytes.hpp"
#include "prov/util/net/sockaddr.hpp"
#include "prov/util/os/reactor.hpp"
#include "prov/verbs/library.hpp"
#include "src/settings.hpp"

#include <array>

namespace weft::verbs {

// A copy of an event that has been acknowledged, so that its identifier can be destroyed or moved.
struct CmEvent {
    rdma_cm_event_type type;
    int status;
    // The new identifier of a connection request. Destroying it rejects the request.
    Owned<rdma_cm_id> request;
    // Without their private data, which is below.
    decltype(rdma_cm_event::param) parameters;
    // Padded with zeros.
    std::array<std::byte, 112> data;

    template <class T>
    T data_as() const noexcept {
        static_assert(sizeof(T) <= sizeof data);
        T object;
        std::memcpy(static_cast<void*>(&object), data.data(), sizeof object);
        return object;
    }
};

class CmHandler {
public:
    virtual void on_event(CmEvent& event) noexcept = 0;

protected:
    ~CmHandler() = default;
};

class CmChannel final : Reactor::Handler {
public:
    // Loads rdma-core if need be.
    CmChannel();
    explicit CmChannel(Reactor& reactor);
    CmChannel(const CmChannel&) = delete;
    CmChannel& operator=(const CmChannel&) = delete;
    // Its identifiers must be gone.
    ~CmChannel();

    Owned<rdma_cm_id> make_id(CmHandler* handler, rdma_port_space space);
    // An identifier that is bound to `address`, and so to its device unless it is a wildcard.
    Owned<rdma_cm_id> bind(CmHandler* handler, rdma_port_space space, const SockAddr& address);
    static void listen(rdma_cm_id& id);
    // Starts to look for the link address of `peer`. An identifier that is not bound yet is bound to `source` and a
    // port that dials to other peers may share.
    void resolve(rdma_cm_id& id, const SockAddr& source, const SockAddr& peer) const;
    // Takes the step that follows an event in a look-up of a datagram service. Returns false if there is none.
    bool continue_look_up(rdma_cm_id& id, const CmEvent& event) const;
    // Gives an identifier, which may be another channel's, to a new owner.
    void adopt(rdma_cm_id& id, CmHandler& handler);
    // Hands out the events that have come, without blocking.
    void dispatch() noexcept;

    void leave_reactor() noexcept { watch_.reset(); }
    const Fd& descriptor() const noexcept { return descriptor_; }
    int timeout_ms() const noexcept { return timeout_ms_; }
    // Whether some host has left a probe unanswered, which suggests that the network doesn't carry RDMA.
    bool has_met_silence() const noexcept { return met_silence_; }
    void note_silence() noexcept { met_silence_ = true; }

private:
    void on_ready(uint32_t /*events*/) noexcept override { dispatch(); }

    // rdma-core's structure is only the descriptor. As an Fd, a forked child can't keep connections alive with it.
    Fd descriptor_;
    rdma_event_channel channel_{};
    std::optional<Reactor::Watch> watch_;
    int timeout_ms_;
    bool met_silence_ = false;
};

inline SockAddr any_port(SockAddr address) noexcept {
    address.set_port(0);
    return address;
}

// Sets an option of one byte, unless the setting is negative.
void set_option(rdma_cm_id& id, int option, const settings::Int& setting);
SockAddr local_address(rdma_cm_id& id) noexcept;
SockAddr peer_address(rdma_cm_id& id) noexcept;

} // namespace weft::verbs
