// The value of a variable, as each type.
#include "src/settings.hpp"
#include "src/text.hpp"
#include "tests/fuzz/fuzz.hpp"

using namespace weft;

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    const std::string_view value = as_text(data, size);
    const std::string_view cleaned = text::clean(value);
    REQUIRE(text::clean(cleaned) == cleaned);
    const std::string padded = std::string(" \t").append(value).append("\r\n");
    REQUIRE(text::parse_bool(padded) == text::parse_bool(value));
    if (const auto number = text::parse_int(value))
        REQUIRE(text::parse_int(std::to_string(*number)) == number);
    if (const auto bytes = text::parse_size(value))
        REQUIRE(text::parse_size(std::to_string(*bytes)) == bytes);

    setenv("FI_LOG_LEVEL", "none", 1);
    setenv("FI_TCP_PORT_LOW_RANGE", std::string(value).c_str(), 1);
    const int port = settings::tcp_port_low_range.get();
    REQUIRE(port >= 0 && port <= UINT16_MAX);
    return 0;
}
