// Tells a listener whose backlog is full from a network that drops packets: to a dialler both are silent. Each
// listener has a second socket on its port, at which the kernel answers probes without the program's help.
#pragma once

#include "prov/tcp/socket.hpp"

namespace weft::tcp {

// The second socket. It is empty if the kernel can't steer probes. A caller that comes during this call may land there,
// so it must be accepted from like the first.
Fd listen_for_probes(const Fd& listener) noexcept;

// Watches over one dial until the peer's kernel has taken its first bytes.
class DialProbe {
public:
    enum class Verdict : uint8_t {
        answered,
        waiting,
        // The peer lives, and should be dialled again.
        busy,
        timed_out,
    };

    DialProbe(const SockAddr& peer, Time now) noexcept : peer_(peer), dialled_at_(now) {}

    const SockAddr& peer() const noexcept { return peer_; }
    // For several times in each timeout.
    Verdict check(const Fd& dial, Time now, milliseconds timeout) noexcept {
        return is_answered(dial) ? Verdict::answered : check(now, timeout);
    }
    // The same, while no dial has been answered.
    Verdict check(Time now, milliseconds timeout) noexcept;

private:
    SockAddr peer_;
    Time dialled_at_;
    std::optional<Time> probed_at_;
    Fd probe_;
};

inline constexpr const char* connect_timed_out = "connecting timed out (FI_PEER_TIMEOUT_MS); packets may be dropped";

} // namespace weft::tcp
