// The runtimes of partitioned global address spaces: Sandia OpenSHMEM, GASNet-EX and Chapel.
#include "fabtests/api/middleware.hpp"

namespace weft::suite {
namespace {

void openshmem_hints(fi_info& hints) {
    start_hints(hints, 0, 0);
    hints.domain_attr->progress = FI_PROGRESS_AUTO;
    hints.domain_attr->resource_mgmt = FI_RM_ENABLED;
    hints.domain_attr->mr_key_size = 1;
    hints.ep_attr->tx_ctx_cnt = FI_SHARED_CONTEXT;
    hints.tx_attr->op_flags = FI_DELIVERY_COMPLETE;
    hints.tx_attr->inject_size = sizeof(long double);
}

void open_with_caps(Node& n, Fid<fid_ep>& endpoint, uint64_t caps, uint64_t op_flags) {
    n.info->caps = n.info->rx_attr->caps = caps;
    n.info->tx_attr->op_flags = op_flags;
    OK(fi_endpoint(n.domain, n.info, endpoint.out(), nullptr));
    OK(fi_ep_bind(endpoint, &n.av->fid, 0));
    OK(fi_ep_bind(endpoint, &n.queue({})->fid, FI_SELECTIVE_COMPLETION | FI_TRANSMIT | FI_RECV));
}

// It reads no queue, and sleeps on counters. Since 1.5.3 the default context has moved onto the target's endpoint.
void run_openshmem(bool single_endpoint) {
    Node n({.caps = FI_RMA | FI_ATOMIC | FI_RMA_EVENT,
            .stage = Stage::domain,
            .format = FI_CQ_FORMAT_CONTEXT,
            .version = FI_VERSION(1, 5),
            .hints = [](fi_info& hints) { openshmem_hints(hints); }});
    // It is closed before the target's endpoint.
    Fid<fid_stx> shared;
    OK(fi_stx_context(n.domain, nullptr, shared.out(), nullptr));
    n.info->ep_attr->tx_ctx_cnt = 0;
    const uint64_t initiating = FI_RMA | FI_ATOMIC | FI_READ | FI_WRITE | FI_RECV;
    open_with_caps(n, n.ep, FI_RMA | FI_ATOMIC | FI_RMA_EVENT | remote_access | (single_endpoint ? initiating : 0), 0);
    OK(fi_enable(n.ep));

    constexpr fi_cntr_attr sleeping{.wait_obj = FI_WAIT_UNSPEC};
    fid_cntr *changes = n.counter(0, sleeping), *puts = n.counter(0, sleeping), *gets = n.counter(0, sleeping);
    const Buffer heap(n, 300 * kib), local(n, heap.size - 16, rank());
    heap.word() = 0;
    const Exposed region(n, heap, 1, FI_RMA_EVENT);
    OK(fi_mr_bind(region.mr, &changes->fid, FI_REMOTE_WRITE));

    Fid<fid_ep> own;
    n.info->ep_attr->tx_ctx_cnt = FI_SHARED_CONTEXT;
    if (!single_endpoint)
        open_with_caps(n, own, initiating, FI_DELIVERY_COMPLETE);
    fid_ep* context = single_endpoint ? n.ep : own;
    OK(fi_ep_bind(context, &shared->fid, 0));
    OK(fi_ep_bind(context, &puts->fid, FI_WRITE));
    OK(fi_ep_bind(context, &gets->fid, FI_READ));
    if (!single_endpoint)
        OK(fi_enable(context));
    size_t count = 0;
    OK(fi_compare_atomicvalid(context, FI_UINT64, FI_CSWAP, &count));
    n.join();

    const uint64_t address = region.peer.addr, key = region.peer.key;
    const uint64_t one = 1, two = 2, nine = 9;
    uint64_t old[2] = {7, 7};
    POST(fi_inject_write(context, &nine, 8, n.peer, address + 8, key));
    POST(fi_write(context, local.data, local.size, nullptr, n.peer, address + 16, key, nullptr));
    POST(fi_inject_atomic(context, &one, 1, n.peer, address, key, FI_UINT64, FI_SUM));
    OK(fi_cntr_wait(puts, 3, -1));
    // A lock is taken with these two, and its next holder sleeps on the region's counter.
    POST(
        fi_fetch_atomic(context, &one, 1, nullptr, &old[0], nullptr, n.peer, address, key, FI_UINT64, FI_SUM, nullptr));
    POST(fi_compare_atomic(context, &nine, 1, nullptr, &two, nullptr, &old[1], nullptr, n.peer, address, key, FI_UINT64,
                           FI_CSWAP, nullptr));
    OK(fi_cntr_wait(gets, 2, -1));
    OK(fi_cntr_wait(changes, 5, job().seconds * 500));
    CHECK(old[0] == 1 && old[1] == 2 && heap.word(0) == 9 && heap.word(1) == 9);
    heap.after(16).verify(1 - rank());
    local.blank();
    POST(fi_read(context, local.data, local.size, nullptr, n.peer, address + 16, key, nullptr));
    OK(fi_cntr_wait(gets, 3, -1));
    local.verify(rank());
    meet_idle();
}

void gasnet_hints(fi_info& hints) {
    start_hints(hints, FI_CONTEXT, FI_MR_ENDPOINT | basic_mr_modes);
    hints.domain_attr->control_progress = FI_PROGRESS_MANUAL;
    hints.domain_attr->resource_mgmt = FI_RM_ENABLED;
    hints.domain_attr->av_type = FI_AV_TABLE;
}

// Each of its endpoints has an entry and an address vector of its own.
struct GasnetEndpoint {
    GasnetEndpoint(Node& n, const Setup& setup, uint64_t caps, uint64_t op_flags) {
        const Info hints = hints_for(setup);
        hints->caps = caps;
        hints->tx_attr->op_flags = op_flags;
        const Info entry = query(hints, setup.version);
        CHECK(entry);
        fi_av_attr attr{.type = FI_AV_TABLE, .count = 2};
        OK(fi_endpoint(n.domain, entry, ep.out(), nullptr));
        OK(fi_av_open(n.domain, &attr, av.out(), nullptr));
        OK(fi_ep_bind(ep, &n.cq->fid, FI_TRANSMIT | FI_RECV));
        OK(fi_ep_bind(ep, &av->fid, 0));
        if (caps & FI_MULTI_RECV)
            OK(fi_setopt(&ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &largest_message, sizeof largest_message));
        OK(fi_enable(ep));
        size_t size = 0;
        RETURNS(fi_getname(&ep->fid, nullptr, &size), -FI_ETOOSMALL);
        const std::vector<std::string> names = gather(name_of(&ep->fid));
        CHECK(names[0].size() == size && names[1].size() == size);
        RETURNS(fi_av_insert(av, (names[0] + names[1]).data(), 2, nullptr, 0, nullptr), 2);
    }

