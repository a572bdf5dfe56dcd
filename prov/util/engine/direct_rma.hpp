// A link's optional capability: RMA and atomics that the initiator carries out by itself, on the target's memory.
#pragma once

#include "prov/util/base/buffers.hpp"
#include "prov/util/engine/wire.hpp"
#include "prov/util/os/clock.hpp"

#include <optional>

namespace weft {

// A read, write or atomic on one segment, with host memory on this side.
struct DirectAccess {
    wire::Kind kind;
    // Its length is that of the access.
    fi_rma_iov remote;
    // The payload of a write, or where a read or an atomic's old value goes.
    Buffers local;
    wire::AtomicCode code{};
    // An atomic's operand, and then its compare value.
    Bytes operands;
};

// Positions count what the link has sent, and wrap around. A request is *pending* until its target has served it, or
// this side has withdrawn it. No access overtakes a pending request.
class DirectRma {
public:
    virtual uint32_t sent() const noexcept = 0;
    virtual uint32_t served() const noexcept = 0;
    // Whether the target has yet to notice a withdrawal, and so has not polled since.
    virtual bool target_is_away() const noexcept = 0;
    // Whether what the target hasn't read takes so much room that the rest had better be kept for messages.
    virtual bool is_half_full() const noexcept = 0;
    // How long a target may be idle before such an access is worth trying without it.
    virtual Clock::duration patience(wire::Kind kind, size_t size) const noexcept = 0;

    // The frame of the only pending request that starts before `end`, or nothing. It is empty if the target has had
    // the frame, but not all of the payload. The target can write to it, and it is valid until the next send.
    virtual std::optional<Bytes> pending_frame(uint32_t end) noexcept = 0;
    // Carries that request out and withdraws it, so that the target neither serves, counts nor answers it. After a
    // failure it is still the target's to serve, and a read or write may have copied some of its bytes.
    virtual bool take_over(uint32_t end, const DirectAccess& access) noexcept = 0;
    // The same for an access that has not been sent.
    virtual bool access_now(const DirectAccess& access) noexcept = 0;

protected:
    ~DirectRma() = default;
};

} // namespace weft
