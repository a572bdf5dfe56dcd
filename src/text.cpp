#include "src/text.hpp"

#include <algorithm>
#include <array>
#include <charconv>

namespace weft::text {
namespace {

constexpr std::string_view blanks = " \t\r\n\v\f";

std::string_view trim(std::string_view text) {
    text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
    text.remove_suffix(text.size() - (text.find_last_not_of(blanks) + 1));
    return text;
}

// Consumes the number at the front of `text`.
std::optional<uint64_t> take_number(std::string_view& text) {
    if (text.starts_with('+'))
        text.remove_prefix(1);
    const bool hex = starts_with(text, "0x");
    if (hex)
        text.remove_prefix(2);
    uint64_t value = 0;
    auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, hex ? 16 : 10);
    if (error != std::errc{})
        return std::nullopt;
    text.remove_prefix(static_cast<size_t>(end - text.data()));
    return value;
}

constexpr size_t longest_word = 63;

// Insertions, deletions, substitutions and swaps of neighbours, ignoring letter case.
size_t edit_distance(std::string_view a, std::string_view b) {
    std::array<size_t, longest_word + 1> before{}, last{}, row{};
    for (size_t j = 0; j <= b.size(); ++j)
        row[j] = j;
    for (size_t i = 1; i <= a.size(); ++i) {
        before = last;
        last = row;
        row[0] = i;
        for (size_t j = 1; j <= b.size(); ++j) {
            const size_t cost = upper(a[i - 1]) == upper(b[j - 1]) ? 0 : 1;
            row[j] = std::min({last[j] + 1, row[j - 1] + 1, last[j - 1] + cost});
            if (i > 1 && j > 1 && upper(a[i - 1]) == upper(b[j - 2]) && upper(a[i - 2]) == upper(b[j - 1]))
                row[j] = std::min(row[j], before[j - 2] + 1);
        }
    }
    return row[b.size()];
}

} // namespace

bool same(std::string_view a, std::string_view b) noexcept {
    return std::equal(a.begin(), a.end(), b.begin(), b.end(), [](char x, char y) { return upper(x) == upper(y); });
}

bool starts_with(std::string_view text, std::string_view prefix) noexcept {
    return same(text.substr(0, prefix.size()), prefix);
}

bool ends_with(std::string_view text, std::string_view suffix) noexcept {
    return text.size() >= suffix.size() && same(text.substr(text.size() - suffix.size()), suffix);
}

std::string_view clean(std::string_view text) noexcept {
    text = trim(text);
    // "a","b" is a list of two quoted items, not one quoted text.
    while (text.size() >= 2 && (text[0] == '"' || text[0] == '\'') && text.find(text[0], 1) == text.size() - 1)
        text = trim(text.substr(1, text.size() - 2));
    return text;
}

std::string_view next_item(std::string_view& list, std::string_view separators) noexcept {
    while (!list.empty()) {
        const size_t end = std::min(list.find_first_of(separators), list.size());
        const std::string_view item = clean(list.substr(0, end));
        list.remove_prefix(std::min(end + 1, list.size()));
        if (!item.empty())
            return item;
    }
    return {};
}

std::optional<bool> parse_bool(std::string_view text) noexcept {
    text = clean(text);
    for (const char* word : {"1", "yes", "y", "on", "true", "enable", "enabled"})
        if (same(text, word))
            return true;
    for (const char* word : {"0", "no", "n", "off", "false", "disable", "disabled"})
        if (same(text, word))
            return false;
    return std::nullopt;
}

std::optional<int64_t> parse_int(std::string_view text) noexcept {
    text = clean(text);
    const bool negative = text.starts_with('-');
    if (negative)
        text.remove_prefix(1);
    const auto magnitude = take_number(text);
    if (!magnitude || !text.empty() || *magnitude > INT64_MAX)
        return std::nullopt;
    const auto value = static_cast<int64_t>(*magnitude);
    return negative ? -value : value;
}

std::optional<size_t> parse_size(std::string_view text) noexcept {
    text = clean(text);
    const auto count = take_number(text);
    if (!count)
        return std::nullopt;
    text = trim(text);
    size_t shift = 0;
    if (const size_t unit = text.empty() ? text.npos : std::string_view("KMGT").find(upper(text[0]));
        unit != text.npos) {
        shift = 10 * (unit + 1);
        text.remove_prefix(starts_with(text.substr(1), "i") ? 2 : 1);
    }
    if ((!text.empty() && !same(text, "b")) || *count > SIZE_MAX >> shift)
        return std::nullopt;
    return *count << shift;
}

// FNV-1a. Shared-memory names contain it, so it must not change.
uint64_t hash(std::string_view text) noexcept {
    uint64_t value = 0xcbf29ce484222325;
    for (const char c : text)
        value = (value ^ static_cast<unsigned char>(c)) * 0x100000001b3;
    return value;
}

NameList::NameList(std::string_view list) noexcept : names_(clean(list)), negated_(names_.starts_with('^')) {
    if (negated_)
        names_ = clean(names_.substr(1));
}

std::string_view NameList::next_name(std::string_view& rest) const noexcept {
    for (;;) {
        std::string_view name = next_item(rest, separators);
        // "^a,^b" can only mean "^a,b".
        if (!negated_ || !name.starts_with('^'))
            return name;
        if (name.size() > 1)
            return name.substr(1);
    }
}

bool NameList::empty() const noexcept {
    return !any_of([](std::string_view) { return true; });
}

bool NameList::admits(std::string_view name) const noexcept {
    return empty() || any_of([&](std::string_view listed) { return same(listed, name); }) != negated_;
}

void Nearest::consider(std::string_view candidate) noexcept {
    if (word_.size() > longest_word || candidate.size() > longest_word)
        return;
    const size_t distance = edit_distance(word_, candidate);
    const size_t tolerance = word_.size() <= 4 ? 1 : 2;
    if (distance <= tolerance && distance < distance_) {
        distance_ = distance;
        best_ = candidate;
    }
}

} // namespace weft::text
