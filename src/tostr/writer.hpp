#pragma once

#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <span>

namespace weft::tostr {

// Appends text to a buffer that is not empty. What doesn't fit is dropped, and the text always ends in a null.
class Writer {
public:
    explicit Writer(std::span<char> buffer) noexcept : rest_(buffer) { rest_[0] = '\0'; }

    [[gnu::format(printf, 2, 3)]] void print(const char* format, ...) noexcept {
        va_list arguments;
        va_start(arguments, format);
        const int wanted = std::vsnprintf(rest_.data(), rest_.size(), format, arguments);
        va_end(arguments);
        rest_ = rest_.subspan(std::min<size_t>(std::max(wanted, 0), rest_.size() - 1));
    }

    void text(const char* text) noexcept { print("%s", text ? text : "(null)"); }

private:
    std::span<char> rest_;
};

} // namespace weft::tostr
