// fi_atomic(3): every call, every pair of type and operation, the limits, and atomicity itself.
#include "fabtests/api/atomic_model.hpp"
#include "fabtests/harness/memory.hpp"

#include <algorithm>
#include <atomic>
#include <cstdlib>

namespace weft::suite {
namespace {

enum Family { base, fetch, compare };
enum class Call { plain, vector, msg, msg_inject, inject };

int validity(const Node& n, Family family, fi_datatype type, fi_op op, size_t* count) {
    return (family == base    ? fi_atomicvalid
            : family == fetch ? fi_fetch_atomicvalid
                              : fi_compare_atomicvalid)(n.ep, type, op, count);
}

size_t max_count(const Node& n, Family family, fi_datatype type, fi_op op) {
    size_t count = 0;
    return validity(n, family, type, op, &count) == 0 ? count : 0;
}

size_t require(const Node& n, Family family, fi_datatype type, fi_op op) {
    const size_t count = max_count(n, family, type, op);
    if (count == 0)
        not_advertised("this atomic operation");
    return count;
}

void for_each_pair(Callback<fi_datatype, fi_op> use) {
    for (int type = 0; type < model::datatype_count; ++type) {
        for (int op = 0; op < model::op_count; ++op) {
            note("datatype %d, operation %d", type, op);
            use(static_cast<fi_datatype>(type), static_cast<fi_op>(op));
        }
    }
}

// A copy of an array, in separate buffers.
struct Pieces {
    Pieces(const Node& n, Span whole, size_t element, size_t limit) {
        const size_t elements = whole.size / element, count = std::min({elements, limit, size_t{64}});
        for (size_t i = 0, done = 0; i < count; ++i) {
            const size_t length = i + 1 < count ? 1 + (elements - count) / (2 * count) : elements - done;
            const Buffer& piece = buffers.emplace_back(n, length * element);
            piece.copy_from(whole.part(done * element, piece.size));
            ioc.push_back({piece.data, length});
            desc.push_back(piece.desc);
            done += length;
        }
    }
    void gather_into(Span whole) const {
        for (const Buffer& piece : buffers) {
            whole.copy_from(piece);
            whole = whole.after(piece.size);
        }
    }

