// fi_shm(7): the spellings of an FI_ADDR_STR name.
#include "fabtests/harness/memory.hpp"

#include <cstdlib>

#include <unistd.h>

namespace weft::suite {
namespace {

// Text that no other run on this host is using.
std::string job_name() {
    const Info all = advertised();
    if (!all || all->addr_format != FI_ADDR_STR)
        not_advertised("FI_ADDR_STR");
    return text("job%d", share(getpid(), 0));
}

void open_at(Node& n, Fid<fid_ep>& endpoint, const std::string& node, const char* service = nullptr) {
    const Info entry = query(hints_for({.caps = n.info->caps}), 0, node.c_str(), service, FI_SOURCE);
    CHECK(entry);
    n.open_endpoint(endpoint, entry);
    OK(fi_enable(endpoint));
}

// Rank 0 reaches rank 1 by `spelling`, and knows rank 1's answer by it.
void check_reaches(Node& n, const std::string& spelling) {
    note("the spelling %s", spelling.c_str());
    const std::string client = gather(n.name())[0];
    n.peer = n.insert(initiator() ? spelling : client);
    if (initiator()) {
        n.send_pattern(8, 1);
        CHECK_EQ(n.recv_pattern(8, 2, {.addr = n.peer}).source, n.peer);
    } else {
        n.recv_pattern(8, 1);
        n.send_pattern(8, 2);
    }
    meet();
    OK(fi_av_remove(n.av, &n.peer, 1, 0));
}

constexpr uint64_t caps = FI_MSG | FI_SOURCE | FI_DIRECTED_RECV;

} // namespace

CASE(string_name_of_node_and_service, .types = rdm) {
    const std::string node = job_name();
    Node n({.caps = caps, .stage = Stage::domain});
    open_at(n, n.ep, node, initiator() ? "41" : "42");
    for (const char* prefix : {"fi_ns://", "fi_other://", ""})
        check_reaches(n, prefix + node + ":42");
}

CASE(string_name_of_a_service, .types = rdm) {
    const std::string service = job_name();
    Node n({.caps = caps, .stage = Stage::domain});
    open_at(n, n.ep, "localhost", initiator() ? nullptr : service.c_str());
    for (const char* prefix : {"fi_ns://", "fi_ns://localhost:"})
        check_reaches(n, prefix + service);
}

CASE(string_name_gets_user_and_index, .types = rdm) {
    const std::string node = job_name();
    Node n({.caps = caps, .stage = Stage::domain});
    Fid<fid_ep> earlier;
    if (initiator()) {
        open_at(n, n.ep, "localhost");
    } else {
        open_at(n, earlier, "fi_shm://" + node);
        open_at(n, n.ep, node);
    }
    check_reaches(n, text("fi_shm://%s:%u:1", node.c_str(), getuid()));
}

CASE(string_name_stem_is_shared_by_processes, .types = rdm) {
    const std::string node = job_name();
    Node n({.stage = Stage::domain});
    open_at(n, n.ep, "fi_shm://" + node);
    n.join();
    CHECK(n.names[0] != n.names[1]);
    n.round_trip();
}

CASE(string_name_set_in_any_form, .types = rdm) {
    const std::string stem = job_name();
    for (std::string name : {stem, "fi_shm://" + stem, stem + std::string(200, 'x')}) {
        const auto set_name = [&](Node& node) {
            if (!initiator())
                OK(fi_setname(&node.ep->fid, name.data(), name.size() + 1));
        };
        Node n({.caps = caps, .stage = Stage::named, .prepare = set_name});
        CHECK(n.name().size() <= 48);
        check_reaches(n, name);
    }
}

} // namespace weft::suite
