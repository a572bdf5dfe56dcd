// fi_endpoint(3): options, default flags, aliases, shared contexts and scalable endpoints.
#include "fabtests/harness/memory.hpp"

#include <algorithm>

namespace weft::suite {
namespace {

uint64_t default_flags(fid_ep* endpoint, uint64_t direction) {
    optional(fi_control(&endpoint->fid, FI_GETOPSFLAG, &direction), "FI_GETOPSFLAG");
    return direction;
}

// Whether a call without a flags argument leaves an entry, on an endpoint with selective completion.
bool reports(const Node& n, fid_ep* endpoint) {
    const Buffer buffer(n, 8, initiator() ? 1 : 2);
    Op op;
    POST(initiator() ? fi_send(endpoint, buffer.data, 8, buffer.desc, n.peer, &op)
                     : fi_recv(endpoint, buffer.data, 8, buffer.desc, FI_ADDR_UNSPEC, &op));
    n.round_trip();
    buffer.verify(1);
    return completed(&op) && success(&op).err == 0;
}

// Several endpoints in each rank. Endpoint i of one rank talks to endpoint i of the other.
struct Sharing : Node {
    static constexpr size_t count = 3;

    Sharing(uint64_t caps, bool share_tx, bool share_rx)
        : Node({.caps = caps, .stage = Stage::domain, .hints = [&](fi_info& hints) {
                    hints.ep_attr->tx_ctx_cnt = share_tx ? FI_SHARED_CONTEXT : 0;
                    hints.ep_attr->rx_ctx_cnt = share_rx ? FI_SHARED_CONTEXT : 0;
                }}) {
        if (share_tx)
            optional(fi_stx_context(domain, info->tx_attr, stx.out(), nullptr), "fi_stx_context");
        if (share_rx)
            optional(fi_srx_context(domain, info->rx_attr, srx.out(), nullptr), "fi_srx_context");
        const std::string server = job().type == FI_EP_MSG ? gather(initiator() ? "" : listen())[1] : "";
        for (Fid<fid_ep>& endpoint : endpoints) {
            const bool accepts = job().type == FI_EP_MSG && !initiator();
            const Info entry(accepts ? static_cast<fi_info*>(next_event(eq).context) : fi_dupinfo(info));
            entry->ep_attr->tx_ctx_cnt = info->ep_attr->tx_ctx_cnt;
            entry->ep_attr->rx_ctx_cnt = info->ep_attr->rx_ctx_cnt;
            open_endpoint(endpoint, entry);
            if (stx)
                OK(fi_ep_bind(endpoint, &stx->fid, 0));
            if (srx)
                OK(fi_ep_bind(endpoint, &srx->fid, 0));
            OK(fi_enable(endpoint));
            if (job().type == FI_EP_MSG) {
                OK(accepts ? fi_accept(endpoint, nullptr, 0) : fi_connect(endpoint, server.data(), nullptr, 0));
                CHECK_EQ(next_event(eq).type, FI_CONNECTED);
            }
            const auto both = gather(av ? name_of(&endpoint->fid) : "");
            peers.push_back(av ? insert(both[1 - rank()]) : FI_ADDR_UNSPEC);
        }
        meet();
    }
    ~Sharing() { meet(); }

    Fid<fid_stx> stx;
    Fid<fid_ep> srx;
    Fid<fid_ep> endpoints[count];
    std::vector<fi_addr_t> peers;
};

void check_sharing(uint64_t kind, bool share_tx, bool share_rx) {
    const Sharing n(kind, share_tx, share_rx);
    size_t turn = 0;
    for (const size_t size : some_sizes(n.max_size())) {
        for (const bool expected : {true, job().type == FI_EP_DGRAM}) {
            const size_t i = turn++ % Sharing::count;
            note("%zu bytes to endpoint %zu, %s", size, i, expected ? "expected" : "unexpected");
            const Buffer buffer(n, size, initiator() ? size : 0);
            Op op;
            if (initiator() == expected)
                meet();
            initiator() ? n.send(&op, buffer, {.addr = n.peers[i], .via = n.endpoints[i]})
                        : n.recv(&op, buffer, {.via = share_rx ? n.srx : n.endpoints[i]});
            if (initiator() != expected)
                meet();
            initiator() ? success(&op) : received(&op, buffer, size);
        }
    }
}

// Each context has a completion queue of its own.
struct Scalable : Node {
    static constexpr int bits = 6;

