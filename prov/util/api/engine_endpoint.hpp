// An endpoint that owns an engine and has a name: a plain FI_EP_RDM endpoint, or a scalable one.
#pragma once

#include "prov/util/api/endpoint.hpp"
#include "prov/util/api/resources.hpp"

#include <bitset>

namespace weft {

class EngineEndpoint : public Endpoint {
public:
    EngineEndpoint(Domain& domain, const fi_info& info, size_t fclass, void* context);
    ~EngineEndpoint() override;

    int bind(::fid& other, uint64_t flags) override;
    int open_ops(const char* name, uint64_t flags, void** ops, void* context) override;
    int set_name(void* address, size_t size) override;
    int get_name(void* address, size_t* size) override;
    int join(const void* address, uint64_t flags, fid_mc** group, void* context) override;
    collective::Collectives* collectives() noexcept override { return collectives_.get(); }
    int open_transmit_context(int index, fi_tx_attr* attr, fid_ep** result, void* context) override;
    int open_receive_context(int index, fi_rx_attr* attr, fid_ep** result, void* context) override;

    Engine& engine() noexcept { return *engine_; }
    // The endpoint's own, or else the domain's. It may be null.
    Eq* event_queue() const noexcept { return resources_.event_queue(domain()); }

protected:
    void enable() override;
    // Listens, and gives the engine its addresses. Returns the address part of a data path. It may be called again.
    virtual DataPath start();
    const Name& wanted_name() const noexcept { return wanted_name_; }
    bool shares_transmits() const noexcept { return static_cast<bool>(resources_.shared_transmit); }
    bool shares_receives() const noexcept { return static_cast<bool>(resources_.shared_receive); }

private:
    friend class ScalableContext;

    struct Contexts {
        explicit Contexts(size_t wanted);

        size_t count;
        std::bitset<limits::max_ep_contexts> open;
    };

    bool scalable() const noexcept { return fid.fclass == FI_CLASS_SEP; }
    void listen();
    void permit_shared_memory(bool permitted) final;
    void permit_gpu_ipc(bool permitted) final;

    uint64_t caps_;
    uint64_t msg_order_;
    size_t queue_size_;
    Name wanted_name_;
    bool started_ = false;
    Resources resources_;
    std::mutex contexts_mutex_;
    Contexts transmit_contexts_;
    Contexts receive_contexts_;
    std::unique_ptr<Engine> engine_;
    // From the first join on.
    std::unique_ptr<collective::Collectives> collectives_;
    std::optional<Waitable::Attachment> driven_by_events_;
};

} // namespace weft
