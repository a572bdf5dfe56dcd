// FI_MULTI_RECV: many messages in one posted buffer.
#include "fabtests/harness/memory.hpp"

#include <algorithm>

namespace weft::suite {
namespace {

uint64_t caps_for(uint64_t kind) {
    return kind | (kind == FI_TAGGED ? FI_TAGGED_MULTI_RECV : FI_MULTI_RECV);
}

void set_minimum(const Node& n, size_t minimum) {
    OK(fi_setopt(&n.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &minimum, sizeof minimum));
}

// Takes entries until the buffer is released, and checks that they hold the next messages and do not overlap.
// Returns the number of the first message that it has not seen.
size_t drain(Op& op, const Buffer& buffer, const std::vector<size_t>& sizes, size_t next, size_t minimum) {
    std::vector<Completion> entries;
    for (bool released = false; !released && next + entries.size() < sizes.size();) {
        const Completion entry = success(&op);
        released = entry.flags & FI_MULTI_RECV;
        if (entry.flags & FI_RECV)
            entries.push_back(entry);
        else
            CHECK_EQ(entry.flags, FI_MULTI_RECV);
    }
    // Messages are placed in order, but may complete in any.
    std::sort(entries.begin(), entries.end(), [](const Completion& a, const Completion& b) { return a.buf < b.buf; });
    size_t used = 0;
    for (const Completion& entry : entries) {
        note("message %zu", next);
        const size_t offset = static_cast<uint8_t*>(entry.buf) - buffer.data;
        CHECK(offset >= used && offset <= buffer.size && entry.len <= buffer.size - offset);
        CHECK_EQ(entry.len, sizes[next]);
        buffer.part(offset, entry.len).verify(next++);
        used = offset + entry.len;
    }
    constexpr size_t alignment = 64;
    CHECK(next == sizes.size() || buffer.size - used < minimum + alignment);
    return next;
}

// One buffer at a time is posted, so most messages are there before it. Only the last one is left partly used.
void check_stream(uint64_t kind, size_t largest, size_t count) {
    const auto prepare = [&](Node& n) { set_minimum(n, largest); };
    const Node n({.caps = caps_for(kind), .order = FI_ORDER_SAS, .prepare = prepare});
    Random random;
    std::vector<size_t> sizes(count);
    for (size_t& size : sizes)
        size = 1 + random.below(random.below(3) ? largest : std::min<size_t>(largest, 64));
    if (initiator()) {
        Batch batch(n, sizes, Batch::patterns);
        batch.send_all();
        batch.all_succeed();
        return;
    }
    const Buffer buffer(n, 4 * largest);
    Op op;
    for (size_t next = 0; next < count;) {
        buffer.blank();
        n.recv(&op, buffer, {.flags = FI_MULTI_RECV});
        next = drain(op, buffer, sizes, next, largest);
    }
    fi_cancel(&n.ep->fid, &op);
    progress();
    discard_completions();
}

} // namespace

MESSAGE_CASE(multi_recv_small) {
    check_stream(kind, 200, 200);
}

MESSAGE_CASE(multi_recv_large) {
    check_stream(kind, 300 * kib, 30);
}

MESSAGE_CASE(multi_recv_moves_to_next_buffer) {
    const auto prepare = [](Node& n) { set_minimum(n, 1024); };
    const Node n({.caps = caps_for(kind), .order = FI_ORDER_SAS, .prepare = prepare});
    const std::vector<size_t> sizes(9, 1024);
    Batch posted(n, {4096, 4096, 1024}, Batch::blank);
    for (size_t i = 0; !initiator() && i < posted.size(); ++i)
        n.recv(&posted.ops[i], posted.buffers[i], {.flags = i < 2 ? FI_MULTI_RECV : 0});
    meet();
    for (size_t i = 0; initiator() && i < sizes.size(); ++i)
        n.send_pattern(sizes[i], i);
    if (initiator())
        return;
    CHECK_EQ(drain(posted.ops[0], posted.buffers[0], sizes, 0, 1024), 4);
    CHECK_EQ(drain(posted.ops[1], posted.buffers[1], sizes, 4, 1024), 8);
    CHECK(!(received(&posted.ops[2], posted.buffers[2], 8).flags & FI_MULTI_RECV));
}

MESSAGE_CASE(multi_recv_release_is_never_suppressed) {
    const auto prepare = [](Node& n) { set_minimum(n, 512); };
    const Node n({.caps = caps_for(kind), .order = FI_ORDER_SAS, .selective = true, .prepare = prepare});
    if (initiator()) {
        for (int i = 0; i < 4; ++i)
            n.send_pattern(512, 1);
        return;
    }
    const Buffer buffer(n, 2048);
    const iovec iov{buffer.data, buffer.size};
    void* desc = buffer.desc;
    Op op;
    const fi_msg plain{&iov, &desc, 1, FI_ADDR_UNSPEC, &op, 0};
    const fi_msg_tagged tagged{&iov, &desc, 1, FI_ADDR_UNSPEC, 0, 0, &op, 0};
    POST(kind == FI_TAGGED ? fi_trecvmsg(n.ep, &tagged, FI_MULTI_RECV) : fi_recvmsg(n.ep, &plain, FI_MULTI_RECV));
    CHECK(success(&op).flags & FI_MULTI_RECV);
    for (size_t offset = 0; offset < buffer.size; offset += 512)
        buffer.part(offset, 512).verify(1);
}

MESSAGE_CASE(multi_recv_cancel_when_partly_used) {
    const auto prepare = [](Node& n) { set_minimum(n, 64); };
    const Node n({.caps = caps_for(kind), .prepare = prepare});
    const uint64_t data = n.cq_data(0xabcdef);
    const Buffer buffer(n, 64 * kib);
    Op op;
    if (initiator()) {
        n.send_pattern(100, 1, {.tag = 5, .flags = FI_REMOTE_CQ_DATA, .data = data});
    } else {
        n.recv(&op, buffer, {.ignore = 7, .flags = FI_MULTI_RECV});
        const Completion got = received(&op, buffer.first(100), 1);
        CHECK_EQ(got.flags, kind | FI_RECV | FI_REMOTE_CQ_DATA);
        CHECK(got.buf == buffer.data && got.data == data && (kind == FI_MSG || got.tag == 5));
        n.cancel(&op);
    }
    n.round_trip();
    buffer.after(100).verify_blank();
}

CASE(msg_multi_recv_as_default_flag) {
    const auto hints = [](fi_info& info) { info.rx_attr->op_flags = FI_MULTI_RECV; };
    const auto prepare = [](Node& n) { set_minimum(n, 256); };
    const Node n({.caps = FI_MSG | FI_MULTI_RECV, .order = FI_ORDER_SAS, .hints = hints, .prepare = prepare});
    size_t minimum = 0, size = sizeof minimum;
    OK(fi_getopt(&n.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &minimum, &size));
    CHECK(minimum == 256 && size == sizeof minimum);
    const Buffer buffer(n, 768);
    Op op;
    for (size_t i = 0; initiator() && i < 3; ++i)
        n.send_pattern(256, i);
    if (initiator())
        return;
    POST(fi_recv(n.ep, buffer.data, buffer.size, buffer.desc, FI_ADDR_UNSPEC, &op));
    CHECK_EQ(drain(op, buffer, {256, 256, 256, 256}, 0, 256), 3);
}

} // namespace weft::suite
