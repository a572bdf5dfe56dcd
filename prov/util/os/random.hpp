#pragma once

#include "prov/util/base/error.hpp"

#include <unistd.h>

namespace weft {

// A value that can't be guessed.
template <class T>
T random_value() {
    T value;
    checked(getentropy(&value, sizeof value), "get random bytes");
    return value;
}

} // namespace weft
