// The verbs route of an auto endpoint. It exists only while the endpoint's address belongs to a working RDMA device.
#pragma once

#include "prov/util/engine/link_events.hpp"

namespace weft::automatic {

class RdmaRoute : public Dialler {
public:
    // Listens under the tcp listener's name, which on InfiniBand and RoCE is in another space of ports.
    // Null, with the reason logged, if it can't.
    static std::unique_ptr<RdmaRoute> open(LinkEvents& events, const Name& name) noexcept;
    // At exit.
    static void finish() noexcept;

    virtual ~RdmaRoute() = default;
    virtual bool poll() noexcept = 0;
    virtual void tick(Time now) noexcept = 0;
    virtual PollBudget poll_budget() const noexcept = 0;
    virtual bool arm() noexcept = 0;
    virtual void drain() noexcept = 0;
};

} // namespace weft::automatic
