// fi_cq(3): formats, errors, selective completion, sources and completion levels.
#include "fabtests/harness/memory.hpp"

namespace weft::suite {
namespace {

// Reads several entries in one call, which shows whether the provider has the format's size right.
void check_format(fi_cq_format format, size_t entry_size) {
    const uint64_t kind = format == FI_CQ_FORMAT_TAGGED && job().type == FI_EP_RDM ? FI_TAGGED : FI_MSG;
    Node n({.caps = kind, .format = format});
    const bool has_data = entry_size >= sizeof(fi_cq_data_entry) && n.info->domain_attr->cq_data_size > 0;
    constexpr size_t count = 5;
    Batch batch(n, std::vector<size_t>(count, 24), Batch::patterns);
    n.collect = false;
    if (!initiator())
        batch.recv_all({.tag = 9});
    meet();
    if (initiator())
        batch.send_all({.tag = 9, .flags = has_data ? FI_REMOTE_CQ_DATA : 0, .data = 0x5a});
    settle();

    const Buffer entries(n, count * entry_size, Memory::host);
    for (size_t read = 0; read < count;) {
        const ssize_t got = TRY(fi_cq_read(n.cq, entries.data + read * entry_size, std::min<size_t>(3, count - read)));
        CHECK(got > 0 && got <= 3);
        read += got;
        entries.after(read * entry_size).verify_blank();
    }
    unsigned seen = 0;
    for (size_t i = 0; i < count; ++i) {
        fi_cq_tagged_entry entry{};
        std::memcpy(&entry, entries.data + i * entry_size, entry_size);
        const size_t index = static_cast<Op*>(entry.op_context) - batch.ops.data();
        CHECK(index < count);
        seen |= 1U << index;
        CHECK(format == FI_CQ_FORMAT_CONTEXT || (entry.flags & (initiator() ? FI_SEND : FI_RECV)));
        CHECK(format == FI_CQ_FORMAT_CONTEXT || initiator() || entry.len == 24);
        CHECK(!has_data || initiator() || entry.data == 0x5a);
        CHECK(kind == FI_MSG || initiator() || entry.tag == 9);
    }
    CHECK_EQ(seen, (1U << count) - 1);
    RETURNS(fi_cq_read(n.cq, entries.data, 1), -FI_EAGAIN);
}

void check_level(uint64_t kind, uint64_t level) {
    const auto hints = [&](fi_info& info) { info.tx_attr->op_flags = level; };
    const Node n({.caps = kind, .hints = hints});
    for (const size_t size : some_sizes(n.max_size())) {
        note("%zu bytes", size);
        const Buffer buffer(n, size);
        Op op;
        if (!initiator())
            n.recv(&op, buffer);
        meet();
        if (initiator()) {
            buffer.fill(size);
            n.send(&op, buffer, {.flags = level});
            success(&op);
            buffer.blank();
        }
        meet();
        if (!initiator() && level == FI_DELIVERY_COMPLETE)
            buffer.verify(size);
        if (!initiator())
            received(&op, buffer, size);
    }
}

} // namespace

CASE(cq_format_context, .types = any_type) {
    check_format(FI_CQ_FORMAT_CONTEXT, sizeof(fi_cq_entry));
}

CASE(cq_format_msg, .types = any_type) {
    check_format(FI_CQ_FORMAT_MSG, sizeof(fi_cq_msg_entry));
}

CASE(cq_format_data, .types = any_type) {
    check_format(FI_CQ_FORMAT_DATA, sizeof(fi_cq_data_entry));
}

CASE(cq_format_tagged, .types = any_type) {
    check_format(FI_CQ_FORMAT_TAGGED, sizeof(fi_cq_tagged_entry));
}

CASE(cq_format_unspecified, .types = any_type) {
    const Node n({.format = FI_CQ_FORMAT_UNSPEC});
    const Buffer out(n, 8, 1), in(n, 8);
    Op send, recv;
    n.recv(&recv, in);
    meet();
    n.send(&send, out);
    success(&send);
    success(&recv);
    in.verify(1);
}

CASE(cq_error_entry, .types = any_type) {
    Node n;
    n.collect = false;
    const Buffer buffer(n, 8), error_data(n, 16, Memory::host);
    Op op;
    fi_cq_tagged_entry entry{};
    fi_cq_err_entry error{};
    RETURNS(fi_cq_read(n.cq, &entry, 1), -FI_EAGAIN);
    RETURNS(fi_cq_readerr(n.cq, &error, 0), -FI_EAGAIN);
    n.recv(&op, buffer);
    OK(fi_cancel(&n.ep->fid, &op));
    RETURNS(TRY(fi_cq_read(n.cq, &entry, 1)), -FI_EAVAIL);
    RETURNS(fi_cq_read(n.cq, &entry, 1), -FI_EAVAIL);

    // Only the error data's buffer and size are inputs.
    std::memset(&error, 0xff, sizeof error);
    error.err_data = error_data.data;
    error.err_data_size = error_data.size;
    RETURNS(fi_cq_readerr(n.cq, &error, 0), 1);
    CHECK(error.op_context == &op && error.err == FI_ECANCELED && error.olen == 0);
    CHECK(error.err_data_size <= error_data.size);
    CHECK(error.err_data_size == 0 || error.err_data == error_data.data);
    char line[100];
    CHECK(fi_cq_strerror(n.cq, error.prov_errno, error.err_data_size ? error.err_data : nullptr, line, sizeof line));
    CHECK(fi_cq_strerror(n.cq, error.prov_errno, nullptr, nullptr, 0));
    RETURNS(fi_cq_read(n.cq, &entry, 1), -FI_EAGAIN);
    RETURNS(fi_cq_readerr(n.cq, &error, 0), -FI_EAGAIN);
}

// Before API 1.20 the error entry ends where src_addr now begins.
CASE(cq_error_entry_of_old_api) {
    Node n({.version = FI_VERSION(1, 18)});
    n.collect = false;
    const Buffer buffer(n, 8);
    Op op;
    n.recv(&op, buffer);
    OK(fi_cancel(&n.ep->fid, &op));
    fi_cq_tagged_entry entry{};
    RETURNS(TRY(fi_cq_read(n.cq, &entry, 1)), -FI_EAVAIL);
    fi_cq_err_entry error{.src_addr = 0x600d};
    RETURNS(n.cq->ops->readerr(n.cq, &error, 0), 1); // as old headers do: today's inline call sets src_addr itself
    CHECK(error.op_context == &op);
    CHECK_EQ(error.src_addr, 0x600d);
}

CASE(cq_one_for_each_direction, .types = connectionless, .ranks = 1) {
    Node n({.stage = Stage::domain});
    n.collect = false;
    fid_cq* const queues[] = {n.queue(), n.queue()};
    OK(fi_endpoint(n.domain, n.info, n.ep.out(), nullptr));
    OK(fi_ep_bind(n.ep, &n.av->fid, 0));
    OK(fi_ep_bind(n.ep, &queues[0]->fid, FI_TRANSMIT));
    OK(fi_ep_bind(n.ep, &queues[1]->fid, FI_RECV));
    OK(fi_enable(n.ep));
    n.peer = n.insert(n.name());
    const Buffer out(n, 8, 1), in(n, 8);
    Op ops[2];
    n.recv(&ops[1], in);
    n.send(&ops[0], out);
    for (const int i : {0, 1}) {
        fi_cq_tagged_entry entries[2];
        RETURNS(TRY(fi_cq_read(queues[i], entries, 2)), 1);
        CHECK(entries[0].op_context == &ops[i]);
    }
    in.verify(1);
}

MESSAGE_CASE(selective_completion, .types = any_type) {
    const Node n({.caps = kind, .order = job().type == FI_EP_DGRAM ? 0 : FI_ORDER_SAS, .selective = true});
    const Buffer quiet(n, 3 * 32, initiator() ? n.inject_memory() : n.memory), loud(n, 32);
    Op unused, op;
    if (initiator()) {
        quiet.fill(1);
        meet();
        POST(kind == FI_TAGGED ? fi_tsend(n.ep, quiet.data, 32, quiet.desc, n.peer, 0, &unused)
                               : fi_send(n.ep, quiet.data, 32, quiet.desc, n.peer, &unused));
        n.send(nullptr, quiet.part(32, 32));
        n.send(nullptr, quiet.part(64, 32), {.flags = FI_INJECT});
        n.send_pattern(32, 2);
    } else {
        POST(kind == FI_TAGGED ? fi_trecv(n.ep, quiet.data, 32, quiet.desc, FI_ADDR_UNSPEC, 0, 0, &unused)
                               : fi_recv(n.ep, quiet.data, 32, quiet.desc, FI_ADDR_UNSPEC, &unused));
        n.recv(nullptr, quiet.part(32, 32));
        n.recv(nullptr, quiet.part(64, 32));
        n.recv(&op, loud);
        meet();
        received(&op, loud, 2);
    }
    settle();
    quiet.verify(1);
    CHECK_EQ(discard_completions(), 0);
}

CASE(cq_flag_ignored_unless_selective, .types = any_type) {
    const Node n;
    const Buffer buffer(n, 8, 1);
    const iovec iov{buffer.data, buffer.size};
    void* desc = buffer.desc;
    Op op;
    const fi_msg msg{&iov, &desc, 1, n.peer, &op, 0};
    if (!initiator())
        POST(fi_recvmsg(n.ep, &msg, 0));
    meet();
    if (initiator())
        POST(fi_sendmsg(n.ep, &msg, 0));
    success(&op);
}

MESSAGE_CASE(error_despite_selective_completion) {
    const Node n({.caps = kind, .selective = true});
    const Buffer buffer(n, 8);
    Op op;
    if (initiator()) {
        const Buffer out(n, 16, 1);
        n.send(&op, out);
        outcome(&op);
        return;
    }
    POST(kind == FI_TAGGED ? fi_trecv(n.ep, buffer.data, 8, buffer.desc, FI_ADDR_UNSPEC, 0, 0, &op)
                           : fi_recv(n.ep, buffer.data, 8, buffer.desc, FI_ADDR_UNSPEC, &op));
    // The context of a suppressed operation may be ignored, and the endpoint's reported in its place.
    const void* const contexts[] = {&op, &n, nullptr};
    UNTIL(completed(contexts[0]) || completed(contexts[1]) || completed(contexts[2]));
    for (const void* context : contexts)
        if (completed(context))
            failure(context, FI_ETRUNC);
}

// The manual lets a provider truncate quietly, and lets the send fail. It fixes what an FI_ETRUNC entry says.
MESSAGE_CASE(truncation, .types = connectionless) {
    const Node n({.caps = kind});
    for (const size_t size : some_sizes(n.max_size(), 2)) {
        note("%zu bytes", size);
        const Buffer buffer(n, initiator() ? size : size / 2);
        Op op;
        if (!initiator())
            n.recv(&op, buffer);
        meet();
        if (initiator()) {
            buffer.fill(size);
            n.send(&op, buffer);
        }
        const Completion got = outcome(&op);
        buffer.verify(size);
        if (!initiator()) {
            CHECK_EQ(got.len, buffer.size);
            CHECK(got.err == 0 || got.err == FI_ETRUNC);
            CHECK_EQ(got.olen, got.err ? size - buffer.size : 0);
        }
        n.round_trip();
    }
}

MESSAGE_CASE(inject_complete, .types = any_type) {
    check_level(kind, FI_INJECT_COMPLETE);
}

MESSAGE_CASE(transmit_complete, .types = any_type) {
    check_level(kind, FI_TRANSMIT_COMPLETE);
}

MESSAGE_CASE(delivery_complete) {
    check_level(kind, FI_DELIVERY_COMPLETE);
}

// With manual progress, a target that makes no call cannot have processed the message.
MESSAGE_CASE(delivery_complete_needs_the_target) {
    const auto hints = [](fi_info& info) { info.tx_attr->op_flags = FI_DELIVERY_COMPLETE; };
    const Node n({.caps = kind, .hints = hints});
    n.round_trip();
    const Buffer out(n, 8, 1), in(n, 8);
    Op op;
    if (!initiator())
        n.recv(&op, in);
    meet_idle();
    if (initiator()) {
        POST(kind == FI_TAGGED ? fi_tsend(n.ep, out.data, 8, out.desc, n.peer, 0, &op)
                               : fi_send(n.ep, out.data, 8, out.desc, n.peer, &op));
        for (const double end = now() + 0.01; now() < end; sleep_for(100e-6))
            progress();
    }
    meet_idle();
    if (share(completed(&op), 0) && !initiator())
        in.verify(1);
    success(&op);
}

CASE(tagged_match_complete) {
    const auto hints = [](fi_info& info) { info.tx_attr->op_flags = FI_MATCH_COMPLETE; };
    const Node n({.caps = FI_TAGGED, .hints = hints});
    for (const size_t size : some_sizes(n.max_size())) {
        for (const bool discard : {false, true}) {
            note("%zu bytes, %s", size, discard ? "discarded" : "received");
            const Buffer buffer(n, size, size);
            Op op;
            initiator() ? n.send(&op, buffer, {.flags = FI_MATCH_COMPLETE}) : void(n.peek(&op, {}));
            settle();
            CHECK(!completed(&op));
            meet();
            if (initiator())
                success(&op);
            else
                discard ? n.peek(&op, {.flags = FI_DISCARD}) : n.recv_pattern(size, size);
        }
    }
}

} // namespace weft::suite
