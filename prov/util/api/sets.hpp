// The wait sets and poll sets of API 1.x.
#pragma once

#include "prov/util/api/domain.hpp"

namespace weft {

class WaitSet final : public fid_wait, public Waitable {
public:
    using Fid = fid_wait;
    static constexpr fi_log_subsys subsys = FI_LOG_FABRIC;

    WaitSet(Fabric& fabric, const fi_wait_attr& attr);

    const fi_provider* provider() const noexcept { return fabric_->provider(); }
    bool pending() noexcept override { return any_member_pending(); }
    int wait_for_member(int timeout_ms);

    // The set that a queue's or counter's attributes name, or null.
    static WaitSet* named(fi_wait_obj kind, fid_wait* set) noexcept {
        return kind == FI_WAIT_SET && set ? try_object<WaitSet>(&set->fid) : nullptr;
    }

private:
    Use<Fabric> fabric_;
};

class PollSet final : public fid_poll, public InDomain {
public:
    using Fid = fid_poll;
    static constexpr fi_log_subsys subsys = FI_LOG_DOMAIN;

    explicit PollSet(Domain& domain) noexcept;

    int poll(void** contexts, int count);
    int add(::fid* member, uint64_t flags);
    int remove(::fid* member, uint64_t flags);

private:
    struct Member {
        ::fid* handle;
        Use<Waitable> waitable;
    };

    std::mutex mutex_;
    std::vector<Member> members_;
};

} // namespace weft
