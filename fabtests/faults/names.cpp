// Promise 28: a default auto endpoint talks only to those who were given its name.
#include "fabtests/faults/support.hpp"

#include <array>

#include <netinet/in.h>
#include <sys/socket.h>

namespace weft::suite {
namespace {

void require_private_names() {
    if (job().provider != "auto")
        not_advertised("private names");
}

std::string text_of(const Node& n, const std::string& name) {
    std::array<char, 256> line{};
    size_t size = line.size();
    return fi_av_straddr(n.av, name.data(), line.data(), &size);
}

// "fi_auto://HOST:PORT/SECRET"
struct Parts {
    explicit Parts(const std::string& url)
        : host(url.substr(url.find("://") + 3)), port(host.substr(host.rfind(':') + 1)),
          secret(port.substr(port.find('/') + 1)) {
        host.resize(host.rfind(':'));
        port.resize(port.find('/'));
    }
    std::string host, port, secret;
};

// Rank 0 tries `address`, which leads to rank 1's port.
void check_refused(const Node& n, fi_addr_t address) {
    const Window window(n, 8);
    const Buffer buffer(n, 8, 1);
    Op send, write, read;
    if (initiator()) {
        n.send(&send, buffer, {.addr = address});
        failure(&send, FI_EACCES);
        n.write(&write, buffer, window.peer, {.addr = address});
        failure(&write, FI_EACCES);
        n.read(&read, buffer, window.peer, {.addr = address});
        failure(&read, FI_EACCES);
    } else {
        n.recv(&send, buffer);
    }
    settle();
    if (!initiator())
        n.cancel(&send);
    window.verify_blank();
    buffer.verify(1);
}

void check_strangers() {
    require_private_names();
    const Node n({.caps = FI_TAGGED | FI_RMA});
    const Parts parts(text_of(n, n.names[1]));
    fi_addr_t bare = FI_ADDR_NOTAVAIL;
    RETURNS(fi_av_insertsvc(n.av, parts.host.c_str(), parts.port.c_str(), &bare, 0, nullptr), 1);
    check_refused(n, bare);
    std::string guessed = n.names[1];
    guessed.back() ^= 1;
    check_refused(n, n.insert(guessed));
    exercise(n);
    CHECK(!contains(log_so_far(), parts.secret));
}

// Passes on what has come, in one direction.
void forward(int from, int to) {
    std::array<char, 4096> bytes{};
    const ssize_t size = recv(from, bytes.data(), bytes.size(), MSG_DONTWAIT);
    if (size > 0)
        send(to, bytes.data(), size, MSG_NOSIGNAL);
}

} // namespace

CASE(promise28_local_stranger_is_refused, .types = rdm) {
    check_strangers();
}

CASE(promise28_remote_stranger_is_refused, .types = rdm) {
    enter_two_hosts();
    check_strangers();
}

CASE(promise28_successor_on_a_port_gets_nothing, .types = rdm) {
    require_private_names();
    enter_private_host();
    Node n({.caps = FI_TAGGED | FI_RMA});
    if (!initiator()) {
        std::string name = n.name();
        name.back() ^= 1;
        n.ep.close();
        n.open_endpoint(n.ep);
        OK(fi_setname(&n.ep->fid, name.data(), name.size()));
        OK(fi_enable(n.ep));
    }
    meet();
    check_refused(n, n.peer);
}

CASE(promise28_text_of_a_name_reaches_it, .types = rdm) {
    require_private_names();
    Node n({.caps = FI_TAGGED, .stage = Stage::named});
    CHECK(n.name().size() <= 48);
    RETURNS(fi_av_insertsvc(n.av, text_of(n, n.names[1 - rank()]).c_str(), nullptr, &n.peer, 0, nullptr), 1);
    n.round_trip();
}

CASE(promise28_server_at_a_service_is_public, .types = rdm) {
    require_private_names();
    enter_private_host();
    Node n({.caps = FI_TAGGED, .stage = Stage::domain});
    const Info server = query(hints_for({.caps = FI_TAGGED}), 0, "127.0.0.1", "7471", FI_SOURCE);
    CHECK_EQ(server->addr_format, FI_SOCKADDR_IN);
    n.open_endpoint(n.ep, initiator() ? n.info : server);
    OK(fi_enable(n.ep));
    meet();
    RETURNS(fi_av_insertsvc(n.av, "127.0.0.1", "7471", &n.peer, 0, nullptr), 1);
    initiator() ? n.send_pattern(8, 1, {.flags = FI_DELIVERY_COMPLETE}) : void(n.recv_pattern(8, 1));
    meet();
}

// Rank 0 dials a socket of its own by mistake, which passes all bytes to and from rank 1.
CASE(promise16_handshake_cannot_be_passed_on, .types = rdm) {
    set_variable("FI_AUTH_KEY", "shared by the job");
    enter_private_host();
    require_network();
    const Node n({.caps = FI_TAGGED, .hints = [](fi_info& hints) { hints.addr_format = FI_SOCKADDR_IN; }});
    if (job().provider == "verbs")
        not_advertised("TCP");
    if (!initiator())
        return;
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    socklen_t size = sizeof address;
    const Descriptor listener(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    CHECK(bind(listener, generic, size) == 0 && listen(listener, 1) == 0 && getsockname(listener, generic, &size) == 0);
    const Buffer buffer(n, 8, 1);
    Op op;
    n.send(&op, buffer, {.addr = n.insert({reinterpret_cast<char*>(&address), size})});
    const Descriptor caller(accept(listener, nullptr, nullptr));
    const Descriptor victim(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    OK(connect(victim, reinterpret_cast<const sockaddr*>(n.names[1].data()), size));
    UNTIL(forward(caller, victim), forward(victim, caller), completed(&op));
    failure(&op, FI_EACCES);
}

} // namespace weft::suite
