#include "src/selection.hpp"

#include "src/text.hpp"

#include <algorithm>

namespace weft {
namespace {

bool contains(const std::vector<std::string>& names, std::string_view name) {
    return std::any_of(names.begin(), names.end(), [&](const std::string& each) { return text::same(each, name); });
}

// Blanks separate a list's items, but not the parts of "tcp; ofi_rxm".
std::string join_parts(std::string_view list) {
    std::string joined;
    for (const char c : list) {
        const bool blank = c == ' ' || c == '\t';
        while (c == ';' && (joined.ends_with(' ') || joined.ends_with('\t')))
            joined.pop_back();
        if (!blank || !joined.ends_with(';'))
            joined += c;
    }
    return joined;
}

} // namespace

bool is_utility_name(std::string_view part) noexcept {
    return text::starts_with(part, "ofi_");
}

ProviderName::ProviderName(std::string_view text) {
    for (auto part = text::next_item(text, ";"); !part.empty(); part = text::next_item(text, ";")) {
        if (part.starts_with('^'))
            excluded_.emplace_back(text::clean(part.substr(1)));
        else
            parts_.emplace_back(part);
    }
}

bool ProviderName::has(std::string_view part) const noexcept {
    return contains(parts_, part);
}

bool ProviderName::excludes(std::string_view part) const noexcept {
    return contains(excluded_, part);
}

std::string_view ProviderName::core() const noexcept {
    const auto found = std::find_if_not(parts_.begin(), parts_.end(), is_utility_name);
    return found == parts_.end() ? std::string_view() : *found;
}

std::string_view ProviderName::utility() const noexcept {
    const auto found = std::find_if(parts_.rbegin(), parts_.rend(), is_utility_name);
    return found == parts_.rend() ? std::string_view() : *found;
}

Selection::Selection(std::string_view text) {
    const std::string joined = join_parts(text);
    const text::NameList list(joined);
    negated_ = list.negated();
    list.for_each([this](std::string_view item) { items_.emplace_back(item); });
    std::erase_if(items_, [](const ProviderName& item) { return item.parts().empty(); });
}

bool Selection::hides(std::string_view provider) const noexcept {
    if (!is_positive())
        return std::any_of(items_.begin(), items_.end(), [&](const auto& item) { return item.is_exactly(provider); });
    return !is_utility_name(provider) &&
           std::none_of(items_.begin(), items_.end(), [&](const auto& item) { return item.has(provider); });
}

bool Selection::admits(const ProviderName& name) const noexcept {
    const bool listed = std::any_of(items_.begin(), items_.end(), [&](const ProviderName& item) {
        const auto& parts = item.parts();
        // A utility's name alone excludes all its layerings, but admits none.
        return (negated_ || name.core().empty() || item.has(name.core())) &&
               std::all_of(parts.begin(), parts.end(), [&](const std::string& part) { return name.has(part); });
    });
    return listed == is_positive();
}

bool Selection::names_only(std::string_view provider) const noexcept {
    return is_positive() &&
           std::all_of(items_.begin(), items_.end(), [&](const auto& item) { return item.is_exactly(provider); });
}

} // namespace weft
