// fi_cm(3): connecting, rejecting and shutting down FI_EP_MSG endpoints, and multicast.
#include "fabtests/harness/memory.hpp"

#include <arpa/inet.h>
#include <unistd.h>

namespace weft::suite {
namespace {

size_t data_limit(fid* endpoint) {
    size_t limit = 0, size = sizeof limit;
    optional(fi_getopt(endpoint, FI_OPT_ENDPOINT, FI_OPT_CM_DATA_SIZE, &limit, &size), "FI_OPT_CM_DATA_SIZE");
    return limit;
}

std::string pattern(size_t size, uint64_t seed) {
    std::string bytes(size, '\0');
    Span{reinterpret_cast<uint8_t*>(bytes.data()), size}.fill(seed);
    return bytes;
}

Event expect(const Node& n, uint32_t type, const fid* object, Where where = {}) {
    Event event = next_event(n.eq, where);
    check_code(-event.error, 0, "the event", where);
    check_equal(event.type, type, "the event's type", where);
    check(event.fid == object, "the event names its endpoint", where);
    return event;
}

// Rank 1 listens, and rank 0 has an endpoint to connect with.
struct Parties : Node {
    Parties() : Node({.stage = Stage::domain}), server(gather(initiator() ? "" : listen())[1]) {
        if (initiator())
            open_endpoint(ep);
    }
    [[nodiscard]] size_t limit() const { return data_limit(initiator() ? &ep->fid : &pep->fid); }

    // Returns the data that came with the request.
    std::string accept_into(Fid<fid_ep>& endpoint, const std::string& reply = {}) {
        const Event request = expect(*this, FI_CONNREQ, &pep->fid);
        open_endpoint(endpoint, Info(static_cast<fi_info*>(request.context)));
        OK(fi_accept(endpoint, reply.data(), reply.size()));
        expect(*this, FI_CONNECTED, &endpoint->fid);
        return request.data;
    }

