// What the FI_LOG_ variables ask for, and the file that the log goes to.
#pragma once

#include <cstdint>
#include <rdma/fabric.h>
#include <rdma/providers/fi_log.h>
#include <string_view>

namespace weft::log {

struct Config {
    // FI_LOG_LEVEL is set, be it to "none".
    bool level_given;
    int first_level_off;
    // One bit per fi_log_subsys.
    uint32_t subsystems;
    uint64_t interval_ms;
    char providers[256];
};

// Read once, and silently: check_config() gives the notices.
const Config& config() noexcept;
void check_config() noexcept;

const char* level_name(fi_log_level level) noexcept;
const char* subsys_name(fi_log_subsys subsys) noexcept;

// The descriptor for FI_LOG_LOCATION. A file is created on the first call.
int location() noexcept;
void close_location() noexcept;

// Writes a whole line if it can. A closed pipe or a file size limit raises no signal.
void write_line(int fd, std::string_view line) noexcept;

} // namespace weft::log
