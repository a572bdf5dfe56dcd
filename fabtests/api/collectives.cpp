// fi_collective(3) and fi_av_set(3). Where each member has a slice, `count` is the number of elements in one slice.
#include "fabtests/api/atomic_model.hpp"
#include "fabtests/harness/memory.hpp"

#include <algorithm>

#include <rdma/fi_collective.h>

namespace weft::suite {
namespace {

using Ranks = std::vector<int>;

constexpr int world = 5;
constexpr uint64_t collective_caps = FI_MSG | FI_COLLECTIVE;

Fid<fid_av_set> make_set(const Node& n, const Ranks& members) {
    fi_av_set_attr attr{.count = world, .start_addr = FI_ADDR_NOTAVAIL, .end_addr = FI_ADDR_NOTAVAIL};
    Fid<fid_av_set> set;
    OK(fi_av_set(n.av, &attr, set.out(), nullptr));
    for (const int member : members)
        OK(fi_av_set_insert(set, n.addrs[member]));
    return set;
}

bool supported(const Node& n, fi_collective_op collective, fi_datatype type, fi_op op, size_t count = 1) {
    fi_collective_attr attr{.op = op, .datatype = type};
    if (fi_query_collective(n.domain, collective, &attr, 0) != 0)
        return false;
    CHECK(attr.max_members >= world);
    CHECK(type == FI_VOID || attr.datatype_attr.size == model::size_of(type));
    return type == FI_VOID || attr.datatype_attr.count >= count;
}

// Only members join. The others have no `mc`.
struct Group {
    Group(const Node& n, Fid<fid_av_set> of, const Ranks& members)
        : members(members), me(std::find(members.begin(), members.end(), rank()) - members.begin()),
          set(std::move(of)) {
        if (me == size())
            return;
        OK(fi_av_set_addr(set, &addr));
        POST(fi_join_collective(n.ep, addr, set, 0, mc.out(), this));
        const Event event = next_event(n.eq);
        CHECK(!event.error && event.type == FI_JOIN_COMPLETE && event.fid == &mc->fid && event.context == this);
        addr = fi_mc_addr(mc);
    }
    Group(const Node& n, const Ranks& members) : Group(n, make_set(n, members), members) {}
    ~Group() { meet(); }

    [[nodiscard]] size_t size() const { return members.size(); }

    Ranks members;
    size_t me;
    Fid<fid_av_set> set;
    Fid<fid_mc> mc;
    fi_addr_t addr = FI_ADDR_NOTAVAIL;
};

struct Call {
    fi_collective_op collective;
    size_t count;
    size_t root = 0; // among the members
    fi_datatype type = FI_UINT32;
    fi_op op = FI_SUM;

    [[nodiscard]] bool reduces() const {
        return collective == FI_ALLREDUCE || collective == FI_REDUCE || collective == FI_REDUCE_SCATTER;
    }
};

// One call with its buffers. Any member can work out the input of any other, and so the right result.
class Exchange {
public:
    Exchange(const Node& n, const Group& group, Call call)
        : n_(n), group_(group), call_(call), slice_(call.count * model::size_of(call.type)),
          in_(input_of(group.me, n.memory)), out_(n, slice_ * (gathers() ? group.size() : 1)) {
        if (call.collective == FI_BROADCAST && group.me == call.root)
            out_.copy_from(in_);
        POST(post());
    }

    void finish() const {
        CHECK(success(&op_).flags & FI_COLLECTIVE);
        model::verify(call_.type, in_, input_of(group_.me));
        if ((call_.collective == FI_REDUCE || call_.collective == FI_GATHER) && group_.me != call_.root)
            return;
        const Buffer expected(n_, out_.size, Memory::host);
        for (size_t from = 0; from < group_.size(); ++from) {
            const Buffer theirs = input_of(from);
            const Span part = theirs.part(scatters() ? group_.me * slice_ : 0, slice_);
            if (gathers())
                std::memcpy(expected.data + from * slice_, part.data, slice_);
            else if (from == (call_.reduces() ? 0 : call_.root))
                std::memcpy(expected.data, part.data, slice_);
            else if (call_.reduces())
                model::apply(call_.type, call_.op, expected, part);
        }
        model::verify(call_.type, out_, expected);
    }

private:
    [[nodiscard]] bool gathers() const {
        return call_.collective == FI_GATHER || call_.collective == FI_ALLGATHER || call_.collective == FI_ALLTOALL;
    }
    [[nodiscard]] bool scatters() const {
        return call_.collective == FI_SCATTER || call_.collective == FI_REDUCE_SCATTER ||
               call_.collective == FI_ALLTOALL;
    }
    [[nodiscard]] Buffer input_of(size_t member, Memory kind = Memory::host) const {
        Buffer input(n_, slice_ * (scatters() ? group_.size() : 1), kind);
        input.fill(member * 100 + call_.count + call_.root);
        Random random(member * 1000 + call_.op);
        if (call_.type != FI_UINT32 || call_.op != FI_SUM)
            model::randomise(call_.type, input, random);
        return input;
    }

