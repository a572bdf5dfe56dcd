// What many peers, callers or counters cost, and that it comes back.
#include "fabtests/faults/support.hpp"

#include <atomic>

#include <poll.h>
#include <sys/epoll.h>

namespace weft::suite {
namespace {

size_t address_space() {
    return std::stoul(status_field(read_file("/proc/self/status"), "VmSize")) * kib;
}

// Rank 1 opens many endpoints on its queue, and rank 0 learns their names.
struct Crowd {
    Crowd(Node& n, size_t count) : endpoints(initiator() ? 0 : count) {
        std::string all;
        for (Fid<fid_ep>& endpoint : endpoints) {
            n.open_endpoint(endpoint);
            OK(fi_enable(endpoint));
            all += name_of(&endpoint->fid);
        }
        all = gather(all)[1];
        for (size_t at = 0; at != all.size(); at += n.names[0].size())
            names.push_back(all.substr(at, n.names[0].size()));
    }
    ~Crowd() { meet(); }

    // A message each way between rank 0 and one of them.
    void greet(const Node& n, size_t index, fi_addr_t address) const {
        if (initiator()) {
            n.send_pattern(kib, index, {.addr = address});
            n.recv_pattern(kib, index);
        } else {
            n.recv_pattern(kib, index, {.via = endpoints[index]});
            n.send_pattern(kib, index, {.via = endpoints[index]});
        }
    }

