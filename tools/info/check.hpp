// fi_info --check: what works on this host, and what holds it back.
#pragma once

#include "tools/info/options.hpp"

#include <string>
#include <vector>

namespace weft::tools::info {

struct Finding {
    enum class Status {
        ok,
        // The host sets a limit that Weft works around, or that only large jobs meet.
        restricted,
        // A provider has nothing to offer here.
        unavailable,
        failed,
    };

    std::string subject;
    Status status;
    std::string detail;
    std::string advice;
};

const char* status_name(Finding::Status status);

// It forks, so it comes before anything that may start a thread.
std::vector<Finding> check_host();
// Sends a message between two endpoints of each provider that the options admit.
std::vector<Finding> check_providers(const Options& options);
// This host's GPUs, and whether those providers take their memory.
Finding check_devices(const Options& options);

// Prints them all, and returns the exit status.
int run_check(const Options& options);

} // namespace weft::tools::info
