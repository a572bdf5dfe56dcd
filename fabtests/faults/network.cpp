// Promises 7, 8, 9 and 22: slow peers, unreachable peers, and many peers.
#include "fabtests/faults/scaled.hpp"
#include "fabtests/faults/support.hpp"

#include <array>
#include <csignal>

#include <netinet/in.h>

namespace weft::suite {
namespace {

constexpr int short_timeout_ms = 400;

// Rank 1 is stopped and rank 2 merely busy. Rank 3 is stopped before it has ever accepted a link.
void check_patience(double seconds) {
    const Node n({.caps = FI_TAGGED | FI_DIRECTED_RECV, .order = FI_ORDER_SAS});
    for (const int linked : {1, 2}) {
        if (initiator())
            n.send_pattern(8, 1, {.addr = n.addrs[linked]});
        if (rank() == linked)
            n.recv_pattern(8, 1);
    }
    const pid_t stopped[] = {share(getpid(), 1), share(getpid(), 3)};
    // Enough small messages to close any window, and a large one.
    std::vector<size_t> sizes(3000, 4000);
    sizes.push_back(8 * mib);
    Batch batch(n, sizes, initiator() ? Batch::patterns : Batch::blank);
    meet_idle();
    if (!initiator()) {
        meet_idle();
        batch.recv_all();
        batch.all_received();
        return n.send_pattern(0, 0);
    }
    for (const pid_t pid : stopped)
        OK(kill(pid, SIGSTOP));
    std::vector<Op> ops(3 * sizes.size() + 3);
    for (int to = 1; to < 4; ++to) {
        n.recv(&ops[3 * sizes.size() + to - 1], {}, {.addr = n.addrs[to]});
        for (size_t i = 0; i < sizes.size(); ++i)
            n.send(&ops[(to - 1) * sizes.size() + i], batch.buffers[i],
                   {.addr = n.addrs[to], .flags = FI_DELIVERY_COMPLETE});
    }
    for (const double end = now() + seconds; now() < end; sleep_for(0.002))
        progress();
    for (const pid_t pid : stopped)
        OK(kill(pid, SIGCONT));
    meet();
    for (const Op& op : ops)
        success(&op);
    CHECK(log_so_far().empty());
}

enum class Moment { before_connecting, before_sending, before_sending_one_way, while_awaiting_a_reply };

void check_silence(Moment moment) {
    set_variable("FI_PEER_TIMEOUT_MS", std::to_string(short_timeout_ms));
    enter_two_hosts();
    require_network();
    const Node n({.caps = FI_TAGGED});
    if (moment != Moment::before_connecting)
        n.round_trip();
    const Buffer buffer(n, 8, 1);
    Op op;
    if (moment == Moment::while_awaiting_a_reply) {
        initiator() ? n.send(&op, buffer, {.flags = FI_MATCH_COMPLETE}) : void(n.peek(&op, {}));
        meet();
        sleep_for(0.05); // until the kernel has no acknowledgement left to wait for
    }
    const bool drops = !initiator() || moment != Moment::before_sending_one_way;
    if (drops)
        drop_packets(true);
    meet();
    if (initiator()) {
        const double start = now();
        if (moment != Moment::while_awaiting_a_reply)
            n.send(&op, buffer, {.flags = FI_DELIVERY_COMPLETE});
        check_names(n, n.names[1], failure(&op));
        CHECK(moment != Moment::before_connecting || now() - start > short_timeout_ms * 0.9e-3);
    }
    meet();
    if (drops)
        drop_packets(false);
    meet();
    initiator() ? send_until_delivered(n, 8, 2, {.tag = 2}) : void(n.recv_pattern(8, 2, {.tag = 2}));
}

void reopen(Node& n, std::string name) {
    n.ep.close();
    n.open_endpoint(n.ep);
    if (!name.empty())
        OK(fi_setname(&n.ep->fid, name.data(), name.size()));
    OK(fi_enable(n.ep));
}

// Both send first, so both connect.
void greet(const Node& n, uint64_t round) {
    const Buffer in(n, 100);
    Op op;
    n.recv(&op, in);
    send_until_delivered(n, 100, round);
    received(&op, in, round);
}

// Ranks 1 to 4 have 256 endpoints each. Rank 0 sends to them all, and each that it reaches replies.
void check_many_peers(rlim_t limit) {
    const size_t each = scaled(256);
    set_descriptor_limit(initiator() ? limit : 8192);
    Node n({.caps = FI_TAGGED | FI_SOURCE});
    std::vector<Fid<fid_ep>> endpoints(initiator() ? 0 : each);
    std::string names;
    for (Fid<fid_ep>& endpoint : endpoints) {
        n.open_endpoint(endpoint);
        OK(fi_enable(endpoint));
        names += name_of(&endpoint->fid);
    }
    Batch batch(n, std::vector<size_t>(initiator() ? 4 * each : each, 8), Batch::blank);
    for (size_t i = 0; i < endpoints.size(); ++i)
        n.recv(&batch.ops[i], batch.buffers[i], {.via = endpoints[i]});
    std::vector<fi_addr_t> addrs;
    for (const std::string& theirs : gather(names))
        for (size_t at = 0; initiator() && at < theirs.size(); at += n.names[0].size())
            addrs.push_back(n.insert(theirs.substr(at, n.names[0].size())));

    std::string reached, errors;
    for (size_t i = 0; i < addrs.size(); ++i) {
        batch.buffers[i].fill(i);
        reached += TRY(n.try_send(&batch.ops[i], batch.buffers[i], {.addr = addrs[i], .flags = FI_DELIVERY_COMPLETE}))
                       ? '0'
                       : '1';
    }
    for (size_t i = 0; i < addrs.size(); ++i) {
        if (reached[i] == '0')
            continue;
        const Completion got = outcome(&batch.ops[i]);
        reached[i] = got.err ? '0' : '1';
        errors += got.error_text;
    }
    reached = gather(reached)[0];
    set_descriptor_limit(8192);
    if (initiator() && contains(reached, "0")) {
        CHECK(limit < 8192);
        errors += log_so_far();
        CHECK(contains(errors, "ulimit -n") || contains(errors, "RLIMIT_NOFILE"));
    }
    meet();
    for (size_t i = 0; i < batch.size(); ++i) {
        const size_t number = initiator() ? i : (rank() - 1) * each + i;
        if (reached[number] == '0')
            continue;
        if (initiator()) {
            CHECK_EQ(n.recv_pattern(8, number, {.tag = number}).source, addrs[i]);
        } else {
            received(&batch.ops[i], batch.buffers[i], number);
            n.send_pattern(8, number, {.tag = number, .via = endpoints[i]});
        }
    }
    meet();
}

void check_cancelled_send(const Node& n) {
    const Buffer buffer(n, 8, 1);
    Op send;
    n.send(&send, buffer);
    OK(fi_cancel(&n.ep->fid, &send));
    failure(&send, FI_ECANCELED);
}

} // namespace

CASE(promise07_stopped_and_busy_peers, .types = rdm, .ranks = 4, .time_limits = 2) {
    set_variable("FI_PEER_TIMEOUT_MS", std::to_string(short_timeout_ms));
    check_patience(2.5);
}

CASE(promise07_for_minutes, .types = rdm, .ranks = 4, .time_limits = 10, .long_mode = true) {
    check_patience(job().seconds * 0.6);
}

CASE(promise08_nothing_listens, .types = rdm) {
    Node n({.caps = FI_TAGGED | FI_RMA});
    if (rank() == 1)
        return n.close();
    meet();
    const Buffer buffer(n, 8, 1);
    Op send, read;
    for (int attempt = 0; attempt < 2; ++attempt) {
        const double start = now();
        n.send(&send, buffer);
        n.read(&read, buffer, {});
        check_names(n, n.names[1], failure(&send));
        failure(&read);
        CHECK(now() - start < notice_seconds);
    }
    // An inject has no context, but must not be told to try again for ever.
    const ssize_t result = TRY(fi_tinject(n.ep, buffer.data, 8, n.peer, 0));
    if (result == 0)
        UNTIL(discard_completions() > 0);
}

CASE(promise08_packets_vanish_before_connecting, .types = rdm) {
    check_silence(Moment::before_connecting);
}

// Mercury drops any other error for a send that it has cancelled, and then waits for ever.
CASE(promise08_cancelled_send_to_a_closed_peer, .types = rdm) {
    Node n;
    if (rank() == 1)
        n.close();
    meet_idle();
    if (rank() == 0)
        check_cancelled_send(n);
}

CASE(promise08_cancelled_send_to_a_silent_peer, .types = rdm) {
    set_variable("FI_PEER_TIMEOUT_MS", std::to_string(short_timeout_ms));
    enter_two_hosts();
    require_network();
    const Node n;
    if (!initiator())
        drop_packets(true);
    meet_idle();
    if (initiator())
        check_cancelled_send(n);
    meet_idle();
}

CASE(promise08_packets_vanish_on_a_link, .types = rdm) {
    check_silence(Moment::before_sending);
}

CASE(promise08_packets_vanish_one_way, .types = rdm) {
    check_silence(Moment::before_sending_one_way);
}

CASE(promise08_packets_vanish_while_awaiting_a_reply, .types = rdm) {
    check_silence(Moment::while_awaiting_a_reply);
}

CASE(promise08_packets_vanish_before_a_connection, .types = connected) {
    set_variable("FI_PEER_TIMEOUT_MS", std::to_string(short_timeout_ms));
    enter_two_hosts();
    Node n({.stage = Stage::domain});
    if (!initiator())
        drop_packets(true);
    const std::string server = gather(initiator() ? "" : n.listen())[1];
    if (initiator()) {
        n.open_endpoint(n.ep);
        OK(fi_connect(n.ep, server.data(), nullptr, 0));
        CHECK_EQ(next_event(n.eq).error, FI_ETIMEDOUT);
    }
    meet();
}

// Rank 1's endpoint is replaced in every round: under its old name, under a new one, and together with rank 0's.
CASE(promise09_peers_come_and_go, .types = rdm, .time_limits = 3) {
    Node n;
    std::vector<Usage> warm;
    for (uint64_t round = 0; round < scaled(1000); ++round) {
        note("round %" PRIu64, round);
        if (round == scaled(100))
            warm.emplace_back();
        if (rank() == 1 || round % 3 == 2)
            reopen(n, round % 3 == 1 ? "" : n.name());
        const std::string theirs = gather(n.name())[1 - rank()];
        if (initiator() && round % 3 == 1) {
            OK(fi_av_remove(n.av, &n.peer, 1, 0));
            n.peer = n.insert(theirs);
        }
        greet(n, round);
        meet();
    }
    warm[0].await_return(48 * kib);
}

CASE(promise09_killed_peer_returns_under_its_name, .types = rdm, .ranks = 1) {
    std::string name = Node({.stage = Stage::enabled}).name();
    Node n({.stage = Stage::enabled});
    const std::string survivor = n.name();
    n.peer = n.insert(name);
    for (uint64_t round = 0; round < 20; ++round) {
        note("round %" PRIu64, round);
        const Child incarnation([&] {
            Node again({.stage = Stage::enabled,
                        .prepare = [&](Node& node) { OK(fi_setname(&node.ep->fid, name.data(), name.size())); }});
            again.peer = again.insert(survivor);
            greet(again, round);
            UNTIL(false);
        });
        greet(n, round);
    }
}

CASE(promise09_connections_come_and_go, .types = connected, .time_limits = 3) {
    std::vector<Usage> warm;
    for (int round = 0; round < 300; ++round) {
        if (round == 30)
            warm.emplace_back();
        Node().round_trip();
    }
    warm[0].await_return(16 * kib);
}

CASE(promise22_1024_local_peers, .types = rdm, .ranks = 5, .time_limits = 3) {
    check_many_peers(8192);
}

CASE(promise22_a_million_addresses_open_no_link, .types = rdm, .ranks = 1, .time_limits = 2) {
    enter_private_host();
    const Node n({.stage = Stage::enabled});
    constexpr size_t count = 1000000, batch = 1000;
    const bool is_text = n.info->addr_format == FI_ADDR_STR;
    std::string name = n.name();
    const Usage before;
    for (size_t i = 0; i < count;) {
        std::string names;
        for (const size_t end = i + batch; i < end; ++i) {
            // A socket address gets one of 1,000 ports, and the last bytes of its host changed.
            if (is_text) {
                name.replace(name.size() - 7, 6, text("%06zu", i));
            } else {
                const std::array<uint16_t, 2> parts{uint16_t(i % batch + 1), uint16_t(i / batch + 1)};
                std::memcpy(&name[offsetof(sockaddr_in, sin_port)], &parts.front(), 2);
                std::memcpy(&name[name.size() == sizeof(sockaddr_in) ? 6 : 22], &parts.back(), 2);
            }
            names += name;
        }
        CHECK_EQ(fi_av_insert(n.av, names.data(), batch, nullptr, 0, nullptr), batch);
    }
    n.progress();
    const Usage after;
    std::printf("%zu bytes per address\n", (after.memory() - before.memory()) / count);
    CHECK(after.memory() - before.memory() < 100 * count);
    CHECK_EQ(after.descriptors, before.descriptors);
}

CASE(promise22_the_limit_to_raise_is_named, .types = rdm, .ranks = 5, .time_limits = 3) {
    check_many_peers(200);
}

} // namespace weft::suite
