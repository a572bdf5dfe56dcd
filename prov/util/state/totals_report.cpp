#include "prov/util/state/totals_report.hpp"

#include "src/log_file.hpp"
#include "src/text.hpp"

#include <cinttypes>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

namespace weft {
namespace {

// Totals only grow, so a line is never shorter than the one that it replaces.
void write_totals(int fd, const snapshot::Summary& summary) noexcept {
    std::array<char, 512> line{};
    int size = std::snprintf(line.data(), line.size(), "libfabric:%d:%.*s: totals:", getpid(),
                             WEFT_SV(summary.provider.view()));
    for (size_t route = 1; route != summary.routes.size(); ++route)
        size += std::snprintf(&line[size], line.size() - size, " %s=%" PRIu64 "/%" PRIu64, snapshot::route_names[route],
                              summary.routes[route].started(), summary.routes[route].started_bytes());
    line[size] = '\n';
    log::write_line(fd, line.data());
}

} // namespace

TotalsReport::TotalsReport(std::string_view directory) noexcept {
    std::array<char, PATH_MAX> path{};
    std::snprintf(path.data(), path.size(), "%.*s", WEFT_SV(directory));
    // On another host the name may be another user's.
    if (struct stat status{}; stat(path.data(), &status) != 0 || status.st_uid != geteuid())
        return;
    std::snprintf(path.data(), path.size(), "%.*s/totals.XXXXXX", WEFT_SV(directory));
    try {
        file_ = Fd(mkostemp(path.data(), O_CLOEXEC), "create a file in FI_REPORT_DIR");
    } catch (const std::exception&) {
        // finish() has another way.
    }
}

void TotalsReport::update(const snapshot::Summary& summary) noexcept {
    const uint64_t operations = summary.traffic().started();
    if (file_ && std::exchange(written_, operations) != operations && lseek(file_.get(), 0, SEEK_SET) == 0)
        write_totals(file_.get(), summary);
}

void TotalsReport::finish(const snapshot::Summary& summary) noexcept {
    if (file_)
        update(summary);
    else
        write_totals(STDERR_FILENO, summary);
}

} // namespace weft
