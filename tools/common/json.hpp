#pragma once

#include <cstdio>

#include <nlohmann/json.hpp>

namespace weft::tools {

// Objects keep their keys in the order given.
using Json = nlohmann::ordered_json;

enum class JsonLayout { one_line = -1, indented = 2 };

// Text from a user or a device may hold any bytes. Those that aren't UTF-8 become U+FFFD, and the output is ASCII.
inline void print_json(const Json& json, JsonLayout layout = JsonLayout::indented) {
    std::puts(json.dump(static_cast<int>(layout), ' ', true, Json::error_handler_t::replace).c_str());
}

} // namespace weft::tools
