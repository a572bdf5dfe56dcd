// What a domain with FI_HMEM has, and its engines share.
#pragma once

#include "prov/util/gpu/import_cache.hpp"
#include "prov/util/gpu/staging_pool.hpp"

#include <rdma/fi_domain.h>
#include <rdma/providers/fi_prov.h>
#include <set>
#include <string>
#include <vector>

namespace weft {

class GpuMemory {
public:
    // Why FI_HMEM can't be offered, or nothing. It loads the driver, if the variable FI_HMEM allows.
    static std::string obstacle();

    // Throws if there is an obstacle.
    explicit GpuMemory(const fi_provider* provider);

    GpuDriver& driver() const noexcept { return *driver_.load(std::memory_order_acquire); }
    StagingPool& pool() noexcept { return pool_; }
    ImportCache& imports() noexcept { return imports_; }

    // Asks the driver. The first GPU memory that it meets makes it pin the pool.
    Location locate(const void* address);
    void override_copies(const fi_hmem_override_ops& ops);
    // Tells the user, once for each reason, why a large message to a local peer is staged.
    void note_not_shared(const char* reason) noexcept;

private:
    const fi_provider* provider_;
    std::mutex mutex_;
    // The vendor's, and then the overrides. The pool and the cache hold things of theirs.
    std::vector<std::unique_ptr<GpuDriver>> drivers_;
    std::atomic<GpuDriver*> driver_;
    StagingPool pool_;
    ImportCache imports_;
    std::set<std::string, std::less<>> reasons_;
};

} // namespace weft