    std::vector<Fid<fid_ep>> endpoints;
    std::vector<std::string> names;
};

std::atomic<size_t> polling_calls;

// Counts system calls, and times nothing: an endpoint that is polled looks at its descriptors at least once per tick.
void check_cheap_polls(const Node& n) {
    constexpr size_t reads = 20;
    n.round_trip();
    // Endpoints that have just become idle have a few timers left.
    for (bool cheap = false; !cheap; cheap = share(cheap, 0) && share(cheap, 1)) {
        const size_t before = polling_calls;
        for (size_t i = 0; i != reads; ++i, sleep_for(0.005))
            progress();
        cheap = polling_calls - before < 20 * reads;
    }
    CHECK(polling_calls != 0);
    n.round_trip();
}

// Rank 0 computes for several timeouts, while more callers wait than its backlog holds.
void prepare_small_backlog() {
    set_variable("FI_PEER_TIMEOUT_MS", "400");
    enter_two_hosts();
    require_network();
    shell("echo 2 >/proc/sys/net/core/somaxconn");
}

void outlast_timeouts() {
    if (initiator())
        return meet_idle();
    for (const double end = now() + 1.5; now() < end; sleep_for(0.002))
        progress();
    meet_idle();
}

} // namespace

CASE(promise22_address_space_follows_use, .types = rdm) {
    constexpr size_t count = 64;
    Node n({.caps = FI_TAGGED});
    const Crowd crowd(n, count);
    n.round_trip();
    const size_t before = address_space();
    for (size_t i = 0; i != count; ++i)
        crowd.greet(n, i, n.insert(crowd.names[i]));
    // One of the library's threads may have started, with its stack and its arena.
    CHECK(!initiator() || address_space() < before + 160 * mib + count * mib);
}

CASE(promise09_removed_peers_are_freed, .types = rdm, .time_limits = 2) {
    constexpr size_t count = 40;
    Node n({.caps = FI_TAGGED});
    const Crowd crowd(n, count);
    n.round_trip(kib);
    const Usage before;
    for (int lap = 0; lap != 2; ++lap) {
        for (size_t i = 0; i != count; ++i) {
            fi_addr_t address = initiator() ? n.insert(crowd.names[i]) : FI_ADDR_UNSPEC;
            crowd.greet(n, i, address);
            if (initiator())
                OK(fi_av_remove(n.av, &address, 1, 0));
        }
        if (initiator())
            before.await_return(256 * kib);
        meet();
    }
    CHECK(log_so_far().empty());
}

CASE(promise09_removed_peers_that_only_wrote_are_freed, .types = rdm) {
    constexpr size_t count = 10;
    Node n({.caps = FI_MSG | FI_RMA});
    const Crowd crowd(n, count);
    const Window window(n, 8);
    n.round_trip();
    const Usage before;
    std::vector<fi_addr_t> addresses;
    for (size_t i = 0; initiator() && i != count; ++i)
        addresses.push_back(n.insert(crowd.names[i]));
    for (const double end = now() + 0.05; now() < end;)
        progress();
    meet();
    for (const Fid<fid_ep>& endpoint : crowd.endpoints) {
        Op op;
        n.write(&op, window, window.peer, {.via = endpoint});
        success(&op);
    }
    meet();
    if (initiator()) {
        OK(fi_av_remove(n.av, addresses.data(), count, 0));
        before.await_return(256 * kib);
    }
}

CASE(promise07_more_callers_than_the_backlog_holds, .types = rdm) {
    constexpr size_t count = 12;
    prepare_small_backlog();
    Node n({.caps = FI_TAGGED});
    const Crowd crowd(n, count);
    const Buffer buffer(n, 8, 1);
    std::vector<Op> ops(crowd.endpoints.size());
    meet_idle();
    for (size_t i = 0; i != ops.size(); ++i)
        n.send(&ops[i], buffer, {.via = crowd.endpoints[i]});
    outlast_timeouts();
    for (size_t i = 0; i != count; ++i)
        initiator() ? n.recv_pattern(8, 1) : success(&ops[i]);
}

CASE(promise07_more_connections_than_the_backlog_holds, .types = connected) {
    constexpr size_t count = 12;
    prepare_small_backlog();
    Node n({.stage = Stage::domain});
    const std::string server = gather(initiator() ? n.listen() : "")[0];
    std::vector<Fid<fid_ep>> endpoints(count);
    meet_idle();
    for (size_t i = 0; !initiator() && i != count; ++i) {
        n.open_endpoint(endpoints[i]);
        OK(fi_connect(endpoints[i], server.data(), nullptr, 0));
    }
    outlast_timeouts();
    for (size_t requests = 0, connected = 0; connected != count;) {
        const Event event = next_event(n.eq);
        CHECK_EQ(event.error, 0);
        connected += event.type == FI_CONNECTED;
        if (event.type != FI_CONNREQ)
            continue;
        n.open_endpoint(endpoints[requests], Info(static_cast<fi_info*>(event.context)));
        OK(fi_accept(endpoints[requests++], nullptr, 0));
    }
    meet();
}

CASE(promise30_idle_endpoints_are_not_polled, .types = connectionless) {
    set_descriptor_limit(8192);
    Node n;
    const Crowd crowd(n, 256);
    const size_t step = crowd.names.size() / 4;
    for (size_t i = 0; i != crowd.names.size(); i += step)
        crowd.greet(n, i, n.insert(crowd.names[i]));
    check_cheap_polls(n);
    // They have all been idle since, and must still hear of a message, from an old peer or a new one.
    for (size_t i = 0; i != crowd.names.size(); i += step / 2)
        crowd.greet(n, i, n.insert(crowd.names[i]));
}

CASE(promise30_idle_connections_are_not_polled, .types = connected, .time_limits = 3) {
    constexpr size_t count = 1000;
    set_descriptor_limit(8192);
    Node n;
    const Usage before;
    std::vector<Fid<fid_ep>> endpoints(count);
    for (Fid<fid_ep>& endpoint : endpoints) {
        if (initiator()) {
            n.open_endpoint(endpoint);
            OK(fi_connect(endpoint, n.names[1].data(), nullptr, 0));
        } else {
            n.open_endpoint(endpoint, Info(static_cast<fi_info*>(next_event(n.eq).context)));
            OK(fi_accept(endpoint, nullptr, 0));
        }
        CHECK_EQ(next_event(n.eq).type, FI_CONNECTED);
    }
    // With io_uring an endpoint has a ring too, and an epoll set over both.
    const size_t each = std::getenv("FI_TCP_IO_URING") ? 3 : 1;
    CHECK(job().provider != "tcp" || Usage().descriptors < before.descriptors + each * count + 8);
    check_cheap_polls(n);
    for (size_t i = 0; i < count; i += 97) {
        const Extra extra{.via = endpoints[i]};
        initiator() ? n.send_pattern(8, i, extra) : void(n.recv_pattern(8, i, extra));
    }
    meet();
}

CASE(promise22_a_waitable_counter_on_each_of_1000_regions, .types = rdm) {
    constexpr size_t count = 1000;
    set_descriptor_limit(4096);
    Node n({.caps = FI_RMA | FI_RMA_EVENT});
    const Buffer buffer(n, 8);
    std::vector<Region> regions;
    fid_cntr* last = nullptr;
    while (regions.size() != count) {
        last = n.counter(0, {.wait_obj = FI_WAIT_UNSPEC});
        OK(fi_mr_bind(regions.emplace_back(n, buffer).mr, &last->fid, FI_REMOTE_WRITE));
    }
    const Remote remote = share(regions.back().remote, 1);
    Op op;
    if (initiator()) {
        n.write(&op, buffer, remote);
        success(&op);
    } else {
        OK(fi_cntr_wait(last, 1, -1));
    }
    meet();
}

} // namespace weft::suite

extern "C" [[gnu::visibility("default")]] int epoll_wait(int epfd, epoll_event* events, int maxevents, int timeout) {
    ++weft::suite::polling_calls;
    return epoll_pwait(epfd, events, maxevents, timeout, nullptr);
}

extern "C" [[gnu::visibility("default")]] int poll(pollfd* fds, nfds_t count, int timeout) {
    ++weft::suite::polling_calls;
    const timespec limit{timeout / 1000, timeout % 1000 * 1'000'000L};
    return ppoll(fds, count, timeout < 0 ? nullptr : &limit, nullptr);
}
