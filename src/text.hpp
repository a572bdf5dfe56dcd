// Reading text as people type it. Nothing here allocates or depends on the locale.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace weft::text {

constexpr char lower(char c) {
    return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
}

constexpr char upper(char c) {
    return c >= 'a' && c <= 'z' ? static_cast<char>(c - 'a' + 'A') : c;
}

// These three ignore letter case.
bool same(std::string_view a, std::string_view b) noexcept;
bool starts_with(std::string_view text, std::string_view prefix) noexcept;
bool ends_with(std::string_view text, std::string_view suffix) noexcept;

// Without surrounding white space and quotes.
std::string_view clean(std::string_view text) noexcept;

// Removes the next non-empty item from the front of `list` and returns it, cleaned. Empty at the list's end.
std::string_view next_item(std::string_view& list, std::string_view separators) noexcept;

std::optional<bool> parse_bool(std::string_view text) noexcept;
// Decimal, or hexadecimal after 0x.
std::optional<int64_t> parse_int(std::string_view text) noexcept;
// A count with an optional binary unit: 64K, 64 MiB, 1gb.
std::optional<size_t> parse_size(std::string_view text) noexcept;

uint64_t hash(std::string_view text) noexcept;

// A comma list of names. One leading '^' turns it into a list of exclusions.
class NameList {
public:
    static constexpr std::string_view separators = ", \t";

    explicit NameList(std::string_view list) noexcept;

    bool empty() const noexcept;
    bool negated() const noexcept { return negated_; }

    // Whether `matches(name)` holds for any listed name.
    template <class Predicate>
    bool any_of(Predicate matches) const {
        std::string_view rest = names_;
        for (auto name = next_name(rest); !name.empty(); name = next_name(rest))
            if (matches(name))
                return true;
        return false;
    }

    template <class Visitor>
    void for_each(Visitor visit) const {
        any_of([&](std::string_view name) {
            visit(name);
            return false;
        });
    }

    // An empty list admits everything.
    bool admits(std::string_view name) const noexcept;

private:
    std::string_view next_name(std::string_view& rest) const noexcept;

    std::string_view names_;
    bool negated_;
};

// Finds, among the candidates that it is shown, the one that a misspelt word most likely means.
class Nearest {
public:
    explicit Nearest(std::string_view word) noexcept : word_(word) {}

    // The candidate's text must outlive this object.
    void consider(std::string_view candidate) noexcept;
    // Empty if no candidate is close.
    std::string_view best() const noexcept { return best_; }

private:
    std::string_view word_;
    std::string_view best_;
    size_t distance_ = SIZE_MAX;
};

} // namespace weft::text

// The arguments of a "%.*s" conversion.
#define WEFT_SV(view) static_cast<int>((view).size()), (view).data()
