// For a slow or small host, WEFT_TEST_SCALE_DOWN=N divides the counts of the heaviest cases by N.
#pragma once

#include <algorithm>
#include <cstdlib>

namespace weft::suite {

inline size_t scaled(size_t count) {
    const char* text = std::getenv("WEFT_TEST_SCALE_DOWN"); // NOLINT(concurrency-mt-unsafe)
    const size_t divisor = text ? std::strtoul(text, nullptr, 10) : 1;
    return std::max<size_t>(count / std::max<size_t>(divisor, 1), 1);
}

} // namespace weft::suite
