// fi_info: shows what the providers offer, or why they offer nothing.
#include "tools/common/arguments.hpp"
#include "tools/info/check.hpp"
#include "tools/info/print.hpp"
#include "tools/info/search.hpp"

#include <cstdio>

namespace weft::tools::info {
namespace {

using Status = Finding::Status;

const char* status_name(Status status) {
    constexpr const char* names[] = {"ok", "restricted", "unavailable", "failed"};
    return names[static_cast<size_t>(status)];
}

void print_findings(const std::vector<Finding>& findings) {
    for (const Finding& each : findings) {
        printf("%s: %s: %s\n", each.subject.c_str(), status_name(each.status), each.detail.c_str());
        if (!each.advice.empty())
            printf("    %s\n", each.advice.c_str());
    }
}

void write_findings(Json& json, const std::vector<Finding>& findings) {
    json.array([&] {
        for (const Finding& each : findings)
            json.object([&] {
                json.key("name").value(each.subject);
                json.key("status").value(status_name(each.status));
                json.key("detail").value(each.detail);
                json.key("advice").value(each.advice.empty() ? nullptr : each.advice.c_str());
            });
    });
}

int run_check(const Options& options) {
    const std::vector<Finding> host = check_host();
    const std::vector<Finding> providers = check_providers(options);
    if (Json json; options.json) {
        json.object([&] {
            write_findings(json.key("providers"), providers);
            write_findings(json.key("host"), host);
        });
    } else {
        print_findings(providers);
        print_findings(host);
    }
    const auto any = [&](Status status) {
        return std::any_of(providers.begin(), providers.end(), [&](const auto& each) { return each.status == status; });
    };
    return any(Status::ok) && !any(Status::failed) ? 0 : 1;
}

int run_search(const Options& options) {
    const bool providers_only = options.mode == Options::Mode::providers;
    const Answer answer =
        search(options, options.use_hints ? options.hints.get() : nullptr, providers_only ? FI_PROV_ATTR_ONLY : 0);
    (providers_only ? print_providers : print_entries)(options, answer.entries.get());
    if (answer.error)
        fprintf(stderr, "fi_getinfo: %d (%s)\n", answer.error, fi_strerror(-answer.error));
    for (const std::string& reason : answer.reasons)
        fprintf(stderr, "%s\n", reason.c_str());
    // As libfabric's tool does. Errors of the fabric's own don't fit in an exit status.
    return -answer.error < 126 ? -answer.error : 1;
}

int run(int argc, char** argv) {
    const std::optional<Options> options = parse_options(argc, argv);
    int status = 0;
    if (options && options->mode == Options::Mode::variables)
        print_variables(*options);
    else if (options)
        status = options->mode == Options::Mode::check ? run_check(*options) : run_search(*options);
    check_system(fflush(stdout) == 0 && !ferror(stdout) ? 0 : -1, "standard output");
    return status;
}

} // namespace
} // namespace weft::tools::info

int main(int argc, char** argv) {
    return weft::tools::run_tool("fi_info", weft::tools::info::run, argc, argv);
}
