// Rows of text in columns, which can be sorted and fitted to a width.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace weft::tools::top {

// With \xNN for each byte that is not printable ASCII, so that nothing can steer a terminal or upset a column.
std::string printable(std::string_view text);

struct Cell {
    std::string text;
    // What a column of numbers is sorted by.
    double value = 0;
};

struct Column {
    const char* title;
    bool numeric;
    // When the table is too wide, the columns with the highest go first. Those with 0 stay.
    int spare = 0;
};

// Says what a row stands for, from one refresh to the next.
using RowKey = std::string;

struct Row {
    RowKey key;
    std::vector<Cell> cells;
};

struct Table {
    // Numbers go from the largest down.
    void sort(size_t column, bool reversed);
    // The indexes of the columns that fit.
    std::vector<size_t> fitting(size_t width) const;
    // The titles, then a line for each row.
    std::vector<std::string> lines(size_t width = SIZE_MAX) const;

    std::vector<Column> columns;
    std::vector<Row> rows{};
};

} // namespace weft::tools::top
