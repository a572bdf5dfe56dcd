// Promises 12, 13, 14 and 23: receive order, short receives, forbidden accesses and bad arguments.
#include "fabtests/faults/support.hpp"

#include <algorithm>

namespace weft::suite {
namespace {

void check_truncation(uint64_t kind) {
    const Node n({.caps = kind});
    for (const size_t size : some_sizes(n.max_size(), 1)) {
        for (const size_t room : {size_t{0}, size / 3, size - 1}) {
            for (const bool expected : {true, job().type == FI_EP_DGRAM}) {
                note("%zu bytes into %zu, %s", size, room, expected ? "expected" : "unexpected");
                Batch batch(n, {initiator() ? size : room, 50}, initiator() ? Batch::patterns : Batch::blank);
                if (initiator() == expected)
                    meet();
                initiator() ? batch.send_all() : batch.recv_all();
                if (initiator() != expected)
                    meet();
                if (initiator()) {
                    batch.all_succeed();
                    continue;
                }
                const Completion cut = failure(&batch.ops[0], FI_ETRUNC);
                CHECK_EQ(cut.len, room);
                CHECK_EQ(cut.olen, size - room);
                batch.buffers[0].verify(0);
                received(&batch.ops[1], batch.buffers[1], 1);
            }
        }
    }
}

enum Access { small_write, large_write, small_read, large_read, update, fetch, swap, access_count };

size_t size_of(int access) {
    return access == large_write || access == large_read ? 600 * kib : 16;
}

ssize_t attempt(const Node& n, int access, Op* op, Span local, Remote remote) {
    local = local.first(size_of(access));
    if (access <= large_read)
        return n.try_rma(access <= large_write ? FI_WRITE : FI_READ, op, local, remote);
    const Span result = access == update ? Span{} : local;
    return n.try_atomic(
        op, {access == swap ? FI_CSWAP_NE : FI_SUM, FI_UINT64, 2, local, access == swap ? local : Span{}, result},
        remote);
}

void check_forbidden_accesses(int mr_mode) {
    const Node n({.caps = FI_RMA | FI_ATOMIC, .hints = [&](fi_info& hints) { hints.domain_attr->mr_mode = mr_mode; }});
    constexpr size_t size = mib;
    const Buffer memory(n, 3 * size), local(n, size, 1), before(n, 64, 2), after(n, 64);
    const Span inner = memory.part(size, size);
    const Window good(n, 64);
    const Region both(n, inner), only_read(n, inner, FI_REMOTE_READ), only_write(n, inner, FI_REMOTE_WRITE),
        only_local(n, inner, local_access);
    const Remote open = share(both.remote, 1), closed = share(Region(n, inner).remote, 1);
    const Remote readable = share(only_read.remote, 1), writable = share(only_write.remote, 1),
                 private_one = share(only_local.remote, 1);

    for (int access = 0; initiator() && access < access_count; ++access) {
        const bool reads = access == small_read || access == large_read;
        const std::pair<const char*, Remote> attempts[] = {
            {"a wrong key", {open.addr, ~open.key}},
            {"a closed key", closed},
            {"no remote access", private_one},
            {"the other access", reads ? writable : readable},
            {"half the access", access >= fetch ? writable : closed},
            {"a range that ends past the end", open.at(size - size_of(access) + 8)},
            {"a range that starts past the end", open.at(size + 8)},
            {"a range that starts before the start", open.at(-8)},
            {"a range that wraps", {uint64_t{0} - 8, open.key}},
            {"a range that wraps into the region", open.at(uint64_t{0} - size_of(access))}};
        for (const auto& forbidden : attempts) {
            note("access %d with %s", access, forbidden.first);
            Op ops[3];
            after.blank();
            n.write(&ops[0], before, good.peer);
            POST(attempt(n, access, &ops[1], local, forbidden.second));
            n.read(&ops[2], after, good.peer);
            failure(&ops[1]);
            success(&ops[0]);
            success(&ops[2]);
            after.verify(2);
            local.verify(1);
        }
    }
    // The first piece is allowed and the second is not.
    if (initiator() && n.info->tx_attr->rma_iov_limit > 1) {
        const fi_rma_iov pieces[] = {{open.addr, 8, open.key}, {closed.addr, 8, closed.key}};
        const iovec iov{local.data, 16};
        void* desc = local.desc;
        Op op;
        const fi_msg_rma msg{&iov, &desc, 1, n.peer, pieces, 2, &op, 0};
        POST(fi_writemsg(n.ep, &msg, 0));
        failure(&op);
        POST(fi_inject_write(n.ep, local.data, 8, n.peer, closed.addr, closed.key));
        UNTIL(discard_completions() > 0);
    }
    meet();
    memory.verify_blank();
}

// For the calls whose manual page names no code.
void check_refused(int64_t result, const char* call, Where where = {}) {
    if (result >= 0 || result == -FI_EAGAIN)
        fail(where, "%s gave %" PRId64 ", not an error", call, result);
}

#define REFUSED(...) check_refused(__VA_ARGS__, #__VA_ARGS__)

uint64_t all_transfers() {
    const Info all = advertised();
    return all ? all->caps & (FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_DIRECTED_RECV) : FI_MSG;
}

} // namespace

CASE(promise12_oldest_matching_receive_wins, .types = rdm) {
    for (const uint64_t kind : {FI_MSG, FI_TAGGED}) {
        const Node n({.caps = kind | FI_DIRECTED_RECV, .order = FI_ORDER_SAS});
        Random random;
        for (const size_t depth : {6, 2000}) {
            Batch batch(n, std::vector<size_t>(depth, 8), initiator() ? Batch::patterns : Batch::blank);
            for (size_t i = 0; !initiator() && i < depth; ++i)
                n.recv(&batch.ops[i], batch.buffers[i],
                       {.addr = i % 3 ? n.peer : FI_ADDR_UNSPEC, .tag = 5, .ignore = random.below(3) << 8});
            meet();
            if (initiator())
                batch.send_all({.tag = 5});
            initiator() ? batch.all_succeed() : batch.all_received();
        }
    }
}

CASE(promise13_short_receive, .types = any_type) {
    check_truncation(FI_MSG);
}

CASE(promise13_short_tagged_receive) {
    check_truncation(FI_TAGGED);
}

CASE(promise13_short_vector) {
    const Node n;
    for (const size_t size : some_sizes(n.max_size(), 200)) {
        if (initiator()) {
            n.send_pattern(size, size);
            continue;
        }
        Scatter in(n, size - 9, n.info->rx_attr->iov_limit);
        Op op;
        POST(fi_recvv(n.ep, in.iov.data(), in.desc.data(), in.iov.size(), FI_ADDR_UNSPEC, &op));
        CHECK_EQ(failure(&op, FI_ETRUNC).olen, 9);
        in.verify(size);
    }
}

CASE(promise14_forbidden_access_by_offset) {
    check_forbidden_accesses(0);
}

CASE(promise14_forbidden_access_by_address) {
    check_forbidden_accesses(1); // FI_MR_BASIC
}

// Once fi_close has returned, the memory is the program's again, whatever was under way.
CASE(promise14_region_closed_during_a_transfer) {
    const Node n({.caps = FI_RMA | FI_MSG});
    for (const uint64_t direction : {FI_WRITE, FI_READ}) {
        Window window(n, 48 * mib);
        Op op;
        if (initiator() == (direction == FI_WRITE))
            window.fill(1);
        n.round_trip();
        meet_idle();
        if (initiator())
            POST(n.try_rma(direction, &op, window, window.peer));
        // Both ranks poll a few times only, which starts the transfer and cannot finish it.
        for (int turn = 0; turn < 3; ++turn, meet_idle())
            progress();
        if (!initiator()) {
            window.region.mr.close();
            window.blank();
        } else if (outcome(&op).err == 0) {
            window.verify(1);
        }
        meet();
        if (!initiator())
            window.verify_blank();
    }
    n.round_trip();
}

CASE(promise23_null_arguments, .types = any_type) {
    const Node n({.caps = all_transfers()});
    Op op;
    fid_ep* ep = nullptr;
    fid_domain* domain = nullptr;
    fid_mr* mr = nullptr;
    fi_cq_attr cq_attr{};
    fi_av_attr av_attr{};
    fi_eq_attr eq_attr{};
    fi_cntr_attr cntr_attr{};
    size_t size = 64;
    REFUSED(fi_getinfo(fi_version(), nullptr, nullptr, 0, nullptr, nullptr));
    REFUSED(fi_fabric(nullptr, nullptr, nullptr));
    REFUSED(fi_domain(n.fabric, nullptr, &domain, nullptr));
    REFUSED(fi_domain(n.fabric, n.info, nullptr, nullptr));
    REFUSED(fi_eq_open(n.fabric, &eq_attr, nullptr, nullptr));
    REFUSED(fi_endpoint(n.domain, nullptr, &ep, nullptr));
    REFUSED(fi_endpoint(n.domain, n.info, nullptr, nullptr));
    REFUSED(fi_cq_open(n.domain, &cq_attr, nullptr, nullptr));
    REFUSED(fi_av_open(n.domain, &av_attr, nullptr, nullptr));
    REFUSED(fi_cntr_open(n.domain, &cntr_attr, nullptr, nullptr));
    REFUSED(fi_mr_regattr(n.domain, nullptr, 0, &mr));
    REFUSED(fi_mr_regv(n.domain, nullptr, 1, FI_SEND, 0, 0, 0, &mr, nullptr));
    REFUSED(fi_mr_reg(n.domain, &op, sizeof op, FI_SEND, 0, 0, 0, nullptr, nullptr));
    REFUSED(fi_ep_bind(n.ep, nullptr, 0));
    REFUSED(fi_getname(&n.ep->fid, &op, nullptr));
    REFUSED(fi_getname(&n.ep->fid, nullptr, &size));
    REFUSED(fi_getopt(&n.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, nullptr, nullptr));
    REFUSED(fi_control(&n.ep->fid, FI_GETOPSFLAG, nullptr));
    REFUSED(fi_cq_readerr(n.cq, nullptr, 0));
    REFUSED(fi_sendmsg(n.ep, nullptr, 0));
    REFUSED(fi_recvmsg(n.ep, nullptr, 0));
    REFUSED(fi_send(n.ep, nullptr, 8, nullptr, n.peer, &op));
    REFUSED(fi_recv(n.ep, nullptr, 8, nullptr, FI_ADDR_UNSPEC, &op));
    REFUSED(fi_sendv(n.ep, nullptr, nullptr, 1, n.peer, &op));
    REFUSED(fi_recvv(n.ep, nullptr, nullptr, 1, FI_ADDR_UNSPEC, &op));
    REFUSED(fi_tsendmsg(n.ep, nullptr, 0));
    REFUSED(fi_trecvmsg(n.ep, nullptr, 0));
    REFUSED(fi_writemsg(n.ep, nullptr, 0));
    REFUSED(fi_readmsg(n.ep, nullptr, 0));
    REFUSED(fi_atomicmsg(n.ep, nullptr, 0));
    REFUSED(fi_atomic(n.ep, nullptr, 1, nullptr, n.peer, 0, 0, FI_UINT64, FI_SUM, &op));
    REFUSED(fi_fetch_atomic(n.ep, &size, 1, nullptr, nullptr, nullptr, n.peer, 0, 0, FI_UINT64, FI_SUM, &op));
    if (n.av) {
        REFUSED(fi_av_insert(n.av, nullptr, 1, nullptr, 0, nullptr));
        REFUSED(fi_av_remove(n.av, nullptr, 1, 0));
        REFUSED(fi_av_lookup(n.av, 0, &op, nullptr));
    }
    n.round_trip();
}

CASE(promise23_sizes_over_the_limits, .types = any_type) {
    const Node n({.caps = all_transfers()});
    const Buffer buffer(n, std::max(n.inject_size() + 1, 64 * kib));
    const std::vector<iovec> iov(1000, {buffer.data, 1});
    const std::vector<fi_rma_iov> remote(1000, {0, 1, 0});
    const fi_tx_attr& tx = *n.info->tx_attr;
    fid_mr* mr = nullptr;
    Op op;
    REFUSED(fi_send(n.ep, buffer.data, n.max_size() + 1, nullptr, n.peer, &op));
    REFUSED(fi_inject(n.ep, buffer.data, tx.inject_size + 1, n.peer));
    REFUSED(n.try_send(&op, buffer.first(tx.inject_size + 1), {.flags = FI_INJECT}));
    REFUSED(fi_sendv(n.ep, iov.data(), nullptr, tx.iov_limit + 1, n.peer, &op));
    REFUSED(fi_recvv(n.ep, iov.data(), nullptr, n.info->rx_attr->iov_limit + 1, FI_ADDR_UNSPEC, &op));
    REFUSED(fi_mr_regv(n.domain, iov.data(), n.info->domain_attr->mr_iov_limit + 1, FI_SEND, 0, 0, 0, &mr, nullptr));
    const iovec wrapping[] = {{buffer.data, SIZE_MAX}, {buffer.data, 9}};
    REFUSED(fi_sendv(n.ep, wrapping, nullptr, 2, n.peer, &op));
    REFUSED(fi_inject_write(n.ep, buffer.data, tx.inject_size + 1, n.peer, 0, 0));
    REFUSED(fi_read(n.ep, buffer.data, n.max_size() + 1, nullptr, n.peer, 0, 0, &op));
    const iovec whole{buffer.data, tx.rma_iov_limit + 1};
    const fi_msg_rma too_many{&whole, nullptr, 1, n.peer, remote.data(), tx.rma_iov_limit + 1, &op, 0};
    REFUSED(fi_writemsg(n.ep, &too_many, 0));
    if (size_t count = 0; n.info->caps & FI_ATOMIC) {
        OK(fi_atomicvalid(n.ep, FI_UINT64, FI_SUM, &count));
        for (const size_t excess : {count + 1, SIZE_MAX / 8 + 2})
            RETURNS(n.try_atomic(&op, {.count = excess, .operand = buffer}, {}), -FI_EMSGSIZE);
        RETURNS(n.try_atomic(&op, {FI_BOR, FI_DOUBLE_COMPLEX, 1, buffer}, {}), -FI_EOPNOTSUPP);
        RETURNS(n.try_atomic(&op, {FI_CSWAP, FI_UINT64, 1, buffer}, {}), -FI_EOPNOTSUPP);
        RETURNS(n.try_atomic(&op, {FI_NOOP, FI_VOID, 1, buffer}, {}), -FI_EOPNOTSUPP);
    }
    n.round_trip();
}

CASE(promise23_unknown_flags, .types = any_type) {
    const Node n({.caps = all_transfers()});
    constexpr uint64_t unknown = uint64_t{1} << 15;
    const Buffer buffer(n, 8);
    Op op;
    fid_mr* mr = nullptr;
    fid_cq* cq = nullptr;
    fid_av* av = nullptr;
    fid_cntr* cntr = nullptr;
    fi_cq_attr cq_attr{.flags = unknown};
    fi_av_attr av_attr{.flags = unknown};
    fi_cntr_attr cntr_attr{.flags = unknown};
    RETURNS(fi_mr_reg(n.domain, buffer.data, 8, FI_SEND, 0, 0, unknown, &mr, nullptr), -FI_EBADFLAGS);
    REFUSED(fi_cq_open(n.domain, &cq_attr, &cq, nullptr));
    REFUSED(fi_av_open(n.domain, &av_attr, &av, nullptr));
    REFUSED(fi_cntr_open(n.domain, &cntr_attr, &cntr, nullptr));
    REFUSED(n.try_send(&op, buffer, {.flags = unknown}));
    REFUSED(n.try_recv(&op, buffer, {.flags = unknown}));
    REFUSED(n.try_recv(&op, buffer, {.flags = FI_DISCARD}));
    REFUSED(n.try_rma(FI_WRITE, &op, buffer, {}, {.flags = unknown}));
    REFUSED(n.try_atomic(&op, {.operand = buffer}, {}, {.flags = unknown}));
    REFUSED(fi_control(&n.ep->fid, 9999, &op));
    if (n.av)
        REFUSED(fi_av_insert(n.av, n.names[0].data(), 1, nullptr, unknown, nullptr));
    n.round_trip();
}

CASE(promise23_stale_addresses, .types = connectionless) {
    Node n({.caps = all_transfers()});
    n.round_trip();
    const Buffer buffer(n, 8);
    Op op{};
    OK(fi_av_remove(n.av, &n.peer, 1, 0));
    for (const fi_addr_t stale : {n.peer, fi_addr_t{2}, fi_addr_t{1} << 40, FI_ADDR_NOTAVAIL}) {
        note("address %#" PRIx64, stale);
        REFUSED(fi_send(n.ep, buffer.data, 8, buffer.desc, stale, &op));
        REFUSED(fi_inject(n.ep, buffer.data, 8, stale));
        REFUSED(fi_read(n.ep, buffer.data, 8, buffer.desc, stale, 0, 0, &op));
        if (stale != FI_ADDR_UNSPEC && (n.info->caps & FI_DIRECTED_RECV))
            REFUSED(n.try_recv(&op, buffer, {.addr = stale}));
    }
    if (n.kind == FI_TAGGED)
        REFUSED(n.try_recv(&op, buffer, {.flags = FI_CLAIM})); // nothing was claimed
    n.peer = n.insert(n.names[1 - rank()]);
    settle();
    n.round_trip();
}

CASE(promise23_closing_objects_in_use, .types = any_type) {
    fid_cntr* counter = nullptr;
    const Node n({.prepare = [&](Node& node) { counter = node.counter(FI_SEND); }});
    RETURNS(fi_close(&counter->fid), -FI_EBUSY);
    RETURNS(fi_close(&n.cq->fid), -FI_EBUSY);
    RETURNS(fi_close(n.av ? &n.av->fid : &n.eq->fid), -FI_EBUSY);
    RETURNS(fi_close(&n.domain->fid), -FI_EBUSY);
    RETURNS(fi_close(&n.fabric->fid), -FI_EBUSY);
    n.round_trip();
}

CASE(promise23_endpoint_not_enabled, .types = connectionless, .ranks = 1) {
    Node n({.caps = all_transfers(), .stage = Stage::bound});
    const Buffer buffer(n, 8);
    Op op;
    n.peer = n.insert(Node({.stage = Stage::enabled}).name());
    RETURNS(n.try_send(&op, buffer), -FI_EOPBADSTATE);
    RETURNS(n.try_recv(&op, buffer), -FI_EOPBADSTATE);
    RETURNS(fi_inject(n.ep, buffer.data, 8, n.peer), -FI_EOPBADSTATE);
    if (n.info->caps & FI_RMA)
        RETURNS(n.try_rma(FI_READ, &op, buffer, {}), -FI_EOPBADSTATE);
    REFUSED(fi_ep_bind(n.ep, &n.queue()->fid, FI_RECV)); // it has one
    OK(fi_enable(n.ep));
    RETURNS(fi_ep_bind(n.ep, &n.queue()->fid, FI_TRANSMIT), -FI_EOPBADSTATE);
    RETURNS(fi_ep_bind(n.ep, &n.av->fid, 0), -FI_EOPBADSTATE);

    Fid<fid_ep> without_cq, without_av;
    OK(fi_endpoint(n.domain, n.info, without_cq.out(), nullptr));
    OK(fi_ep_bind(without_cq, &n.av->fid, 0));
    RETURNS(fi_enable(without_cq), -FI_ENOCQ);
    OK(fi_endpoint(n.domain, n.info, without_av.out(), nullptr));
    OK(fi_ep_bind(without_av, &n.cq->fid, FI_TRANSMIT | FI_RECV));
    REFUSED(fi_enable(without_av));
}

CASE(promise23_endpoint_not_connected, .types = connected, .ranks = 1) {
    const Node n({.stage = Stage::enabled});
    const Buffer buffer(n, 8);
    Op op;
    size_t size = buffer.size;
    REFUSED(n.try_send(&op, buffer));
    REFUSED(fi_accept(n.ep, nullptr, 0));
    REFUSED(fi_getpeer(n.ep, buffer.data, &size));
}

} // namespace weft::suite