    explicit Scalable(uint64_t caps)
        : Node({.caps = caps | FI_NAMED_RX_CTX,
                .stage = Stage::domain,
                .av = {.type = FI_AV_TABLE, .rx_ctx_bits = bits}}),
          count(std::min({info->domain_attr->max_ep_tx_ctx, info->domain_attr->max_ep_rx_ctx, size_t{16}})), tx(count),
          rx(count) {
        if (count < 2)
            not_advertised("scalable endpoints");
        info->ep_attr->tx_ctx_cnt = info->ep_attr->rx_ctx_cnt = count;
        OK(fi_scalable_ep(domain, info, ep.out(), nullptr));
        OK(fi_scalable_ep_bind(ep, &av->fid, 0));
        for (size_t i = 0; i < count; ++i) {
            OK(fi_tx_context(ep, static_cast<int>(i), nullptr, tx[i].out(), nullptr));
            OK(fi_rx_context(ep, static_cast<int>(i), nullptr, rx[i].out(), nullptr));
            OK(fi_ep_bind(tx[i], &queue()->fid, FI_TRANSMIT));
            OK(fi_ep_bind(rx[i], &rx_queues.emplace_back(queue())->fid, FI_RECV));
            OK(fi_enable(tx[i]));
            OK(fi_enable(rx[i]));
        }
        OK(fi_enable(ep));
        join();
    }
    ~Scalable() { meet(); }

    [[nodiscard]] Extra route(size_t from, size_t to) const {
        return {.addr = fi_rx_addr(peer, static_cast<int>(to), bits), .via = tx[from]};
    }