    std::string server;
};

// The protocol may pad the data, and must cut what does not fit.
void check_connection_data(size_t excess) {
    Parties n;
    const size_t limit = n.limit();
    const std::string mine = pattern(limit + excess, rank());
    if (initiator())
        OK(fi_connect(n.ep, n.server.data(), mine.data(), mine.size()));
    const std::string theirs = initiator() ? expect(n, FI_CONNECTED, &n.ep->fid).data : n.accept_into(n.ep, mine);
    CHECK(theirs.starts_with(pattern(limit, 1 - rank())));
    n.round_trip();
}

std::string peer_name(fid_ep* endpoint) {
    char name[256];
    size_t size = sizeof name;
    OK(fi_getpeer(endpoint, name, &size));
    return {name, size};
}

} // namespace

CASE(cm_connection_data, .types = connected) {
    check_connection_data(0);
}

CASE(cm_excess_data_is_cut, .types = connected) {
    check_connection_data(100);
}

CASE(cm_reject, .types = connected) {
    Parties n;
    const std::string reason = pattern(n.limit(), 1);
    if (initiator()) {
        OK(fi_connect(n.ep, n.server.data(), nullptr, 0));
        const Event event = next_event(n.eq);
        CHECK_EQ(event.error, FI_ECONNREFUSED);
        CHECK(event.fid == &n.ep->fid && event.data.starts_with(reason));
        // The listener goes on.
        n.ep.close();
        n.open_endpoint(n.ep);
        OK(fi_connect(n.ep, n.server.data(), nullptr, 0));
        expect(n, FI_CONNECTED, &n.ep->fid);
    } else {
        const Info request(static_cast<fi_info*>(expect(n, FI_CONNREQ, &n.pep->fid).context));
        OK(fi_reject(n.pep, request->handle, reason.data(), reason.size()));
        n.accept_into(n.ep);
    }
    n.round_trip();
}

CASE(cm_nobody_listens, .types = connected) {
    Parties n;
    n.pep.close();
    meet();
    if (!initiator())
        return;
    if (const int result = fi_connect(n.ep, n.server.data(), nullptr, 0))
        return RETURNS(result, -FI_ECONNREFUSED);
    const Event event = next_event(n.eq);
    CHECK(event.error && event.fid == &n.ep->fid);
}

CASE(cm_names, .types = connected) {
    const Node n;
    CHECK(peer_name(n.ep) == gather(n.name())[1 - rank()]);
    char byte = 0;
    size_t size = 1;
    RETURNS(fi_getpeer(n.ep, &byte, &size), -FI_ETOOSMALL);
    CHECK_EQ(size, n.name().size());
}

CASE(cm_listener_with_set_name, .types = connected) {
    Parties n;
    if (!initiator()) {
        n.pep.close();
        OK(fi_passive_ep(n.fabric, n.info, n.pep.out(), nullptr));
        optional(fi_setname(&n.pep->fid, n.server.data(), n.server.size()), "fi_setname");
        OK(fi_pep_bind(n.pep, &n.eq->fid, 0));
        int backlog = 8;
        OK(fi_control(&n.pep->fid, FI_BACKLOG, &backlog));
        OK(fi_listen(n.pep));
    }
    meet();
    if (initiator()) {
        OK(fi_connect(n.ep, n.server.data(), nullptr, 0));
        expect(n, FI_CONNECTED, &n.ep->fid);
    } else {
        n.accept_into(n.ep);
        n.pep.close(); // the connection outlives it
    }
    n.round_trip();
}

CASE(cm_receive_posted_before_connecting, .types = connected) {
    std::vector<Buffer> buffer;
    Op op;
    const auto prepare = [&](Node& n) {
        OK(fi_enable(n.ep));
        n.recv(&op, buffer.emplace_back(n, 100));
    };
    const Node n({.prepare = prepare});
    n.send_pattern(100, rank());
    received(&op, buffer[0], 1 - rank());
    buffer.clear();
}

CASE(cm_many_connections_on_one_queue, .types = connected) {
    Parties n;
    std::vector<Fid<fid_ep>> endpoints(8);
    for (size_t i = 0; i < endpoints.size(); ++i) {
        if (initiator()) {
            n.open_endpoint(endpoints[i]);
            OK(fi_connect(endpoints[i], n.server.data(), nullptr, 0));
            expect(n, FI_CONNECTED, &endpoints[i]->fid);
        } else {
            n.accept_into(endpoints[i]);
        }
        meet();
    }
    Batch batch(n, std::vector<size_t>(endpoints.size(), 50000), initiator() ? Batch::patterns : Batch::blank);
    for (size_t i = 0, j = batch.size() - 1; i < batch.size(); ++i, --j)
        initiator() ? n.send(&batch.ops[i], batch.buffers[i], {.via = endpoints[i]})
                    : n.recv(&batch.ops[j], batch.buffers[j], {.via = endpoints[j]});
    initiator() ? batch.all_succeed() : batch.all_received();
    meet();
}

CASE(cm_shutdown, .types = connected) {
    for (const int closer : {0, 1}) {
        Node n;
        const Buffer buffer(n, 100);
        Op op;
        n.recv(&op, buffer);
        meet();
        if (rank() == closer) {
            n.send_pattern(100, 1, {.flags = FI_TRANSMIT_COMPLETE});
            OK(fi_shutdown(n.ep, 0));
            progress();
            // The receive is either dropped, or cancelled before the call returns.
            if (completed(&op))
                failure(&op, FI_ECANCELED);
        } else {
            received(&op, buffer, 1);
            expect(n, FI_SHUTDOWN, &n.ep->fid);
        }
        settle();
        CHECK_EQ(discard_completions(), 0);
    }
}

// A program that reposts each receive, and watches only its completion queue, learns of the end in this way.
CASE(cm_receive_after_the_end_is_cancelled, .types = connected) {
    Node n;
    if (initiator()) {
        n.send_pattern(100, 1, {.flags = FI_TRANSMIT_COMPLETE});
        OK(fi_shutdown(n.ep, 0));
        return;
    }
    const Buffer buffer(n, 100);
    Op op;
    n.recv(&op, buffer);
    received(&op, buffer, 1);
    expect(n, FI_SHUTDOWN, &n.ep->fid);
    n.recv(&op, buffer);
    failure(&op, FI_ECANCELED);
    POST(fi_recv(n.ep, buffer.data, buffer.size, buffer.desc, FI_ADDR_UNSPEC, &op));
    failure(&op, FI_ECANCELED);
}

CASE(cm_close_shows_as_shutdown, .types = connected) {
    Node n({.wait = FI_WAIT_UNSPEC});
    n.round_trip();
    if (initiator()) {
        sleep_for(0.005);
    } else {
        fi_eq_cm_entry entry{};
        uint32_t event = 0;
        RETURNS(fi_eq_sread(n.eq, &event, &entry, sizeof entry, -1, 0), sizeof entry);
        CHECK(event == FI_SHUTDOWN && entry.fid == &n.ep->fid);
    }
    n.close();
}

// Rank 0 only sends. Ranks 1 and 2 are members until rank 2 leaves.
CASE(multicast, .types = dgram, .ranks = 3) {
    const Node n({.caps = FI_MSG | FI_MULTICAST});
    if (n.info->addr_format != FI_SOCKADDR_IN)
        not_advertised("IPv4 addresses");
    sockaddr_in group{};
    n.names[0].copy(reinterpret_cast<char*>(&group), sizeof group);
    group.sin_addr.s_addr = htonl(0xefff0000 | share(getpid(), 0) % 0xff00); // local scope
    group.sin_port =
        share(reinterpret_cast<const sockaddr_in*>(Node({.stage = Stage::enabled}).name().data())->sin_port, 1);
    Fid<fid_mc> mc;
    OK(fi_join(n.ep, &group, initiator() ? FI_SEND : FI_RECV, mc.out(), &group));
    CHECK(expect(n, FI_JOIN_COMPLETE, &mc->fid).context == &group);

    for (const size_t size : some_sizes(n.max_size(), 1)) {
        const Buffer buffer(n, size);
        Op op;
        if (!initiator())
            n.recv(&op, buffer);
        meet();
        if (initiator())
            n.send_pattern(size, size, {.addr = fi_mc_addr(mc), .flags = FI_MULTICAST});
        else if (mc)
            received(&op, buffer, size);
        settle();
        if (!mc)
            n.cancel(&op);
        if (rank() == 2 && size > 100)
            mc.close();
    }
}

} // namespace weft::suite
