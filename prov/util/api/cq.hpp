#pragma once

#include "prov/util/api/domain.hpp"
#include "prov/util/state/completion_queue.hpp"

namespace weft {

class Cq final : public fid_cq, public InDomain, public CompletionQueue {
public:
    using Fid = fid_cq;
    static constexpr fi_log_subsys subsys = FI_LOG_CQ;

    Cq(Domain& domain, fi_cq_attr& attr, void* context);

    ssize_t poll(void* buffer, size_t count, fi_addr_t* sources) noexcept;
    ssize_t wait_and_read(void* buffer, size_t count, fi_addr_t* sources, const void* condition, int timeout_ms);
    ssize_t read_failure(fi_cq_err_entry* entry, uint64_t flags);
    int signal();
    bool pending() noexcept override;

private:
    unsigned skips_ = 0;
    // A signal ends every wait in progress, or else the next one.
    std::atomic<uint64_t> signals_{0};
    std::atomic<bool> signal_unseen_{false};
};

} // namespace weft
