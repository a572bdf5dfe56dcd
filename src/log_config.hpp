// What the FI_LOG_ variables ask for.
#pragma once

#include <cstdint>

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

} // namespace weft::log
