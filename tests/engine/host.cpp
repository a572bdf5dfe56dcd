#include "tests/engine/host.hpp"

#include "prov/util/state/snapshot_file.hpp"

#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <new>
#include <sanitizer/asan_interface.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace weft::test {
namespace {

using std::chrono::nanoseconds;

constexpr nanoseconds coarse_tick = std::chrono::milliseconds(4);

thread_local Account* billed = nullptr;
nanoseconds now;
Random entropy(0); // NOLINT(cert-err58-cpp)

// It comes before each block, and is poisoned so that a sanitizer still sees an underrun.
struct alignas(std::max_align_t) Label {
    Account* account;
    size_t size;
};

void* allocate(size_t size) noexcept {
    if (billed && billed->fails_in != 0 && --billed->fails_in == 0) {
        billed->has_failed = true;
        return nullptr;
    }
    auto* label = static_cast<Label*>(size < PTRDIFF_MAX ? std::malloc(sizeof(Label) + size) : nullptr);
    if (!label)
        return nullptr;
    *label = {billed, size};
    ASAN_POISON_MEMORY_REGION(label, sizeof *label);
    if (billed)
        billed->bytes += size;
    return label + 1;
}

[[gnu::noinline]] void release(void* block) noexcept {
    if (!block)
        return;
    Label* label = static_cast<Label*>(block) - 1;
    ASAN_UNPOISON_MEMORY_REGION(label, sizeof *label);
    if (label->account)
        label->account->bytes -= label->size;
    std::free(label);
}

// The file of snapshots belongs to the process, so it is made, with room for all nodes, before any is billed.
class SnapshotRoom {
public:
    SnapshotRoom() {
        constexpr size_t extents_of_each_size = 32;
        snapshot::Endpoint endpoint;
        for (size_t size = snapshot::smallest_extent; size <= snapshot::first_extent; size *= 2) {
            endpoint.entries.resize((size - snapshot::extent_size(0, 0, 0)) / sizeof(snapshot::Entry));
            for (std::array<SnapshotSlot, extents_of_each_size> slots; SnapshotSlot & slot : slots)
                slot.write(endpoint, {});
        }
    }

private:
    SnapshotSlot keeper_;
};

const SnapshotRoom snapshot_room; // NOLINT(cert-err58-cpp)

} // namespace

void expectation_failed(const char* file, int line, const char* condition) noexcept {
    std::fprintf(stderr, "%s:%d: expected %s\n", file, line, condition);
    std::abort();
}

Billed::Billed(Account* account) noexcept : outer_(std::exchange(billed, account)) {}

Billed::~Billed() {
    billed = outer_;
}

void reset_host(uint64_t seed) noexcept {
    now = std::chrono::hours(1);
    entropy = Random(~seed);
}

void pass_time(nanoseconds duration) noexcept {
    now += duration;
}

} // namespace weft::test

using namespace weft::test;

// They are exported, because the C++ library reads the clock too.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" [[gnu::visibility("default")]] int clock_gettime(clockid_t clock, timespec* result) noexcept {
    if (!billed || (clock != CLOCK_MONOTONIC && clock != CLOCK_MONOTONIC_COARSE))
        return static_cast<int>(syscall(SYS_clock_gettime, clock, result));
    const nanoseconds shown = clock == CLOCK_MONOTONIC ? now : now - now % coarse_tick;
    *result = {shown.count() / std::nano::den, shown.count() % std::nano::den};
    return 0;
}

extern "C" [[gnu::visibility("default")]] int getentropy(void* buffer, size_t size) {
    if (!billed)
        return syscall(SYS_getrandom, buffer, size, 0) < 0 ? -1 : 0;
    for (size_t i = 0; i < size; ++i)
        static_cast<unsigned char*>(buffer)[i] = static_cast<unsigned char>(entropy.next());
    return 0;
}

// A sanitizer has its own of every form, so none can be left to call another.
// clang-format off
void* operator new(size_t size) {
    if (void* block = allocate(size))
        return block;
    throw std::bad_alloc();
}
void* operator new[](size_t size) { return operator new(size); }
void* operator new(size_t size, const std::nothrow_t& /*tag*/) noexcept { return allocate(size); }
void* operator new[](size_t size, const std::nothrow_t& /*tag*/) noexcept { return allocate(size); }
void operator delete(void* block) noexcept { release(block); }
void operator delete[](void* block) noexcept { release(block); }
void operator delete(void* block, size_t /*size*/) noexcept { release(block); }
void operator delete[](void* block, size_t /*size*/) noexcept { release(block); }
void operator delete(void* block, const std::nothrow_t& /*tag*/) noexcept { release(block); }
void operator delete[](void* block, const std::nothrow_t& /*tag*/) noexcept { release(block); }
// clang-format on
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
