// What must hold in a simulation. A fault excuses errors between the endpoints that it touches, but never a hang, a
// second completion or wrong data in a message.
#include "tests/engine/simulation.hpp"

#include "prov/util/engine/self_link.hpp"

namespace weft::test {
namespace {

bool same(Bytes a, Bytes b) noexcept {
    return a.size() == b.size() && (a.empty() || std::memcmp(a.data(), b.data(), a.size()) == 0);
}

} // namespace

Bytes Simulation::payload(size_t id, size_t size) noexcept {
    static const auto noise = [] {
        std::array<std::byte, 1 << 17> bytes{};
        std::ranges::generate(bytes, [random = Random(1)]() mutable { return static_cast<std::byte>(random.next()); });
        return bytes;
    }();
    return Bytes(noise).subspan(id * 61 % (noise.size() / 2), size);
}

bool Simulation::accepts(const Op& receive, const Op& send) noexcept {
    return receive.owner->number == send.peer && (receive.flags & send.flags & (FI_MSG | FI_TAGGED)) != 0 &&
           ((receive.tag ^ send.tag) & ~receive.ignore) == 0 &&
           (receive.peer == FI_ADDR_UNSPEC || receive.peer == send.owner->number);
}

bool Simulation::troubled(const Life& life) noexcept {
    return life.troubled || (life.node && (life.node->account.has_failed || life.node->transport().has_lost_packets));
}

// Whether any endpoint of that name has ended or had trouble.
bool Simulation::name_troubled(fi_addr_t number) const noexcept {
    return std::ranges::any_of(lives_, [&](const Life& life) {
        return (number == FI_ADDR_UNSPEC || life.number == number) && (!life.node || troubled(life));
    });
}

bool Simulation::may_fail(const Op& op) const noexcept {
    return troubled(*op.owner) || name_troubled(op.peer);
}

// Even the sender's death takes back nothing that has completed, and its closing nothing that was injected.
bool Simulation::must_arrive(const Op& send) const noexcept {
    return !name_troubled(send.peer) && !troubled(*send.owner) &&
           (send.silent() ? !send.owner->killed : send.outcome == 0);
}

void Simulation::end(Op& op, int error) {
    EXPECT(!op.outcome);
    op.outcome = error;
    op.ended_at = ops_.size();
    op.buffer = op.operands = Memory();
    totals_.errors += error != 0 ? 1 : 0;
}

void Simulation::on_outcome(Life& life, const Outcome& outcome) {
    if ((outcome.flags & FI_REMOTE_WRITE) != 0) {
        EXPECT(outcome.err == 0 && (outcome.flags & FI_REMOTE_CQ_DATA) != 0);
        ++life.data_read;
        return;
    }
    // An inject that fails has no context, and neither has the report of messages that a broken link has lost.
    if (!outcome.op_context) {
        trace("node %zu hears: error %d, %s", life.number, outcome.err, outcome.cause.c_str());
        EXPECT(outcome.err != 0 && (outcome.flags & (FI_SEND | FI_RECV)) != 0 && name_troubled(FI_ADDR_UNSPEC));
        ++((outcome.flags & FI_SEND) != 0 ? life.send_losses : life.receive_losses);
        return;
    }
    Op& op = *static_cast<Op*>(outcome.op_context);
    trace("node %zu ends %zu: error %d, flags %#lx, tag %#lx, data %lu, %zu bytes %s", life.number, op.id, outcome.err,
          outcome.flags, outcome.tag, outcome.data, outcome.len, outcome.cause.c_str());
    EXPECT(op.owner == &life && !op.outcome);
    if (op.kind == Op::Kind::receive || op.kind == Op::Kind::peek)
        return on_receive(op, outcome);
    EXPECT(outcome.err == op.expected_error || (outcome.err == FI_ECANCELED && op.cancelled) ||
           (outcome.err != 0 && may_fail(op)));
    const bool checkable = op.kind == Op::Kind::collective || (!may_fail(op) && !name_troubled(life.number));
    if (outcome.err == 0 && checkable && !op.expected.empty())
        EXPECT(same(op.buffer, op.expected));
    if (outcome.err == 0 && op.kind == Op::Kind::access && (op.flags & FI_REMOTE_CQ_DATA) != 0 && op.target)
        ++op.target->data_written;
    // No member leaves a barrier before all have entered it.
    if (outcome.err == 0 && op.kind == Op::Kind::collective && op.ignore == FI_BARRIER)
        for (size_t member = 0; member < current_.size(); ++member)
            EXPECT(lives_[member].collectives_posted > op.tag);
    end(op, outcome.err);
}

Simulation::Op& Simulation::message_of(const Op& receive, const Outcome& outcome) {
    const size_t id = (outcome.flags & FI_TAGGED) != 0 ? outcome.tag >> 8 : outcome.data;
    EXPECT(id < ops_.size());
    Op& send = ops_[id];
    EXPECT(send.kind == Op::Kind::send && accepts(receive, send) && outcome.tag == send.tag);
    EXPECT(send.outcome != FI_ECANCELED && outcome.src_addr == send.owner->number);
    EXPECT(((outcome.flags ^ send.flags) & FI_REMOTE_CQ_DATA) == 0);
    EXPECT((send.flags & FI_REMOTE_CQ_DATA) == 0 || outcome.data == id);
    EXPECT(!send.partner || (send.partner == &receive && (receive.flags & FI_CLAIM) != 0));
    return send;
}

void Simulation::on_receive(Op& op, const Outcome& outcome) {
    const bool multi = (op.flags & FI_MULTI_RECV) != 0;
    const bool released = !multi || (outcome.flags & FI_MULTI_RECV) != 0;
    // Only a receive that has matched knows a source.
    if (outcome.src_addr == FI_ADDR_NOTAVAIL) {
        EXPECT(outcome.err == FI_ECANCELED ? op.cancelled
               : outcome.err == FI_ENOMSG  ? op.kind == Op::Kind::peek
               : outcome.err == 0          ? multi
                                           : troubled(*op.owner) || (op.peer != FI_ADDR_UNSPEC && may_fail(op)));
        EXPECT(released);
        return end(op, outcome.err);
    }
    Op& send = message_of(op, outcome);
    if (op.kind == Op::Kind::receive || (op.flags & (FI_CLAIM | FI_DISCARD)) != 0)
        send.partner = &op;
    if (op.kind == Op::Kind::peek && (op.flags & FI_CLAIM) != 0) {
        op.partner = &send;
        op.owner->claims.push_back(&op);
    }
    if (op.kind == Op::Kind::peek || (op.flags & FI_DISCARD) != 0) {
        EXPECT(outcome.err == 0 && outcome.len == send.size);
    } else if (outcome.err == 0 || outcome.err == FI_ETRUNC) {
        const size_t offset = multi ? static_cast<size_t>(static_cast<std::byte*>(outcome.buf) - op.buffer.data()) : 0;
        EXPECT(offset <= op.size && outcome.len == std::min(send.size, op.size - offset));
        EXPECT(outcome.olen == send.size - outcome.len && (outcome.err != 0) == (outcome.olen != 0));
        EXPECT(same(Bytes(op.buffer).subspan(offset, outcome.len), payload(send.id, outcome.len)));
        EXPECT(multi || outcome.len == op.size || op.buffer[outcome.len] == std::byte{0xee});
    } else {
        EXPECT(troubled(*op.owner) || name_troubled(send.owner->number));
    }
    if (released)
        end(op, outcome.err);
}

void Simulation::check_memory(const Life& life) const {
    if (network_.budgets_grow)
        return;
    constexpr size_t per_link = 3000;
    const size_t tables = ((life.group ? 32 : 16) << 10) + sizeof(SelfLink);
    const size_t budget = life.options.unexpected_bytes;
    const size_t links = life.node->transport().most_links + 1;
    const size_t loans = links * std::clamp<size_t>(budget, limits::inject_size, smallest_byte_loan);
    EXPECT(life.node->account.bytes <= life.base_bytes + tables + links * per_link + life.allowance + budget + loans);
}

// Only a receive can end a send with FI_MATCH_COMPLETE, or whatever is fenced behind one.
bool Simulation::awaits_growth(const Op& op) const noexcept {
    if (op.kind == Op::Kind::receive || op.kind == Op::Kind::peek || op.outcome || op.silent() || !op.owner->node)
        return false;
    return std::ranges::none_of(ops_, [&](const Op& other) {
        return other.kind == Op::Kind::send && (other.flags & FI_MATCH_COMPLETE) != 0 && !other.outcome &&
               other.owner->node &&
               (op.kind == Op::Kind::collective || (other.owner == op.owner && other.peer == op.peer));
    });
}

// A fence waits for a collective's messages, and those may wait for members whose own sends have no receives yet.
bool Simulation::is_fenced_behind_group(const Life& sender) const noexcept {
    return sender.group && std::ranges::any_of(ops_, [&](const Op& op) {
               return op.owner == &sender && (op.flags & FI_FENCE) != 0 && !op.outcome;
           });
}

void Simulation::check_deliveries(const Life& sender) const {
    if (name_troubled(sender.number))
        return;
    for (const Op& send : ops_) {
        if (send.kind != Op::Kind::send || send.owner != &sender || name_troubled(send.peer))
            continue;
        const bool served = send.partner || send.outcome == FI_ECANCELED;
        if (!served)
            trace("message %zu has a receive, but has not come", send.id);
        EXPECT(served);
    }
}

// Between two endpoints that live to the end, a send that succeeded is delivered. Or else both hear of its loss, and
// nothing that was sent later is delivered.
void Simulation::check_holes() const {
    const auto is_only_life = [&](fi_addr_t number) {
        return current_[number] && std::ranges::count(lives_, number, &Life::number) == 1;
    };
    for (const Op& lost : ops_) {
        const bool succeeded = lost.silent() ? !lost.owner->options.counts_sends : lost.outcome == 0;
        if (lost.kind != Op::Kind::send || lost.partner || !succeeded || !is_only_life(lost.owner->number) ||
            !is_only_life(lost.peer))
            continue;
        trace("message %zu was lost", lost.id);
        const Life& sender = *lost.owner;
        const Life& receiver = *current_[lost.peer];
        if (sender.restarted_a_pair || receiver.restarted_a_pair)
            continue;
        EXPECT(sender.send_losses != 0 && receiver.receive_losses != 0);
        for (const Op& later : ops_)
            if (later.kind == Op::Kind::send && later.owner == &sender && later.peer == lost.peer &&
                later.id > lost.id && ((later.flags | lost.flags) & FI_TRIGGER) == 0 &&
                lost.size <= limits::inject_size)
                EXPECT(!later.partner);
    }
}

void Simulation::check_matching() const {
    std::vector<const Op*> sends;
    std::vector<const Op*> waiting;
    for (const Op& op : ops_) {
        if (op.kind == Op::Kind::send)
            sends.push_back(&op);
        else if (op.kind == Op::Kind::receive && !op.outcome && op.owner->node)
            waiting.push_back(&op);
    }
    for (const Op* send : sends) {
        const Op* receive = send->partner;
        if (!receive && must_arrive(*send))
            trace("message %zu is missing", send->id);
        EXPECT(receive || !must_arrive(*send));
        if (!receive)
            continue;
        EXPECT((send->flags & FI_MATCH_COMPLETE) == 0 || send->outcome != 0 || receive->id < send->ended_at);
        // The oldest receive wins.
        for (const Op* other : waiting)
            EXPECT(other->owner != receive->owner || other->id >= receive->id || !accepts(*other, *send));
        // No message overtakes one that the same receive would have taken, unless that one was reported as failed.
        for (const Op* earlier : sends) {
            if (earlier == send)
                break;
            if (earlier->outcome.value_or(0) == 0 && earlier->owner == send->owner && earlier->partner &&
                earlier->partner->owner == receive->owner && ((earlier->flags | send->flags) & FI_TRIGGER) == 0 &&
                accepts(*receive, *earlier) && earlier->partner->id > receive->id) {
                trace("message %zu has overtaken %zu", send->id, earlier->id);
                EXPECT(!"messages in order");
            }
        }
    }
}

void Simulation::check_totals(Life& life) const {
    EXPECT(!life.group || life.joined == 0);
    uint64_t sends = 0;
    for (const Op& op : ops_) {
        if (op.owner != &life)
            continue;
        if (!op.outcome && !op.silent())
            trace("operation %zu has not ended", op.id);
        EXPECT(op.outcome || op.silent());
        sends += op.kind == Op::Kind::send ? 1 : 0;
    }
    Node& node = *life.node;
    if (node.sends) {
        const uint64_t counted = node.call(fi_cntr_read, node.sends) + node.call(fi_cntr_readerr, node.sends);
        EXPECT(counted >= sends && counted <= sends + life.send_losses);
    }
    EXPECT(life.data_read >= life.data_written || name_troubled(life.number));
    for (size_t initiator = 0; initiator < current_.size(); ++initiator)
        if (!name_troubled(life.number) && !name_troubled(initiator))
            EXPECT(same(life.windows[initiator], life.shadows[initiator]));
}

} // namespace weft::test
