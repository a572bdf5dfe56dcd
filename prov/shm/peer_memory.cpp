#include "prov/shm/peer_memory.hpp"

#include "prov/shm/provider.hpp"
#include "src/log.hpp"

#include <algorithm>
#include <cstring>
#include <memory>
#include <sys/uio.h>
#include <unistd.h>

namespace weft::shm {
namespace {

constexpr size_t measured_size = 64 << 10;

// A refusal by Yama, seccomp or a pid namespace is permanent. Other errors may concern only one buffer.
bool is_for_good(ssize_t result) noexcept {
    return result < 0 && errno != EFAULT && errno != ENOMEM;
}

template <class Copy>
Clock::duration least_time(Copy copy) noexcept {
    Clock::duration least = Clock::duration::max();
    for (int round = 0; round != 8; ++round) {
        const Time start = Clock::now();
        copy();
        least = std::min(least, Clock::now() - start);
    }
    return least;
}

// Cells are bounded by the traffic between cores, which is about a quarter as fast as a copy within one cache.
Clock::duration measure_kernel() noexcept {
    constexpr size_t size = measured_size;
    const std::unique_ptr<std::byte[]> memory(new (std::nothrow) std::byte[2 * size]());
    if (!memory)
        return {};
    const iovec from{memory.get(), size};
    const iovec to{memory.get() + size, size};
    const pid_t self = getpid();
    bool allowed = true;
    void* (*volatile const copy)(void*, const void*, size_t) = std::memcpy;
    const Clock::duration plain = least_time([&] { copy(to.iov_base, from.iov_base, size); });
    const Clock::duration kernel = least_time([&] { allowed &= process_vm_readv(self, &to, 1, &from, 1, 0) == size; });
    WEFT_LOG(&provider, FI_LOG_INFO, FI_LOG_EP_DATA, "64 KiB take %ld ns by memcpy, and %ld ns by process_vm_readv",
             long{plain.count()}, long{kernel.count()});
    return allowed && kernel < 4 * plain ? kernel : Clock::duration();
}

// Zero if the kernel is slow.
Clock::duration measured_time() noexcept {
    // This is no function-local static with an initialiser, whose guard a fork could leave locked.
    static std::atomic<Clock::rep> ticks = -1;
    if (ticks.load(std::memory_order_relaxed) < 0)
        ticks.store(measure_kernel().count(), std::memory_order_relaxed);
    return Clock::duration(ticks.load(std::memory_order_relaxed));
}

} // namespace

bool kernel_copies_quickly() noexcept {
    return measured_time() != Clock::duration();
}

Clock::duration cached_copy_time(size_t size) noexcept {
    // The call, and the words that start and end a handover, cost as much as copying this.
    constexpr size_t overhead = 24 << 10;
    return measured_time() * (size + overhead) / measured_size;
}

bool PeerMemory::read(std::span<const Piece> pieces, bool verify) noexcept {
    if (forbidden_)
        return false;
    std::array<iovec, max_pieces + 1> local;  // NOLINT(*-member-init)
    std::array<iovec, max_pieces + 1> remote; // NOLINT(*-member-init)
    size_t count = 0;
    size_t total = 0;
    const auto add = [&](uint64_t from, void* to, size_t size) {
        remote[count] = {reinterpret_cast<void*>(from), size}; // NOLINT(performance-no-int-to-ptr)
        local[count++] = {to, size};
        total += size;
    };
    uint64_t cookie = cookie_;
    const Time now = coarse_now();
    if (verify || now != verified_at_)
        add(cookie_address_, &cookie, sizeof cookie);
    for (const Piece& piece : pieces)
        add(piece.from, piece.to, piece.size);

    const ssize_t result = process_vm_readv(pid_, local.data(), count, remote.data(), count, 0);
    if (result != static_cast<ssize_t>(total) || cookie != cookie_) {
        forbidden_ = is_for_good(result) || cookie != cookie_;
        WEFT_LOG(&provider, FI_LOG_INFO, FI_LOG_EP_DATA, "process_vm_readv failed, so the sender must copy");
        return false;
    }
    verified_at_ = now;
    return true;
}

} // namespace weft::shm
