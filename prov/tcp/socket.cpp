#include "prov/tcp/socket.hpp"

#include "prov/util/base/error.hpp"
#include "prov/util/net/interfaces.hpp"
#include "src/settings.hpp"

#include <algorithm>
#include <arpa/inet.h>
#include <array>
#include <linux/sockios.h>
#include <linux/tcp.h>
#include <poll.h>
#include <sys/ioctl.h>

namespace weft::tcp {
namespace {

// All zeros if the kernel won't say.
tcp_info info_of(const Fd& socket) noexcept {
    tcp_info info{};
    socklen_t size = sizeof info;
    getsockopt(socket.get(), IPPROTO_TCP, TCP_INFO, &info, &size);
    return info;
}

SockAddr ask_address(const Fd& socket, decltype(getsockname) ask) noexcept {
    sockaddr_storage address{};
    socklen_t size = sizeof address;
    if (ask(socket.get(), reinterpret_cast<sockaddr*>(&address), &size) != 0)
        return {};
    return SockAddr::from(&address, size).value_or(SockAddr());
}

std::pair<int, int> port_range(const SockAddr& address) {
    const int low = settings::tcp_port_low_range.get();
    const int high = settings::tcp_port_high_range.get();
    if (address.port() != 0 || (low == 0 && high == 0))
        return {address.port(), address.port()};
    require(high == 0 || low <= high, FI_EINVAL, "FI_TCP_PORT_LOW_RANGE is above FI_TCP_PORT_HIGH_RANGE");
    return {low != 0 ? low : std::min<int>(high, IPPORT_RESERVED), high != 0 ? high : UINT16_MAX};
}

// For an option that only tunes a socket.
template <class Value>
void try_option(const Fd& socket, int level, int name, const Value& value) noexcept {
    setsockopt(socket.get(), level, name, &value, sizeof value);
}

} // namespace

milliseconds peer_timeout() noexcept {
    return milliseconds(settings::peer_timeout_ms.get());
}

void set_option(const Fd& socket, int level, int name, int value) {
    checked(setsockopt(socket.get(), level, name, &value, sizeof value), "set a socket option");
}

Fd make_socket(int family) {
    Fd socket(::socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "create a socket");
    set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
    // A dead endpoint's port can be taken at once, even one that it had only dialled from.
    set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
    set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_keep_alive(socket, false);
    return socket;
}

Bound bind_listener(SockAddr address) {
    const auto [low, high] = port_range(address);
    Fd socket = make_socket(address.family());
    for (int port = low;; ++port) {
        address.set_port(static_cast<uint16_t>(port));
        const bool bound = bind(socket.get(), address.get(), address.size()) == 0;
        // With SO_REUSEADDR two sockets can bind one port, and only listen() settles whose it is.
        if (bound && listen(socket.get(), SOMAXCONN) == 0)
            break;
        const int error = errno;
        if (error != EADDRINUSE || port == high) {
            const std::string action =
                low == high ? "listen on " + address.str() : "listen on a port of FI_TCP_PORT_LOW_RANGE to _HIGH_RANGE";
            errno = error;
            throw_errno(action.c_str());
        }
        if (bound)
            socket = make_socket(address.family());
    }
    const SockAddr name = reachable_at(local_address(socket));
    return {std::move(socket), name};
}

void start_connect(const Fd& socket, const SockAddr& peer) {
    if (connect(socket.get(), peer.get(), peer.size()) != 0 && errno != EINPROGRESS && errno != EINTR)
        throw_errno("connect");
}

Device device_named(std::string_view name) noexcept {
    Device device{};
    // An address may have a label, as in eth0:1.
    name.substr(0, name.find(':')).copy(device.data(), device.size() - 1);
    return device;
}

void bind_to_device(const Fd& socket, const Device& device) noexcept {
    if (device[0] != 0)
        try_option(socket, SOL_SOCKET, SO_BINDTODEVICE, device);
}

Fd dial_from(SockAddr source, const SockAddr& peer, const Device& device) {
    Fd socket = make_socket(peer.family());
    source.set_port(0);
    if (source.family() == peer.family() && !source.is_any() && (!source.is_loopback() || peer.is_loopback())) {
        // Without this, each connection would use up a port for all destinations.
        set_option(socket, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
        checked(bind(socket.get(), source.get(), source.size()), "bind the endpoint's address");
        bind_to_device(socket, device);
    }
    start_connect(socket, peer);
    return socket;
}

void set_abortive(const Fd& socket, bool on) noexcept {
    try_option(socket, SOL_SOCKET, SO_LINGER, linger{on ? 1 : 0, 0});
}

// TCP_USER_TIMEOUT would be simpler, but it also ends a link whose peer has merely stopped reading.
void set_keep_alive(const Fd& socket, bool eager) noexcept {
    const auto part = [&](int divisor) {
        return eager ? 1 : static_cast<int>(std::clamp<int64_t>(peer_timeout().count() / 1000 / divisor, 1, INT16_MAX));
    };
    try_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, part(2));
    try_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, part(6));
    try_option(socket, IPPROTO_TCP, TCP_KEEPCNT, eager ? 2 : 3);
}

