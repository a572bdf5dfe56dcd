// Libraries for RPC, I/O and collectives: Mercury, ADIOS2, LCI, aws-ofi-nccl, NIXL and oneCCL, on host memory.
#include "fabtests/api/middleware.hpp"

#include <atomic>

namespace weft::suite {
namespace {

// Its table fixes each name's protocol and address format. auto is not in it, so that gets tcp's other hints.
void mercury_hints(fi_info& hints) {
    start_hints(hints, FI_ASYNC_IOV | FI_CONTEXT, basic_mr_modes | FI_MR_LOCAL | FI_MR_ENDPOINT);
    const std::string name = rxm_spelling("verbs");
    name_provider(hints, name);
    hints.addr_format = name == "shm" ? FI_ADDR_STR : FI_SOCKADDR_IN;
    hints.ep_attr->protocol = name == "shm"                ? FI_PROTO_SHM
                              : name == "tcp"              ? FI_PROTO_XNET
                              : name == "sockets"          ? FI_PROTO_SOCK_TCP
                              : name.ends_with(";ofi_rxm") ? FI_PROTO_RXM
                                                           : FI_PROTO_UNSPEC;
    hints.tx_attr->op_flags = FI_INJECT_COMPLETE;
    hints.tx_attr->size = hints.rx_attr->size = 512;
    hints.domain_attr->progress = hints.domain_attr->control_progress = FI_PROGRESS_MANUAL;
    hints.domain_attr->resource_mgmt = FI_RM_ENABLED;
}

// An address as Mercury's users pass it on: the text after "://", behind a prefix of Mercury's own.
fi_addr_t insert_as_text(const Node& n, const std::string& name) {
    char line[256];
    size_t size = sizeof line;
    const std::string whole = fi_av_straddr(n.av, name.data(), line, &size);
    const std::string rest = whole.substr(whole.find("://"));
    if (n.info->addr_format == FI_ADDR_STR)
        return n.insert("fi_shm" + rest);
    fi_addr_t address = FI_ADDR_NOTAVAIL;
    RETURNS(fi_av_insertsvc(n.av, ("fi_sockaddr_in" + rest).c_str(), nullptr, &address, 0, nullptr), 1);
    return address;
}

void check_remote_data(const Node& n, Span written, uint64_t data) {
    const Completion entry = success(nullptr);
    CHECK((entry.flags & FI_REMOTE_CQ_DATA) && entry.data == n.cq_data(data));
    written.verify(1 - rank());
}

} // namespace

CASE(client_mercury, .types = rdm) {
    Node n({.caps = FI_MSG | FI_TAGGED | FI_RMA | FI_DIRECTED_RECV | FI_MULTI_RECV,
            .stage = Stage::named,
            .wait = FI_WAIT_FD,
            .av = {.type = FI_AV_UNSPEC},
            .threading = FI_THREAD_SAFE,
            .version = FI_VERSION(1, 20),
            .hints = [](fi_info& hints) { mercury_hints(hints); },
            .prepare =
                [](Node& node) {
                    size_t least = 0, size = sizeof least;
                    OK(fi_getopt(&node.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &least, &size));
                    OK(fi_setopt(&node.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &least, size));
                }});
    const Buffer bulk(n, mib, rank()), inbox(n, mib, Memory::host);
    const Exposed region(n, bulk, 1);
    const std::string& client = n.names[0];
    Op op, request;
    if (initiator()) {
        n.peer = insert_as_text(n, n.names[1]);
        n.recv(&request, inbox.first(100), {.addr = n.peer, .tag = 0x1234});
        POST(fi_senddata(n.ep, client.data(), client.size(), nullptr, 0x1234, n.peer, &op));
        success(&op);
        received(&request, inbox.first(100), 2);
        bulk.verify(1);
        return;
    }
    n.kind = FI_MSG;
    n.recv(&request, inbox, {.flags = FI_MULTI_RECV});
    for (n.progress(); !completed(&request); n.progress())
        n.sleep_on(&n.cq->fid);
    const Completion got = success(&request);
    n.peer = n.insert({static_cast<const char*>(got.buf), got.len});
    const Buffer pulled(n, bulk.size);
    n.read(&op, pulled, region.peer);
    success(&op);
    pulled.verify(0);
    n.write(&op, bulk, region.peer, {.flags = FI_DELIVERY_COMPLETE});
    success(&op);
    n.kind = FI_TAGGED;
    n.send_pattern(100, 2, {.tag = got.data});
    n.cancel(&request);
    OK(fi_av_remove(n.av, &n.peer, 1, 0));
}

// It forces FI_MR_PROV_KEY into the entry, and then asks for key 0 for every region.
CASE(client_adios2, .types = rdm) {
    int mr_mode = 1; // FI_MR_BASIC, for its probe
    const auto hints = [&](fi_info& each) {
        start_hints(each, FI_CONTEXT | FI_CONTEXT2 | FI_MSG_PREFIX | FI_ASYNC_IOV | FI_RX_CQ_DATA, mr_mode);
        each.domain_attr->control_progress = FI_PROGRESS_AUTO;
    };
    const auto force_keys = [](fi_info& entry) { entry.domain_attr->mr_mode |= FI_MR_PROV_KEY; };
    const Setup setup{.caps = FI_MSG | FI_RMA | local_access | remote_access,
                      .wait = FI_WAIT_UNSPEC,
                      .format = FI_CQ_FORMAT_DATA,
                      .av = {.type = FI_AV_MAP},
                      .threading = FI_THREAD_SAFE,
                      .version = FI_VERSION(1, 5),
                      .hints = hints,
                      .entry = force_keys};
    CHECK_EQ(discover(setup, job().provider)->domain_attr->mr_mode, mr_mode);
    mr_mode = basic_mr_modes | FI_MR_LOCAL;
    const Node n(setup);
    const Buffer step(n, mib, rank()), preload(n, 5000), local(n, mib);
    const Exposed first(n, step, 0), second(n, preload, 0);
    CHECK(first.peer.key != second.peer.key);

    fi_cq_data_entry entry{};
    Op op;
    if (initiator()) {
        POST(fi_read(n.ep, local.data, local.size, nullptr, n.peer, first.peer.addr, first.peer.key, &op));
        RETURNS(fi_cq_sread(n.cq, &entry, 1, nullptr, -1), 1);
        local.verify(1);
        POST(fi_writedata(n.ep, step.data, preload.size, nullptr, 7, n.peer, second.peer.addr, second.peer.key, &op));
        success(&op);
        return meet_idle();
    }
    // A writer's progress thread sleeps until it is signalled.
    std::atomic<bool> stop = false;
    in_threads(2, [&](int thread) {
        if (thread == 0) {
            meet_idle();
            stop = true;
            return OK(fi_cq_signal(n.cq));
        }
        RETURNS(TRY(fi_cq_sread(n.cq, &entry, 1, nullptr, -1)), 1);
        CHECK_EQ(entry.data, 7);
        while (!stop)
            RETURNS(fi_cq_sread(n.cq, &entry, 1, nullptr, -1), -FI_EAGAIN);
    });
    preload.verify(0);
}

// Each of its devices is a domain, and it has 48 bytes for a name.
CASE(client_lci, .types = rdm) {
    const auto hints = [](fi_info& each) {
        start_hints(each, 0, basic_mr_modes | FI_MR_LOCAL | FI_MR_ENDPOINT);
        each.domain_attr->progress = each.domain_attr->control_progress = FI_PROGRESS_MANUAL;
        each.tx_attr->inject_size = 64;
    };
    const Setup setup{.caps = FI_MSG | FI_RMA,
                      .format = FI_CQ_FORMAT_DATA,
                      .av = {.type = FI_AV_MAP},
                      .threading = FI_THREAD_SAFE,
                      .version = FI_VERSION(1, 6),
                      .hints = hints};
    discover(setup, job().provider);
    const Node first(setup), second(setup);
    for (const Node* n : {&first, &second}) {
        CHECK(n->name().size() <= 48);
        const Buffer packets(*n, 16 * kib), target(*n, mib), out(*n, mib, rank());
        const Exposed region(*n, target, 1);
        Op small, large, op;
        POST(fi_recv(n->ep, packets.data, 8 * kib, nullptr, FI_ADDR_UNSPEC, &small));
        POST(fi_recv(n->ep, packets.data + 8 * kib, 8 * kib, nullptr, FI_ADDR_UNSPEC, &large));
        POST(fi_injectdata(n->ep, out.data, 64, 1, n->peer));
        POST(fi_senddata(n->ep, out.data, 8 * kib, nullptr, 2, n->peer, &op));
        success(&op);
        CHECK_EQ(received(&small, packets.first(64), 1 - rank()).data, 1);
        CHECK_EQ(received(&large, packets.after(8 * kib), 1 - rank()).data, 2);
        POST(fi_writedata(n->ep, out.data, out.size, nullptr, 3, n->peer, region.peer.addr, region.peer.key, &op));
        success(&op);
        check_remote_data(*n, target, 3);
    }
}

// Its protocol of sends and receives, once it has given up on FI_HMEM.
CASE(client_aws_ofi_nccl, .types = rdm) {
    const auto hints = [](fi_info& each) {
        start_hints(each, FI_CONTEXT | FI_CONTEXT2, basic_mr_modes | FI_MR_LOCAL | FI_MR_ENDPOINT);
        each.domain_attr->mr_key_size = 2;
    };
    const auto set_options = [](Node& node) {
        const bool no = false;
        const int result = fi_setopt(&node.ep->fid, FI_OPT_ENDPOINT, FI_OPT_SHARED_MEMORY_PERMITTED, &no, sizeof no);
        CHECK(result == 0 || result == -FI_EOPNOTSUPP || result == -FI_ENOPROTOOPT);
    };
    const Setup setup{.caps = FI_MSG | FI_TAGGED | FI_LOCAL_COMM | FI_REMOTE_COMM,
                      .order = FI_ORDER_SAS,
                      .stage = Stage::named,
                      .threading = FI_THREAD_SAFE,
                      .version = FI_VERSION(1, 6),
                      .hints = hints,
                      .prepare = set_options};
    Node n(setup);
    const Buffer buffer(n, 512 * kib), greeting(n, 64, Memory::host);
    const iovec piece{buffer.data, buffer.size};
    fi_mr_attr attr{.iov_count = 1, .access = FI_SEND | FI_RECV, .requested_key = 1};
    attr.mr_iov = &piece;
    Fid<fid_mr> mr;
    OK(fi_mr_regattr(n.domain, &attr, 0, mr.out()));
    // Only the listener's name is passed on. The connector sends its own, under a tag with the top bit set.
    constexpr uint64_t control = 1ULL << 63 | 5;
    Op op;
    if (initiator()) {
        n.peer = n.insert(n.names[1]);
        POST(fi_tsend(n.ep, n.names[0].data(), n.names[0].size(), nullptr, n.peer, control, &op));
        success(&op);
        n.recv_pattern(8, 1, {.tag = control});
    } else {
        POST(fi_trecv(n.ep, greeting.data, 64, nullptr, FI_ADDR_UNSPEC, control, 0, &op));
        n.peer = n.insert({reinterpret_cast<const char*>(greeting.data), success(&op).len});
        n.send_pattern(8, 1, {.tag = control});
    }
    for (const size_t size : {size_t{0}, size_t{100}, buffer.size}) {
        if (initiator())
            buffer.fill(size);
        POST(initiator() ? fi_tsend(n.ep, buffer.data, size, fi_mr_desc(mr), n.peer, 5, &op)
                         : fi_trecv(n.ep, buffer.data, buffer.size, fi_mr_desc(mr), FI_ADDR_UNSPEC, 5, 0, &op));
        initiator() ? success(&op) : received(&op, buffer.first(size), size);
    }
}

// A rail is chosen by its domain's name, and a buffer's address is its key.
CASE(client_nixl, .types = rdm) {
    const Info found = advertised();
    const auto hints = [&](fi_info& each) {
        start_hints(each, FI_CONTEXT, FI_MR_LOCAL | FI_MR_ALLOCATED);
        std::free(each.domain_attr->name);
        each.domain_attr->name = strdup(found->domain_attr->name);
    };
    const Node n({.caps = FI_MSG | FI_RMA | FI_LOCAL_COMM | FI_REMOTE_COMM,
                  .wait = FI_WAIT_UNSPEC,
                  .format = FI_CQ_FORMAT_DATA,
                  .threading = FI_THREAD_COMPLETION,
                  .version = FI_VERSION(1, 18),
                  .hints = hints});
    CHECK(n.name().size() <= 56);
    const Buffer target(n, mib), local(n, mib, rank()), notice(n, 100);
    const Exposed region(n, target, reinterpret_cast<uint64_t>(target.data));
    Op op, control;
    n.recv(&control, notice);
    n.write(&op, local, region.peer, {.flags = FI_REMOTE_CQ_DATA, .data = 0x51});
    success(&op);
    check_remote_data(n, target, 0x51);
    POST(fi_senddata(n.ep, local.data, notice.size, nullptr, 0x52, n.peer, &op));
    success(&op);
    CHECK_EQ(received(&control, notice, 1 - rank()).data, 0x52);
    local.blank();
    POST(fi_read(n.ep, local.data, local.size, nullptr, n.peer, region.peer.addr, region.peer.key, &op));
    success(&op);
    local.verify(rank());
}

// Each worker thread has a pair of contexts, and talks to the same worker of the other rank.
CASE(client_oneccl, .types = rdm) {
    constexpr int workers = 2, context_bits = 2;
    const auto hints = [](fi_info& each) {
        start_hints(each, FI_CONTEXT, 0);
        each.domain_attr->progress = each.domain_attr->control_progress = FI_PROGRESS_MANUAL;
        each.domain_attr->resource_mgmt = FI_RM_ENABLED;
        each.ep_attr->tx_ctx_cnt = each.ep_attr->rx_ctx_cnt = workers;
    };
    Node n({.caps = FI_TAGGED,
            .stage = Stage::domain,
            .av = {.type = FI_AV_TABLE, .rx_ctx_bits = context_bits},
            .threading = FI_THREAD_UNSPEC,
            .version = FI_VERSION(1, 10),
            .hints = hints});
    OK(fi_scalable_ep(n.domain, n.info, n.ep.out(), nullptr));
    OK(fi_scalable_ep_bind(n.ep, &n.av->fid, 0));
    Fid<fid_cq> queues[workers];
    Fid<fid_ep> tx[workers], rx[workers];
    for (int i = 0; i < workers; ++i) {
        fi_cq_attr attr{.format = FI_CQ_FORMAT_TAGGED};
        fi_tx_attr tx_attr = *n.info->tx_attr;
        fi_rx_attr rx_attr = *n.info->rx_attr;
        OK(fi_cq_open(n.domain, &attr, queues[i].out(), nullptr));
        OK(fi_tx_context(n.ep, i, &tx_attr, tx[i].out(), nullptr));
        OK(fi_ep_bind(tx[i], &queues[i]->fid, FI_SEND));
        OK(fi_rx_context(n.ep, i, &rx_attr, rx[i].out(), nullptr));
        OK(fi_ep_bind(rx[i], &queues[i]->fid, FI_RECV));
        OK(fi_enable(rx[i]));
        OK(fi_enable(tx[i]));
    }
    OK(fi_enable(n.ep));
    n.join();
    in_threads(workers, [&](int i) {
        const Buffer out(n, 300 * kib, 2 * i + rank()), in(n, out.size);
        const fi_addr_t peer = fi_rx_addr(n.peer, i, context_bits);
        Op send, receive;
        n.recv(&receive, in, {.addr = peer, .tag = 9, .via = rx[i]});
        n.send(&send, out, {.addr = peer, .tag = 9, .via = tx[i]});
        fi_cq_tagged_entry entry{};
        for (int ended = 0; ended < 2; ++ended)
            RETURNS(TRY(fi_cq_read(queues[i], &entry, 1)), 1);
        in.verify(2 * i + 1 - rank());
        n.recv(&receive, in, {.addr = peer, .tag = 10, .via = rx[i]});
        OK(fi_cancel(&rx[i]->fid, &receive));
        RETURNS(TRY(fi_cq_read(queues[i], &entry, 1)), -FI_EAVAIL);
        fi_cq_err_entry error{};
        RETURNS(fi_cq_readerr(queues[i], &error, 0), 1);
        CHECK(error.err == FI_ECANCELED && error.op_context == &receive);
    });
    meet();
}

} // namespace weft::suite
