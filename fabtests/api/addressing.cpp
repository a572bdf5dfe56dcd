// fi_av(3), the names of endpoints, and the sources of messages.
#include "fabtests/harness/memory.hpp"

#include <cstdlib>

#include <netdb.h>
#include <unistd.h>

namespace weft::suite {
namespace {

// Real names to insert, which no message is ever sent to.
struct Bystanders {
    Bystanders(Node& n, size_t count) : endpoints(count) {
        for (Fid<fid_ep>& endpoint : endpoints) {
            n.open_endpoint(endpoint);
            OK(fi_enable(endpoint));
            names.push_back(name_of(&endpoint->fid));
        }
    }
    std::vector<Fid<fid_ep>> endpoints;
    std::vector<std::string> names;
};

std::string lookup(fid_av* av, fi_addr_t addr, Where where = {}) {
    char name[256];
    size_t size = sizeof name;
    check_code(fi_av_lookup(av, addr, name, &size), 0, "fi_av_lookup", where);
    return {name, size};
}

bool is_socket_address(const Node& n) {
    const uint32_t format = n.info->addr_format;
    return format == FI_SOCKADDR || format == FI_SOCKADDR_IN || format == FI_SOCKADDR_IN6;
}

// A provider may have names of its own by default, and socket addresses on request.
void prefer_socket_addresses(fi_info& hints) {
    hints.addr_format = FI_SOCKADDR;
    if (!query(&hints))
        hints.addr_format = FI_FORMAT_UNSPEC;
}

struct Place {
    char node[64] = "127.0.0.1";
    char service[16] = "";
};

// Where an endpoint is, or for a provider without socket addresses a place that nobody else will choose.
Place place_of(const Node& n) {
    Place place;
    std::snprintf(place.service, sizeof place.service, "%d", 10000 + getpid() % 50000);
    const std::string name = n.name();
    if (is_socket_address(n))
        OK(getnameinfo(reinterpret_cast<const sockaddr*>(name.data()), name.size(), place.node, sizeof place.node,
                       place.service, sizeof place.service, NI_NUMERICHOST | NI_NUMERICSERV));
    return place;
}

// Rank 0 sends, and rank 1 returns the completion of its receive.
Completion deliver(const Node& n, size_t size = 8) {
    const Buffer buffer(n, size);
    Op op;
    if (!initiator())
        n.recv(&op, buffer);
    meet();
    if (initiator()) {
        n.send_pattern(size, 1);
        return {};
    }
    Completion got = outcome(&op);
    CHECK_EQ(got.len, size);
    buffer.verify(1);
    return got;
}

void check_source(const Node& n, fi_addr_t expected, Where where = {}) {
    for (const size_t size : {size_t{8}, std::min(n.max_size(), 300 * kib)}) {
        const Completion got = deliver(n, size);
        check_code(-got.err, 0, "the receive", where);
        if (!initiator())
            check_equal(static_cast<int64_t>(got.source), static_cast<int64_t>(expected), "the source", where);
    }
}

} // namespace

CASE(av_map, .types = connectionless) {
    const Node n({.av = {.type = FI_AV_MAP, .count = 1}});
    CHECK(lookup(n.av, n.peer) == n.names[1 - rank()]);
    n.round_trip();
}

CASE(av_unspecified_type, .types = connectionless, .ranks = 1) {
    const Node n({.stage = Stage::domain});
    fi_av_attr attr{.type = FI_AV_UNSPEC};
    Fid<fid_av> av;
    OK(fi_av_open(n.domain, &attr, av.out(), nullptr));
    CHECK(attr.type == FI_AV_TABLE || attr.type == FI_AV_MAP);
}

CASE(av_table_indices, .types = connectionless, .ranks = 1) {
    Node n({.stage = Stage::domain, .av = {.type = FI_AV_TABLE, .count = 2}});
    const Bystanders others(n, 7);
    const auto& names = others.names;
    fi_addr_t addrs[3];
    int status[2] = {-1, -1};
    RETURNS(fi_av_insert(n.av, names[0].data(), 0, addrs, 0, nullptr), 0);
    RETURNS(fi_av_insert(n.av, (names[0] + names[1] + names[2]).data(), 3, addrs, FI_MORE, nullptr), 3);
    CHECK(addrs[0] == 0 && addrs[1] == 1 && addrs[2] == 2);
    RETURNS(fi_av_insert(n.av, names[3].data(), 1, nullptr, 0, nullptr), 1);
    RETURNS(fi_av_insert(n.av, (names[4] + names[5]).data(), 2, addrs, FI_SYNC_ERR, status), 2);
    CHECK(addrs[0] == 4 && addrs[1] == 5 && status[0] == 0 && status[1] == 0);
    for (fi_addr_t addr = 0; addr < 6; ++addr)
        CHECK(lookup(n.av, addr) == names[addr]);

    // The lowest free index is used first.
    fi_addr_t removed[] = {1, 4};
    OK(fi_av_remove(n.av, removed, 2, 0));
    CHECK_EQ(n.insert(names[6]), 1);
    CHECK_EQ(n.insert(names[1]), 4);
    CHECK_EQ(n.insert(names[4]), 6);
    CHECK(lookup(n.av, 1) == names[6] && lookup(n.av, 4) == names[1] && lookup(n.av, 5) == names[5]);
}

CASE(av_one_bad_address_among_good, .types = connectionless, .ranks = 1) {
    Node n({.stage = Stage::domain, .hints = [](fi_info& hints) { prefer_socket_addresses(hints); }});
    if (!is_socket_address(n))
        not_advertised("socket addresses");
    const Bystanders others(n, 2);
    std::string array = others.names[0] + others.names[0] + others.names[1];
    std::memset(&array[others.names[0].size()], 0xff, sizeof(sa_family_t));
    fi_addr_t addrs[3];
    int status[3];
    RETURNS(fi_av_insert(n.av, array.data(), 3, addrs, FI_SYNC_ERR, status), 2);
    CHECK(status[0] == 0 && status[1] != 0 && status[2] == 0 && addrs[1] == FI_ADDR_NOTAVAIL);
    CHECK(lookup(n.av, addrs[2]) == others.names[1]);
}

CASE(av_lookup, .types = connectionless, .ranks = 1) {
    const Node n;
    const Buffer buffer(n, 256, Memory::host);
    size_t size = 3;
    OK(fi_av_lookup(n.av, 0, buffer.data, &size));
    CHECK_EQ(size, n.names[0].size());
    buffer.after(3).verify_blank();
    size = buffer.size;
    for (fi_addr_t unset : {1, 1 << 30}) {
        RETURNS(fi_av_lookup(n.av, unset, buffer.data, &size), -FI_EINVAL);
        RETURNS(fi_av_remove(n.av, &unset, 1, 0), -FI_EINVAL);
    }
    fi_addr_t addr = 0;
    OK(fi_av_remove(n.av, &addr, 1, 0));
    RETURNS(fi_av_lookup(n.av, 0, buffer.data, &size), -FI_EINVAL);
}

CASE(av_straddr, .types = connectionless) {
    Node n({.stage = Stage::named});
    char line[256];
    size_t size = sizeof line;
    CHECK(fi_av_straddr(n.av, n.names[1].data(), line, &size) == line);
    CHECK_EQ(size, std::strlen(line) + 1);
    const Buffer little(n, 5, Memory::host);
    size_t needed = little.size;
    fi_av_straddr(n.av, n.names[1].data(), reinterpret_cast<char*>(little.data), &needed);
    CHECK(needed == size && std::memcmp(little.data, line, 4) == 0);

    // The text is itself an address.
    RETURNS(fi_av_insertsvc(n.av, line, nullptr, &n.peer, 0, nullptr), 1);
    if (!initiator())
        n.insert(n.names[0]);
    CHECK_EQ(deliver(n).err, 0);
}

// The client learns nothing but a node and a service, as a user would type them.
CASE(av_by_node_and_service, .types = connectionless) {
    const auto prefer = [](fi_info& hints) { prefer_socket_addresses(hints); };
    const Place place = share(place_of(Node({.stage = Stage::enabled, .hints = prefer})), 1);
    const Info found = query(hints_for({}), 0, place.node, place.service, initiator() ? 0 : FI_SOURCE);
    CHECK(found && (initiator() ? found->dest_addr : found->src_addr));
    const auto at_place = [&](fi_info& hints) {
        hints.addr_format = found->addr_format;
        if (initiator())
            return;
        hints.src_addrlen = found->src_addrlen;
        hints.src_addr = std::memcpy(std::malloc(found->src_addrlen), found->src_addr, found->src_addrlen);
    };
    Node n({.stage = Stage::named, .hints = at_place});
    for (const bool by_service : {true, false}) {
        if (!initiator())
            n.peer = n.insert(n.names[0]);
        else if (by_service)
            RETURNS(fi_av_insertsvc(n.av, place.node, place.service, &n.peer, 0, nullptr), 1);
        else
            n.peer = n.insert({static_cast<const char*>(found->dest_addr), found->dest_addrlen});
        n.round_trip();
        OK(fi_av_remove(n.av, &n.peer, 1, 0));
        settle();
    }
}

CASE(av_symmetric_insert, .types = connectionless, .ranks = 1) {
    const Node n({.stage = Stage::domain}), single({.stage = Stage::domain});
    fi_addr_t addrs[6];
    const int count = fi_av_insertsym(n.av, "127.0.0.255", 2, "4999", 3, addrs, 0, nullptr);
    optional(std::min(count, 0), "fi_av_insertsym");
    CHECK_EQ(count, 6);
    for (int i = 0; i < 6; ++i) {
        fi_addr_t addr = 0;
        const std::string service = std::to_string(4999 + i % 3);
        RETURNS(fi_av_insertsvc(single.av, i < 3 ? "127.0.0.255" : "127.0.1.0", service.c_str(), &addr, 0, nullptr), 1);
        CHECK_EQ(addrs[i], i);
        CHECK(lookup(n.av, addrs[i]) == lookup(single.av, addr));
    }
}

CASE(av_remove_and_insert_again, .types = connectionless) {
    Node n;
    for (int round = 0; round < 5; ++round) {
        n.round_trip();
        if (rank() == round % 2) {
            OK(fi_av_remove(n.av, &n.peer, 1, 0));
            n.peer = n.insert(n.names[1 - rank()]);
        }
        settle();
    }
}

CASE(av_reused_index_reaches_new_peer, .types = connectionless, .ranks = 3) {
    Node n({.stage = Stage::named});
    const Buffer buffer(n, 8);
    Op op;
    if (!initiator()) {
        n.insert(n.names[0]);
        n.recv(&op, buffer);
    }
    for (const int target : {1, 2}) {
        meet();
        if (initiator()) {
            n.peer = n.insert(n.names[target]);
            CHECK_EQ(n.peer, 0);
            n.send_pattern(8, target);
        }
        if (rank() == target)
            received(&op, buffer, target);
        meet();
        if (initiator())
            OK(fi_av_remove(n.av, &n.peer, 1, 0));
    }
}

CASE(av_shared_by_endpoints, .types = connectionless, .ranks = 1) {
    Node n({.caps = FI_MSG | FI_SOURCE});
    const Bystanders others(n, 3);
    for (const std::string& name : others.names)
        n.addrs.push_back(n.insert(name));
    for (size_t i = 0; i < 3; ++i) {
        const Buffer buffer(n, 8);
        Op op;
        n.recv(&op, buffer, {.via = others.endpoints[(i + 1) % 3]});
        n.send_pattern(8, i, {.addr = n.addrs[1 + (i + 1) % 3], .via = others.endpoints[i]});
        CHECK_EQ(received(&op, buffer, i).source, n.addrs[1 + i]);
    }
}

CASE(source_reported, .types = connectionless, .ranks = 3) {
    const Node n({.caps = FI_MSG | FI_SOURCE});
    for (const int sender : {2, 0, 2}) {
        const Buffer buffer(n, 8);
        Op op;
        if (rank() == 1)
            n.recv(&op, buffer);
        meet();
        if (rank() == sender)
            n.send_pattern(8, sender, {.addr = n.addrs[1]});
        if (rank() == 1)
            CHECK_EQ(received(&op, buffer, sender).source, n.addrs[sender]);
    }
}

// The receiver's address vector is empty at first, and nothing may be put into it on the receiver's behalf.
CASE(source_unknown_then_inserted, .types = connectionless) {
    Node n({.caps = FI_MSG | FI_SOURCE, .stage = Stage::named});
    n.peer = n.insert(n.names[1]);
    check_source(n, FI_ADDR_NOTAVAIL);
    if (!initiator())
        CHECK_EQ(n.peer = n.insert(n.names[0]), 1);
    check_source(n, 1);
    if (!initiator())
        OK(fi_av_remove(n.av, &n.peer, 1, 0));
    settle();
    check_source(n, FI_ADDR_NOTAVAIL);
}

CASE(source_inserted_after_arrival, .types = rdm) {
    Node n({.caps = FI_TAGGED | FI_SOURCE | FI_DIRECTED_RECV, .stage = Stage::named});
    const Buffer out(n, 8, 1);
    Op op;
    if (initiator()) {
        n.peer = n.insert(n.names[1]);
        n.send(&op, out);
    }
    settle();
    if (initiator()) {
        success(&op);
        return;
    }
    n.peer = n.insert(n.names[0]);
    CHECK_EQ(n.recv_pattern(8, 1, {.addr = n.peer}).source, n.peer);
}

CASE(source_error_gives_the_address, .types = connectionless) {
    Node n({.caps = FI_MSG | FI_SOURCE | FI_SOURCE_ERR, .stage = Stage::named});
    if (initiator())
        n.peer = n.insert(n.names[1]);
    for (const size_t size : {size_t{8}, std::min(n.max_size(), 300 * kib)}) {
        const Completion got = deliver(n, size);
        if (!initiator()) {
            CHECK_EQ(got.err, FI_EADDRNOTAVAIL);
            CHECK(got.flags & FI_RECV);
            if (size > 8)
                n.peer = n.insert(got.error_data);
        }
    }
    check_source(n, n.peer);
    n.round_trip();
}

CASE(source_as_user_id, .types = connectionless) {
    Node n({.caps = FI_MSG | FI_SOURCE | FI_AV_USER_ID,
            .stage = Stage::named,
            .av = {.type = FI_AV_TABLE, .flags = FI_AV_USER_ID}});
    n.peer = n.insert(n.names[1 - rank()]);
    check_source(n, FI_ADDR_NOTAVAIL);
    for (const fi_addr_t id : {0x1234567890L, 7L}) {
        OK(fi_av_set_user_id(n.av, n.peer, id, 0));
        check_source(n, id);
    }
}

CASE(source_as_user_id_given_on_insert, .types = connectionless) {
    Node n({.caps = FI_MSG | FI_SOURCE | FI_AV_USER_ID, .stage = Stage::named});
    n.peer = 0xfeedface;
    RETURNS(fi_av_insert(n.av, n.names[1 - rank()].data(), 1, &n.peer, FI_AV_USER_ID, nullptr), 1);
    CHECK_EQ(n.peer, 0);
    check_source(n, 0xfeedface);
}

CASE(name_buffer_too_small, .types = connectionless, .ranks = 1) {
    const Node n;
    const Buffer buffer(n, 256, Memory::host);
    size_t size = 2;
    RETURNS(fi_getname(&n.ep->fid, buffer.data, &size), -FI_ETOOSMALL);
    CHECK_EQ(size, n.names[0].size());
    buffer.after(2).verify_blank();
    OK(fi_getname(&n.ep->fid, buffer.data, &size));
    buffer.after(size).verify_blank();
}

CASE(name_set_before_enabling, .types = connectionless) {
    std::string name = Node({.stage = Stage::enabled}).name();
    const auto prepare = [&](Node& n) { optional(fi_setname(&n.ep->fid, name.data(), name.size()), "fi_setname"); };
    const Node n({.prepare = prepare});
    CHECK(n.name() == name);
    n.round_trip();
}

} // namespace weft::suite
