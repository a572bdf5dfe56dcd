#include "prov/shm/revocable.hpp"

#if defined(__x86_64__) && __has_include(<sys/rseq.h>)
#include <sys/rseq.h>

namespace weft::shm {
namespace {

// Label 1 is the struct rseq_cs, and the sequence runs from 3 to 4. The kernel sends an interrupted one to 5, which
// must follow the signature, and from there it starts again. `rep movsb` keeps its progress in registers.
#define WEFT_UNLESS_REVOKED(instruction)                                                                               \
    ".pushsection .data.rel.ro, \"aw\"\n"                                                                              \
    ".balign 32\n"                                                                                                     \
    "1: .quad 0, 3f, 4f - 3f, 5f\n"                                                                                    \
    ".popsection\n"                                                                                                    \
    "2: leaq 1b(%%rip), %[permit]\n"                                                                                   \
    "movq %[permit], %%fs:(%[current])\n"                                                                              \
    "3: movq (%[gate]), %[permit]\n"                                                                                   \
    "cmpq %[revoked], %[permit]\n"                                                                                     \
    "je 4f\n" instruction "\n"                                                                                         \
    "4: jmp 6f\n"                                                                                                      \
    ".long %c[signature]\n"                                                                                            \
    "5: jmp 2b\n"                                                                                                      \
    "6: movq $0, %%fs:(%[current])\n"

#define WEFT_SEQUENCE_INPUTS(access_gate)                                                                              \
    [gate] "r"(&(access_gate).address), [revoked] "r"(AccessGate::revoked), [signature] "i"(RSEQ_SIG),                 \
        [current] "r"(__rseq_offset + static_cast<ptrdiff_t>(offsetof(rseq, rseq_cs)))

template <class Word>
std::optional<uint64_t> update(const AccessGate& gate, std::byte* word, const WordUpdate& wanted) noexcept {
    auto operand = static_cast<Word>(wanted.operand);
    auto expected = static_cast<Word>(wanted.expected);
    uint64_t permit = 0;
#define WEFT_UPDATE(instruction)                                                                                       \
    asm volatile(WEFT_UNLESS_REVOKED(instruction " %[operand], (%[word])")                                             \
                 : [permit] "=&r"(permit), [operand] "+&r"(operand), "+&a"(expected)                                   \
                 : WEFT_SEQUENCE_INPUTS(gate), [word] "r"(word)                                                        \
                 : "memory", "cc")
    if (wanted.instruction == WordUpdate::add) {
        WEFT_UPDATE("lock xadd");
    } else if (wanted.instruction == WordUpdate::exchange) {
        WEFT_UPDATE("xchg");
    } else {
        WEFT_UPDATE("lock cmpxchg");
        operand = expected;
    }
    return permit != AccessGate::revoked ? std::optional<uint64_t>(operand) : std::nullopt;
}

} // namespace

bool has_revocable_accesses() noexcept {
    const auto* area =
        reinterpret_cast<const volatile rseq*>(static_cast<char*>(__builtin_thread_pointer()) + __rseq_offset);
    return __rseq_size != 0 && static_cast<int32_t>(area->cpu_id) >= 0;
}

bool revocable_copy(const AccessGate& gate, std::byte* to, const std::byte* from, size_t size) noexcept {
    uint64_t permit = 0;
    asm volatile(WEFT_UNLESS_REVOKED("rep movsb")
                 : [permit] "=&r"(permit), "+&D"(to), "+&S"(from), "+&c"(size)
                 : WEFT_SEQUENCE_INPUTS(gate)
                 : "memory", "cc");
    return permit != AccessGate::revoked;
}

std::optional<uint64_t> revocable_update(const AccessGate& gate, MutableBytes word, const WordUpdate& wanted) noexcept {
    switch (word.size()) {
    case 1:
        return update<uint8_t>(gate, word.data(), wanted);
    case 2:
        return update<uint16_t>(gate, word.data(), wanted);
    case 4:
        return update<uint32_t>(gate, word.data(), wanted);
    default:
        return update<uint64_t>(gate, word.data(), wanted);
    }
}

} // namespace weft::shm

#else

namespace weft::shm {

bool has_revocable_accesses() noexcept {
    return false;
}

bool revocable_copy(const AccessGate& /*gate*/, std::byte* /*to*/, const std::byte* /*from*/,
                    size_t /*size*/) noexcept {
    return false;
}

std::optional<uint64_t> revocable_update(const AccessGate& /*gate*/, MutableBytes /*word*/,
                                         const WordUpdate& /*wanted*/) noexcept {
    return std::nullopt;
}

} // namespace weft::shm

#endif