    std::vector<Buffer> buffers;
    std::vector<fi_ioc> ioc;
    std::vector<void*> desc;
};

void run_vector(const Node& n, Family family, const Atomic& a, Remote to) {
    const size_t element = model::size_of(a.type), limit = n.info->tx_attr->iov_limit;
    Pieces in(n, a.operand, element, limit), with(n, a.compare, element, (limit + 1) / 2),
        out(n, a.result, element, limit);
    Op op;
    if (family == base)
        POST(
            fi_atomicv(n.ep, in.ioc.data(), in.desc.data(), in.ioc.size(), n.peer, to.addr, to.key, a.type, a.op, &op));
    else if (family == fetch)
        POST(fi_fetch_atomicv(n.ep, in.ioc.data(), in.desc.data(), in.ioc.size(), out.ioc.data(), out.desc.data(),
                              out.ioc.size(), n.peer, to.addr, to.key, a.type, a.op, &op));
    else
        POST(fi_compare_atomicv(n.ep, in.ioc.data(), in.desc.data(), in.ioc.size(), with.ioc.data(), with.desc.data(),
                                with.ioc.size(), out.ioc.data(), out.desc.data(), out.ioc.size(), n.peer, to.addr,
                                to.key, a.type, a.op, &op));
    success(&op);
    out.gather_into(a.result);
}

ssize_t post_plain(const Node& n, Family family, Op* op, const Atomic& a, Remote to) {
    const void* operand = a.op == FI_ATOMIC_READ ? nullptr : a.operand.data;
    if (family == base)
        return fi_atomic(n.ep, operand, a.count, a.operand.desc, n.peer, to.addr, to.key, a.type, a.op, op);
    if (family == fetch)
        return fi_fetch_atomic(n.ep, operand, a.count, a.operand.desc, a.result.data, a.result.desc, n.peer, to.addr,
                               to.key, a.type, a.op, op);
    return fi_compare_atomic(n.ep, operand, a.count, a.operand.desc, a.compare.data, a.compare.desc, a.result.data,
                             a.result.desc, n.peer, to.addr, to.key, a.type, a.op, op);
}

void run(const Node& n, Family family, Call call, const Atomic& a, Remote to) {
    Op op;
    if (call == Call::vector)
        return run_vector(n, family, a, to);
    if (call == Call::plain)
        POST(post_plain(n, family, &op, a, to));
    else if (call == Call::inject)
        POST(fi_inject_atomic(n.ep, a.operand.data, a.count, n.peer, to.addr, to.key, a.type, a.op));
    else
        POST(n.try_atomic(&op, a, to, {.flags = FI_DELIVERY_COMPLETE | (call == Call::msg ? 0 : FI_INJECT)}));
    if (call >= Call::msg_inject) {
        a.operand.blank();
        if (family == compare)
            a.compare.blank();
    }
    if (call != Call::inject)
        CHECK_EQ(success(&op).flags, FI_ATOMIC | (family == base ? FI_WRITE : FI_READ));
}

Node atomic_node() {
    return Node({.caps = FI_ATOMIC, .hints = [](fi_info& info) { info.tx_attr->op_flags = FI_DELIVERY_COMPLETE; }});
}

// Both ranks draw the same data. Rank 0 checks what it fetches, and rank 1 what its memory holds.
void check_one(const Node& n, const Window& window, Family family, Call call, Atomic a, Random& random) {
    const size_t size = a.count * model::size_of(a.type);
    const Memory source = call >= Call::msg_inject ? n.inject_memory() : n.memory;
    const Buffer before(n, size, Memory::host), after(n, size, Memory::host);
    const Buffer operand(n, size, source), with(n, size, source), result(n, size);
    for (const Buffer* buffer : {&before, &operand, &with})
        model::randomise(a.type, *buffer, random);
    after.copy_from(before);
    model::apply(a.type, a.op, after, operand, with);
    window.blank();
    window.copy_from(before);
    meet();
    a.operand = operand;
    a.compare = family == compare ? Span(with) : Span{};
    a.result = family == base ? Span{} : Span(result);
    if (initiator())
        run(n, family, call, a, window.peer);
    else if (call == Call::inject)
        UNTIL(window.first(size).load() == after.load());
    meet();
    if (initiator() && family != base)
        model::verify(a.type, result, before);
    if (!initiator())
        model::verify(a.type, window.first(size), after);
    window.after(size).verify_blank();
}

void check_pairs(Family family) {
    const Node n = atomic_node();
    const Window window(n, 2 * kib);
    Random random;
    int tried = 0;
    for_each_pair([&](fi_datatype type, fi_op op) {
        const size_t count = std::min<size_t>(max_count(n, family, type, op), 48);
        if (count > 0 && model::defined(type, op)) {
            check_one(n, window, family, Call::plain, {op, type, count}, random);
            ++tried;
        }
    });
    if (tried == 0)
        not_advertised("any atomic of this family");
}

void check_calls(Family family, fi_op op) {
    const Node n = atomic_node();
    const Window window(n, 64 * kib);
    Random random;
    for (const fi_datatype type : {FI_UINT64, FI_UINT32}) {
        for (const Call call : {Call::plain, Call::vector, Call::msg, Call::msg_inject, Call::inject}) {
            size_t most = std::min(require(n, family, type, op), window.size / 8);
            if (call >= Call::msg_inject) // the data to compare with may count against the limit
                most = std::min(most, n.inject_size() / model::size_of(type) / (family == compare ? 2 : 1));
            for (const size_t count : {size_t{1}, std::min<size_t>(7, most), most}) {
                note("call %d on %zu elements of datatype %d", static_cast<int>(call), count, type);
                if (most > 0 && (family == base || call != Call::inject))
                    check_one(n, window, family, call, {op, type, count}, random);
            }
        }
    }
}

constexpr uint64_t increments = 300;

// Half by fetch-and-add, and half by compare-and-swap. Returns the sum of the values that it replaced.
uint64_t increment_often(const Node& n, Remote remote, Extra extra) {
    const Buffer buffer(n, 24);
    const Span operand = buffer.first(8), expected = buffer.part(8, 8), old = buffer.after(16);
    uint64_t sum = 0;
    old.word() = 0;
    for (uint64_t done = 0; done < increments;) {
        const bool swap = done % 2;
        expected.word() = old.word() + 1;
        operand.word() = swap ? expected.word() + 1 : 1;
        Op op;
        POST(n.try_atomic(&op, {swap ? FI_CSWAP : FI_SUM, FI_UINT64, 1, operand, swap ? expected : Span{}, old}, remote,
                          extra));
        success(&op);
        if (swap && old.word() != expected.word()) {
            --old.word();
            continue;
        }
        sum += old.word();
        ++done;
    }
    return sum;
}

// Two threads of the target, each with a domain of its own, serve one array. Rank 0 has a thread for each of them.
void check_shared_target(const std::string& second_provider, fi_datatype type) {
    constexpr size_t elements = 16, rounds = 1500;
    const size_t size = elements * model::size_of(type);
    const auto other = [&](fi_info& hints) {
        std::free(hints.fabric_attr->prov_name);
        hints.fabric_attr->prov_name = strdup(second_provider.c_str());
    };
    const Node first({.caps = FI_ATOMIC}), second({.caps = FI_ATOMIC, .hints = other});
    const Node* const nodes[] = {&first, &second};
    require(first, base, type, FI_SUM);
    require(second, base, type, FI_SUM);
    const Buffer array(first, size), expected(first, size, Memory::host), ones[] = {{first, size}, {second, size}};
    const Region regions[] = {{first, array}, {second, array}};
    for (const Buffer* buffer : {&array, &expected, &ones[0], &ones[1]})
        buffer->store(std::vector<uint8_t>(size).data());
    for (const Buffer& one : ones)
        model::apply(type, FI_LOR, one, Buffer(first, size, 1));
    const Remote remotes[] = {share(regions[0].remote, 1), share(regions[1].remote, 1)};

    std::atomic<bool> over = false;
    in_threads(2, [&](int thread) {
        const Node& n = *nodes[thread];
        const Driving only(n);
        std::vector<Op> ops(initiator() ? rounds : 0);
        for (Op& op : ops)
            POST(n.try_atomic(&op, {FI_SUM, type, elements, ones[thread]}, remotes[thread],
                              {.flags = FI_DELIVERY_COMPLETE}));
        for (const Op& op : ops)
            success(&op);
        // The initiator's threads both finish before the barrier, and the target's both serve until after it.
        if (initiator() == (thread == 0))
            UNTIL(over.load());
        if (thread == 0)
            meet();
        over = true;
    });
    for (size_t round = 0; round < 2 * rounds; ++round)
        model::apply(type, FI_SUM, expected, ones[0]);
    if (!initiator())
        model::verify(type, array, expected);
}

} // namespace

CASE(atomic_every_base_pair) {
    check_pairs(base);
}

CASE(atomic_every_fetch_pair) {
    check_pairs(fetch);
}

CASE(atomic_every_compare_pair) {
    check_pairs(compare);
}

CASE(atomic_base_calls) {
    check_calls(base, FI_SUM);
}

CASE(atomic_fetch_calls) {
    check_calls(fetch, FI_SUM);
}

CASE(atomic_compare_calls) {
    check_calls(compare, FI_CSWAP);
}

CASE(atomic_queries_agree) {
    const Node n({.caps = FI_ATOMIC});
    for_each_pair([&](fi_datatype type, fi_op op) {
        for (const Family family : {base, fetch, compare}) {
            size_t count = 0;
            fi_atomic_attr attr{};
            const int valid = validity(n, family, type, op, &count);
            const uint64_t flags = family == base ? 0 : family == fetch ? FI_FETCH_ATOMIC : FI_COMPARE_ATOMIC;
            CHECK_EQ(fi_query_atomic(n.domain, type, op, &attr, flags) == 0, valid == 0);
            if (valid != 0)
                continue;
            CHECK(count > 0 && attr.count == count && attr.size == model::size_of(type));
            CHECK_EQ(family == compare, op >= FI_CSWAP && op <= FI_MSWAP);
            CHECK(family == fetch || op != FI_ATOMIC_READ);
        }
    });
    fi_atomic_attr attr{};
    CHECK(fi_query_atomic(n.domain, FI_UINT64, FI_SUM, &attr, FI_FETCH_ATOMIC | FI_COMPARE_ATOMIC) < 0);
}

CASE(atomic_remote_vector) {
    const Node n({.caps = FI_ATOMIC});
    const size_t pieces =
        std::min({n.info->tx_attr->rma_iov_limit, require(n, fetch, FI_UINT64, FI_SUM) / 2, size_t{32}});
    const Window window(n, pieces * 32);
    const Buffer operand(n, pieces * 16), old(n, pieces * 16);
    std::vector<fi_rma_ioc> targets;
    for (size_t i = 0; i < pieces * 4; ++i) {
        window.word(i) = 1000 * i;
        operand.word(i / 2) = i / 2 + 1;
        if (i % 4 == 0)
            targets.insert(targets.begin(), {window.peer.addr + 8 * i, 2, window.peer.key});
    }
    meet();
    const fi_ioc in{operand.data, 2 * pieces};
    fi_ioc out{old.data, 2 * pieces};
    void *in_desc = operand.desc, *out_desc = old.desc;
    Op op;
    const fi_msg_atomic msg{&in, &in_desc, 1, n.peer, targets.data(), pieces, FI_UINT64, FI_SUM, &op, 0};
    POST(fi_fetch_atomicmsg(n.ep, &msg, &out, &out_desc, 1, 0));
    success(&op);
    meet();
    for (size_t i = 0; i < 2 * pieces; ++i) {
        const size_t at = (pieces - 1 - i / 2) * 4 + i % 2;
        CHECK_EQ(old.word(i), 1000 * at);
        CHECK_EQ(window.word(at), 1000 * at + i + 1);
        CHECK_EQ(window.word(at + 2), 1000 * (at + 2));
    }
}

// Writes and fetching adds alternate, all in flight at once, so each fetch has exactly one right answer.
CASE(order_atomics) {
    const Node n({.caps = FI_ATOMIC,
                  .order = FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW});
    require(n, fetch, FI_UINT64, FI_SUM);
    require(n, base, FI_UINT64, FI_ATOMIC_WRITE);
    constexpr size_t count = 400;
    const Window window(n, 8);
    const Buffer operands(n, count * 8, 1), results(n, count * 8);
    std::vector<Op> ops(count);
    for (size_t i = 0; i < count; ++i) {
        const Span operand = operands.part(i * 8, 8), result = i % 4 < 2 ? Span{} : results.part(i * 8, 8);
        POST(n.try_atomic(&ops[i], {.op = result.data ? FI_SUM : FI_ATOMIC_WRITE, .operand = operand, .result = result},
                          window.peer));
    }
    for (size_t i = 0; i < count; ++i) {
        success(&ops[i]);
        if (i % 4 >= 2)
            CHECK_EQ(results.word(i), operands.word(i - 1) + (i % 4 == 3 ? operands.word(i - 2) : uint64_t{0}));
    }
    meet();
}

// Every number is handed out exactly once, also to the target itself.
CASE(atomic_among_endpoints, .types = rdm, .ranks = 4) {
    const Node n({.caps = FI_ATOMIC});
    require(n, fetch, FI_UINT64, FI_SUM);
    require(n, compare, FI_UINT64, FI_CSWAP);
    const Window window(n, 8);
    window.word() = 0;
    meet();
    const uint64_t mine = increment_often(n, window.remotes[0], {.addr = n.addrs[0]});
    uint64_t sum = 0;
    for (int from = 0; from < ranks(); ++from)
        sum += share(mine, from);
    const uint64_t total = increments * ranks();
    CHECK_EQ(sum, total * (total - 1) / 2);
    CHECK_EQ(share<uint64_t>(window.word(), 0), total);
}

CASE(atomic_among_threads, .types = rdm) {
    check_shared_target(job().provider, FI_UINT64);
}

CASE(atomic_among_threads_wide, .types = rdm) {
    check_shared_target(job().provider, FI_UINT128);
}

// The manual leaves this undefined, but Weft's providers promise it.
CASE(promise03_atomic_among_providers, .types = rdm) {
    for (const fi_datatype type : {FI_UINT64, FI_UINT128})
        check_shared_target(job().provider == "shm" ? "tcp" : "shm", type);
}

} // namespace weft::suite
