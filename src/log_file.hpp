// The file that the log goes to.
#pragma once

#include <string_view>

namespace weft::log {

// Complains if FI_LOG_LOCATION_MODE can't be used.
void check_location_mode() noexcept;

// The descriptor for FI_LOG_LOCATION. A file is created on the first call.
int location() noexcept;
void close_location() noexcept;

// Writes a whole line if it can. A closed pipe or a file size limit raises no signal.
void write_line(int fd, std::string_view line) noexcept;

} // namespace weft::log
