// The records of the byte stream.
#pragma once

#include "prov/util/engine/record.hpp"

namespace weft::tcp {

using wire::Record;

// Copying a payload of this size costs less than the system call that merging saves.
inline constexpr size_t inline_limit = 16 << 10;
inline constexpr size_t max_frame = inline_limit + 256;

static_assert(max_frame >= wire::max_frame);

} // namespace weft::tcp
