#include "prov/shm/copier.hpp"

#include "prov/shm/streaming_copy.hpp"
#include "prov/util/os/clock.hpp"

#include <algorithm>
#include <utility>

#ifdef __x86_64__
#include <emmintrin.h>
#endif

namespace weft::shm {
namespace {

constexpr size_t line = 64;
// A line comes from a shared cache in 30 to 70 ns, and from another chiplet or socket in 120 or more.
constexpr std::chrono::nanoseconds far_miss(90);
// A prefetch often hides a slow miss, and little but an interrupt slows a quick one. So a slow one counts for more.
constexpr unsigned slow_weight = 4;
constexpr unsigned far_evidence = 2 * slow_weight;
constexpr unsigned most_evidence = 4 * slow_weight;
constexpr unsigned changes_between_timings = 8;

#ifdef __x86_64__

void finish_stores() noexcept {
    _mm_mfence();
}

// A load that was made speculatively would have taken the miss before it could be timed.
uint32_t load_in_turn(const std::atomic<uint32_t>& word) noexcept {
    _mm_lfence();
    return word.load(std::memory_order_acquire);
}

#else

void finish_stores() noexcept {}

uint32_t load_in_turn(const std::atomic<uint32_t>& word) noexcept {
    return word.load(std::memory_order_acquire);
}

#endif

} // namespace

uint32_t Copier::read_count(const std::atomic<uint32_t>& count) noexcept {
    if (until_timing_ != 0) {
        const uint32_t value = load_in_turn(count);
        until_timing_ -= std::exchange(last_count_, value) != value ? 1 : 0;
        return value;
    }
    // The first interval is the clock's own cost, which must not include a wait for the last copy's stores.
    finish_stores();
    const Time before = Clock::now();
    const Time start = Clock::now();
    const uint32_t value = load_in_turn(count);
    const Clock::duration miss = (Clock::now() - start) - (start - before);
    if (std::exchange(last_count_, value) == value)
        return value;
    const bool slow = miss >= far_miss;
    evidence_ = slow ? std::min(evidence_ + slow_weight, most_evidence) : evidence_ - std::min(evidence_, 1U);
    far_ = evidence_ >= far_evidence || (far_ && evidence_ != 0);
    until_timing_ = evidence_ == 0 || evidence_ > far_evidence ? changes_between_timings : 0;
    return value;
}

void Copier::copy(std::byte* to, const std::byte* from, size_t size) const noexcept {
    if (streams(size))
        copy_to_cell(to, from, size);
    else
        copy_bytes(to, from, size);
}

void Copier::prepare(const std::byte* to, size_t size) noexcept {
    for (size_t at = 0; at < size; at += line)
        prefetch_for_write(to + at);
}

} // namespace weft::shm
