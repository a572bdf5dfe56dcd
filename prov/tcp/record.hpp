// How frames and bulk data are delimited in the byte stream.
#pragma once

#include "prov/util/engine/wire.hpp"

namespace weft::tcp {

struct Record {
    enum class Type : uint8_t { frame = 1, request_bulk, reply_bulk, acknowledgement, goodbye };

    // "Wf" and the version of this framing, on every record: a stranger fails at its first bytes.
    static constexpr std::array<uint8_t, 3> expected_magic{'W', 'f', 1};

    std::array<uint8_t, 3> magic = expected_magic;
    Type type{};
    // The size of what follows, or an acknowledgement's count.
    uint32_t value = 0;
};

// Copying a payload of this size costs less than the system call that merging saves.
inline constexpr size_t inline_limit = 16 << 10;
inline constexpr size_t max_frame = inline_limit + 256;

static_assert(sizeof(Record) == 8 && max_frame >= wire::max_frame);

} // namespace weft::tcp
