// Numbers and addresses as people read them. Nothing depends on the locale.
#pragma once

#include "src/snapshot/records.hpp"

#include <string>

namespace weft::snapshot {

// "1,000"
std::string format_count(uint64_t count);
// "1 message", "2 messages"
std::string format_count(uint64_t count, const char* noun);
// "8 B", "64 KiB", "1.5 MiB"
std::string format_bytes(uint64_t bytes);
// "20 ms", "41 s", "10 minutes"
std::string format_duration(uint64_t milliseconds);
// "0x51"
std::string format_hex(uint64_t value);
std::string format_address(const Rail::Address& address);

} // namespace weft::snapshot
