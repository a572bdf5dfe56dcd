#include "prov/util/base/bytes.hpp"

#include <criterion/criterion.h>

#include <algorithm>
#include <vector>

using namespace weft;

TestSuite(copy_bytes, .timeout = 60);

Test(copy_bytes, writes_just_its_range_at_every_offset_and_size) {
    constexpr size_t margin = 256;
    std::vector<uint8_t> source(3 * long_size);
    for (size_t i = 0; i != source.size(); ++i)
        source[i] = static_cast<uint8_t>(1 + i % 251);
    for (size_t size = long_size - 2; size != long_size + 260; ++size) {
        for (size_t to = margin; to != margin + 64; ++to) {
            const uint8_t* from = &source[(size + 7 * to) % 64];
            std::vector<uint8_t> actual(size + 3 * margin), expected(actual);
            std::copy_n(from, size, &expected[to]);
            copy_bytes(&actual[to], from, size);
            if (actual != expected)
                cr_assert_fail("%zu bytes to offset %zu", size, to);
        }
    }
}
