#pragma once

#include "prov/util/api/domain.hpp"

namespace weft {

class Cntr final : public fid_cntr, public InDomain, public Counter {
public:
    using Fid = fid_cntr;
    static constexpr fi_log_subsys subsys = FI_LOG_CNTR;

    Cntr(Domain& domain, const fi_cntr_attr& attr, void* context);
    ~Cntr() override { domain().progress_set().remove_counter(*this); }

    // Work that has moved it uses it until that has returned.
    bool in_use() noexcept {
        domain().triggers().finish_due();
        return Counter::in_use();
    }

    int control(int command, void* argument);
    uint64_t read() noexcept;
    uint64_t read_errors() noexcept;
    void reset_errors(uint64_t errors) noexcept;
    int wait_for(uint64_t threshold, int timeout_ms);

private:
    // Errors end a wait until the program has read them.
    std::atomic<uint64_t> errors_read_{0};
};

} // namespace weft
