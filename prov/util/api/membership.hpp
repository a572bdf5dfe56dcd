#pragma once

#include "prov/util/api/av_set.hpp"
#include "prov/util/api/engine_endpoint.hpp"
#include "prov/util/collective/collectives.hpp"

namespace weft {

// What fi_join_collective gives the program.
class Membership final : public fid_mc, collective::JoinListener {
public:
    using Fid = fid_mc;
    static constexpr fi_log_subsys subsys = FI_LOG_EP_CTRL;

    // The endpoint must have its event queue and its collectives.
    Membership(EngineEndpoint& parent, const AvSet& set, void* context);
    Membership(const Membership&) = delete;
    Membership& operator=(const Membership&) = delete;
    virtual ~Membership();

    const fi_provider* provider() const noexcept { return parent_->provider(); }

private:
    void on_joined(const Failure* failure) noexcept override;

    Use<EngineEndpoint> parent_;
};

// fi_query_collective.
int query_collective(fid_domain* domain, fi_collective_op kind, fi_collective_attr* attr, uint64_t flags) noexcept;

} // namespace weft
