// Passive endpoints beyond the plain connect and accept, and datagram endpoints beside plain sockets.
#include "fabtests/faults/support.hpp"

#include <sys/socket.h>

namespace weft::suite {
namespace {

void check_no_event(const Node& n) {
    fi_eq_cm_entry entry{};
    uint32_t type = 0;
    for (int i = 0; i < 100; ++i)
        RETURNS(fi_eq_read(n.eq, &type, &entry, sizeof entry, 0), -FI_EAGAIN);
}

Info next_request(const Node& n) {
    const Event event = next_event(n.eq);
    CHECK(event.type == FI_CONNREQ && !event.error);
    return Info(static_cast<fi_info*>(event.context));
}

void await_connection(const Node& n) {
    const Event event = next_event(n.eq);
    CHECK_EQ(event.error, 0);
    CHECK_EQ(event.type, FI_CONNECTED);
}

void accept(Node& n, Fid<fid_ep>& endpoint, const Info& request) {
    n.open_endpoint(endpoint, request);
    OK(fi_accept(endpoint, nullptr, 0));
}

void connect(Node& n, Fid<fid_ep>& endpoint, const std::string& server) {
    n.open_endpoint(endpoint);
    OK(fi_connect(endpoint, server.data(), nullptr, 0));
}

} // namespace

CASE(promise15_requests_past_the_backlog_wait, .types = connected) {
    Node n({.stage = Stage::domain});
    const std::string server = gather(initiator() ? "" : n.listen())[1];
    int backlog = 1;
    if (!initiator())
        OK(fi_control(&n.pep->fid, FI_BACKLOG, &backlog));
    meet();
    std::vector<Fid<fid_ep>> endpoints(3);
    for (size_t i = 0; initiator() && i < endpoints.size(); ++i)
        connect(n, endpoints[i], server);
    meet();
    for (size_t i = 0; i < endpoints.size(); ++i) {
        if (initiator()) {
            CHECK_EQ(next_event(n.eq).error, FI_ECONNREFUSED);
            continue;
        }
        const Info request = next_request(n);
        check_no_event(n);
        OK(fi_reject(n.pep, request->handle, nullptr, 0));
        RETURNS(fi_reject(n.pep, nullptr, nullptr, 0), -FI_EINVAL);
    }
}

// The request that the program has read can still be accepted, and the one that it hasn't is refused.
CASE(promise23_requests_outlive_their_listener, .types = connected) {
    Node n({.stage = Stage::domain});
    const std::string server = gather(initiator() ? "" : n.listen())[1];
    if (initiator()) {
        connect(n, n.ep, server);
        meet();
        Fid<fid_ep> unseen;
        connect(n, unseen, server);
        CHECK_EQ(next_event(n.eq).error, FI_ECONNREFUSED);
        meet();
    } else {
        const Info request = next_request(n);
        meet();
        fi_eq_cm_entry entry{};
        uint32_t type = 0;
        UNTIL(fi_eq_read(n.eq, &type, &entry, sizeof entry, FI_PEEK) > 0);
        n.pep.close();
        meet();
        accept(n, n.ep, request);
    }
    await_connection(n);
    n.round_trip();
}

// With a key the dialler must answer a challenge, which it can't while its program is busy.
CASE(promise07_busy_dialler_still_connects, .types = connected) {
    // As on a real network, its first socket has yet to finish closing when it dials again.
    enter_two_hosts();
    shell(text("nft 'add table inet t; add chain inet t c { type filter hook input priority 0; }; "
               "add rule inet t c tcp flags %s drop'",
               initiator() ? "rst" : "fin"));
    set_variable("FI_AUTH_KEY", "a shared key");
    set_variable("FI_PEER_TIMEOUT_MS", "200");
    Node n({.stage = Stage::domain});
    const std::string server = gather(initiator() ? "" : n.listen())[1];
    if (initiator())
        connect(n, n.ep, server);
    meet_idle();
    if (!initiator())
        UNTIL(check_no_event(n), !log_so_far().empty());
    meet_idle();
    if (!initiator())
        accept(n, n.ep, next_request(n));
    await_connection(n);
    n.round_trip();
}

CASE(promise15_any_udp_socket_may_be_the_peer, .types = dgram, .ranks = 1) {
    const Node n({.stage = Stage::enabled});
    if (n.info->ep_attr->protocol != FI_PROTO_UDP)
        not_advertised("FI_PROTO_UDP");
    const std::string name = n.name();
    const auto* address = reinterpret_cast<const sockaddr*>(name.data());
    const Descriptor plain(socket(address->sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    OK(::connect(plain, address, name.size()));
    std::string own(name.size(), '\0');
    socklen_t size = own.size();
    OK(getsockname(plain, reinterpret_cast<sockaddr*>(own.data()), &size));

    const Buffer oversize(n, 5000, 1), in(n, 100), echo(n, 200);
    CHECK_EQ(send(plain, oversize.data, oversize.size, 0), oversize.size);
    Op op;
    n.recv(&op, in);
    CHECK_EQ(failure(&op, FI_ETRUNC).olen, oversize.size - in.size);
    in.verify(1);
    n.send_pattern(100, 2, {.addr = n.insert(own)});
    CHECK_EQ(recv(plain, echo.data, echo.size, 0), 100);
    echo.first(100).verify(2);
}

} // namespace weft::suite
