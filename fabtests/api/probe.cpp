// FI_PEEK, FI_CLAIM and FI_DISCARD.
#include "fabtests/harness/memory.hpp"

namespace weft::suite {
namespace {

constexpr uint64_t tag = 0x50;

// Sends a message of each size in turn, and has the receiver deal with it.
void for_each_message(const Node& n, Callback<size_t> receive) {
    for (const size_t size : some_sizes(n.max_size())) {
        note("%zu bytes", size);
        initiator() ? n.send_pattern(size, size, {.tag = tag}) : receive(size);
        meet();
    }
}

void check_gone(const Node& n) {
    Op op;
    n.recv(&op, {}, {.tag = tag, .flags = FI_PEEK});
    failure(&op, FI_ENOMSG);
}

} // namespace

CASE(tagged_peek_finds_nothing) {
    const Node n({.caps = FI_TAGGED});
    for (const uint64_t flags : {FI_PEEK, FI_PEEK | FI_CLAIM, FI_PEEK | FI_DISCARD}) {
        Op op;
        n.recv(&op, {}, {.tag = tag, .flags = flags});
        failure(&op, FI_ENOMSG);
    }
    meet();
    // A failed peek does not stay posted.
    initiator() ? n.send_pattern(8, 1, {.tag = tag}) : void(n.recv_pattern(8, 1, {.tag = tag}));
}

CASE(tagged_peek) {
    const Node n({.caps = FI_TAGGED});
    for_each_message(n, [&](size_t size) {
        Op op;
        for (int again = 0; again < 2; ++again) {
            const Completion found = n.peek(&op, {.tag = tag | 3, .ignore = 0xf});
            CHECK_EQ(found.len, size);
            CHECK_EQ(found.tag, tag);
            CHECK_EQ(found.flags & (FI_TAGGED | FI_RECV | FI_REMOTE_CQ_DATA), FI_TAGGED | FI_RECV);
        }
        n.recv_pattern(size, size, {.tag = tag});
        check_gone(n);
    });
}

CASE(tagged_peek_reports_source, .types = rdm) {
    const Node n({.caps = FI_TAGGED | FI_SOURCE | FI_DIRECTED_RECV});
    for_each_message(n, [&](size_t size) {
        Op op;
        CHECK_EQ(n.peek(&op, {.tag = tag}).source, n.peer);
        n.recv(&op, {}, {.addr = n.addrs[1], .tag = tag, .flags = FI_PEEK});
        failure(&op, FI_ENOMSG);
        CHECK_EQ(n.peek(&op, {.addr = n.peer, .tag = tag}).len, size);
        n.recv_pattern(size, size, {.tag = tag});
    });
}

CASE(tagged_claim) {
    const Node n({.caps = FI_TAGGED});
    for_each_message(n, [&](size_t size) {
        const Buffer buffer(n, size), other(n, size);
        Op claim, plain;
        CHECK_EQ(n.peek(&claim, {.tag = tag, .flags = FI_CLAIM}).len, size);
        check_gone(n);
        n.recv(&plain, other, {.tag = tag});
        n.recv(&claim, buffer, {.tag = tag, .flags = FI_CLAIM});
        CHECK_EQ(received(&claim, buffer, size).tag, tag);
        n.cancel(&plain);
    });
}

CASE(tagged_claims_taken_in_reverse) {
    const Node n({.caps = FI_TAGGED, .order = FI_ORDER_SAS});
    Batch batch(n, some_sizes(n.max_size()), initiator() ? Batch::patterns : Batch::blank);
    if (initiator()) {
        batch.send_all({.tag = tag});
        batch.all_succeed();
        return;
    }
    for (size_t i = 0; i < batch.size(); ++i)
        CHECK_EQ(n.peek(&batch.ops[i], {.tag = tag, .flags = FI_CLAIM}).len, batch.buffers[i].size);
    for (size_t i = batch.size(); i-- > 0;)
        n.recv(&batch.ops[i], batch.buffers[i], {.tag = tag, .flags = FI_CLAIM});
    batch.all_received();
}

CASE(tagged_peek_and_discard) {
    const Node n({.caps = FI_TAGGED});
    for_each_message(n, [&](size_t) {
        Op op;
        n.peek(&op, {.tag = tag, .flags = FI_DISCARD});
        check_gone(n);
    });
    n.round_trip();
}

CASE(tagged_claim_and_discard) {
    const Node n({.caps = FI_TAGGED});
    for_each_message(n, [&](size_t size) {
        const Buffer ignored(n, size);
        Op op;
        n.peek(&op, {.tag = tag, .flags = FI_CLAIM});
        n.recv(&op, ignored, {.tag = tag, .flags = FI_CLAIM | FI_DISCARD});
        success(&op);
        ignored.verify_blank();
        check_gone(n);
    });
    n.round_trip();
}

CASE(tagged_claim_too_short) {
    const Node n({.caps = FI_TAGGED});
    for_each_message(n, [&](size_t size) {
        const Buffer buffer(n, size / 2);
        Op op;
        n.peek(&op, {.tag = tag, .flags = FI_CLAIM});
        n.recv(&op, buffer, {.tag = tag, .flags = FI_CLAIM});
        const Completion got = outcome(&op);
        CHECK_EQ(got.err, size ? FI_ETRUNC : 0);
        CHECK_EQ(got.len, buffer.size);
        CHECK_EQ(got.olen, size - buffer.size);
        buffer.verify(size);
    });
}

} // namespace weft::suite
