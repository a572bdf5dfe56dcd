// The regions that local peers may read without this endpoint's help. A grant is revoked before its region's fi_close
// returns, and a reader checks afterwards that it still stands, so a close never waits for a reader.
#pragma once

#include "prov/shm/layout.hpp"
#include "prov/util/os/fd.hpp"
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

private:
    void on_added(uint64_t key, const Region& region) noexcept override;
    void on_removed(uint64_t key) noexcept override;

    RegionTable& regions_;
    const std::string& auth_key_;
    Grants& grants_;
    uint64_t last_serial_ = 0;
    // A forked child's regions are not those of the process that peers read.
    ForkGuard fork_guard_;
};

struct GrantedRange {
    // Asked after the read, and a fence.
    bool is_still_granted() const noexcept { return grant.serial.load(std::memory_order_relaxed) == serial; }

    const Grant& grant;
    uint64_t serial;
    // In the peer's memory.
    uint64_t address;
};

// Nothing unless a grant covers all of `remote`.
std::optional<GrantedRange> find_grant(const Grants& grants, const fi_rma_iov& remote) noexcept;

} // namespace weft::shm