    ssize_t post() {
        fid_ep* ep = n_.ep;
        const fi_addr_t all = group_.addr, root = n_.addrs[group_.members[call_.root]];
        const auto [collective, count, unused, type, op] = call_;
        switch (collective) {
        case FI_BROADCAST:
            return fi_broadcast(ep, out_.data, count, out_.desc, all, root, type, 0, &op_);
        case FI_ALLTOALL:
            return fi_alltoall(ep, in_.data, count, in_.desc, out_.data, out_.desc, all, type, 0, &op_);
        case FI_ALLREDUCE:
            return fi_allreduce(ep, in_.data, count, in_.desc, out_.data, out_.desc, all, type, op, 0, &op_);
        case FI_ALLGATHER:
            return fi_allgather(ep, in_.data, count, in_.desc, out_.data, out_.desc, all, type, 0, &op_);
        case FI_REDUCE_SCATTER:
            return fi_reduce_scatter(ep, in_.data, count, in_.desc, out_.data, out_.desc, all, type, op, 0, &op_);
        case FI_REDUCE:
            return fi_reduce(ep, in_.data, count, in_.desc, out_.data, out_.desc, all, root, type, op, 0, &op_);
        case FI_SCATTER:
            return fi_scatter(ep, in_.data, count, in_.desc, out_.data, out_.desc, all, root, type, 0, &op_);
        default:
            return fi_gather(ep, in_.data, count, in_.desc, out_.data, out_.desc, all, root, type, 0, &op_);
        }
    }

