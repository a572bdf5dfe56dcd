// Transmit and receive contexts: those of a scalable endpoint, and those that endpoints share.
#pragma once

#include "prov/util/api/engine_endpoint.hpp"

namespace weft {

// One direction of a scalable endpoint. All its contexts use its one engine, and so its lock.
class ScalableContext final : public Endpoint {
public:
    ScalableContext(EngineEndpoint& parent, size_t fclass, int index, uint64_t caps, uint64_t flags, void* context);
    ~ScalableContext() override;

    int bind(::fid& other, uint64_t flags) override;
    int get_name(void* address, size_t* size) override { return parent_->get_name(address, size); }

private:
    void enable() override;
    void permit_shared_memory(bool permitted) override { parent_->permit_shared_memory(permitted); }
    bool transmits() const noexcept { return fid.fclass == FI_CLASS_TX_CTX; }
    EngineEndpoint::Contexts& family() const noexcept;

    Use<EngineEndpoint> parent_;
    size_t index_;
    uint64_t caps_;
};

// An engine has no transmit queue of fixed size to share, so nothing depends on this, and it can be closed before the
// endpoints that are bound to it, as OpenSHMEM does.
class SharedTransmit final : public fid_stx, public InDomain {
public:
    using Fid = fid_stx;
    static constexpr fi_log_subsys subsys = FI_LOG_EP_CTRL;

    SharedTransmit(Domain& domain, void* context) noexcept;
};

// One set of match queues, and one lock, for the engines of all the endpoints that are bound to it.
class SharedReceive final : public Endpoint {
public:
    SharedReceive(Domain& domain, const fi_rx_attr* attr, void* context);
    ~SharedReceive() override { detach(); }

    int bind(::fid& other, uint64_t flags) override;
    OptionalMutex& mutex() noexcept { return mutex_; }
    MatchQueues& match_queues() noexcept { return match_queues_; }
    // A completion goes to the queue of the endpoint that the message came to, or else to this context's.
    void lend_bindings(Bindings& endpoint) const noexcept;

    // These need the lock.
    void admit(RxContext& member, const DataPath& addresses);
    void leave(RxContext& member) noexcept;
    // For the members that leave messages in the network until a receive is posted.
    void add_listener(Endpoint& member) { listeners_.push_back(&member); }
    void remove_listener(Endpoint& member) noexcept { std::erase(listeners_, &member); }

private:
    void enable() override {}
    void on_posted() noexcept override;
    void choose_queue() noexcept;

    // Even under FI_THREAD_DOMAIN, one member may be enabled or closed while another is polled.
    OptionalMutex mutex_{true};
    MatchQueues match_queues_;
    // For the receives that end without a message.
    RxContext rx_;
    std::vector<RxContext*> members_;
    std::vector<Endpoint*> listeners_;
};

} // namespace weft
