// shm's DirectRma. It finds the pending requests by reading back the link's own ring, so sending one records nothing.
#pragma once

#include "prov/shm/granted_memory.hpp"

namespace weft::shm {

class RingWriter;
class ShmTransport;

class Withdrawer final : public DirectRma {
public:
    Withdrawer(ShmLink& link, ShmTransport& transport, const RingWriter& ring, PeerMemory& peer_memory) noexcept
        : link_(link), transport_(transport), ring_(ring), memory_(link, peer_memory) {}

    // `own` is this end's index in `shared`. Everything below needs this first.
    void attach(LinkMemory& shared, size_t own) noexcept;

    uint32_t sent() const noexcept override;
    uint32_t served() const noexcept override;
    bool target_is_away() const noexcept override;
    bool is_half_full() const noexcept override { return sent() - served() >= ring_slots / 2; }
    Clock::duration patience(wire::Kind kind, size_t size) const noexcept override;
    std::optional<Bytes> pending_frame(uint32_t end) noexcept override;
    bool take_over(uint32_t end, const DirectAccess& access) noexcept override;
    bool access_now(const DirectAccess& access) noexcept override;

private:
    // The pending requests before some position.
    struct Pending {
        // 2 stands for more, and for a ring that makes no sense.
        unsigned count = 0;
        // Of the only one: its frame's first slot unless that has been served, and the end of its last slot.
        std::optional<uint32_t> frame;
        uint32_t end = 0;
    };

    Pending find_pending(uint32_t end) const noexcept;
    // The whole frame, or what one slot has of it. It is empty if the slot starts none.
    Bytes frame_at(uint32_t position) const noexcept;
    bool carry_out(const DirectAccess& access, const InitiatorLock* lock = nullptr) noexcept;
    bool withdraw(uint32_t end, const DirectAccess& access) noexcept;

    ShmLink& link_;
    ShmTransport& transport_;
    const RingWriter& ring_;
    GrantedMemory memory_;
    const std::atomic<uint32_t>* consumed_ = nullptr;
    RmaLock* lock_ = nullptr;
};

} // namespace weft::shm
