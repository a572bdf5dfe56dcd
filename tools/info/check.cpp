#include "tools/info/check.hpp"

#include "tools/info/json.hpp"

#include <algorithm>
#include <cstdio>

namespace weft::tools::info {
namespace {

using Status = Finding::Status;

void print_findings(const std::vector<Finding>& findings) {
    for (const Finding& each : findings) {
        printf("%s: %s: %s\n", each.subject.c_str(), status_name(each.status), each.detail.c_str());
        if (!each.advice.empty())
            printf("    %s\n", each.advice.c_str());
    }
}

} // namespace

const char* status_name(Status status) {
    constexpr const char* names[] = {"ok", "restricted", "unavailable", "failed"};
    return names[static_cast<size_t>(status)];
}

int run_check(const Options& options) {
    std::vector<Finding> host = check_host();
    const std::vector<Finding> providers = check_providers(options);
    host.push_back(check_devices(options));
    if (options.json) {
        print_findings_as_json(providers, host);
    } else {
        print_findings(providers);
        print_findings(host);
    }
    const auto any = [&](Status status) {
        return std::any_of(providers.begin(), providers.end(), [&](const auto& each) { return each.status == status; });
    };
    return any(Status::ok) && !any(Status::failed) ? 0 : 1;
}

} // namespace weft::tools::info
