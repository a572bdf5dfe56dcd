// Posting operations on a Node, and collecting their completions and events.
#include "fabtests/harness/memory.hpp"

#include <cinttypes>
#include <cstdio>
#include <map>

#include <poll.h>

namespace weft::suite {
namespace {

// Entries with one context stay in the order in which they were read.
thread_local std::multimap<const void*, Completion> completions;

void collect_error(fid_cq* cq) {
    Completion completion{};
    check_code(fi_cq_readerr(cq, &completion, 0), 1, "fi_cq_readerr after -FI_EAVAIL");
    check(completion.err > 0, "an error entry's err is positive");
    if (completion.err_data)
        completion.error_data.assign(static_cast<const char*>(completion.err_data), completion.err_data_size);
    char line[256] = "";
    const char* explanation = fi_cq_strerror(cq, completion.prov_errno, completion.err_data, line, sizeof line);
    completion.error_text = explanation ? explanation : "";
    completions.emplace(completion.op_context, completion);
}

// The shorter formats are prefixes of the tagged one, so they are read one entry at a time.
void collect_from(fid_cq* cq, bool tagged_format) {
    constexpr size_t batch = 16;
    fi_cq_tagged_entry entries[batch] = {};
    fi_addr_t sources[batch];
    for (fi_addr_t& source : sources)
        source = FI_ADDR_NOTAVAIL;
    const ssize_t count = fi_cq_readfrom(cq, entries, tagged_format ? batch : 1, sources);
    if (count == -FI_EAVAIL)
        collect_error(cq);
    else if (count <= 0)
        check_code(count, -FI_EAGAIN, "fi_cq_readfrom");
    for (ssize_t i = 0; i < count; ++i) {
        const fi_cq_tagged_entry& entry = entries[i];
        completions.emplace(
            entry.op_context,
            Completion{{entry.op_context, entry.flags, entry.len, entry.buf, entry.data, entry.tag}, sources[i]});
    }
}

void post(Callback<ssize_t&> call, const char* what, Where where) {
    ssize_t result = 0;
    for (Waiting waiting(what, where); call(result), result == -FI_EAGAIN;)
        waiting.turn();
    check_code(result, 0, what, where);
}

uint64_t flags_of(const void* context, const Extra& extra) {
    return extra.flags | (context ? FI_COMPLETION : 0);
}

} // namespace

void Node::progress() const {
    for (fid_cq* queue : queues_) {
        if (collect)
            collect_from(queue, tagged_format_);
        else
            fi_cq_read(queue, nullptr, 0);
    }
}

void Node::sleep_on(fid* object, Where where) const {
    pollfd entry{-1, POLLIN, 0};
    check_code(fi_control(object, FI_GETWAIT, &entry.fd), 0, "FI_GETWAIT", where);
    const int result = fi_trywait(fabric, &object, 1);
    if (result != -FI_EAGAIN) {
        check_code(result, 0, "fi_trywait", where);
        check(poll(&entry, 1, job().seconds * 1000) == 1, "the wait descriptor wakes us", where);
    }
}

bool completed(const void* context) {
    return completions.find(context) != completions.end();
}

Completion outcome(const void* context, Where where) {
    for (Waiting waiting("a completion", where); !completed(context);)
        waiting.turn();
    return std::move(completions.extract(completions.lower_bound(context)).mapped());
}

Completion success(const void* context, Where where) {
    Completion completion = outcome(context, where);
    if (completion.err)
        fail(where, "the operation failed with %d (%s): %s", completion.err, fi_strerror(completion.err),
             completion.error_text.c_str());
    return completion;
}

Completion failure(const void* context, int error, Where where) {
    Completion completion = outcome(context, where);
    check(completion.err, "the operation fails", where);
    if (error)
        check_code(-completion.err, -error, "the operation", where);
    return completion;
}

size_t discard_completions() {
    const size_t count = completions.size();
    if (count) {
        const Completion& first = completions.begin()->second;
        std::fprintf(stderr, "discarded %zu completions, the first with context %p, flags %#" PRIx64 " and error %d\n",
                     count, first.op_context, first.flags, first.err);
    }
    completions.clear();
    return count;
}

Event next_event(fid_eq* eq, Where where) {
    alignas(fi_eq_cm_entry) char bytes[2048] = {};
    Event event;
    ssize_t size = 0;
    for (Waiting waiting("an event", where);
         (size = fi_eq_read(eq, &event.type, bytes, sizeof bytes, 0)) == -FI_EAGAIN;)
        waiting.turn();
    if (size == -FI_EAVAIL) {
        fi_eq_err_entry entry{.err_data = bytes, .err_data_size = sizeof bytes};
        check(fi_eq_readerr(eq, &entry, 0) > 0 && entry.err > 0, "fi_eq_readerr gives the error", where);
        return {0, entry.err, entry.fid, entry.context, {bytes, entry.err_data_size}};
    }
    if (size < static_cast<ssize_t>(sizeof(fi_eq_cm_entry)))
        check_code(size, sizeof(fi_eq_cm_entry), "fi_eq_read", where);
    fi_eq_entry entry{};
    std::memcpy(&entry, bytes, sizeof entry);
    event.fid = entry.fid;
    event.context = entry.context;
    event.data.assign(bytes + sizeof(fi_eq_cm_entry), size - sizeof(fi_eq_cm_entry));
    return event;
}

ssize_t Node::try_send(void* context, Span span, Extra extra) const {
    const iovec iov{span.data, span.size};
    const size_t count = span.data ? 1 : 0;
    const fi_addr_t to = extra.addr == FI_ADDR_UNSPEC ? peer : extra.addr;
    const fi_msg plain{&iov, &span.desc, count, to, context, extra.data};
    const fi_msg_tagged tagged{&iov, &span.desc, count, to, extra.tag, 0, context, extra.data};
    const uint64_t flags = flags_of(context, extra);
    fid_ep* via = extra.via ? extra.via : ep;
    return kind == FI_TAGGED ? fi_tsendmsg(via, &tagged, flags) : fi_sendmsg(via, &plain, flags);
}

ssize_t Node::try_recv(void* context, Span span, Extra extra) const {
    const iovec iov{span.data, span.size};
    const size_t count = span.data ? 1 : 0;
    const fi_msg plain{&iov, &span.desc, count, extra.addr, context, 0};
    const fi_msg_tagged tagged{&iov, &span.desc, count, extra.addr, extra.tag, extra.ignore, context, 0};
    const uint64_t flags = flags_of(context, extra);
    fid_ep* via = extra.via ? extra.via : ep;
    return kind == FI_TAGGED ? fi_trecvmsg(via, &tagged, flags) : fi_recvmsg(via, &plain, flags);
}

ssize_t Node::try_rma(uint64_t direction, void* context, Span span, Remote remote, Extra extra) const {
    const iovec iov{span.data, span.size};
    const fi_rma_iov target{remote.addr, span.size, remote.key};
    const fi_addr_t to = extra.addr == FI_ADDR_UNSPEC ? peer : extra.addr;
    const fi_msg_rma msg{&iov, &span.desc, 1, to, &target, 1, context, extra.data};
    const uint64_t flags = flags_of(context, extra);
    fid_ep* via = extra.via ? extra.via : ep;
    return direction == FI_READ ? fi_readmsg(via, &msg, flags) : fi_writemsg(via, &msg, flags);
}

ssize_t Node::try_atomic(void* context, Atomic atomic, Remote remote, Extra extra) const {
    const fi_ioc operand{atomic.operand.data, atomic.count};
    const fi_ioc compare{atomic.compare.data, atomic.count};
    fi_ioc result{atomic.result.data, atomic.count};
    const fi_rma_ioc target{remote.addr, atomic.count, remote.key};
    const fi_addr_t to = extra.addr == FI_ADDR_UNSPEC ? peer : extra.addr;
    const fi_msg_atomic msg{&operand, &atomic.operand.desc, 1,         to,      &target,
                            1,        atomic.type,          atomic.op, context, extra.data};
    const uint64_t flags = flags_of(context, extra);
    fid_ep* via = extra.via ? extra.via : ep;
    if (compare.addr)
        return fi_compare_atomicmsg(via, &msg, &compare, &atomic.compare.desc, 1, &result, &atomic.result.desc, 1,
                                    flags);
    return result.addr ? fi_fetch_atomicmsg(via, &msg, &result, &atomic.result.desc, 1, flags)
                       : fi_atomicmsg(via, &msg, flags);
}

void Node::send(void* context, Span span, Extra extra, Where where) const {
    post([&](ssize_t& result) { result = try_send(context, span, extra); }, "posting a send", where);
}

void Node::recv(void* context, Span span, Extra extra, Where where) const {
    post([&](ssize_t& result) { result = try_recv(context, span, extra); }, "posting a receive", where);
}

void Node::write(void* context, Span span, Remote remote, Extra extra, Where where) const {
    post([&](ssize_t& result) { result = try_rma(FI_WRITE, context, span, remote, extra); }, "posting a write", where);
}

void Node::read(void* context, Span span, Remote remote, Extra extra, Where where) const {
    post([&](ssize_t& result) { result = try_rma(FI_READ, context, span, remote, extra); }, "posting a read", where);
}

Completion Node::peek(void* context, Extra extra, Where where) const {
    extra.flags |= FI_PEEK;
    for (Waiting waiting("a peek to find the message", where);; waiting.turn()) {
        recv(context, {}, extra, where);
        Completion found = outcome(context, where);
        if (found.err == FI_ENOMSG)
            continue;
        check_code(-found.err, 0, "the peek", where);
        return found;
    }
}

void Node::cancel(void* context, Where where) const {
    post([&](ssize_t& result) { result = fi_cancel(&ep->fid, context); }, "fi_cancel", where);
    failure(context, FI_ECANCELED, where);
}

void Node::send_pattern(size_t size, uint64_t seed, Extra extra, Where where) const {
    const Buffer buffer(*this, size, seed);
    Op op;
    send(&op, buffer, extra, where);
    success(&op, where);
}

Completion Node::recv_pattern(size_t size, uint64_t seed, Extra extra, Where where) const {
    const Buffer buffer(*this, size);
    Op op;
    recv(&op, buffer, extra, where);
    return received(&op, buffer, seed, where);
}

void Node::write_and_read_back(Span span, Remote remote, uint64_t seed, Where where) const {
    Op op;
    span.fill(seed);
    write(&op, span, remote, {.flags = FI_DELIVERY_COMPLETE}, where);
    success(&op, where);
    span.blank();
    read(&op, span, remote, {}, where);
    success(&op, where);
    span.verify(seed, 0, where);
}

// The receive is posted first, as a datagram endpoint needs.
void Node::round_trip(size_t size, Where where) const {
    constexpr uint64_t tag = 0x7219;
    const Buffer buffer(*this, size);
    Op op;
    if (rank() < 2)
        recv(&op, buffer, {.tag = tag}, where);
    meet(where);
    if (rank() == 0)
        send_pattern(size, tag, {.tag = tag}, where);
    if (rank() < 2)
        received(&op, buffer, tag + 1 - rank(), where);
    if (rank() == 1)
        send_pattern(size, tag + 1, {.tag = tag}, where);
    meet(where);
}

Completion received(const void* context, Span span, uint64_t seed, Where where) {
    Completion completion = success(context, where);
    check_equal(static_cast<int64_t>(completion.len), static_cast<int64_t>(span.size), "the received length", where);
    check(completion.flags & FI_RECV, "a receive's completion has FI_RECV", where);
    span.verify(seed, 0, where);
    return completion;
}

} // namespace weft::suite
