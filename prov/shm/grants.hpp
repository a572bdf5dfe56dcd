// The regions that local peers may reach without this endpoint's help. A grant is revoked before its region's fi_close
// returns. A reader checks afterwards that it still stands, and any other access goes through its link's AccessGate.
#pragma once

#include "prov/shm/access_gate.hpp"
#include "prov/util/state/region_table.hpp"

#include <optional>
#include <rdma/fi_rma.h>

namespace weft::shm {

// Keeps an endpoint's Grants in step with its domain's regions. A region that finds no free entry has no grant.
class GrantPublisher final : RegionTable::Mirror {
public:
    // `auth_key` is the endpoint's, and must outlive this.
    GrantPublisher(RegionTable& regions, const std::string& auth_key, Grants& grants);
    GrantPublisher(const GrantPublisher&) = delete;
    GrantPublisher& operator=(const GrantPublisher&) = delete;
    ~GrantPublisher();

    void add_gate(GateKeeper& gate) noexcept;
    void remove_gate(GateKeeper& gate) noexcept;

private:
    void on_added(uint64_t key, const Region& region, uint64_t access) noexcept override;
    void on_removed(uint64_t key) noexcept override;

    RegionTable& regions_;
    const std::string& auth_key_;
    Grants& grants_;
    uint64_t last_serial_ = 0;
    // Any thread may close a region.
    std::mutex gates_mutex_;
    List<GateKeeper> gates_;
    // A forked child's regions are not those of the process that peers read.
    ForkGuard fork_guard_;
};

// Nothing unless a grant covers all of `remote`, and allows all of `access`.
std::optional<GrantedRange> find_grant(Grants& grants, const fi_rma_iov& remote, uint64_t access) noexcept;

} // namespace weft::shm
