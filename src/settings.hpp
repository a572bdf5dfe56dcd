// Typed settings, declared in src/settings.def and used as `weft::settings::shm_disable_cma.get()`.
// Each get() looks the variable up anew, so keep it off fast paths. A value that can't be understood, or is out of
// range, gives one notice and the default.
#pragma once

#include <atomic>
#include <climits>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <rdma/fabric.h>
#include <span>
#include <string>
#include <string_view>

namespace weft::settings {

class Setting {
public:
    const char* name() const noexcept { return name_; }
    const char* help() const noexcept { return help_; }
    fi_param_type type() const noexcept { return type_; }

    // The value as it was given, without surrounding blanks and quotes.
    std::optional<std::string_view> given() const noexcept;
    // Whether this is the first time in a row that the value is found wanting, and so the time to say so.
    bool is_news(std::string_view value) const noexcept;
    // Says, once per value, that the value is not what is `expected`.
    void reject(std::string_view value, const char* expected) const noexcept;

    virtual std::string default_text() const = 0;
    // Gives the notice that get() would give.
    virtual void check() const noexcept {}
    virtual bool secret() const noexcept { return false; }

protected:
    constexpr Setting(const char* name, const char* help, fi_param_type type) : name_(name), help_(help), type_(type) {}
    // Trivial, so that settings stay usable during exit.
    ~Setting() = default;

private:
    const char* name_;
    const char* help_;
    fi_param_type type_;
    mutable std::atomic<uint64_t> rejected_hash_{0};
};

class Flag final : public Setting {
public:
    constexpr Flag(const char* name, const char* help, bool fallback)
        : Setting(name, help, FI_PARAM_BOOL), default_(fallback) {}

    bool get() const noexcept;
    std::string default_text() const override { return default_ ? "yes" : "no"; }
    void check() const noexcept override { get(); }

private:
    bool default_;
};

template <class T, fi_param_type Type>
class Number final : public Setting {
public:
    constexpr Number(const char* name, const char* help, T fallback, T min, T max)
        : Setting(name, help, Type), default_(fallback), min_(min), max_(max) {}

    T get() const noexcept;
    // The same value without the notice, for the logger's own settings.
    T get_quietly() const noexcept { return parse(given().value_or("")).value_or(default_); }
    // Whether the user has given a value that is in use.
    bool is_set() const noexcept { return parse(given().value_or("")).has_value(); }
    std::string default_text() const override { return std::to_string(default_); }
    void check() const noexcept override { get(); }

private:
    std::optional<T> parse(std::string_view value) const noexcept;

    T default_;
    T min_;
    T max_;
};

using Int = Number<int, FI_PARAM_INT>;
using Size = Number<size_t, FI_PARAM_SIZE_T>;

template <bool IsSecret>
class String final : public Setting {
public:
    constexpr String(const char* name, const char* help, const char* fallback)
        : Setting(name, help, FI_PARAM_STRING), default_(fallback) {}

    std::string get() const { return std::string(view()); }
    // Valid until the environment changes.
    std::string_view view() const noexcept { return given().value_or(default_); }
    std::string default_text() const override { return default_; }
    bool secret() const noexcept override { return IsSecret; }

private:
    const char* default_;
};

using Text = String<false>;
// Its value is never logged or listed.
using Secret = String<true>;

#define WEFT_SETTING(Type, identifier, ...) extern const Type identifier;
#include "src/settings.def"
#undef WEFT_SETTING

std::span<const Setting* const> all() noexcept;

} // namespace weft::settings
