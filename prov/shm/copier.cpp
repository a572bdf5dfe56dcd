#include "prov/shm/copier.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#ifdef __x86_64__
#include <emmintrin.h>
#endif

namespace weft::shm {
namespace {

constexpr size_t line = 64;
constexpr size_t longest_trial = 4096;
constexpr unsigned pieces_between_trials = 96;

#ifdef __x86_64__

void stream_line(std::byte* to, const std::byte* from) noexcept {
    for (size_t at = 0; at != line; at += sizeof(__m128i))
        _mm_stream_si128(reinterpret_cast<__m128i*>(to + at),
                         _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + at)));
}

// Whole lines only: a part of one would have to be read first.
void stream(std::byte* to, const std::byte* from, size_t size) noexcept {
    const size_t whole = size & ~(line - 1);
    for (size_t at = 0; at != whole; at += line)
        stream_line(to + at, from + at);
    if (whole != size) {
        std::array<std::byte, line> last{};
        std::memcpy(last.data(), from + whole, size - whole);
        stream_line(to + whole, last.data());
    }
    // Streaming stores are not ordered by a release.
    _mm_sfence();
}

void finish_stores() noexcept {
    _mm_mfence();
}

#else

void stream(std::byte* to, const std::byte* from, size_t size) noexcept {
    std::memcpy(to, from, size);
}

void finish_stores() noexcept {}

#endif

} // namespace

void Copier::copy(std::byte* to, const std::byte* from, size_t size) noexcept {
    size_t done = 0;
    if (size >= shortest_trial && until_trial_ == 0) {
        done = std::min(size & ~(line - 1), longest_trial);
        run_trial(to, from, done);
    } else {
        passed(size);
    }
    if (streaming_ && size >= shortest_stream)
        stream(to + done, from + done, size - done);
    else
        std::memcpy(to + done, from + done, size - done);
}

// A trial takes two pieces in a row: one is written each way.
void Copier::run_trial(std::byte* to, const std::byte* from, size_t size) noexcept {
    const bool second = trial_size_ != 0;
    // Neither way should pay for a source that is out of cache, or for earlier stores.
    for (size_t at = 0; at != size; at += line)
        static_cast<void>(*static_cast<const volatile std::byte*>(from + at));
    finish_stores();
    const Time start = Clock::now();
    second ? stream(to, from, size) : static_cast<void>(std::memcpy(to, from, size));
    finish_stores();
    const Clock::duration time = Clock::now() - start;
    if (!second) {
        trial_size_ = size;
        ordinary_time_ = time;
        return;
    }

    until_trial_ = pieces_between_trials;
    if (std::exchange(trial_size_, 0) != size)
        return;
    // Streaming must win clearly, because it also costs the reader a trip to memory.
    const bool favours_streaming = 3 * time < 2 * ordinary_time_;
    if (favours_streaming == streaming_)
        in_doubt_ = false;
    else if ((in_doubt_ = !in_doubt_))
        until_trial_ = 2;
    else
        streaming_ = favours_streaming;
}

} // namespace weft::shm
