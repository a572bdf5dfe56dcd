#include "prov/shm/peer_memory.hpp"

#include "prov/shm/provider.hpp"
#include "src/log.hpp"

#include <algorithm>
#include <bit>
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

// For measured_size. Both are 0 if the kernel refuses.
struct CopyTimes {
    uint32_t plain_ns = 0;
    uint32_t kernel_ns = 0;
};

CopyTimes measure_copies() noexcept {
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
    const auto ns = [](std::chrono::nanoseconds time) { return static_cast<uint32_t>(time.count()); };
    return allowed ? CopyTimes{ns(plain), ns(kernel)} : CopyTimes();
}

CopyTimes copy_times() noexcept {
    // This is no function-local static with an initialiser, whose guard a fork could leave locked.
    constexpr uint64_t unmeasured = UINT64_MAX;
    static std::atomic<uint64_t> times = unmeasured;
    if (times.load(std::memory_order_relaxed) == unmeasured)
        times.store(std::bit_cast<uint64_t>(measure_copies()), std::memory_order_relaxed);
    return std::bit_cast<CopyTimes>(times.load(std::memory_order_relaxed));
}

} // namespace

bool kernel_copies_within(unsigned factor) noexcept {
    const CopyTimes times = copy_times();
    return times.kernel_ns < uint64_t{factor} * times.plain_ns;
}

Clock::duration cached_copy_time(size_t size) noexcept {
    // The call, and the words that start and end a handover, cost as much as copying this.
    constexpr size_t overhead = 24 << 10;
    return std::chrono::nanoseconds(copy_times().kernel_ns * (size + overhead) / measured_size);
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
        if (forbidden_)
            advertised_->store(0, std::memory_order_relaxed);
        WEFT_LOG(&provider, FI_LOG_INFO, FI_LOG_EP_DATA, "process_vm_readv failed, so the sender must copy");
        return false;
    }
    verified_at_ = now;
    return true;
}

bool PeerMemory::write(const AccessGate& gate, const Buffers& from) noexcept {
    static_assert(offsetof(AccessGate, address) == offsetof(iovec, iov_base) &&
                  offsetof(AccessGate, size) == offsetof(iovec, iov_len));
    const ssize_t result = process_vm_writev(pid_, from.pieces().data(), from.pieces().size(),
                                             reinterpret_cast<const iovec*>(&gate), 1, 0);
    writes_forbidden_ = is_for_good(result);
    return result == static_cast<ssize_t>(from.size());
}

} // namespace weft::shm
