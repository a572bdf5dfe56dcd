#include "tools/info/json.hpp"

#include <algorithm>
#include <bit>
#include <cstdio>
#include <utility>

namespace weft::tools::info {
namespace {

// The length of the well-formed UTF-8 sequence that `text` starts with, or 0.
size_t sequence_length(std::string_view text) {
    const auto lead = static_cast<unsigned char>(text[0]);
    const auto length = static_cast<size_t>(std::countl_one(lead));
    if (length == 0)
        return 1;
    if (length == 1 || length > 4 || length > text.size())
        return 0;
    char32_t point = lead & (0x7fU >> length);
    for (const char next : text.substr(1, length - 1)) {
        if ((next & 0xc0) != 0x80)
            return 0;
        point = point << 6 | (next & 0x3f);
    }
    constexpr char32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    const bool surrogate = point >= 0xd800 && point < 0xe000;
    return point >= least[length] && point <= 0x10ffff && !surrogate ? length : 0;
}

std::string quoted(std::string_view text) {
    std::string result = "\"";
    while (!text.empty()) {
        const size_t length = sequence_length(text);
        const auto first = static_cast<unsigned char>(text[0]);
        if (length == 0 || first < ' ' || first == 0x7f) {
            char escape[sizeof "\\ufffd"];
            snprintf(escape, sizeof escape, "\\u%04x", length ? first : 0xfffdU);
            result += escape;
        } else {
            result.append(first == '"' || first == '\\' ? "\\" : "").append(text.substr(0, length));
        }
        text.remove_prefix(std::max<size_t>(length, 1));
    }
    return result + '"';
}

} // namespace

Json& Json::key(std::string_view name) {
    literal(quoted(name) + ": ");
    after_key_ = true;
    return *this;
}

void Json::value(std::string_view text) {
    literal(quoted(text));
}

void Json::literal(std::string_view text) {
    if (!std::exchange(after_key_, false) && depth_ > 0)
        printf("%s\n%*s", container_is_empty_ ? "" : ",", 2 * depth_, "");
    fwrite(text.data(), 1, text.size(), stdout);
    container_is_empty_ = false;
}

void Json::open(char opener) {
    literal({&opener, 1});
    ++depth_;
    container_is_empty_ = true;
}

void Json::close(char closer) {
    --depth_;
    if (!std::exchange(container_is_empty_, false))
        printf("\n%*s", 2 * depth_, "");
    printf("%c%s", closer, depth_ == 0 ? "\n" : "");
}

} // namespace weft::tools::info
