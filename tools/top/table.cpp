#include "tools/top/table.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>

namespace weft::tools::top {
namespace {

constexpr size_t gap = 2;

std::vector<size_t> widths_of(const Table& table) {
    std::vector<size_t> widths;
    for (const Column& column : table.columns)
        widths.push_back(std::strlen(column.title));
    for (const Row& row : table.rows)
        for (size_t column = 0; column != widths.size(); ++column)
            widths[column] = std::max(widths[column], row.cells[column].text.size());
    return widths;
}

} // namespace

std::string printable(std::string_view text) {
    constexpr std::string_view digits = "0123456789abcdef";
    std::string result;
    for (const char c : text) {
        if (const auto byte = static_cast<unsigned char>(c); byte < ' ' || byte > '~')
            result += {'\\', 'x', digits[byte / 16], digits[byte % 16]};
        else
            result += c;
    }
    return result;
}

void Table::sort(size_t column, bool reversed) {
    std::ranges::stable_sort(rows, [&](const Row& first, const Row& second) {
        const Cell& a = (reversed ? second : first).cells[column];
        const Cell& b = (reversed ? first : second).cells[column];
        // "rank 9" comes before "rank 10".
        return columns[column].numeric ? a.value > b.value : strverscmp(a.text.c_str(), b.text.c_str()) < 0;
    });
}

std::vector<size_t> Table::fitting(size_t width) const {
    const std::vector<size_t> widths = widths_of(*this);
    std::vector<size_t> shown(columns.size());
    std::iota(shown.begin(), shown.end(), 0);
    for (size_t total = std::reduce(widths.begin(), widths.end()) + gap * (widths.size() - 1); total > width;) {
        const auto spare = std::ranges::max_element(shown, {}, [&](size_t column) { return columns[column].spare; });
        if (columns[*spare].spare == 0)
            break;
        total -= widths[*spare] + gap;
        shown.erase(spare);
    }
    return shown;
}

std::vector<std::string> Table::lines(size_t width) const {
    const std::vector<size_t> widths = widths_of(*this);
    const std::vector<size_t> shown = fitting(width);
    const auto line = [&](const auto& text_of) {
        std::string text;
        for (const size_t column : shown) {
            const std::string cell = text_of(column);
            const std::string padding(widths[column] - cell.size(), ' ');
            text += (columns[column].numeric ? padding + cell : cell + padding) + std::string(gap, ' ');
        }
        text.erase(text.find_last_not_of(' ') + 1);
        return text;
    };
    std::vector<std::string> result{line([&](size_t column) { return columns[column].title; })};
    for (const Row& row : rows)
        result.push_back(line([&](size_t column) { return row.cells[column].text; }));
    return result;
}

} // namespace weft::tools::top
