// TCP sockets, set up for latency and for noticing a silent network.
#pragma once

#include "prov/util/net/sockaddr.hpp"
#include "prov/util/os/clock.hpp"
#include "prov/util/os/fd.hpp"

#include <array>
#include <cerrno>
#include <net/if.h>

namespace weft::tcp {

milliseconds peer_timeout() noexcept;

// Whether a send or receive that has failed with this may be tried again.
inline bool is_transient(int error) noexcept {
    return error == EAGAIN || error == EINTR || error == ENOBUFS || error == ENOMEM;
}

void set_option(const Fd& socket, int level, int name, int value);

// Non-blocking, and neither bound nor connected.
Fd make_socket(int family);

struct Bound {
    Fd socket;
    // What peers should dial: never the wildcard address.
    SockAddr address;
};

// Listening. Port 0 takes one of FI_TCP_PORT_LOW_RANGE to FI_TCP_PORT_HIGH_RANGE, if they are set. Accepted sockets
// inherit the options.
Bound bind_listener(SockAddr address);

// The connection may still be under way.
void start_connect(const Fd& socket, const SockAddr& peer);

// An interface's name, or an empty string.
using Device = std::array<char, IFNAMSIZ>;

Device device_named(std::string_view name) noexcept;
// Makes packets leave by the device whatever the routes say. Before Linux 5.7 it does nothing without privilege.
void bind_to_device(const Fd& socket, const Device& device) noexcept;

// A socket that is connecting from the host of `source`, unless that is the wildcard or can't reach `peer`. With no
// `device` the routes choose one.
Fd dial_from(SockAddr source, const SockAddr& peer, const Device& device = {});

// While it is on, closing the socket resets it.
void set_abortive(const Fd& socket, bool on) noexcept;
// Keep-alive probes end an idle connection after three seconds of silence if `eager`, and else after the peer timeout.
void set_keep_alive(const Fd& socket, bool eager) noexcept;
// Grows the receive buffer, as far as net.ipv4.tcp_rmem allows, and leaves the kernel free to grow it further.
void widen_receive_buffer(const Fd& socket, int bytes) noexcept;

// 0 once connected, EINPROGRESS until then, or why it failed.
int connect_result(const Fd& socket) noexcept;

// Whether the socket is connected, and the peer's kernel has taken all that was written, or some of it.
bool is_answered(const Fd& socket) noexcept;
// Also true if the socket has ended or failed.
bool has_input(const Fd& socket) noexcept;
// Whether the connection has been reset or has timed out.
bool has_failed(const Fd& socket) noexcept;
// Of family AF_UNSPEC if there is none.
SockAddr local_address(const Fd& socket) noexcept;
SockAddr peer_address(const Fd& socket) noexcept;
// For the log. They need no allocation.
std::array<char, 64> host_text(const SockAddr& address) noexcept;
std::array<char, 64> peer_host(const Fd& socket) noexcept;

// Tells a silent network from a peer that has merely stopped reading, whose kernel still answers.
class LivenessCheck {
public:
    enum class Health : uint8_t {
        // Nothing is waiting in the kernel, and keep-alive probes watch over the rest.
        idle,
        busy,
        lost,
    };

    Health check(const Fd& socket, Time now, milliseconds timeout) noexcept;

private:
    uint64_t bytes_acknowledged_ = 0;
    // Since when the peer has had room for data, and acknowledged none.
    std::optional<Time> stuck_since_;
    bool was_silent_ = false;
};

// Bytes that the peer's kernel has yet to acknowledge.
size_t bytes_queued(const Fd& socket) noexcept;

// The kernel's counts for a connection. All are zero if it won't say.
struct SocketStatistics {
    uint64_t bytes_acknowledged;
    // With data to send, and room for it at the peer.
    std::chrono::microseconds sending;
    std::chrono::microseconds least_round_trip;
    // Since the last packet from the peer.
    milliseconds silence;
};

SocketStatistics statistics_of(const Fd& socket) noexcept;

// Bytes that closing the socket now might lose.
size_t bytes_at_risk(const Fd& socket) noexcept;

} // namespace weft::tcp
