// A copy between two processes that both work at: the reader reads the start of each piece, while the owner of the data
// writes the rest. The reader does it all if the owner doesn't come, and nothing is in flight once its call returns.
#pragma once

#include "prov/shm/peer_memory.hpp"
#include "prov/util/os/fd.hpp"

namespace weft::shm {

class JointCopy {
public:
    // Below this, a second system call costs more than it saves.
    static constexpr size_t least_worth_sharing = 32 << 10;

    // `socket` tells of the peer's death.
    JointCopy(PeerMemory& peer, const Fd& socket) noexcept : peer_(peer), socket_(socket) {}

    void attach(Share& ours, Share& theirs) noexcept {
        ours_ = &ours;
        theirs_ = &theirs;
    }

    // The reader's side. If invite() returns true, finish() must follow; otherwise nothing has been done.
    bool invite(std::span<const Piece> pieces) noexcept;
    bool finish(bool verify) noexcept;

    // The owner's side. It writes only for a peer that has shown, by `proof`, that it can read the memory anyway.
    void help(uint64_t proof) noexcept;

private:
    static constexpr size_t whole = 64;

    bool await_helper(Clock::duration patience) noexcept;
    void revoke() noexcept;

    PeerMemory& peer_;
    const Fd& socket_;
    Share* ours_ = nullptr;
    Share* theirs_ = nullptr;
    // The reader's part, out of `whole`. It moves until both sides end together.
    size_t part_ = 38;
    // Copies to make alone, after the helper has been descheduled.
    unsigned shy_ = 0;
    size_t count_ = 0;
    size_t shared_size_ = 0;
    std::array<Piece, Share::max_pieces> starts_{};
    std::array<Piece, Share::max_pieces> ends_{};
};

} // namespace weft::shm
