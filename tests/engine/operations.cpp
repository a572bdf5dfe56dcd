// What the simulated programs do. A message's number travels in its tag or its data, so a receive tells which it got.
#include "tests/engine/simulation.hpp"

#include "prov/util/collective/schedule.hpp"

namespace weft::test {
namespace {

constexpr uint64_t no_such_key = 1000;

uint64_t* words(std::vector<std::byte>& memory, size_t offset = 0) noexcept {
    return reinterpret_cast<uint64_t*>(memory.data() + offset);
}

} // namespace

Simulation::Op& Simulation::make_op(Life& life, Op::Kind kind, fi_addr_t peer) {
    Op& op = ops_.emplace_back();
    op.kind = kind;
    op.id = ops_.size() - 1;
    op.owner = &life;
    op.peer = peer;
    op.target = peer != FI_ADDR_UNSPEC ? current_[peer] : nullptr;
    op.flags = FI_COMPLETION;
    return op;
}

// Forgets the newest operation if the library has refused it.
bool Simulation::accepted(Op& op, ssize_t result) {
    trace("node %zu posts %zu: kind %d, peer %d, flags %#lx, tag %#lx/%#lx, %zu bytes: %zd", op.owner->number, op.id,
          static_cast<int>(op.kind), static_cast<int>(op.peer), op.flags, op.tag, op.ignore, op.size, result);
    if (result != 0) {
        EXPECT((result == -FI_EAGAIN && op.kind != Op::Kind::receive) || may_fail(op));
        ops_.pop_back();
        return false;
    }
    constexpr size_t records = 1200;
    op.owner->allowance += records + op.operands.size() + ((op.flags & FI_INJECT) != 0 ? op.size : 0);
    if (op.peer != FI_ADDR_UNSPEC && op.target)
        op.target->allowance += records + (op.kind == Op::Kind::access ? limits::max_order_war_size : 0);
    if ((op.flags & FI_INJECT) != 0 && op.expected.empty())
        std::ranges::fill(op.buffer, std::byte{0xdd});
    return true;
}

size_t Simulation::random_size() {
    if (!random_.percent(large_chance_))
        return random_.below(random_.percent(50) ? 3 : 200);
    const size_t edge = random_.one_of({limits::inject_size, LinkOfKind<true>::link_traits.eager_limit});
    return random_.percent(30) ? edge - 1 + random_.below(3) : random_.below(3 * edge);
}

std::vector<iovec> Simulation::split(Memory& memory) {
    std::vector<iovec> pieces;
    size_t done = 0;
    while (pieces.size() + 1 < limits::iov_limit && random_.percent(30)) {
        pieces.push_back({memory.data() + done, random_.below(memory.size() - done + 1)});
        done += pieces.back().iov_len;
    }
    pieces.push_back({memory.data() + done, memory.size() - done});
    return pieces;
}

void Simulation::send(Life& life) {
    Node& node = *life.node;
    Op& op = make_op(life, Op::Kind::send, random_.percent(40) ? 0 : random_.below(current_.size()));
    op.size = random_size();
    const Bytes bytes = payload(op.id, op.size);
    op.buffer.assign(bytes.begin(), bytes.end());
    const bool tagged = random_.percent(75);
    op.flags |= tagged ? FI_TAGGED : FI_MSG | FI_REMOTE_CQ_DATA;
    op.tag = tagged ? op.id << 8 | random_.below(4) : 0;
    const bool small = op.size <= limits::inject_size;
    void* data = op.buffer.data();

    if (small && random_.percent(20)) {
        op.flags ^= FI_COMPLETION | FI_INJECT;
        accepted(op, tagged ? node.call(fi_tinject, node.ep, data, op.size, op.peer, op.tag)
                            : node.call(fi_injectdata, node.ep, data, op.size, op.id, op.peer));
        return;
    }
    if (random_.percent(40)) {
        accepted(op, tagged ? node.call(fi_tsend, node.ep, data, op.size, nullptr, op.peer, op.tag, &op)
                            : node.call(fi_senddata, node.ep, data, op.size, nullptr, op.id, op.peer, &op));
        return;
    }
    op.flags |= random_.one_of<uint64_t>({0, FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE, FI_MATCH_COMPLETE});
    op.flags |=
        random_.one_of<uint64_t>({0, 0, FI_MORE, FI_REMOTE_CQ_DATA, FI_FENCE, small ? FI_INJECT : 0, FI_TRIGGER});
    op.event_type = FI_TRIGGER_THRESHOLD;
    op.trigger.threshold = {life.trigger, life.trigger_value + random_.below(2)};
    const std::vector<iovec> pieces = split(op.buffer);
    const fi_msg_tagged message{pieces.data(), nullptr, pieces.size(), op.peer, op.tag, 0, &op, op.id};
    const fi_msg untagged{pieces.data(), nullptr, pieces.size(), op.peer, &op, op.id};
    accepted(op, tagged ? node.call(fi_tsendmsg, node.ep, &message, op.flags)
                        : node.call(fi_sendmsg, node.ep, &untagged, op.flags));
}

void Simulation::choose_filter(Op& op) {
    op.peer = random_.percent(50) ? FI_ADDR_UNSPEC : random_.below(current_.size());
    op.tag = (op.flags & FI_TAGGED) != 0 ? random_.below(4) : 0;
    op.ignore = ~uint64_t{3} | random_.below(4);
}

void Simulation::post_receive(Op& op, uint64_t flags) {
    Node& node = *op.owner->node;
    op.buffer.assign(op.size, std::byte{0xee});
    op.flags |= flags;
    const bool tagged = (op.flags & FI_TAGGED) != 0;
    if (flags == 0 && random_.percent(50)) {
        void* data = op.buffer.data();
        accepted(op, tagged ? node.call(fi_trecv, node.ep, data, op.size, nullptr, op.peer, op.tag, op.ignore, &op)
                            : node.call(fi_recv, node.ep, data, op.size, nullptr, op.peer, &op));
        return;
    }
    const std::vector<iovec> pieces = flags == 0 ? split(op.buffer) : std::vector{iovec{op.buffer.data(), op.size}};
    const fi_msg_tagged message{pieces.data(), nullptr, pieces.size(), op.peer, op.tag, op.ignore, &op, 0};
    const fi_msg untagged{pieces.data(), nullptr, pieces.size(), op.peer, &op, 0};
    accepted(op, tagged ? node.call(fi_trecvmsg, node.ep, &message, flags)
                        : node.call(fi_recvmsg, node.ep, &untagged, flags));
}

void Simulation::receive(Life& life) {
    Op& op = make_op(life, Op::Kind::receive, FI_ADDR_UNSPEC);
    op.flags |= random_.percent(75) ? FI_TAGGED : FI_MSG;
    choose_filter(op);
    const bool multi = random_.percent(8);
    op.size = multi ? 4000 + random_.below(30000) : std::max({random_size(), random_size(), random_size()});
    post_receive(op, multi ? FI_MULTI_RECV : 0);
}

void Simulation::peek(Life& life) {
    Op& op = make_op(life, Op::Kind::peek, FI_ADDR_UNSPEC);
    op.flags |= FI_TAGGED;
    choose_filter(op);
    post_receive(op, FI_PEEK | random_.one_of<uint64_t>({0, FI_CLAIM, FI_CLAIM, FI_DISCARD}));
}

// The peek's record goes on as that of the receive, because they share a context.
void Simulation::claim(Life& life) {
    if (life.claims.empty())
        return;
    Op& op = *life.claims.back();
    op.size = random_.percent(80) ? op.partner->size : random_size();
    op.buffer.assign(op.size, std::byte{0xee});
    const uint64_t flags = FI_CLAIM | (random_.percent(25) ? FI_DISCARD : 0);
    const iovec piece{op.buffer.data(), op.size};
    const fi_msg_tagged message{&piece, nullptr, 1, FI_ADDR_UNSPEC, 0, 0, &op, 0};
    const ssize_t result = life.node->call(fi_trecvmsg, life.node->ep, &message, flags);
    trace("node %zu claims with %zu: %zd", life.number, op.id, result);
    EXPECT(result == 0 || troubled(life));
    if (result != 0)
        return;
    life.claims.pop_back();
    op.kind = Op::Kind::receive;
    op.flags = FI_TAGGED | FI_COMPLETION | flags;
    op.outcome.reset();
}

void Simulation::insert_again(Life& life) {
    if (!random_.percent(30))
        return;
    const fi_addr_t peer = random_.below(current_.size());
    trace("node %zu inserts %zu again", life.number, peer);
    const size_t fails_in = std::exchange(life.node->account.fails_in, 0);
    EXPECT(life.node->insert(name_of(peer)) == peer);
    life.node->account.fails_in = fails_in;
    ++life.extra_inserts[peer];
    life.restarted_a_pair = true;
}

// The engine notices, and gives the link up if it is idle. Completions are read once the address is back.
void Simulation::remove_for_a_while(Life& life) {
    Node& node = *life.node;
    fi_addr_t peer = random_.below(current_.size());
    trace("node %zu removes %zu for a while", life.number, peer);
    const size_t fails_in = std::exchange(node.account.fails_in, 0);
    for (size_t left = std::exchange(life.extra_inserts[peer], 0) + 1; left != 0; --left)
        EXPECT(node.call(fi_av_remove, node.av, &peer, 1, 0) == 0);
    pass_time(milliseconds(4));
    node.call([&] { node.engine().tick(coarse_now()); });
    EXPECT(node.insert(name_of(peer)) == peer);
    node.account.fails_in = fails_in;
    life.restarted_a_pair = true;
}

void Simulation::cancel(Life& life) {
    for (size_t tries = 0; tries < 8 && !ops_.empty(); ++tries) {
        Op& op = ops_[ops_.size() - 1 - random_.below(std::min<size_t>(ops_.size(), 30))];
        if (op.owner == &life && (op.kind == Op::Kind::send || op.kind == Op::Kind::receive) && !op.silent()) {
            trace("node %zu cancels %zu", life.number, op.id);
            op.cancelled = true;
            EXPECT(life.node->call(fi_cancel, &life.node->ep->fid, &op) == 0);
            return;
        }
    }
}

// Some aim at a wrong key or past the window's end.
Simulation::Op& Simulation::make_access(Life& life, size_t size, fi_rma_iov& segment) {
    Op& op = make_op(life, Op::Kind::access, random_.below(current_.size()));
    const size_t window = life.windows[0].size();
    op.size = std::min(size, window);
    segment = {random_.below(std::min<size_t>(window - op.size, 256) / 8 + 1) * 8, op.size, life.number};
    if (random_.percent(5)) {
        segment.key = no_such_key;
        op.expected_error = FI_ENOKEY;
    } else if (random_.percent(5)) {
        segment.addr = window - op.size + 8;
        op.expected_error = FI_EACCES;
    }
    // A long read may see a later write, unless that is fenced.
    const auto long_read = [&](const Op& other) {
        return other.kind == Op::Kind::access && other.owner == &life && other.peer == op.peer && !other.outcome &&
               (other.flags & FI_READ) != 0 && other.size > limits::max_order_war_size;
    };
    if (std::ranges::any_of(ops_, long_read))
        op.flags |= FI_FENCE;
    return op;
}

void Simulation::rma(Life& life) {
    Node& node = *life.node;
    fi_rma_iov whole{};
    Op& op = make_access(life, random_size(), whole);
    const size_t first = random_.below(op.size + 1);
    const std::array<fi_rma_iov, 2> halves{
        {{whole.addr, first, whole.key}, {whole.addr + first, op.size - first, whole.key}}};
    const bool writing = random_.percent(50);
    const Bytes bytes = payload(op.id, op.size);
    op.buffer.assign(bytes.begin(), bytes.end());
    op.flags |= !writing ? FI_READ : op.size <= limits::inject_size && random_.percent(20) ? FI_INJECT : 0;
    op.flags |= writing && random_.percent(30) ? FI_REMOTE_CQ_DATA : 0;
    const std::vector<iovec> pieces = split(op.buffer);
    const bool in_halves = random_.percent(30);
    const fi_msg_rma message{
        pieces.data(), nullptr, pieces.size(), op.peer, in_halves ? halves.data() : &whole, in_halves ? 2U : 1U,
        &op,           0};
    if (!accepted(op, node.call(writing ? fi_writemsg : fi_readmsg, node.ep, &message, op.flags)) || !op.target ||
        op.expected_error != 0)
        return;
    std::byte* shadow = op.target->shadows[life.number].data() + whole.addr;
    if (writing)
        std::ranges::copy(bytes, shadow);
    else
        op.expected.assign(shadow, shadow + op.size);
}

void Simulation::atomic(Life& life) {
    Node& node = *life.node;
    const size_t count = 1 + random_.below(random_.percent(large_chance_) ? limits::atomic_size / 8 : 4);
    fi_rma_iov segment{};
    Op& op = make_access(life, count * 8, segment);
    std::byte* shadow = op.target && op.expected_error == 0 ? &op.target->shadows[life.number][segment.addr] : nullptr;
    // The operands, and then the compare values, some of which will match.
    const Bytes bytes = payload(op.id, 2 * op.size);
    op.operands.assign(bytes.begin(), bytes.end());
    if (shadow)
        std::copy_n(shadow, random_.below(count + 1) * 8, &op.operands[op.size]);
    op.buffer.resize(op.size);
    const size_t family = random_.below(3);
    const fi_ioc operands{words(op.operands), count};
    const fi_ioc compare{words(op.operands, op.size), count};
    fi_ioc results{words(op.buffer), count};
    const fi_rma_ioc remote{segment.addr, count, segment.key};
    const fi_msg_atomic message{&operands, nullptr, 1, op.peer, &remote, 1, FI_UINT64, family == 2 ? FI_CSWAP : FI_SUM,
                                &op,       0};
    const ssize_t result =
        family == 0 ? node.call(fi_atomicmsg, node.ep, &message, op.flags)
        : family == 1
            ? node.call(fi_fetch_atomicmsg, node.ep, &message, &results, nullptr, 1, op.flags)
            : node.call(fi_compare_atomicmsg, node.ep, &message, &compare, nullptr, 1, &results, nullptr, 1, op.flags);
    if (!accepted(op, result) || !shadow)
        return;
    if (family != 0)
        op.expected.assign(shadow, shadow + op.size);
    auto* values = reinterpret_cast<uint64_t*>(shadow);
    for (size_t i = 0; i < count; ++i) {
        if (family != 2)
            values[i] += words(op.operands)[i];
        else if (values[i] == words(op.operands, op.size)[i])
            values[i] = words(op.operands)[i];
    }
}

// Posts the next of the calls that all members make. Returns whether there was one.
bool Simulation::collective(Life& life) {
    if (life.joined != 0)
        return false;
    const size_t members = current_.size();
    if (with_group_ && life.collectives_posted == collectives_.size())
        collectives_.push_back({static_cast<fi_collective_op>(random_.below(FI_GATHER + 1)), random_size() / members,
                                random_.below(members)});
    if (life.collectives_posted == collectives_.size())
        return false;
    const size_t index = life.collectives_posted;
    const auto [kind, count, root] = collectives_[index];
    const size_t slice = kind == FI_BARRIER ? 0 : count;
    const collective::Shape shape{kind, members, life.number, root, slice};
    const auto input_of = [&, kind = kind](size_t member) {
        const bool scatters = kind == FI_SCATTER || kind == FI_REDUCE_SCATTER || kind == FI_ALLTOALL;
        return payload(index * members + member, members * slice).subspan(scatters ? life.number * slice : 0, slice);
    };

    Op& op = make_op(life, Op::Kind::collective, FI_ADDR_UNSPEC);
    op.tag = index;
    op.ignore = kind;
    op.size = slice;
    const Bytes input = payload(index * members + life.number, shape.input_size());
    op.operands.assign(input.begin(), input.end());
    op.buffer.resize(shape.output_size());
    op.expected.resize(shape.output_size());
    for (size_t member = 0; member < members && !op.expected.empty(); ++member) {
        if (collective::reduces(kind))
            std::ranges::transform(op.expected, input_of(member), op.expected.begin(), std::bit_xor());
        else if (kind != FI_BROADCAST && kind != FI_SCATTER)
            std::ranges::copy(input_of(member), &op.expected[member * slice]);
        else if (member == root)
            std::ranges::copy(input_of(member), op.expected.begin());
    }

    const auto elements = [&](Memory& memory) {
        std::vector<fi_ioc> list;
        for (const iovec& piece : split(memory))
            list.push_back({piece.iov_base, piece.iov_len});
        return list;
    };
    const std::vector<fi_ioc> inputs = elements(kind == FI_BROADCAST && life.number != root ? op.buffer : op.operands);
    std::vector<fi_ioc> results = elements(op.buffer);
    const fi_msg_collective message{inputs.data(), nullptr, inputs.size(), fi_mc_addr(life.group), root, kind, FI_UINT8,
                                    FI_BXOR,       &op};
    Node& node = *life.node;
    if (accepted(op,
                 node.call(node.ep->collective->msg, node.ep, &message, results.data(), nullptr, results.size(), 0))) {
        ++life.collectives_posted;
        life.allowance += 4 * members * slice + 8000;
        for (Life* member : living())
            member->allowance += 2000;
    }
    return true;
}

} // namespace weft::test
