#pragma once

#include <cstring>

namespace weft {

// A C program or a peer may put any number in an enum, and loading that as the enum would be undefined.
template <typename Enum>
unsigned number_in(const Enum& value) noexcept {
    static_assert(sizeof value == sizeof(unsigned));
    unsigned number = 0;
    std::memcpy(&number, &value, sizeof number);
    return number;
}

} // namespace weft
