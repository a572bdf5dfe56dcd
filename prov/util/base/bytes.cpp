#include "prov/util/base/bytes.hpp"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace weft {

#ifdef __x86_64__

namespace {

constexpr size_t line = 64;

[[gnu::target("avx2"), gnu::always_inline]] inline void copy_two_lines(std::byte* to, const std::byte* from) noexcept {
    const auto* in = reinterpret_cast<const __m256i*>(from);
    auto* out = reinterpret_cast<__m256i*>(to);
    const __m256i first = _mm256_loadu_si256(in);
    const __m256i second = _mm256_loadu_si256(in + 1);
    const __m256i third = _mm256_loadu_si256(in + 2);
    const __m256i fourth = _mm256_loadu_si256(in + 3);
    _mm256_storeu_si256(out, first);
    _mm256_storeu_si256(out + 1, second);
    _mm256_storeu_si256(out + 2, third);
    _mm256_storeu_si256(out + 3, fourth);
}

// The first and last steps overlap the others, so that those store whole lines.
[[gnu::target("avx2")]] void copy_with_vectors(std::byte* to, const std::byte* from, size_t size) noexcept {
    constexpr size_t step = 2 * line;
    copy_two_lines(to, from);
    for (size_t at = step - reinterpret_cast<uintptr_t>(to) % line; at + step < size; at += step)
        copy_two_lines(to + at, from + at);
    copy_two_lines(to + size - step, from + size - step);
}

} // namespace

// AMD's `rep movsb` never beats vectors. Intel's does, and above this size the C library streams past the caches.
void copy_long(void* to, const void* from, size_t size) noexcept {
    constexpr size_t longest = 4 << 20;
    if (__builtin_cpu_is("amd") && __builtin_cpu_supports("avx2") &&
        (size <= longest || slows_string_copy(reinterpret_cast<uintptr_t>(to), reinterpret_cast<uintptr_t>(from))))
        copy_with_vectors(static_cast<std::byte*>(to), static_cast<const std::byte*>(from), size);
    else
        std::memcpy(to, from, size);
}

// AMD compares only the offsets within the page, and takes a destination just after the source for an overlap.
bool slows_string_copy(uintptr_t to, uintptr_t from) noexcept {
    const size_t ahead = (to - from) % 4096;
    return ahead != 0 && ahead < 32 && __builtin_cpu_is("amd");
}

#else

// Other processors' memcpy is a vector loop already.
void copy_long(void* to, const void* from, size_t size) noexcept {
    std::memcpy(to, from, size);
}

bool slows_string_copy(uintptr_t /*to*/, uintptr_t /*from*/) noexcept {
    return false;
}

#endif

} // namespace weft