// SO_RCVBUF would turn the kernel's tuning off. Since Linux 4.18 a low-water mark grows the buffer to hold it.
void widen_receive_buffer(const Fd& socket, int bytes) noexcept {
    try_option(socket, SOL_SOCKET, SO_RCVLOWAT, bytes);
    try_option(socket, SOL_SOCKET, SO_RCVLOWAT, 1);
}

int connect_result(const Fd& socket) noexcept {
    pollfd writable{socket.get(), POLLOUT, 0};
    if (poll(&writable, 1, 0) <= 0)
        return EINPROGRESS;
    int error = 0;
    socklen_t size = sizeof error;
    return getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &error, &size) == 0 ? error : errno;
}

bool is_answered(const Fd& socket) noexcept {
    // The SYN counts as a byte.
    const tcp_info info = info_of(socket);
    return info.tcpi_bytes_acked > 1 || info.tcpi_unacked == 0;
}

bool has_input(const Fd& socket) noexcept {
    pollfd readable{socket.get(), POLLIN, 0};
    return poll(&readable, 1, 0) != 0;
}

bool has_failed(const Fd& socket) noexcept {
    pollfd failed{socket.get(), 0, 0};
    return poll(&failed, 1, 0) > 0;
}

SockAddr local_address(const Fd& socket) noexcept {
    return ask_address(socket, getsockname);
}

SockAddr peer_address(const Fd& socket) noexcept {
    return ask_address(socket, getpeername);
}

std::array<char, 64> host_text(const SockAddr& address) noexcept {
    std::array<char, 64> text{"an unknown address"};
    if (address.family() != AF_UNSPEC)
        inet_ntop(address.family(), address.host().data(), text.data(), text.size());
    return text;
}

std::array<char, 64> peer_host(const Fd& socket) noexcept {
    return host_text(peer_address(socket));
}

LivenessCheck::Health LivenessCheck::check(const Fd& socket, Time now, milliseconds timeout) noexcept {
    if (bytes_queued(socket) == 0) {
        *this = {};
        return Health::idle;
    }
    const tcp_info info = info_of(socket);
    // This also finds packets that vanish in one direction only. Before Linux 5.4 the window reads as 0.
    const bool moved = std::exchange(bytes_acknowledged_, info.tcpi_bytes_acked) != info.tcpi_bytes_acked;
    if (info.tcpi_unacked == 0 || info.tcpi_snd_wnd < info.tcpi_snd_mss)
        stuck_since_.reset();
    else if (moved || !stuck_since_)
        stuck_since_ = now;

    // Any answer resets the count of probes. Silence at one check may be just an answer in flight.
    const bool unanswered =
        info.tcpi_probes != 0 || (info.tcpi_unacked != 0 && info.tcpi_last_data_sent < info.tcpi_last_ack_recv);
    const bool silent = unanswered && milliseconds(info.tcpi_last_ack_recv) >= timeout;
    const bool silent_twice = std::exchange(was_silent_, silent) && silent;
    return silent_twice || (stuck_since_ && now - *stuck_since_ >= timeout) ? Health::lost : Health::busy;
}

size_t bytes_queued(const Fd& socket) noexcept {
    int bytes = 0;
    return ioctl(socket.get(), SIOCOUTQ, &bytes) == 0 ? static_cast<size_t>(bytes) : 0;
}

SocketStatistics statistics_of(const Fd& socket) noexcept {
    using std::chrono::microseconds;
    const tcp_info info = info_of(socket);
    return {info.tcpi_bytes_acked, microseconds(info.tcpi_busy_time - info.tcpi_rwnd_limited),
            microseconds(info.tcpi_min_rtt), milliseconds(std::min(info.tcpi_last_ack_recv, info.tcpi_last_data_recv))};
}

size_t bytes_at_risk(const Fd& socket) noexcept {
    const SockAddr peer = peer_address(socket);
    if (peer.family() == AF_UNSPEC)
        return 0;
    // Within a host what has been sent has arrived, unless the path is shaped or drops packets. Its acknowledgement
    // may be delayed by 40 ms.
    constexpr uint32_t longest_unshaped_rtt_us = 200;
    const tcp_info info = info_of(socket);
    const bool local = (peer.is_loopback() || std::ranges::equal(peer.host(), local_address(socket).host())) &&
                       info.tcpi_min_rtt <= longest_unshaped_rtt_us && info.tcpi_total_retrans == 0;
    int bytes = 0;
    return ioctl(socket.get(), local ? SIOCOUTQNSD : SIOCOUTQ, &bytes) == 0 ? static_cast<size_t>(bytes) : 0;
}

} // namespace weft::tcp