    static constexpr size_t largest_message = 8 * kib;
    Fid<fid_av> av;
    Fid<fid_ep> ep;
};

void chapel_hints(fi_info& hints) {
    start_hints(hints, 0, FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_PROV_KEY | FI_MR_ENDPOINT);
    hints.domain_attr->av_type = FI_AV_TABLE;
    hints.domain_attr->resource_mgmt = FI_RM_ENABLED;
    hints.tx_attr->op_flags = FI_COMPLETION;
}

// One of Chapel's workers, which has a transmit context and a queue to itself.
void run_worker(const Node& n, fid_ep* context, fid_cq* queue, Remote slot, Remote sum, int rounds) {
    const auto finish = [&](ssize_t posted) {
        RETURNS(posted, 0);
        fi_cq_tagged_entry entry{};
        RETURNS(TRY(fi_cq_read(queue, &entry, 1)), 1);
    };
    const Buffer buffer(n, 100), one(n, 8);
    one.word() = 1;
    Op op;
    for (int round = 0; round < rounds; ++round) {
        buffer.fill(round);
        finish(TRY(n.try_rma(FI_WRITE, &op, buffer, slot, {.flags = FI_DELIVERY_COMPLETE, .via = context})));
        finish(TRY(n.try_atomic(&op, {.operand = one}, sum, {.flags = FI_FENCE, .via = context})));
        buffer.blank();
        finish(TRY(n.try_rma(FI_READ, &op, buffer, slot, {.via = context})));
        buffer.verify(round);
    }
    finish(TRY(n.try_send(&op, buffer, {.via = context})));
}

} // namespace

CASE(client_openshmem, .types = rdm) {
    run_openshmem(false);
}

CASE(client_openshmem_with_one_endpoint, .types = rdm) {
    run_openshmem(true);
}

CASE(client_gasnet, .types = rdm) {
    const std::string name = rxm_spelling(job().provider == "verbs" ? "verbs" : "tcp");
    const auto hints = [&](fi_info& each) {
        gasnet_hints(each);
        name_provider(each, name);
    };
    const Setup setup{.caps = FI_RMA | FI_MSG | FI_MULTI_RECV,
                      .stage = Stage::domain,
                      .format = FI_CQ_FORMAT_DATA,
                      .version = FI_VERSION(1, 9),
                      .hints = hints};
    // A build has these two bits compiled in. Its configure script prefers sockets wherever that name answers.
    constexpr int compiled_in = FI_MR_VIRT_ADDR | FI_MR_PROV_KEY;
    const int mode = discover(setup, name)->domain_attr->mr_mode & compiled_in;
    if (name.ends_with(";ofi_rxm"))
        CHECK_EQ(mode, name.starts_with("verbs") ? compiled_in : 0);
    if (job().provider == "tcp")
        CHECK_EQ(discover(setup, "sockets")->domain_attr->mr_mode & compiled_in, 0);

    Node n(setup);
    const GasnetEndpoint rma(n, setup, FI_RMA, FI_DELIVERY_COMPLETE);
    const GasnetEndpoint requests(n, setup, FI_MSG | FI_MULTI_RECV, FI_INJECT_COMPLETE);
    const GasnetEndpoint replies(n, setup, FI_MSG | FI_MULTI_RECV, FI_INJECT_COMPLETE);
    const Buffer segment(n, mib), spare(n, 4096), inboxes(n, 2 * mib), local(n, mib, rank());
    const Exposed region(n, segment, 0), auxiliary(n, spare, mode & FI_MR_PROV_KEY ? 0 : 1);
    Op request, reply, op;
    n.recv(&request, inboxes.first(mib), {.flags = FI_MULTI_RECV, .via = requests.ep});
    n.recv(&reply, inboxes.after(mib), {.flags = FI_MULTI_RECV, .via = replies.ep});
    n.peer = 1 - rank();

    n.write(&op, local, region.peer, {.flags = FI_DELIVERY_COMPLETE, .via = rma.ep});
    success(&op);
    n.write(&op, local.first(8), auxiliary.peer, {.flags = FI_INJECT | FI_DELIVERY_COMPLETE, .via = rma.ep});
    success(&op);
    POST(fi_senddata(requests.ep, local.data, 5000, nullptr, 0x11, n.peer, &op));
    success(&op);
    CHECK_EQ(received(&request, inboxes.first(5000), n.peer).data, 0x11);
    segment.verify(n.peer);
    spare.first(8).verify(n.peer);
    POST(fi_injectdata(replies.ep, local.data, 24, 0x22, n.peer));
    CHECK_EQ(received(&reply, inboxes.part(mib, 24), n.peer).data, 0x22);
    local.blank();
    POST(fi_read(rma.ep, local.data, local.size, nullptr, n.peer, region.peer.addr, region.peer.key, &op));
    success(&op);
    local.verify(rank());

    OK(fi_cancel(&requests.ep->fid, &request));
    OK(fi_cancel(&replies.ep->fid, &reply));
    failure(&request, FI_ECANCELED);
    failure(&reply, FI_ECANCELED);
}

// It asks for FI_THREAD_DOMAIN, and then gives each thread a context of one scalable endpoint, with no lock.
CASE(client_chapel, .types = rdm) {
    constexpr int workers = 3, rounds = 300;
    Node n({.caps = FI_MSG | FI_MULTI_RECV | FI_RMA | FI_ATOMIC | FI_FENCE | FI_LOCAL_COMM,
            .order = FI_ORDER_SAS | FI_ORDER_RMA_WAW | FI_ORDER_ATOMIC_WAW,
            .stage = Stage::domain,
            .hints = [](fi_info& hints) { chapel_hints(hints); }});
    if (n.info->domain_attr->max_ep_tx_ctx < workers + 2)
        not_advertised("scalable endpoints");
    n.info->ep_attr->tx_ctx_cnt = workers + 2;
    Fid<fid_ep> scalable, contexts[workers];
    Fid<fid_cq> queues[workers];
    OK(fi_scalable_ep(n.domain, n.info, scalable.out(), nullptr));
    OK(fi_scalable_ep_bind(scalable, &n.av->fid, 0));
    for (int i = 0; i < workers; ++i) {
        fi_cq_attr attr{.format = FI_CQ_FORMAT_MSG};
        OK(fi_cq_open(n.domain, &attr, queues[i].out(), nullptr));
        OK(fi_tx_context(scalable, i, nullptr, contexts[i].out(), nullptr));
        OK(fi_ep_bind(contexts[i], &queues[i]->fid, FI_TRANSMIT));
        OK(fi_enable(contexts[i]));
    }
    n.info->ep_attr->tx_ctx_cnt = 1;
    n.open_endpoint(n.ep);
    OK(fi_enable(n.ep));
    Fid<fid_mr> everything;
    OK(fi_mr_reg(n.domain, nullptr, SIZE_MAX, remote_access | local_access, 0, 0, 0, everything.out(), nullptr));
    // A region of all memory can only be the host's.
    const Buffer heap(n, 8 + workers * 100, Memory::host), inbox(n, mib);
    heap.word() = 0;
    const Remote mine{reinterpret_cast<uint64_t>(heap.data), fi_mr_key(everything)};
    const Remote both[] = {share(mine, 0), share(mine, 1)};
    Op messages;
    n.recv(&messages, inbox, {.flags = FI_MULTI_RECV});
    n.join();

    const Remote theirs = both[1 - rank()];
    in_threads(1 + workers, [&](int thread) {
        if (thread != 0)
            return run_worker(n, contexts[thread - 1], queues[thread - 1], theirs.at(8 + (thread - 1) * 100), theirs,
                              rounds);
        for (int i = 0; i < workers; ++i)
            inbox.part(static_cast<uint8_t*>(success(&messages).buf) - inbox.data, 100).verify(rounds - 1);
        meet();
    });
    CHECK_EQ(heap.word(), workers * rounds);
    n.cancel(&messages);
    meet();
    for (Fid<fid_ep>& context : contexts)
        context.close();
}

} // namespace weft::suite
