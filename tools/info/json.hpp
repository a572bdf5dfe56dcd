#pragma once

#include <concepts>
#include <string>
#include <string_view>

namespace weft::tools::info {

// Writes one indented JSON value to standard output. Inside an object, each value follows a key().
class Json {
public:
    Json& key(std::string_view name);

    // Bytes that aren't UTF-8 become U+FFFD.
    void value(std::string_view text);
    void value(const char* text) { text ? value(std::string_view(text)) : literal("null"); }
    void value(bool truth) { literal(truth ? "true" : "false"); }
    void value(std::integral auto number) { literal(std::to_string(number)); }
    void null() { literal("null"); }

    void object(auto write_members) { nest('{', write_members, '}'); }
    void array(auto write_elements) { nest('[', write_elements, ']'); }

private:
    void nest(char opener, auto write_content, char closer) {
        open(opener);
        write_content();
        close(closer);
    }

    void literal(std::string_view text);
    void open(char opener);
    void close(char closer);

    int depth_ = 0;
    bool container_is_empty_ = true;
    bool after_key_ = false;
};

} // namespace weft::tools::info
