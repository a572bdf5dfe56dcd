// FI_REPORT_DIR: a line with an endpoint's totals by route, for weft-run --report.
#pragma once

#include "prov/util/os/fd.hpp"
#include "src/snapshot/records.hpp"

namespace weft {

// The line is kept up to date in a file of that directory, so it outlives a process that is killed. Where the file
// can't be made, as on another host, the line goes to stderr at the end.
class TotalsReport {
public:
    explicit TotalsReport(std::string_view directory) noexcept;

    void update(const snapshot::Summary& summary) noexcept;
    void finish(const snapshot::Summary& summary) noexcept;

private:
    Fd file_;
    // The number of operations in the file's line.
    uint64_t written_ = UINT64_MAX;
};

} // namespace weft
