// fi_rma(3): every call, size and limit.
#include "fabtests/harness/memory.hpp"

#include <algorithm>

namespace weft::suite {
namespace {

enum class Call { plain, vector, msg, inject, msg_inject, data, inject_data, msg_data };

ssize_t write_by(Call call, const Node& n, Op* op, Span out, Remote to, uint64_t data) {
    const iovec iov{out.data, out.size};
    switch (call) {
    case Call::plain:
        return fi_write(n.ep, out.data, out.size, out.desc, n.peer, to.addr, to.key, op);
    case Call::vector:
        return fi_writev(n.ep, &iov, &out.desc, 1, n.peer, to.addr, to.key, op);
    case Call::inject:
        return fi_inject_write(n.ep, out.data, out.size, n.peer, to.addr, to.key);
    case Call::msg_inject:
        return n.try_rma(FI_WRITE, op, out, to, {.flags = FI_INJECT});
    case Call::data:
        return fi_writedata(n.ep, out.data, out.size, out.desc, data, n.peer, to.addr, to.key, op);
    case Call::inject_data:
        return fi_inject_writedata(n.ep, out.data, out.size, data, n.peer, to.addr, to.key);
    case Call::msg_data:
        return n.try_rma(FI_WRITE, op, out, to, {.flags = FI_REMOTE_CQ_DATA, .data = data});
    default:
        return n.try_rma(FI_WRITE, op, out, to);
    }
}

ssize_t read_by(Call call, const Node& n, Op* op, Span in, Remote from) {
    const iovec iov{in.data, in.size};
    if (call == Call::plain)
        return fi_read(n.ep, in.data, in.size, in.desc, n.peer, from.addr, from.key, op);
    if (call == Call::vector)
        return fi_readv(n.ep, &iov, &in.desc, 1, n.peer, from.addr, from.key, op);
    return n.try_rma(FI_READ, op, in, from);
}

constexpr size_t margin = 13;

void check_write(Call call) {
    const Node n({.caps = FI_RMA});
    const bool silent = call == Call::inject || call == Call::inject_data;
    const bool injects = silent || call == Call::msg_inject;
    const bool has_data = call >= Call::data;
    std::vector<size_t> sizes = some_sizes(injects ? n.inject_size() : n.max_size());
    if (injects)
        sizes.push_back(n.inject_size());
    for (const size_t size : sizes) {
        note("%zu bytes", size);
        const uint64_t data = has_data ? n.cq_data(0x8877665544332211 + size) : 0;
        const Window window(n, size + 2 * margin);
        const Buffer out(n, size, injects ? n.inject_memory() : n.memory);
        out.fill(size);
        Op op;
        if (initiator()) {
            POST(write_by(call, n, &op, out, window.peer.at(margin), data));
            if (injects)
                out.blank();
            if (!silent)
                CHECK_EQ(success(&op).flags & ~FI_REMOTE_CQ_DATA, FI_RMA | FI_WRITE);
        } else {
            if (has_data) {
                const Completion got = success(nullptr);
                CHECK_EQ(got.flags, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
                CHECK_EQ(got.data, data);
                CHECK_EQ(got.len, size);
            } else {
                window.part(margin, size).await(size);
            }
            window.part(margin, size).verify(size);
            window.first(margin).verify_blank();
            window.after(margin + size).verify_blank();
        }
        // An empty write leaves nothing to wait for, and must not find its region closed.
        size ? meet() : settle();
    }
}

void check_read(Call call) {
    const Node n({.caps = FI_RMA});
    for (const size_t size : some_sizes(n.max_size())) {
        note("%zu bytes", size);
        const Window window(n, size + 2 * margin);
        window.fill(rank());
        meet();
        const Buffer in(n, size);
        Op op;
        POST(read_by(call, n, &op, in, window.peer.at(margin)));
        CHECK_EQ(success(&op).flags, FI_RMA | FI_READ);
        in.verify(1 - rank(), margin);
        meet();
        window.verify(rank());
    }
}

void write_and_read_back(const Node& n, const Window& window, size_t size, uint64_t seed) {
    note("%zu bytes", size);
    n.write_and_read_back(Buffer(n, size), window.peer.at(window.size - size), seed);
}

// The target stops making calls as soon as the initiator has its completion.
void check_level(uint64_t level) {
    const auto hints = [&](fi_info& info) { info.tx_attr->op_flags = level; };
    const Node n({.caps = FI_RMA, .hints = hints});
    for (const size_t size : some_sizes(n.max_size(), 1)) {
        const Window window(n, size);
        const Buffer out(n, size, size);
        Op op;
        if (initiator()) {
            POST(write_by(Call::plain, n, &op, out, window.peer, 0));
            success(&op);
        }
        meet();
        if (!initiator())
            window.verify(size);
    }
}

} // namespace

CASE(rma_write) {
    check_write(Call::plain);
}

CASE(rma_writev) {
    check_write(Call::vector);
}

CASE(rma_writemsg) {
    check_write(Call::msg);
}

CASE(rma_inject_write) {
    check_write(Call::inject);
}

CASE(rma_writemsg_with_inject) {
    check_write(Call::msg_inject);
}

CASE(rma_writedata) {
    check_write(Call::data);
}

CASE(rma_inject_writedata) {
    check_write(Call::inject_data);
}

CASE(rma_writemsg_with_data) {
    check_write(Call::msg_data);
}

CASE(rma_read) {
    check_read(Call::plain);
}

CASE(rma_readv) {
    check_read(Call::vector);
}

CASE(rma_readmsg) {
    check_read(Call::msg);
}

// Each transfer ends on the region's last byte.
CASE(rma_sizes) {
    const Node n({.caps = FI_RMA});
    const std::vector<size_t> sizes = all_sizes(n.max_size());
    const Window window(n, sizes.back());
    for (const size_t size : sizes)
        if (initiator() && size > 0)
            write_and_read_back(n, window, size, size);
    meet();
    if (!initiator())
        window.verify(window.size);
}

CASE(rma_to_self, .types = rdm, .ranks = 1) {
    const Node n({.caps = FI_RMA | FI_LOCAL_COMM});
    for (const size_t size : some_sizes(n.max_size(), 1)) {
        const Window window(n, size);
        write_and_read_back(n, window, size, 1);
        window.verify(1);
    }
}

CASE(rma_over_4_gib, .time_limits = 10, .long_mode = true) {
    const Node n({.caps = FI_RMA});
    constexpr size_t size = 4097 * mib + 3;
    if (n.max_size() < size)
        not_advertised("max_msg_size over 4 GiB");
    const Window window(n, size);
    if (initiator())
        n.write_and_read_back(window, window.peer, 1);
    meet();
    window.verify(1);
}

// Local and remote lists are cut at different places, and each remote piece has a key of its own.
CASE(rma_vectors) {
    const Node n({.caps = FI_RMA});
    const size_t local_limit = std::min<size_t>(n.info->tx_attr->iov_limit, 64);
    const size_t remote_limit = std::min<size_t>(n.info->tx_attr->rma_iov_limit, 64);
    const size_t shapes[][2] = {
        {local_limit, remote_limit}, {1, remote_limit}, {local_limit, 1}, {(local_limit + 1) / 2, remote_limit}};
    for (const size_t size : some_sizes(n.max_size(), 200)) {
        for (const auto& shape : shapes) {
            note("%zu bytes in %zu local and %zu remote pieces", size, shape[0], shape[1]);
            Scatter out(n, size, shape[0]), in(n, size, shape[0]), target(n, size, shape[1]);
            std::vector<Region> regions;
            std::vector<fi_rma_iov> remote;
            for (const Buffer& piece : target.pieces) {
                const Remote theirs = share(regions.emplace_back(n, piece).remote, 1);
                remote.push_back({theirs.addr, piece.size, theirs.key});
            }
            Op op;
            if (initiator()) {
                out.fill(size);
                fi_msg_rma msg{out.iov.data(), out.desc.data(), shape[0], n.peer, remote.data(), shape[1], &op, 0};
                POST(fi_writemsg(n.ep, &msg, FI_DELIVERY_COMPLETE));
                success(&op);
                msg.msg_iov = in.iov.data();
                msg.desc = in.desc.data();
                POST(fi_readmsg(n.ep, &msg, 0));
                success(&op);
            }
            meet();
            (initiator() ? in : target).verify(size);
        }
    }
}

CASE(rma_many_in_flight_both_ways) {
    const Node n({.caps = FI_RMA});
    constexpr size_t count = 400, slot = 20000;
    const Window window(n, count * slot);
    const Buffer local(n, count * slot);
    const auto size_of = [](size_t i) { return 1 + i * i * 37 % slot; };
    for (size_t i = 0; i < count; ++i)
        (i % 2 ? window : local).part(i * slot, size_of(i)).fill(i);
    meet();
    std::vector<Op> ops(count);
    for (size_t i = 0; i < count; ++i) {
        const Span span = local.part(i * slot, size_of(i));
        const Remote remote = window.peer.at(i * slot);
        i % 2 ? n.read(&ops[i], span, remote) : n.write(&ops[i], span, remote, {.flags = FI_DELIVERY_COMPLETE});
    }
    for (const Op& op : ops)
        success(&op);
    meet();
    for (size_t i = 0; i < count; ++i) {
        local.part(i * slot, size_of(i)).verify(i);
        window.part(i * slot, size_of(i)).verify(i);
    }
}

CASE(rma_delivery_complete) {
    check_level(FI_DELIVERY_COMPLETE);
}

CASE(rma_commit_complete) {
    check_level(FI_COMMIT_COMPLETE);
}

CASE(rma_writedata_takes_no_receive) {
    const Node n({.caps = FI_RMA | FI_MSG});
    const uint64_t data = n.cq_data(77);
    const Window window(n, 64);
    const Buffer buffer(n, 64, rank());
    Op op;
    if (initiator()) {
        n.write(&op, buffer, window.peer, {.flags = FI_REMOTE_CQ_DATA, .data = data});
        success(&op);
        n.send_pattern(64, 5);
    } else {
        n.recv(&op, buffer);
        CHECK_EQ(success(nullptr).data, data);
        window.verify(0);
        received(&op, buffer, 5);
    }
}

CASE(rma_one_direction_each) {
    const Node n({.caps = FI_RMA | (initiator() ? FI_READ | FI_WRITE : remote_access)});
    const Buffer buffer(n, 100 * kib);
    const Region region(n, buffer, initiator() ? local_access : remote_access);
    const Remote remote = share(region.remote, 1);
    if (initiator())
        n.write_and_read_back(buffer, remote, 1);
    meet();
    buffer.verify(1);
}

// Only the failure itself is checked here. Promise 14 asks for much more.
CASE(rma_wrong_key_fails) {
    Node n({.caps = FI_RMA});
    {
        const Window window(n, 64);
        const Buffer buffer(n, 64, 1);
        Op op;
        if (initiator()) {
            n.write(&op, buffer, {window.peer.addr, window.peer.key ^ 0x5500}, {.flags = FI_DELIVERY_COMPLETE});
            failure(&op);
        }
        meet();
        window.verify_blank();
    }
    discard_completions(); // the target may report it too
    n.close();
}

} // namespace weft::suite
