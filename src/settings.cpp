#include "src/settings.hpp"

#include "src/config.hpp"
#include "src/log.hpp"
#include "src/text.hpp"

#include <cstdio>
#include <utility>

namespace weft::settings {

std::optional<std::string_view> Setting::given() const noexcept {
    return config::lookup(name_);
}

bool Setting::is_news(std::string_view value) const noexcept {
    const uint64_t hash = text::hash(value);
    return rejected_hash_.exchange(hash, std::memory_order_relaxed) != hash;
}

void Setting::reject(std::string_view value, const char* expected) const noexcept {
    if (is_news(value))
        complain("%s: can't use \"%.*s\": expected %s", name_, WEFT_SV(value.substr(0, 200)), expected);
}

bool Flag::get() const noexcept {
    const auto value = given();
    if (!value)
        return default_;
    const auto parsed = text::parse_bool(*value);
    if (!parsed)
        reject(*value, default_ ? "yes or no; using yes" : "yes or no; using no");
    return parsed.value_or(default_);
}

template <class T, fi_param_type Type>
std::optional<T> Number<T, Type>::parse(std::string_view value) const noexcept {
    const auto in_range = [this](auto number) -> std::optional<T> {
        if (!number || std::cmp_less(*number, min_) || std::cmp_greater(*number, max_))
            return std::nullopt;
        return static_cast<T>(*number);
    };
    if constexpr (Type == FI_PARAM_INT)
        return in_range(text::parse_int(value));
    else
        return in_range(text::parse_size(value));
}

template <class T, fi_param_type Type>
T Number<T, Type>::get() const noexcept {
    const auto value = given();
    if (!value)
        return default_;
    const auto parsed = parse(*value);
    if (!parsed) {
        char expected[128];
        snprintf(expected, sizeof expected, "a whole number from %jd to %ju; using %jd", static_cast<intmax_t>(min_),
                 static_cast<uintmax_t>(max_), static_cast<intmax_t>(default_));
        reject(*value, expected);
    }
    return parsed.value_or(default_);
}

template class Number<int, FI_PARAM_INT>;
template class Number<size_t, FI_PARAM_SIZE_T>;

#define WEFT_SETTING(Type, identifier, ...) constinit const Type identifier{__VA_ARGS__};
#include "src/settings.def"
#undef WEFT_SETTING

std::span<const Setting* const> all() noexcept {
    static constexpr const Setting* table[] = {
#define WEFT_SETTING(Type, identifier, ...) &(identifier),
#include "src/settings.def"
#undef WEFT_SETTING
    };
    return table;
}

} // namespace weft::settings
