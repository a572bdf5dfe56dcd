#include "prov/tcp/probe.hpp"

#include "prov/util/base/error.hpp"

#include <linux/filter.h>
#include <netinet/tcp.h>

namespace weft::tcp {
namespace {

// A probe is known by the maximum segment size in its SYN, which is lower than any that a path would set.
constexpr uint32_t probe_mss = 421;

// Picks socket 1 of the port's SO_REUSEPORT group for a probe, and socket 0 otherwise. Linux sends the MSS option
// first.
void steer_probes(const Fd& socket) {
    constexpr auto ip = static_cast<uint32_t>(SKF_NET_OFF);
    constexpr uint32_t ipv6_header = 40;
    constexpr uint32_t first_option = sizeof(tcphdr);
    std::array<sock_filter, 9> steps{{
        BPF_STMT(BPF_LD | BPF_B | BPF_ABS, ip),
        BPF_STMT(BPF_ALU | BPF_RSH | BPF_K, 4),
        BPF_STMT(BPF_LDX | BPF_IMM, ipv6_header),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 6, 1, 0),
        BPF_STMT(BPF_LDX | BPF_B | BPF_MSH, ip),
        BPF_STMT(BPF_LD | BPF_W | BPF_IND, ip + first_option),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, TCPOPT_MAXSEG << 24 | TCPOLEN_MAXSEG << 16 | probe_mss, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, 1),
        BPF_STMT(BPF_RET | BPF_K, 0),
    }};
    const sock_fprog program{steps.size(), steps.data()};
    checked(setsockopt(socket.get(), SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &program, sizeof program), "steer probes");
}

Fd start_probe(const SockAddr& peer) {
    Fd socket = make_socket(peer.family());
    set_option(socket, IPPROTO_TCP, TCP_MAXSEG, probe_mss);
    // Closing resets it, so it leaves nothing in the peer's queues.
    set_abortive(socket, true);
    start_connect(socket, peer);
    return socket;
}

} // namespace

Fd listen_for_probes(const Fd& listener) noexcept {
    try {
        const SockAddr address = local_address(listener);
        Fd socket = make_socket(address.family());
        // The listener took its port without this option, so the port is still refused to other endpoints.
        set_option(listener, SOL_SOCKET, SO_REUSEPORT, 1);
        set_option(socket, SOL_SOCKET, SO_REUSEPORT, 1);
        // A probe sends no data, so it never enters the backlog.
        set_option(socket, IPPROTO_TCP, TCP_DEFER_ACCEPT, 3600);
        checked(bind(socket.get(), address.get(), address.size()), "bind a socket for probes");
        checked(listen(socket.get(), SOMAXCONN), "listen for probes");
        steer_probes(socket);
        return socket;
    } catch (const std::exception&) {
        return {};
    }
}

DialProbe::Verdict DialProbe::check(Time now, milliseconds timeout) noexcept {
    if (!probed_at_ && now - dialled_at_ >= timeout / 8) {
        probed_at_ = now;
        try {
            probe_ = start_probe(peer_);
        } catch (const std::exception&) {
            log_exception(nullptr, FI_LOG_EP_CTRL);
        }
    }
    // After a refusal, too, the next dial will be answered.
    const int result = probe_ ? connect_result(probe_) : EINPROGRESS;
    if (result == 0 || result == ECONNREFUSED)
        return Verdict::busy;
    if (result != EINPROGRESS)
        probe_ = {};
    // This program may have computed for all of the timeout, so the probe gets time of its own.
    return probed_at_ && now - dialled_at_ >= timeout && now - *probed_at_ >= timeout / 4 ? Verdict::timed_out
                                                                                          : Verdict::waiting;
}

} // namespace weft::tcp