    const Node& n_;
    const Group& group_;
    Call call_;
    size_t slice_;
    Buffer in_, out_;
    Op op_{};
};

// Groups of every size, some in another order than that of the address vector.
const Ranks groups[] = {{0, 1, 2, 3, 4}, {0, 1, 2, 3}, {4, 0, 2}, {3, 1}, {2}};

void check_collective(fi_collective_op collective) {
    const Node n({.caps = collective_caps});
    const fi_op op = Call{collective, 0}.reduces() ? FI_SUM : FI_NOOP;
    if (!supported(n, collective, FI_UINT32, op))
        not_advertised("this collective");
    for (const Ranks& members : groups) {
        const Group group(n, members);
        size_t root = 0;
        for (const size_t count : {1, 2, 7, 1000, 20011}) {
            note("%zu elements among %zu members", count, group.size());
            if (group.mc && supported(n, collective, FI_UINT32, op, count))
                Exchange(n, group, {collective, count, root++ % group.size()}).finish();
        }
    }
}

// An allgather shows both who is in a set and in which order.
void check_members(const Node& n, Fid<fid_av_set> set, const Ranks& expected, const char* what) {
    note("%s", what);
    const Group group(n, std::move(set), expected);
    if (group.mc)
        Exchange(n, group, {FI_ALLGATHER, 1}).finish();
}

} // namespace

CASE(collective_barrier, .types = rdm, .ranks = world) {
    const Node n({.caps = collective_caps});
    CHECK(supported(n, FI_BARRIER, FI_VOID, FI_NOOP));
    for (const Ranks& members : groups) {
        const Group group(n, members);
        for (const int late : {members.front(), members.back()}) {
            Op op;
            if (group.mc && rank() != late)
                POST(fi_barrier(n.ep, group.addr, &op));
            settle();
            CHECK(!completed(&op));
            meet();
            if (rank() == late)
                POST(fi_barrier2(n.ep, group.addr, FI_COMPLETION, &op));
            if (group.mc)
                success(&op);
        }
    }
}

CASE(collective_broadcast, .types = rdm, .ranks = world) {
    check_collective(FI_BROADCAST);
}

CASE(collective_alltoall, .types = rdm, .ranks = world) {
    check_collective(FI_ALLTOALL);
}

CASE(collective_allreduce, .types = rdm, .ranks = world) {
    check_collective(FI_ALLREDUCE);
}

CASE(collective_allgather, .types = rdm, .ranks = world) {
    check_collective(FI_ALLGATHER);
}

CASE(collective_reduce_scatter, .types = rdm, .ranks = world) {
    check_collective(FI_REDUCE_SCATTER);
}

CASE(collective_reduce, .types = rdm, .ranks = world) {
    check_collective(FI_REDUCE);
}

CASE(collective_scatter, .types = rdm, .ranks = world) {
    check_collective(FI_SCATTER);
}

CASE(collective_gather, .types = rdm, .ranks = world) {
    check_collective(FI_GATHER);
}

// Three members keep every product exact in the wider types, in whatever order it is formed.
CASE(collective_every_reduction, .types = rdm, .ranks = 3) {
    const Node n({.caps = collective_caps});
    const Group three(n, {0, 1, 2}), two(n, {0, 1});
    for (int type = 0; type < model::datatype_count; ++type) {
        for (int op = FI_MIN; op <= FI_BXOR; ++op) {
            note("datatype %d, operation %d", type, op);
            const Call call{FI_ALLREDUCE, 20, 0, static_cast<fi_datatype>(type), static_cast<fi_op>(op)};
            const Group& group = type < FI_FLOAT16 ? three : two;
            if (group.mc && model::defined(call.type, call.op) && supported(n, FI_ALLREDUCE, call.type, call.op, 20))
                Exchange(n, group, call).finish();
        }
    }
}

// Two groups overlap, each has several calls in flight, and a receive that matches anything must catch none of it.
CASE(collective_many_in_flight, .types = rdm, .ranks = 3) {
    const Node n({.caps = collective_caps | FI_TAGGED});
    const Group first(n, {0, 1, 2}), second(n, {0, 1, 2});
    const Buffer buffer(n, 64);
    Op op;
    n.recv(&op, buffer, {.ignore = ~uint64_t{0} >> 1});
    const auto run = [&](const Group& a, const Group& b) {
        const Exchange calls[] = {{n, a, {FI_ALLREDUCE, &a == &first ? 9000U : 5U}},
                                  {n, a, {FI_ALLGATHER, 3}},
                                  {n, b, {FI_ALLREDUCE, &b == &first ? 9000U : 5U}},
                                  {n, b, {FI_ALLGATHER, 3}}};
        for (const Exchange& call : calls)
            call.finish();
    };
    rank() == 1 ? run(second, first) : run(first, second);
    meet();
    n.cancel(&op);
}

CASE(av_set_operations, .types = rdm, .ranks = world) {
    const Node n({.caps = collective_caps});
    const auto combined = [&](auto operation, const Ranks& left, const Ranks& right) {
        Fid<fid_av_set> set = make_set(n, left);
        OK(operation(set, make_set(n, right)));
        return set;
    };
    check_members(n, combined(fi_av_set_union, {3, 1}, {1, 4, 0}), {3, 1, 4, 0}, "union");
    check_members(n, combined(fi_av_set_intersect, {4, 2, 1, 0}, {0, 3, 4, 1}), {4, 1, 0}, "intersection");
    check_members(n, combined(fi_av_set_diff, {0, 1, 2, 3, 4}, {1, 2}), {0, 3, 4}, "difference");
    Fid<fid_av_set> set = make_set(n, {0, 1, 2, 3});
    OK(fi_av_set_remove(set, n.addrs[1]));
    check_members(n, std::move(set), {0, 2, 3}, "removal");
}

CASE(av_set_ranges, .types = rdm, .ranks = world) {
    const Node n({.caps = collective_caps});
    const auto open = [&](fi_av_set_attr attr) {
        Fid<fid_av_set> set;
        OK(fi_av_set(n.av, &attr, set.out(), nullptr));
        return set;
    };
    check_members(n, open({.count = world, .start_addr = 0, .end_addr = 4, .stride = 2}), {0, 2, 4}, "stride 2");
    check_members(n, open({.count = world, .start_addr = 1, .end_addr = 3, .stride = 1}), {1, 2, 3}, "stride 1");
    check_members(n, open({.start_addr = FI_ADDR_NOTAVAIL, .end_addr = FI_ADDR_NOTAVAIL, .flags = FI_UNIVERSE}),
                  groups[0], "FI_UNIVERSE");
}

} // namespace weft::suite
