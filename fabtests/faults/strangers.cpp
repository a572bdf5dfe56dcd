// Promises 15 and 16: strangers, peers gone mad, and peers without the right. Each case attacks its own endpoints.
#include "fabtests/faults/support.hpp"

#include <algorithm>
#include <cerrno>

#include <arpa/inet.h>
#include <linux/if_ether.h>
#include <sys/socket.h>

namespace weft::suite {
namespace {

int socket_option(int fd, int name) {
    int value = -1;
    socklen_t size = sizeof value;
    getsockopt(fd, SOL_SOCKET, name, &value, &size);
    return value;
}

// The library's sockets are found among the process's descriptors, so that no case knows how they are named.
std::vector<int> sockets(bool listening) {
    std::vector<int> found;
    for (const std::string& name : directory("/proc/self/fd"))
        if (socket_option(std::stoi(name), SO_ACCEPTCONN) == listening)
            found.push_back(std::stoi(name));
    return found;
}

Descriptor call(int listener) {
    sockaddr_storage address{};
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    socklen_t size = sizeof address;
    OK(getsockname(listener, generic, &size));
    Descriptor stranger(socket(address.ss_family, socket_option(listener, SO_TYPE) | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    UNTIL(connect(stranger, generic, size) == 0 || errno == EISCONN);
    return stranger;
}

bool hung_up(int stranger) {
    char bytes[4096];
    const ssize_t count = recv(stranger, bytes, sizeof bytes, MSG_DONTWAIT);
    return count == 0 || (count < 0 && errno != EAGAIN);
}

std::string noise(Random& random, size_t size) {
    std::string bytes(size, '\0');
    for (char& byte : bytes)
        byte = static_cast<char>(random.next());
    return bytes;
}

// A listener of FI_EP_MSG makes progress through its event queue, where no stranger may show.
void drive_listener(const Node& n) {
    fi_eq_cm_entry entry{};
    uint32_t event = 0;
    if (n.eq)
        RETURNS(fi_eq_read(n.eq, &event, &entry, sizeof entry, 0), -FI_EAGAIN);
}

void check_strangers(const std::vector<std::string>& greetings) {
    const Node n;
    n.round_trip();
    const Usage before;
    const std::vector<int> listeners = sockets(true);
    if (rank() == 1 && listeners.empty())
        not_advertised("a listening socket");
    for (const int listener : rank() == 1 ? listeners : std::vector<int>()) {
        std::vector<Descriptor> strangers;
        for (const std::string& greeting : greetings) {
            const Descriptor& stranger = strangers.emplace_back(call(listener));
            if (!greeting.empty())
                send(stranger, greeting.data(), greeting.size(), MSG_NOSIGNAL);
            drive_listener(n);
        }
        for (const Descriptor& stranger : strangers) {
            note("stranger %td", &stranger - strangers.data());
            UNTIL(drive_listener(n), hung_up(stranger));
        }
    }
    exercise(n);
    CHECK(rank() != 1 || !log_so_far().empty());
    before.await_return(8 * mib);
}

// Becomes a proper peer, and then writes at random into its own link, while it goes on sending.
void go_mad(const std::string& target, uint64_t round) {
    const std::vector<int> inherited = sockets(false);
    const std::vector<Mapping> old = mappings();
    Node n({.caps = FI_TAGGED, .stage = Stage::enabled});
    n.peer = n.insert(target);
    for (const size_t size : {8 * kib, 200 * kib, size_t{8}})
        n.send_pattern(size, 1, {.flags = FI_DELIVERY_COMPLETE});
    std::fclose(stderr); // what happens to this process from here on is its own fault
    Random random(round);
    const Buffer buffer(n, 200 * kib);
    for (int burst = 0; burst < 20; ++burst) {
        for (int i = 0; i < 4; ++i)
            n.try_send(nullptr, buffer.first(random.below(size_t{16} << random.below(14))));
        for (const Mapping& mapping : mappings()) {
            // These queues are shared with the kernel alone, so no peer can write to them.
            const bool kernels = contains(mapping.line, "infiniband") || contains(mapping.line, "io_uring");
            if (!mapping.shared() || !mapping.writable() || kernels ||
                std::any_of(old.begin(), old.end(), [&](const Mapping& each) { return each.line == mapping.line; }))
                continue;
            auto* bytes = reinterpret_cast<uint8_t*>(mapping.start);
            const size_t size = std::min(mapping.end - mapping.start, 128 * kib);
            for (size_t count = size >> round % 10; count > 0; --count)
                bytes[random.below(size)] = random.next();
        }
        for (const int fd : sockets(false)) {
            const std::string bytes = noise(random, 1 + random.below(200));
            if (std::find(inherited.begin(), inherited.end(), fd) == inherited.end() && (round % 2 || burst > 10))
                send(fd, bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
        }
        sleep_for(200e-6);
    }
    _exit(0);
}

void with_key(fi_info& hints, const std::string& key) {
    if (key.empty())
        return;
    hints.domain_attr->auth_key_size = key.size();
    hints.domain_attr->auth_key = reinterpret_cast<uint8_t*>(strdup(key.c_str()));
}

// Nothing gets through in either direction, and the sender is told.
void check_refusal(const Node& n) {
    const Buffer out(n, 8, 1), in(n, 8);
    Op send, recv;
    n.recv(&recv, in);
    for (const int sender : {0, 1}) {
        if (rank() == sender) {
            n.send(&send, out);
            failure(&send);
        }
        meet();
    }
    n.cancel(&recv);
    CHECK(!log_so_far().empty());
}

const std::string secret = "correct horse battery staple";

} // namespace

CASE(promise15_strangers_send_http_or_noise) {
    set_variable("FI_PEER_TIMEOUT_MS", "1000"); // a short greeting looks like the start of a slow one
    Random random;
    std::vector<std::string> greetings{"GET / HTTP/1.1\r\nHost: localhost\r\nUser-Agent: conformance\r\n\r\n",
                                       std::string(4096, '\0'), std::string(4096, '\xff')};
    for (size_t size = 1; size < 100000; size *= 3)
        greetings.push_back(noise(random, size));
    check_strangers(greetings);
}

CASE(promise15_strangers_send_nothing) {
    set_variable("FI_PEER_TIMEOUT_MS", "400");
    check_strangers(std::vector<std::string>(300));
}

// Receives stay posted for whatever the mad peers' bytes may be taken for. Their guards must hold.
CASE(promise15_peer_corrupts_its_link, .types = rdm, .time_limits = 2) {
    const Node n({.caps = FI_TAGGED | FI_RMA});
    const Window untouched(n, 4 * kib);
    Batch slots(n, std::vector<size_t>(40, 200 * kib), Batch::blank);
    for (uint64_t round = 0; round < 30; ++round) {
        note("round %" PRIu64, round);
        for (size_t i = 0; initiator() && i < slots.size(); ++i)
            n.recv(&slots.ops[i], slots.buffers[i]);
        if (rank() == 1)
            Child([&] { go_mad(n.names[0], round); }).wait();
        n.round_trip(round % 2 ? 8 : 300 * kib);
        for (size_t i = 0; initiator() && i < slots.size(); ++i) {
            fi_cancel(&n.ep->fid, &slots.ops[i]);
            CHECK(outcome(&slots.ops[i]).len <= slots.buffers[i].size);
        }
    }
    untouched.verify_blank();
    CHECK(!initiator() || !log_so_far().empty());
    discard_completions();
}

CASE(promise16_another_user_is_refused, .types = rdm) {
    constexpr uid_t nobody = 65534;
    require_network(false);
    if (rank() == 1 && (setgid(nobody) != 0 || setuid(nobody) != 0))
        skip("only root can become another user");
    const Node n;
    const Buffer out(n, 8, 1), in(n, 8);
    Op op;
    initiator() ? n.recv(&op, in) : n.send(&op, out);
    if (rank() == 1)
        failure(&op);
    settle();
    if (initiator())
        n.cancel(&op);
}

CASE(promise16_another_key_is_refused, .types = rdm) {
    for (const std::string& other : {secret + "s", std::string(), secret}) {
        note("rank 1 has the key '%s'", other.c_str());
        const Node n({.hints = [&](fi_info& hints) { with_key(hints, initiator() ? secret : other); }});
        other == secret ? exercise(n) : check_refusal(n);
    }
}

CASE(promise16_key_from_the_environment, .types = rdm) {
    set_variable("FI_AUTH_KEY", initiator() ? secret : "another");
    check_refusal(Node());
    exercise(Node({.hints = [](fi_info& hints) { with_key(hints, initiator() ? "" : secret); }}));
}

CASE(promise16_connection_with_another_key_is_refused, .types = connected) {
    set_variable("FI_AUTH_KEY", initiator() ? secret : "another");
    Node n({.stage = Stage::domain});
    const std::string server = gather(initiator() ? "" : n.listen())[1];
    if (initiator()) {
        n.open_endpoint(n.ep);
        OK(fi_connect(n.ep, server.data(), nullptr, 0));
        CHECK(next_event(n.eq).error);
    } else {
        UNTIL(drive_listener(n), !log_so_far().empty());
    }
    meet();
}

CASE(promise16_keys_never_travel_in_the_clear) {
    set_variable("FI_AUTH_KEY", secret);
    enter_two_hosts();
    require_network();
    const Descriptor tap(socket(AF_PACKET, SOCK_RAW | SOCK_NONBLOCK, htons(ETH_P_ALL)));
    if (tap < 0)
        skip("this host has no packet sockets");
    const Node n;
    // First messages may be encrypted.
    n.round_trip();
    n.round_trip(64);
    std::string traffic, packet(64 * kib, '\0');
    for (ssize_t size = 0; (size = recv(tap, packet.data(), packet.size(), 0)) > 0;)
        traffic.append(packet, 0, size);
    const Buffer message(n, 64, 0x7219); // what round_trip sends, which shows that the tap works
    CHECK(contains(traffic, {reinterpret_cast<const char*>(message.data), message.size}));
    CHECK(!contains(traffic, secret.substr(0, 8)));
}

// Over 64 keys, every one of at least 32 bits takes both values, and no two keys are neighbours.
CASE(promise16_region_keys_cannot_be_guessed, .types = rdm, .ranks = 1) {
    const Node n({.caps = FI_RMA, .hints = [](fi_info& hints) { hints.domain_attr->mr_mode = 1; }}); // FI_MR_BASIC
    const Buffer memory(n, 8);
    uint64_t previous = Region(n, memory).remote.key, changed = 0;
    for (int i = 0; i < 64; ++i) {
        const uint64_t key = Region(n, memory).remote.key;
        CHECK(key - previous > 16 && previous - key > 16);
        changed |= key ^ std::exchange(previous, key);
    }
    CHECK(__builtin_popcountll(changed) >= 32);
}

} // namespace weft::suite
