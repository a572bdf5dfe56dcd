// Loads and stores that another process can call off. Each is a restartable sequence (rseq) that starts by reading the
// gate, so a thread that has been stopped, preempted or signalled in one reads the gate again before it goes on.
#pragma once

#include "prov/shm/layout.hpp"
#include "prov/util/base/bytes.hpp"

#include <optional>

namespace weft::shm {

// They need x86-64, and a C library that has registered this thread's sequences: glibc 2.35 or later.
bool has_revocable_accesses() noexcept;

// Returns false if the gate's access has been revoked. It may have copied some bytes by then.
bool revocable_copy(const AccessGate& gate, std::byte* to, const std::byte* from, size_t size) noexcept;

// One atomic instruction. The values hold the word in their low bytes.
struct WordUpdate {
    enum Instruction : uint8_t { add, exchange, compare_exchange };

    Instruction instruction;
    uint64_t operand = 0;
    uint64_t expected = 0;
};

// For an aligned word of 1, 2, 4 or 8 bytes. Returns its old value, or nothing if the access has been revoked.
std::optional<uint64_t> revocable_update(const AccessGate& gate, MutableBytes word, const WordUpdate& wanted) noexcept;

} // namespace weft::shm
