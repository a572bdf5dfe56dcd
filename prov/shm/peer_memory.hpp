// Another process's private memory, through process_vm_readv. It is never written: a write that the
// kernel has started can't be called off, and would land after the reader had given up and completed.
#pragma once

#include "prov/shm/layout.hpp"
#include "prov/util/os/clock.hpp"

#include <span>

namespace weft::shm {

// Bytes to copy from the peer's memory to ours.
struct Piece {
    uint64_t from;
    std::byte* to;
    size_t size;
};

// Whether the kernel copies between processes nearly as fast as memcpy() does within one. It is measured once.
bool kernel_copies_quickly() noexcept;
// If it does, the longest that it takes over a small payload that is in the reader's cache.
Clock::duration cached_copy_time(size_t size) noexcept;

class PeerMemory {
public:
    static constexpr size_t max_pieces = 16;

    // 0 for a process outside our pid namespace.
    explicit PeerMemory(pid_t pid) noexcept : pid_(pid), forbidden_(pid == 0) {}

    void meet(const Introduction& introduction) noexcept {
        cookie_address_ = introduction.cookie_address;
        cookie_ = introduction.cookie;
    }

    pid_t pid() const noexcept { return pid_; }
    bool forbidden() const noexcept { return forbidden_; }

    // At most max_pieces. It also proves that the pid is still the peer's if `verify` is set, and in any case
    // once per tick of the coarse clock.
    bool read(std::span<const Piece> pieces, bool verify) noexcept;

private:
    pid_t pid_;
    bool forbidden_;
    uint64_t cookie_address_ = 0;
    uint64_t cookie_ = 0;
    Time verified_at_;
};

} // namespace weft::shm
