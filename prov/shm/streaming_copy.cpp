#include "prov/shm/streaming_copy.hpp"

#include <algorithm>
#include <array>
#include <cstdint>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace weft::shm {
namespace {

constexpr size_t line = 64;

#ifdef __x86_64__

// Each returns how much it has copied.
[[gnu::target("avx2")]] size_t copy_in_parts(std::byte* to, Bytes from) noexcept {
    // A hardware prefetcher follows each part, and together they keep more misses under way than one would.
    constexpr size_t parts = 4;
    const size_t length = from.size() / (parts * line) * line;
    for (size_t at = 0; at != length; at += line) {
#pragma GCC unroll 4
        for (size_t part = 0; part != parts; ++part) {
            const auto* in = reinterpret_cast<const __m256i*>(&from[part * length + at]);
            auto* out = reinterpret_cast<__m256i*>(&to[part * length + at]);
            const __m256i low = _mm256_loadu_si256(in);
            const __m256i high = _mm256_loadu_si256(in + 1);
            _mm256_storeu_si256(out, low);
            _mm256_storeu_si256(out + 1, high);
        }
    }
    return parts * length;
}

// Its stores are ordered by an sfence, and not by a release.
[[gnu::target("avx2")]] size_t stream_lines(std::byte* to, Bytes from) noexcept {
    const size_t whole = from.size() / line * line;
    for (size_t at = 0; at != whole; at += line) {
        const auto* in = reinterpret_cast<const __m256i*>(&from[at]);
        const __m256i low = _mm256_loadu_si256(in);
        const __m256i high = _mm256_loadu_si256(in + 1);
        _mm256_stream_si256(reinterpret_cast<__m256i*>(&to[at]), low);
        _mm256_stream_si256(reinterpret_cast<__m256i*>(&to[at]) + 1, high);
    }
    return whole;
}

#endif

void copy_rest(std::byte* to, Bytes from, size_t done) noexcept {
    copy_bytes(to + done, from.data() + done, from.size() - done);
}

} // namespace

void copy_from_memory(std::byte* to, const std::byte* source, size_t size) noexcept {
    const Bytes from(source, size);
    size_t done = 0;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2"))
        done = copy_in_parts(to, from);
#endif
    copy_rest(to, from, done);
}

void copy_to_memory(std::byte* to, const std::byte* source, size_t size) noexcept {
    const Bytes from(source, size);
    size_t done = std::min(from.size(), -reinterpret_cast<uintptr_t>(to) % line);
    copy_bytes(to, from.data(), done);
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2")) {
        done += stream_lines(to + done, from.subspan(done));
        _mm_sfence();
    }
#endif
    copy_rest(to, from, done);
}

void copy_to_cell(std::byte* to, const std::byte* source, size_t size) noexcept {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2")) {
        // Whole lines only: a part of one would have to be read first.
        if (const size_t done = stream_lines(to, {source, size}); done != size) {
            std::array<std::byte, line> last{};
            std::memcpy(last.data(), source + done, size - done);
            stream_lines(to + done, last);
        }
        return _mm_sfence();
    }
#endif
    copy_bytes(to, source, size);
}

} // namespace weft::shm
