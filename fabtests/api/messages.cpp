// fi_msg(3) and fi_tagged(3): every call, every size and every limit.
#include "fabtests/harness/memory.hpp"

#include <algorithm>

namespace weft::suite {
namespace {

enum class Call { plain, vector, msg, data, msg_data, inject, inject_data, msg_inject };

constexpr uint64_t tag = 0x1234;

ssize_t send_by(Call call, const Node& n, Op* op, Span out, uint64_t data) {
    const bool tagged = n.kind == FI_TAGGED;
    const iovec iov{out.data, out.size};
    switch (call) {
    case Call::plain:
        return tagged ? fi_tsend(n.ep, out.data, out.size, out.desc, n.peer, tag, op)
                      : fi_send(n.ep, out.data, out.size, out.desc, n.peer, op);
    case Call::vector:
        return tagged ? fi_tsendv(n.ep, &iov, &out.desc, 1, n.peer, tag, op)
                      : fi_sendv(n.ep, &iov, &out.desc, 1, n.peer, op);
    case Call::data:
        return tagged ? fi_tsenddata(n.ep, out.data, out.size, out.desc, data, n.peer, tag, op)
                      : fi_senddata(n.ep, out.data, out.size, out.desc, data, n.peer, op);
    case Call::inject:
        return tagged ? fi_tinject(n.ep, out.data, out.size, n.peer, tag) : fi_inject(n.ep, out.data, out.size, n.peer);
    case Call::inject_data:
        return tagged ? fi_tinjectdata(n.ep, out.data, out.size, data, n.peer, tag)
                      : fi_injectdata(n.ep, out.data, out.size, data, n.peer);
    case Call::msg_data:
        return n.try_send(op, out, {.tag = tag, .flags = FI_REMOTE_CQ_DATA, .data = data});
    case Call::msg_inject:
        return n.try_send(op, out, {.tag = tag, .flags = FI_INJECT});
    default:
        return n.try_send(op, out, {.tag = tag, .data = data});
    }
}

ssize_t recv_by(Call call, const Node& n, Op* op, Span in) {
    const bool tagged = n.kind == FI_TAGGED;
    const iovec iov{in.data, in.size};
    if (call == Call::plain)
        return tagged ? fi_trecv(n.ep, in.data, in.size, in.desc, FI_ADDR_UNSPEC, tag, 0, op)
                      : fi_recv(n.ep, in.data, in.size, in.desc, FI_ADDR_UNSPEC, op);
    if (call == Call::vector)
        return tagged ? fi_trecvv(n.ep, &iov, &in.desc, 1, FI_ADDR_UNSPEC, tag, 0, op)
                      : fi_recvv(n.ep, &iov, &in.desc, 1, FI_ADDR_UNSPEC, op);
    return n.try_recv(op, in, {.tag = tag});
}

// One kind of send against each kind of receive, whose buffer is larger than the message.
void check_call(uint64_t kind, Call call) {
    const Node n({.caps = kind});
    const bool silent = call == Call::inject || call == Call::inject_data;
    const bool injects = silent || call == Call::msg_inject;
    const bool has_data = call == Call::data || call == Call::msg_data || call == Call::inject_data;
    std::vector<size_t> sizes = some_sizes(injects ? n.inject_size() : std::min(n.max_size(), 512 * kib));
    if (injects)
        sizes.push_back(n.inject_size());

    for (const size_t size : sizes) {
        for (const Call receive : {Call::plain, Call::vector, Call::msg}) {
            note("%zu bytes, receive call %d", size, static_cast<int>(receive));
            const uint64_t data = has_data ? n.cq_data(0xfedcba9876543210 + size) : 1;
            const Buffer buffer(n, size + 16, injects && initiator() ? n.inject_memory() : n.memory);
            Op op;
            if (!initiator())
                POST(recv_by(receive, n, &op, buffer));
            meet();
            if (initiator()) {
                buffer.fill(size);
                POST(send_by(call, n, &op, buffer.first(size), data));
                if (injects)
                    buffer.blank();
                if (!silent)
                    CHECK_EQ(success(&op).flags & (FI_SEND | FI_RECV | FI_MSG | FI_TAGGED), FI_SEND | kind);
                continue;
            }
            const Completion got = received(&op, buffer.first(size), size);
            buffer.after(size).verify_blank();
            CHECK_EQ(got.flags, FI_RECV | kind | (has_data ? FI_REMOTE_CQ_DATA : 0));
            if (has_data)
                CHECK_EQ(got.data, data);
            if (kind == FI_TAGGED)
                CHECK_EQ(got.tag, tag);
        }
    }
}

size_t window_of(const Node& n) {
    return job().type == FI_EP_DGRAM ? 1 : std::min({size_t{32}, n.info->tx_attr->size, n.info->rx_attr->size});
}

void check_all_sizes(uint64_t kind, bool expected) {
    const Node n({.caps = kind, .order = job().type == FI_EP_DGRAM ? 0 : FI_ORDER_SAS});
    const std::vector<size_t> sizes = all_sizes(n.max_size());
    for (auto first = sizes.begin(), last = first; first != sizes.end(); first = last) {
        last += std::min<ptrdiff_t>(static_cast<ptrdiff_t>(window_of(n)), sizes.end() - first);
        Batch batch(n, {first, last}, initiator() ? Batch::patterns : Batch::blank);
        if (initiator()) {
            if (expected)
                meet();
            batch.send_all();
            if (!expected)
                settle();
            batch.all_succeed();
        } else {
            if (!expected)
                settle();
            batch.recv_all();
            if (expected)
                meet();
            batch.all_received();
        }
    }
}

} // namespace

MESSAGE_CASE(send, .types = any_type) {
    check_call(kind, Call::plain);
}

MESSAGE_CASE(sendv, .types = any_type) {
    check_call(kind, Call::vector);
}

MESSAGE_CASE(sendmsg, .types = any_type) {
    check_call(kind, Call::msg);
}

MESSAGE_CASE(senddata, .types = any_type) {
    check_call(kind, Call::data);
}

MESSAGE_CASE(sendmsg_with_data, .types = any_type) {
    check_call(kind, Call::msg_data);
}

MESSAGE_CASE(inject, .types = any_type) {
    check_call(kind, Call::inject);
}

MESSAGE_CASE(injectdata, .types = any_type) {
    check_call(kind, Call::inject_data);
}

MESSAGE_CASE(sendmsg_with_inject, .types = any_type) {
    check_call(kind, Call::msg_inject);
}

CASE(msg_inject_as_default_flag) {
    const Node n({.hints = [](fi_info& hints) { hints.tx_attr->op_flags = FI_INJECT; }});
    const Buffer buffer(n, n.inject_size(), n.inject_memory());
    buffer.fill(1);
    Op op;
    POST(send_by(Call::plain, n, &op, buffer, 0));
    buffer.blank();
    n.recv_pattern(buffer.size, 1);
    success(&op);
}

MESSAGE_CASE(sizes_expected, .types = any_type) {
    check_all_sizes(kind, true);
}

MESSAGE_CASE(sizes_unexpected) {
    check_all_sizes(kind, false);
}

MESSAGE_CASE(without_buffers, .types = any_type) {
    const Node n({.caps = kind});
    for (const Call call : {Call::plain, Call::msg, Call::inject}) {
        Op op;
        if (!initiator())
            POST(recv_by(call, n, &op, {}));
        meet();
        if (initiator())
            POST(send_by(call, n, &op, {}, 0));
        if (!initiator())
            CHECK_EQ(success(&op).len, 0);
        else if (call != Call::inject)
            success(&op);
    }
}

MESSAGE_CASE(vectors, .types = any_type) {
    const Node n({.caps = kind});
    const size_t tx_limit = std::min<size_t>(n.info->tx_attr->iov_limit, 64);
    const size_t rx_limit = std::min<size_t>(n.info->rx_attr->iov_limit, 64);
    const size_t shapes[][2] = {{tx_limit, rx_limit}, {1, rx_limit}, {tx_limit, 1}, {(tx_limit + 1) / 2, rx_limit}};
    for (const size_t size : some_sizes(n.max_size())) {
        for (const auto& shape : shapes) {
            const bool unexpected = job().type != FI_EP_DGRAM && &shape != shapes && size % 2;
            note("%zu bytes from %zu pieces into %zu", size, shape[0], shape[1]);
            Scatter s(n, size, shape[rank()]);
            Op op;
            if (initiator() != unexpected)
                meet();
            if (initiator()) {
                s.fill(size);
                POST(kind == FI_TAGGED ? fi_tsendv(n.ep, s.iov.data(), s.desc.data(), shape[0], n.peer, tag, &op)
                                       : fi_sendv(n.ep, s.iov.data(), s.desc.data(), shape[0], n.peer, &op));
            } else {
                POST(kind == FI_TAGGED ? fi_trecvv(n.ep, s.iov.data(), s.desc.data(), shape[1], n.peer, tag, 0, &op)
                                       : fi_recvv(n.ep, s.iov.data(), s.desc.data(), shape[1], n.peer, &op));
            }
            s.iov.assign(s.iov.size(), {}); // without FI_ASYNC_IOV, the array is the caller's again
            if (initiator() == unexpected)
                meet();
            const Completion got = success(&op);
            CHECK(initiator() || got.len == size);
            s.verify(size);
        }
    }
}

MESSAGE_CASE(unaligned_buffers) {
    const Node n({.caps = kind});
    for (const size_t size : some_sizes(std::min(n.max_size(), 512 * kib), 1)) {
        for (const size_t offset : {1, 7, 33}) {
            const size_t skew = initiator() ? offset : 40 - offset;
            const Buffer buffer(n, size + skew);
            Op op;
            if (initiator()) {
                buffer.after(skew).fill(size);
                n.send(&op, buffer.after(skew));
                success(&op);
            } else {
                n.recv(&op, buffer.after(skew));
                received(&op, buffer.after(skew), size);
                buffer.first(skew).verify_blank();
            }
        }
    }
}

// Neither side has heard from the other when it starts, and neither reads before it has posted all its sends.
MESSAGE_CASE(both_ways_at_once) {
    const Node n({.caps = kind, .order = FI_ORDER_SAS});
    for (int round = 0; round < 3; ++round) {
        Batch out(n, some_sizes(n.max_size()), Batch::patterns);
        Batch in(n, some_sizes(n.max_size()), Batch::blank);
        if (round == 1)
            in.recv_all();
        out.send_all();
        if (round != 1)
            in.recv_all();
        in.all_received();
        out.all_succeed();
    }
}

MESSAGE_CASE(to_self, .types = connectionless, .ranks = 1) {
    const Node n({.caps = kind | FI_LOCAL_COMM});
    for (const size_t size : some_sizes(n.max_size())) {
        for (const bool expected : {true, job().type == FI_EP_DGRAM}) {
            const Buffer out(n, size, size), in(n, size);
            Op send, recv;
            if (expected)
                n.recv(&recv, in);
            n.send(&send, out);
            settle();
            if (!expected)
                n.recv(&recv, in);
            received(&recv, in, size);
            success(&send);
        }
    }
}

MESSAGE_CASE(more_flag) {
    const Node n({.caps = kind, .order = FI_ORDER_SAS});
    Batch batch(n, some_sizes(std::min(n.max_size(), 100 * kib)), initiator() ? Batch::patterns : Batch::blank);
    for (size_t i = 0; i < batch.size(); ++i) {
        const Extra extra{.flags = i + 1 < batch.size() ? FI_MORE : 0};
        initiator() ? n.send(&batch.ops[i], batch.buffers[i], extra) : n.recv(&batch.ops[i], batch.buffers[i], extra);
    }
    initiator() ? batch.all_succeed() : batch.all_received();
}

// The receiver stays away at first, so the sender meets full rings and sockets, and must keep order through them.
MESSAGE_CASE(inject_burst) {
    const Node n({.caps = kind, .order = FI_ORDER_SAS});
    constexpr size_t count = 6000;
    const Buffer buffer(n, std::min(n.inject_size(), 4 * kib), n.inject_memory());
    Random random;
    n.round_trip();
    if (!initiator())
        sleep_for(0.02);
    for (size_t i = 0; i < count; ++i) {
        const Span message = buffer.first(random.below(buffer.size + 1));
        note("message %zu", i);
        if (initiator()) {
            message.fill(i);
            POST(send_by(Call::inject, n, nullptr, message, 0));
        } else {
            n.recv_pattern(message.size, i, {.tag = tag});
        }
    }
}

// The advertised queue sizes are real: that many receives can wait at once, and that many sends get through.
MESSAGE_CASE(queue_depth) {
    const Node n({.caps = kind, .order = FI_ORDER_SAS});
    const size_t depth = std::min(n.info->rx_attr->size, 64 * kib);
    const Buffer buffer(n, depth * 8);
    std::vector<Op> ops(depth);
    if (initiator())
        buffer.fill(1);
    for (size_t i = 0; !initiator() && i < depth; ++i)
        OK(n.try_recv(&ops[i], buffer.part(i * 8, 8)));
    meet();
    for (size_t i = 0; initiator() && i < depth; ++i)
        n.send(&ops[i], buffer.part(i * 8, 8));
    for (const Op& op : ops)
        success(&op);
    buffer.verify(1);
}

CASE(msg_16_mib) {
    const Node n;
    const size_t size = std::min(n.max_size(), 16 * mib + 5);
    initiator() ? n.send_pattern(size, 1) : void(n.recv_pattern(size, 1));
}

MESSAGE_CASE(over_4_gib, .time_limits = 10, .long_mode = true) {
    const Node n({.caps = kind});
    constexpr size_t size = 4097 * mib + 3;
    if (n.max_size() < size)
        not_advertised("max_msg_size over 4 GiB");
    initiator() ? n.send_pattern(size, 1) : void(n.recv_pattern(size, 1));
}

// A send-only and a receive-only endpoint, as the capabilities' modifiers allow.
MESSAGE_CASE(one_direction_each, .types = any_type) {
    const Node n({.caps = kind | (initiator() ? FI_SEND : FI_RECV)});
    for (const size_t size : some_sizes(n.max_size())) {
        const Buffer buffer(n, size);
        Op op;
        if (!initiator())
            n.recv(&op, buffer);
        meet();
        initiator() ? n.send_pattern(size, 2) : void(received(&op, buffer, 2));
    }
}

CASE(msg_over_ipv6, .types = any_type) {
    const auto ipv6 = [](fi_info& hints) { hints.addr_format = FI_SOCKADDR_IN6; };
    const Node n({.hints = ipv6});
    CHECK_EQ(n.info->addr_format, FI_SOCKADDR_IN6);
    for (const size_t size : some_sizes(n.max_size()))
        n.round_trip(size);
}

} // namespace weft::suite
