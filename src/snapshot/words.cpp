#include "src/snapshot/words.hpp"

#include <arpa/inet.h>
#include <charconv>

namespace weft::snapshot {

std::string format_count(uint64_t count) {
    std::string digits = std::to_string(count);
    for (size_t end = digits.size(); end > 3; end -= 3)
        digits.insert(end - 3, 1, ',');
    return digits;
}

std::string format_count(uint64_t count, const char* noun) {
    return format_count(count) + ' ' + noun + (count == 1 ? "" : "s");
}

std::string format_bytes(uint64_t bytes) {
    constexpr std::array units{" B", " KiB", " MiB", " GiB", " TiB", " PiB"};
    size_t unit = 0;
    uint64_t tenths = 0;
    for (; bytes >= 1024 && unit + 1 != units.size(); ++unit) {
        tenths = bytes % 1024 * 10 / 1024;
        bytes /= 1024;
    }
    return std::to_string(bytes) + (tenths != 0 && bytes < 100 ? '.' + std::to_string(tenths) : "") + units[unit];
}

std::string format_duration(uint64_t milliseconds) {
    const uint64_t seconds = milliseconds / 1000;
    if (seconds == 0)
        return std::to_string(milliseconds) + " ms";
    if (seconds < 120)
        return std::to_string(seconds) + " s";
    return seconds < 7200 ? format_count(seconds / 60, "minute") : format_count(seconds / 3600, "hour");
}

std::string format_hex(uint64_t value) {
    std::array<char, 18> text{"0x"};
    return {text.data(), std::to_chars(&text[2], text.data() + text.size(), value, 16).ptr};
}

std::string format_address(const Rail::Address& address) {
    constexpr Rail::Address mapped{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
    constexpr size_t prefix = 12;
    const bool v4 = std::equal(mapped.begin(), mapped.begin() + prefix, address.begin());
    std::array<char, INET6_ADDRSTRLEN> text{};
    inet_ntop(v4 ? AF_INET : AF_INET6, &address[v4 ? prefix : 0], text.data(), text.size());
    return text.data();
}

} // namespace weft::snapshot
