// Another process's private memory, through the kernel's cross-memory calls.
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
    // 0 for a process outside our pid namespace.
    explicit PeerMemory(pid_t pid) noexcept : pid_(pid), forbidden_(pid == 0) {}

    void meet(const Introduction& introduction) noexcept {
        cookie_address_ = introduction.cookie_address;
        cookie_ = introduction.cookie;
    }

    pid_t pid() const noexcept { return pid_; }
    bool forbidden() const noexcept { return forbidden_; }
    // The peer's Cookie::proof, or 0 until there has been a read.
    uint64_t proof() const noexcept { return proof_; }

    // At most Share::max_pieces. It also proves that the pid is still the peer's if `verify` is set, and in any case
    // once per tick of the coarse clock.
    bool read(std::span<const Piece> pieces, bool verify) noexcept;
    // Returns how much was written.
    size_t write(const iovec* from, const iovec* to, size_t count) noexcept;
    // False only if every thread of the peer is known to be stopped, asleep or dead.
    bool may_be_copying() const noexcept;

private:
    pid_t pid_;
    bool forbidden_;
    bool may_write_ = true;
    uint64_t cookie_address_ = 0;
    uint64_t cookie_ = 0;
    uint64_t proof_ = 0;
    Time verified_at_;
};

} // namespace weft::shm