    size_t count;
    std::vector<Fid<fid_ep>> tx, rx;
    std::vector<fid_cq*> rx_queues;
};

} // namespace

CASE(endpoint_size_options) {
    const Node n;
    int answered = 0;
    for (const int option : {FI_OPT_MAX_MSG_SIZE, FI_OPT_INJECT_MSG_SIZE}) {
        size_t value = 0, size = sizeof value;
        const int result = fi_getopt(&n.ep->fid, FI_OPT_ENDPOINT, option, &value, &size);
        if (result == -FI_ENOPROTOOPT)
            continue;
        RETURNS(result, 0);
        CHECK(size == sizeof value && value <= (option == FI_OPT_MAX_MSG_SIZE ? n.max_size() : n.inject_size()));
        n.round_trip(std::min(value, mib));
        ++answered;
    }
    size_t value = 0, size = sizeof value;
    RETURNS(fi_getopt(&n.ep->fid, FI_OPT_ENDPOINT, 9999, &value, &size), -FI_ENOPROTOOPT);
    RETURNS(fi_setopt(&n.ep->fid, FI_OPT_ENDPOINT, 9999, &value, size), -FI_ENOPROTOOPT);
    if (answered == 0)
        not_advertised("the size options");
}

CASE(endpoint_size_option_keeps_its_value, .ranks = 1) {
    const Node n({.stage = Stage::bound});
    size_t value = 1000, size = sizeof value;
    optional(fi_setopt(&n.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MAX_MSG_SIZE, &value, size), "the size options");
    OK(fi_getopt(&n.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MAX_MSG_SIZE, &value, &size));
    CHECK_EQ(value, 1000);
}

CASE(endpoint_takes_a_region) {
    const Node n({.caps = FI_RMA});
    const Window window(n, 100);
    OK(fi_ep_bind(n.ep, &window.region.mr->fid, 0));
    if (initiator())
        n.write_and_read_back(window, window.peer, 1);
    meet();
    window.verify(1);
}

CASE(endpoint_receives_take_a_completion_level) {
    const Node n;
    uint64_t flags = FI_RECV | FI_DELIVERY_COMPLETE;
    optional(fi_control(&n.ep->fid, FI_SETOPSFLAG, &flags), "FI_SETOPSFLAG");
    n.round_trip();
}

CASE(endpoint_default_flags) {
    const Node n({.order = FI_ORDER_SAS, .selective = true});
    const uint64_t direction = initiator() ? FI_TRANSMIT : FI_RECV;
    for (const uint64_t wanted : {FI_COMPLETION, 0ULL}) {
        uint64_t flags = direction | wanted;
        optional(fi_control(&n.ep->fid, FI_SETOPSFLAG, &flags), "FI_SETOPSFLAG");
        CHECK_EQ(default_flags(n.ep, direction) & FI_COMPLETION, wanted);
        CHECK_EQ(reports(n, n.ep), wanted != 0);
    }
    uint64_t both = FI_TRANSMIT | FI_RECV;
    CHECK(fi_control(&n.ep->fid, FI_GETOPSFLAG, &both) < 0);
}

CASE(endpoint_alias) {
    const Node n({.order = FI_ORDER_SAS, .selective = true});
    const uint64_t direction = initiator() ? FI_TRANSMIT : FI_RECV;
    Fid<fid_ep> alias;
    optional(fi_ep_alias(n.ep, alias.out(), direction | FI_COMPLETION), "fi_ep_alias");
    CHECK(default_flags(alias, direction) & FI_COMPLETION);
    CHECK(reports(n, alias));
    CHECK(!reports(n, n.ep));
    alias.close();
    n.round_trip();
    CHECK(fi_ep_alias(n.ep, alias.out(), FI_TRANSMIT | FI_RECV) < 0);
}

// Closing drops what is outstanding in silence, and the queue serves the next endpoint.
CASE(endpoint_closed_with_operations_pending, .types = connectionless, .ranks = 1) {
    Node n;
    Batch receives(n, {8, 8, 8}, Batch::blank);
    receives.recv_all();
    n.ep.close();
    n.open_endpoint(n.ep);
    OK(fi_enable(n.ep));
    n.peer = n.insert(n.name());
    n.recv(receives.ops.data(), receives.buffers[0]);
    n.send_pattern(8, 1);
    received(receives.ops.data(), receives.buffers[0], 1);
}

CASE(context_shared_transmit, .types = any_type) {
    check_sharing(FI_MSG, true, false);
}

CASE(context_shared_transmit_is_bound_once, .types = any_type) {
    const Sharing n(FI_MSG, true, false);
    Fid<fid_stx> second;
    OK(fi_stx_context(n.domain, nullptr, second.out(), nullptr));
    RETURNS(fi_ep_bind(n.endpoints[0], &second->fid, 0), -FI_EINVAL);
}

CASE(context_shared_receive, .types = any_type) {
    check_sharing(FI_MSG, false, true);
}

CASE(context_shared_both_tagged) {
    check_sharing(FI_TAGGED, true, true);
}

CASE(context_shared_receives_go_in_posting_order, .types = any_type) {
    const Sharing n(FI_MSG, false, true);
    Batch batch(n, std::vector<size_t>(7, 100), Batch::blank);
    if (!initiator())
        batch.recv_all({.via = n.srx});
    for (size_t i = 0; i < batch.size(); ++i) {
        meet();
        const size_t through = i * 2 % Sharing::count;
        if (initiator())
            n.send_pattern(100, i, {.addr = n.peers[through], .via = n.endpoints[through]});
        else
            received(&batch.ops[i], batch.buffers[i], i);
    }
}

CASE(context_shared_receives_of_a_closed_endpoint_are_dropped, .types = connectionless) {
    Sharing n(FI_MSG, false, true);
    const Buffer dropped(n, 100);
    Op op;
    if (!initiator() && n.try_recv(&op, dropped, {.via = n.endpoints[0]}) == 0)
        n.endpoints[0].close();
    const Buffer buffer(n, 100);
    if (!initiator())
        n.recv(&op, buffer, {.via = n.srx});
    meet();
    if (initiator())
        n.send_pattern(100, 1, {.addr = n.peers[1], .via = n.endpoints[1]});
    else
        received(&op, buffer, 1);
    dropped.verify_blank();
}

MESSAGE_CASE(scalable_endpoint, .types = rdm) {
    Scalable n(kind);
    // All the receives are posted first, so a message that reaches the wrong context lands in the wrong buffer.
    for (const size_t shift : {0, 1}) {
        std::vector<size_t> sizes(n.count, 100);
        sizes[shift] = std::min(n.max_size(), 300 * kib);
        Batch in(n, sizes, Batch::blank), out(n, sizes, Batch::patterns);
        for (size_t i = 0; i < n.count; ++i)
            n.recv(&in.ops[i], in.buffers[i], {.via = n.rx[i]});
        meet();
        for (size_t i = n.count; i-- > 0;)
            n.send(&out.ops[i], out.buffers[i], n.route((i + shift) % n.count, i));
        in.all_received();
        out.all_succeed();
    }

    const Buffer buffer(n, 8);
    Op op;
    fi_cq_tagged_entry entry{};
    meet();
    if (initiator()) {
        n.send_pattern(8, 1, n.route(0, 1));
    } else {
        n.collect = false;
        n.recv(&op, buffer, {.via = n.rx[1]});
        RETURNS(TRY(fi_cq_read(n.rx_queues[1], &entry, 1)), 1);
        CHECK(entry.op_context == &op);
    }
    RETURNS(fi_close(&n.ep->fid), -FI_EBUSY);
}

// The close ends the link. Earlier bursts have taught it to hold output back for the next poll.
CASE(scalable_context_closed_in_a_transfer_loses_no_inject, .types = rdm) {
    constexpr int burst = 16, rounds = 200;
    Scalable n(FI_MSG);
    const Buffer buffer(n, 8, n.inject_memory());
    buffer.fill(1);
    Op op;
    for (int round = 1; round <= rounds; ++round) {
        if (initiator() && round == rounds)
            n.send(&op, buffer, {.addr = n.route(0, 1).addr, .flags = FI_MATCH_COMPLETE, .via = n.tx[0]});
        for (int i = 0; i != burst; ++i) {
            if (initiator())
                POST(fi_inject(n.tx[0], buffer.data, buffer.size, n.route(0, 0).addr));
            else
                n.recv_pattern(8, 1, {.via = n.rx[0]});
        }
        if (round != rounds)
            initiator() ? void(n.recv_pattern(8, 2, {.via = n.rx[0]})) : n.send_pattern(8, 2, n.route(0, 0));
    }
    if (initiator())
        n.tx[0].close();
}

CASE(scalable_context_closed_in_a_transfer_fails_its_peer_with_no_further_call, .types = rdm) {
    Scalable n(FI_MSG);
    const Buffer buffer(n, 8, n.inject_memory());
    initiator() ? n.send_pattern(8, 1, n.route(0, 0)) : void(n.recv_pattern(8, 1, {.via = n.rx[0]}));
    settle();
    meet_idle();
    Op op;
    n.send(&op, buffer, {.addr = n.route(0, 1).addr, .flags = FI_MATCH_COMPLETE, .via = n.tx[0]});
    meet_idle();
    if (initiator()) {
        POST(fi_inject(n.tx[0], buffer.data, buffer.size, n.route(0, 0).addr));
        n.tx[0].close();
    } else {
        failure(&op);
    }
    meet_idle();
}

CASE(scalable_context_reports_its_attributes, .types = rdm) {
    Scalable n(FI_MSG);
    fi_tx_attr tx{};
    fi_rx_attr rx{};
    Fid<fid_ep> other, sender, receiver;
    OK(fi_scalable_ep(n.domain, n.info, other.out(), nullptr));
    OK(fi_tx_context(other, 0, &tx, sender.out(), nullptr));
    OK(fi_rx_context(other, 0, &rx, receiver.out(), nullptr));
    const fi_tx_attr& offered = *n.info->tx_attr;
    CHECK(tx.caps == offered.caps && tx.inject_size == offered.inject_size && tx.size == offered.size &&
          tx.iov_limit == offered.iov_limit && tx.msg_order == offered.msg_order);
    CHECK(rx.caps == n.info->rx_attr->caps && rx.size == n.info->rx_attr->size && rx.iov_limit != 0);
}

CASE(rma_scalable_endpoint, .types = rdm) {
    const Scalable n(FI_RMA);
    const Window window(n, n.count * 1000);
    const Buffer out(n, window.size, 1), in(n, window.size);
    for (size_t i = 0; i < n.count; ++i) {
        Op op;
        Extra extra = n.route(i, n.count - 1 - i);
        extra.flags = FI_DELIVERY_COMPLETE;
        n.write(&op, out.part(i * 1000, 1000), window.peer.at(i * 1000), extra);
        success(&op);
        n.read(&op, in.part(i * 1000, 1000), window.peer.at(i * 1000), n.route(i, i));
        success(&op);
    }
    meet();
    in.verify(1);
    window.verify(1);
}

} // namespace weft::suite
