// What MPI libraries and Mercury rely on, although the manual does not say it, or not clearly.
#include "fabtests/harness/memory.hpp"

#include <algorithm>
#include <cstdlib>

namespace weft::suite {
namespace {

void as_mpich(fi_info& hints) {
    hints.tx_attr->op_flags = FI_COMPLETION | FI_DELIVERY_COMPLETE;
    hints.rx_attr->op_flags = FI_COMPLETION;
}

// Rank 1 answers a burst of two sends. If rank 0 is `busy` meanwhile, its next poll finds all that has happened.
void check_answer_comes_last(Node& n, Span question, uint64_t flags, bool busy) {
    const Buffer answer(n, 8);
    Op first, second, last;
    if (initiator()) {
        n.recv(&last, answer);
        n.collect = false;
        n.send(&first, question, {.flags = flags});
        n.send(&second, question, {.flags = flags});
    } else {
        for (Op* op : {&first, &second}) {
            n.recv(op, question);
            success(op);
        }
        n.send(&last, answer, {.flags = FI_INJECT_COMPLETE});
        success(&last);
    }
    if (busy)
        meet_idle();
    for (int i = 0; initiator() && i < 3; ++i) {
        fi_cq_tagged_entry entry{};
        RETURNS(TRY(fi_cq_read(n.cq, &entry, 1)), 1);
        CHECK_EQ(entry.op_context == &last, i == 2);
    }
    n.collect = true;
}

void check_sends_complete_before_their_answers(uint64_t level) {
    Node n;
    const Buffer question(n, std::min(n.max_size(), 2 * mib), 1);
    n.round_trip();
    note("with a busy sender");
    for (int round = 0; round < 5; ++round)
        check_answer_comes_last(n, question.first(8), level, true);
    for (const size_t size : {size_t{8}, 5000UL, 100 * kib, 2 * mib}) {
        note("%zu bytes", size);
        for (size_t round = 0; round < (size < mib ? 20 : 3); ++round)
            check_answer_comes_last(n, question.first(std::min(size, question.size)), level, false);
    }
}

} // namespace

// Intel MPI hangs in a large MPI_Get or MPI_Get_accumulate if the answer is reported before the request's send.
CASE(client_send_completes_before_its_answer_inject, .types = rdm) {
    check_sends_complete_before_their_answers(FI_INJECT_COMPLETE);
}

CASE(client_send_completes_before_its_answer_transmit, .types = rdm) {
    check_sends_complete_before_their_answers(FI_TRANSMIT_COMPLETE);
}

CASE(client_send_completes_before_its_answer_delivery, .types = rdm) {
    check_sends_complete_before_their_answers(FI_DELIVERY_COMPLETE);
}

// Open MPI passes address 0 with FI_CLAIM, whoever the sender is.
CASE(client_claim_is_known_by_its_context, .types = rdm) {
    const Node n({.caps = FI_TAGGED | FI_DIRECTED_RECV});
    const Buffer out(n, 100, rank()), in(n, 100);
    Op send, claim;
    n.send(&send, out, {.tag = 5});
    n.peek(&claim, {.addr = n.peer, .tag = 5, .flags = FI_CLAIM});
    n.recv(&claim, in, {.addr = 0, .tag = 77, .flags = FI_CLAIM});
    CHECK_EQ(received(&claim, in, 1 - rank()).tag, 5);
    success(&send);
}

// MPICH and Intel MPI copy the capabilities of the entry for NULL hints into their request.
CASE(client_every_shown_capability_can_be_requested, .types = rdm) {
    const Info shown = query(nullptr);
    if (!shown)
        not_advertised("an entry for NULL hints");
    Node n({.caps = shown->caps, .stage = Stage::named});
    CHECK_EQ(n.info->caps & shown->caps, shown->caps);
    // The sender is a stranger at first, and that must not turn its message into an error.
    if (initiator())
        n.peer = n.insert(n.names[1]);
    initiator() ? n.send_pattern(8, 1) : void(n.recv_pattern(8, 1));
    if (!initiator())
        n.peer = n.insert(n.names[0]);
    n.round_trip();
}

CASE(client_unmatched_messages_do_not_block_later_ones, .types = rdm) {
    const Node n({.caps = FI_TAGGED, .order = FI_ORDER_SAS});
    std::vector<size_t> sizes(600, 40);
    for (size_t i = 0; i < sizes.size(); i += 50)
        sizes[i] = std::min(n.max_size(), 300 * kib);
    Batch batch(n, sizes, initiator() ? Batch::patterns : Batch::blank);
    if (initiator())
        batch.send_all();
    n.round_trip();
    if (!initiator())
        batch.recv_all();
    initiator() ? batch.all_succeed() : batch.all_received();
}

// Intel MPI asks the tcp provider for no order at all.
CASE(client_send_order_without_asking, .types = rdm) {
    const Node n({.caps = FI_TAGGED});
    std::vector<size_t> sizes = some_sizes(n.max_size());
    std::reverse(sizes.begin(), sizes.end());
    Batch batch(n, sizes, initiator() ? Batch::patterns : Batch::blank);
    initiator() ? batch.send_all() : batch.recv_all();
    initiator() ? batch.all_succeed() : batch.all_received();
}

CASE(client_delivery_does_not_wait_for_a_match, .types = rdm) {
    const Node n({.caps = FI_TAGGED, .selective = true, .hints = [](fi_info& hints) { as_mpich(hints); }});
    const Buffer out(n, 100, 1);
    Op op;
    POST(fi_tsend(n.ep, out.data, out.size, out.desc, n.peer, 0, &op));
    success(&op);
    meet();
    n.recv_pattern(100, 1);
}

CASE(client_unreported_operations_have_no_context, .types = rdm) {
    fid_cntr* counter = nullptr;
    const Node n({.caps = FI_TAGGED | FI_RMA,
                  .selective = true,
                  .hints = [](fi_info& hints) { as_mpich(hints); },
                  .prepare = [&](Node& node) { counter = node.counter(FI_READ | FI_WRITE); }});
    const Window window(n, 24);
    const Buffer out(n, 16, n.inject_memory()), in(n, 8);
    out.fill(1);
    n.write(nullptr, out.first(8), window.peer, {.flags = FI_DELIVERY_COMPLETE});
    POST(fi_inject_write(n.ep, out.data + 8, 8, n.peer, window.peer.addr + 8, window.peer.key));
    n.read(nullptr, in, window.peer.at(16));
    n.send(nullptr, {}, {.tag = 1});
    POST(fi_tinject(n.ep, out.data, 8, n.peer, 2));
    Op op;
    POST(fi_trecv(n.ep, nullptr, 0, nullptr, FI_ADDR_UNSPEC, 1, 0, &op));
    success(&op);
    n.recv_pattern(8, 1, {.tag = 2});
    UNTIL(fi_cntr_read(counter) == 3);
    window.first(16).await(1);
    settle();
    CHECK_EQ(discard_completions(), 0);
}

// The CQ data holds the sender's rank.
CASE(client_peek_and_truncation_report_everything, .types = rdm) {
    const Node n({.caps = FI_TAGGED});
    const uint64_t data = n.cq_data(0x2a);
    for (const size_t size : some_sizes(n.max_size(), 21)) {
        note("%zu bytes", size);
        const Buffer buffer(n, initiator() ? size : 10, size);
        Op op;
        if (initiator()) {
            n.send(&op, buffer, {.tag = 0x31, .flags = FI_REMOTE_CQ_DATA, .data = data});
            success(&op);
            continue;
        }
        const Completion found = n.peek(&op, {.tag = 0x30, .ignore = 0xf});
        n.recv(&op, buffer, {.tag = 0x30, .ignore = 0xf});
        const Completion cut = failure(&op, FI_ETRUNC);
        CHECK(found.len == size && cut.len == buffer.size);
        for (const Completion* entry : {&found, &cut}) {
            CHECK_EQ(entry->flags, FI_TAGGED | FI_RECV | FI_REMOTE_CQ_DATA);
            CHECK(entry->tag == 0x31 && entry->data == data);
        }
    }
}

// The minimum is set after fi_enable, and Intel MPI cancels its buffers when it ends.
CASE(client_multi_receive, .types = rdm) {
    const Node n({.caps = FI_MSG | FI_MULTI_RECV});
    const size_t minimum = 16384;
    OK(fi_setopt(&n.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &minimum, sizeof minimum));
    const Buffer buffer(n, minimum + 50);
    Op op;
    n.recv(&op, buffer, {.flags = FI_MULTI_RECV});
    n.send_pattern(100, 1);
    const Completion got = received(&op, buffer.first(100), 1);
    CHECK(got.buf == buffer.data);
    CHECK((got.flags & FI_MULTI_RECV) || success(&op).flags == FI_MULTI_RECV);
    n.recv(&op, buffer, {.flags = FI_MULTI_RECV});
    n.cancel(&op);
}

// MPICH's dynamic windows register all of memory, under a key wider than 32 bits.
CASE(client_registers_all_of_memory, .types = rdm) {
    const Node n({.caps = FI_RMA, .hints = [](fi_info& hints) { hints.domain_attr->mr_mode = FI_MR_VIRT_ADDR; }});
    CHECK(n.info->domain_attr->mr_key_size >= 8);
    constexpr uint64_t key = 0x7f0012345678;
    Fid<fid_mr> mr;
    OK(fi_mr_reg(n.domain, nullptr, SIZE_MAX, remote_access, 0, key, 0, mr.out(), nullptr));
    const Buffer mine(n, 100 * kib, Memory::host);
    const Remote remote{share(reinterpret_cast<uint64_t>(mine.data), 1), key};
    if (initiator())
        n.write_and_read_back(mine, remote, 1);
    meet();
    mine.verify(1);
}

// Open MPI asks for 100 entries, and has thousands of operations in flight.
CASE(client_small_queue_drops_nothing, .types = rdm) {
    Node n({.caps = FI_TAGGED, .order = FI_ORDER_SAS, .cq_size = 100});
    n.round_trip();
    const size_t count = std::min({size_t{3000}, n.info->tx_attr->size, n.info->rx_attr->size});
    Batch batch(n, std::vector<size_t>(count, 16), initiator() ? Batch::patterns : Batch::blank);
    n.collect = false;
    for (size_t i = 0; i < count; ++i) {
        for (Waiting waiting("room for an operation");; waiting.turn(), n.collect = false) {
            const ssize_t result =
                initiator() ? n.try_send(&batch.ops[i], batch.buffers[i]) : n.try_recv(&batch.ops[i], batch.buffers[i]);
            if (result == 0)
                break;
            RETURNS(result, -FI_EAGAIN);
            n.collect = true;
        }
    }
    settle();
    n.collect = true;
    initiator() ? batch.all_succeed() : batch.all_received();
}

// Open MPI 4.1 inserts all ranks as one array, and 5.0 first asks for the length.
CASE(client_names_have_one_length, .types = rdm, .ranks = 3) {
    Node n({.stage = Stage::named, .av = {.type = FI_AV_MAP}});
    size_t size = 0;
    RETURNS(fi_getname(&n.ep->fid, nullptr, &size), -FI_ETOOSMALL);
    CHECK(size <= FI_NAME_MAX);
    std::string array;
    for (const std::string& name : n.names) {
        CHECK_EQ(name.size(), size);
        array += name;
    }
    std::vector<Fid<fid_ep>> more(11);
    for (Fid<fid_ep>& endpoint : more) {
        n.open_endpoint(endpoint);
        OK(fi_enable(endpoint));
        CHECK_EQ(name_of(&endpoint->fid).size(), size);
    }
    fi_addr_t addrs[3];
    RETURNS(fi_av_insert(n.av, array.data(), 3, addrs, 0, nullptr), 3);
    n.peer = addrs[initiator()];
    n.round_trip();
}

CASE(client_entries_are_complete, .types = rdm, .ranks = 1) {
    const Node n({.caps = FI_TAGGED, .stage = Stage::domain});
    // Open MPI loses a bit of its communicator numbers for each leading zero.
    CHECK(n.info->ep_attr->mem_tag_format >> 60);
    CHECK(!n.info->nic || (n.info->nic->link_attr && n.info->nic->bus_attr));
    CHECK(n.info->addr_format == FI_ADDR_STR || n.info->src_addr);
    CHECK(n.info->domain_attr->cq_data_size >= 4);
    CHECK_EQ(n.info->domain_attr->threading, FI_THREAD_DOMAIN);
    // Clients replace these strings with their own.
    for (char** field : {&n.info->fabric_attr->prov_name, &n.info->fabric_attr->name, &n.info->domain_attr->name}) {
        std::free(*field);
        *field = strdup("replaced");
    }
}

// MPICH asks about all 14 types and 19 operations of API 1.x.
CASE(client_atomics_are_refused_as_unsupported, .types = rdm) {
    const Node n({.caps = FI_ATOMIC});
    for (int type = 0; type <= FI_LONG_DOUBLE_COMPLEX; ++type) {
        for (int op = 0; op <= FI_MSWAP; ++op) {
            for (const auto valid : {fi_atomicvalid, fi_fetch_atomicvalid, fi_compare_atomicvalid}) {
                note("datatype %d, operation %d", type, op);
                size_t count = 0;
                if (const int result = valid(n.ep, static_cast<fi_datatype>(type), static_cast<fi_op>(op), &count))
                    RETURNS(result, -FI_EOPNOTSUPP);
            }
        }
    }
}

// A server gets requests from strangers into one large buffer, and finds the way back in the request.
CASE(client_mercury_request_and_reply, .types = rdm) {
    Node n({.caps = FI_MSG | FI_TAGGED | FI_MULTI_RECV | FI_DIRECTED_RECV, .stage = Stage::named});
    const uint64_t tag = n.cq_data(0x1234);
    const Buffer buffer(n, mib, Memory::host);
    Op op;
    if (initiator()) {
        n.peer = n.insert(n.names[1]);
        n.names[0].copy(reinterpret_cast<char*>(buffer.data), buffer.size);
        POST(fi_senddata(n.ep, buffer.data, n.names[0].size(), buffer.desc, tag, n.peer, &op));
        success(&op);
        n.recv_pattern(5000, 1, {.addr = n.peer, .tag = tag});
        return;
    }
    n.kind = FI_MSG;
    n.recv(&op, buffer, {.flags = FI_MULTI_RECV});
    const Completion request = success(&op);
    n.kind = FI_TAGGED;
    n.peer = n.insert({static_cast<const char*>(request.buf), request.len});
    n.send_pattern(5000, 1, {.tag = request.data});
    n.cancel(&op);
}

// Mercury cancels sends and RMA too. Each must end exactly once, one way or the other.
CASE(client_cancels_transmits, .types = rdm) {
    const Node n({.caps = FI_TAGGED | FI_RMA});
    const Window window(n, std::min(n.max_size(), mib));
    const Buffer buffer(n, window.size, 1);
    Op write, other;
    if (initiator()) {
        n.write(&write, buffer, window.peer, {.flags = FI_DELIVERY_COMPLETE});
        n.send(&other, buffer);
        fi_cancel(&n.ep->fid, &write);
        fi_cancel(&n.ep->fid, &other);
    } else {
        buffer.blank();
        n.recv(&other, buffer);
    }
    const int write_error = share(initiator() ? outcome(&write).err : 0, 0);
    const int send_error = share(initiator() ? outcome(&other).err : 0, 0);
    CHECK((!write_error || write_error == FI_ECANCELED) && (!send_error || send_error == FI_ECANCELED));
    if (!initiator())
        send_error ? n.cancel(&other) : void(received(&other, buffer, 1));
    if (!initiator() && !write_error)
        window.verify(1);
    n.round_trip();
}

} // namespace weft::suite
