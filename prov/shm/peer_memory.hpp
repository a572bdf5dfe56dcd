// Another process's private memory, through process_vm_readv and process_vm_writev. A write that the kernel has started
// can't be called off, so one is made only through an AccessGate, and never to a receive's buffer.
#pragma once

#include "prov/shm/layout.hpp"
#include "prov/util/base/buffers.hpp"
#include "prov/util/os/clock.hpp"

#include <span>

namespace weft::shm {

// Bytes to copy from the peer's memory to ours.
struct Piece {
    uint64_t from;
    std::byte* to;
    size_t size;
};

// How much the kernel's copy between processes costs beside memcpy() within one, at which it still beats cells. Those
// are bounded by the traffic between cores. In two-way traffic each core makes two copies, and between far cores both
// go through memory.
inline constexpr unsigned one_way_break_even = 4;
inline constexpr unsigned far_two_way_break_even = 7;

// Whether the kernel takes less than so many times as long as memcpy(). It is measured once.
bool kernel_copies_within(unsigned factor) noexcept;
// The longest that it takes over a small payload that is in the reader's cache.
Clock::duration cached_copy_time(size_t size) noexcept;

class PeerMemory {
public:
    static constexpr size_t max_pieces = 16;

    // 0 for a process outside our pid namespace.
    explicit PeerMemory(pid_t pid) noexcept : pid_(pid), forbidden_(pid == 0) {}

    // `flag` tells the peer whether this side will read its memory. It is cleared once that turns out to be forbidden.
    void advertise(std::atomic<uint32_t>& flag, bool wanted) noexcept {
        advertised_ = &flag;
        flag.store(wanted && !forbidden_, std::memory_order_relaxed);
    }

    void meet(const Introduction& introduction) noexcept {
        cookie_address_ = introduction.cookie_address;
        cookie_ = introduction.cookie;
    }

    pid_t pid() const noexcept { return pid_; }
    bool forbidden() const noexcept { return forbidden_; }
    bool writes_forbidden() const noexcept { return forbidden_ || writes_forbidden_; }

    // At most max_pieces. It also proves that the pid is still the peer's if `verify` is set, and in any case
    // once per tick of the coarse clock.
    bool read(std::span<const Piece> pieces, bool verify) noexcept;
    bool verify_pid() noexcept { return read({}, true); }
    // To the range in the gate. It follows verify_pid().
    bool write(const AccessGate& gate, const Buffers& from) noexcept;

private:
    pid_t pid_;
    bool forbidden_;
    bool writes_forbidden_ = false;
    std::atomic<uint32_t>* advertised_ = nullptr;
    uint64_t cookie_address_ = 0;
    uint64_t cookie_ = 0;
    Time verified_at_;
};

} // namespace weft::shm
