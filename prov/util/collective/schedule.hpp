// The algorithms of the collectives, as lists of steps for one member. They know nothing of the engine.
#pragma once

#include "prov/util/base/bytes.hpp"

#include <cstdint>
#include <rdma/fi_domain.h>
#include <vector>

namespace weft::collective {

// Members are known by their place in the group.
struct Shape {
    fi_collective_op kind;
    size_t members;
    size_t me;
    size_t root;
    // The bytes that one member gives to, or gets from, one other.
    size_t slice;

    size_t input_size() const noexcept;
    size_t output_size() const noexcept;
};

// Sends and receives only start a transfer, and `wait` waits for all that have started. Between two members, they
// pair up in order.
struct Step {
    enum class Kind : uint8_t { send, receive, wait, copy, reduce };

    Kind kind;
    size_t member;
    std::byte* to;
    const std::byte* from;
    size_t size;
};

struct Schedule {
    // The last is a wait.
    std::vector<Step> steps;
    std::vector<OwnedBytes> scratch;
};

bool reduces(fi_collective_op kind) noexcept;
bool has_root(fi_collective_op kind) noexcept;

// The input and output must not overlap.
Schedule plan(const Shape& shape, const std::byte* input, std::byte* output);

} // namespace weft::collective
