// Which receive a message lands in: tags, ignore masks, sources and posting order; and fi_cancel.
#include "fabtests/harness/memory.hpp"

#include <algorithm>

namespace weft::suite {
namespace {

// Leading zeros of mem_tag_format are bits that the provider keeps for itself.
uint64_t usable_tag_bits(const Node& n) {
    const uint64_t format = n.info->ep_attr->mem_tag_format;
    return format ? ~uint64_t{0} >> __builtin_clzll(format) : ~uint64_t{0};
}

struct Pattern {
    [[nodiscard]] bool matches(const Pattern& message) const {
        return (tag | ignore) == (message.tag | ignore) && (source < 0 || source == message.source);
    }
    uint64_t tag;
    uint64_t ignore;
    int source; // negative for any
};

// Every rank runs this model. Rank 1 receives; ranks 0 and 2 send, and then prove arrival with a marker.
class MatchingModel {
public:
    MatchingModel(const Node& n, size_t steps) : n_(n) { slots_.reserve(2 * steps); }

    void post_receive(Pattern pattern) {
        const auto match = std::find_if(unexpected_.begin(), unexpected_.end(),
                                        [&](const Slot* message) { return pattern.matches(message->pattern); });
        // No order is defined between senders, so a receive that could take either one's message names its sender.
        if (std::any_of(match, unexpected_.end(), [&](const Slot* other) {
                return pattern.matches(other->pattern) && other->pattern.source != (*match)->pattern.source;
            }))
            pattern.source = (*match)->pattern.source;
        Slot& slot = slots_.emplace_back(Slot{pattern, Buffer(n_, rank() == 1 ? max_size : 0)});
        if (rank() == 1)
            n_.recv(&slot.op, slot.buffer,
                    {.addr = pattern.source < 0 ? FI_ADDR_UNSPEC : n_.addrs[pattern.source],
                     .tag = pattern.tag,
                     .ignore = pattern.ignore});
        if (match == unexpected_.end()) {
            posted_.push_back(&slot);
            return;
        }
        pair(slot, **match);
        unexpected_.erase(match);
    }

    void post_send(Pattern pattern, size_t size) {
        Slot& slot = slots_.emplace_back(Slot{pattern, Buffer(n_, size, slots_.size())});
        if (rank() == pattern.source)
            n_.send(&slot.op, slot.buffer, {.addr = n_.addrs[1], .tag = pattern.tag});
        const auto match = std::find_if(posted_.begin(), posted_.end(),
                                        [&](const Slot* receive) { return receive->pattern.matches(pattern); });
        if (match == posted_.end()) {
            unexpected_.push_back(&slot);
            return;
        }
        pair(**match, slot);
        posted_.erase(match);
    }

    void await_arrival(int source) const {
        if (rank() == source)
            n_.send_pattern(0, 0, {.addr = n_.addrs[1], .tag = marker});
        if (rank() == 1)
            n_.recv_pattern(0, 0, {.tag = marker});
        meet();
    }

    void finish() {
        while (!unexpected_.empty())
            post_receive(unexpected_.back()->pattern);
        for (const auto& [receive, message] : pairs_) {
            note("receive %td should hold message %td", receive - slots_.data(), message - slots_.data());
            if (rank() == message->pattern.source)
                success(&message->op);
            if (rank() == 1)
                CHECK_EQ(
                    received(&receive->op, receive->buffer.first(message->buffer.size), message - slots_.data()).tag,
                    message->pattern.tag);
        }
        for (Slot* receive : posted_)
            if (rank() == 1)
                n_.cancel(&receive->op);
    }

    static constexpr size_t max_size = 80000;

private:
    struct Slot {
        Pattern pattern;
        Buffer buffer;
        Op op{};
    };
    static constexpr uint64_t marker = 1 << 20;

    void pair(Slot& receive, Slot& message) { pairs_.emplace_back(&receive, &message); }

    const Node& n_;
    std::vector<Slot> slots_;
    std::vector<Slot*> posted_, unexpected_;
    std::vector<std::pair<Slot*, Slot*>> pairs_;
};

// Bursts of receives and of sends, long enough for the queues to get deep and drain again.
void check_against_model(uint64_t caps, int sources) {
    const Node n({.caps = FI_TAGGED | caps, .order = FI_ORDER_SAS});
    constexpr size_t bursts = 24, longest = 60;
    constexpr uint64_t masks[] = {0, 0, 0x300, 0x300, 0x300, 0x00f, 0xfff};
    MatchingModel model(n, bursts * longest);
    Random random;
    const auto any_tag = [&] { return random.below(4) << 8 | random.below(12); };
    for (size_t burst = 0; burst < bursts; ++burst) {
        const bool sending = random.below(2);
        const int source = 2 * static_cast<int>(random.below(sources));
        for (size_t count = random.below(longest); count > 0; --count) {
            const int from = sources > 1 && random.below(2) ? 2 * static_cast<int>(random.below(sources)) : -1;
            const size_t size = random.below(random.below(16) ? 100 : MatchingModel::max_size);
            if (sending)
                model.post_send({any_tag(), 0, source}, size);
            else
                model.post_receive({any_tag(), masks[random.below(std::size(masks))], from});
        }
        model.await_arrival(source);
    }
    model.finish();
}

} // namespace

CASE(tagged_every_tag_bit) {
    const Node n({.caps = FI_TAGGED});
    const int bits = __builtin_popcountll(usable_tag_bits(n));
    Batch batch(n, std::vector<size_t>(bits, 8), initiator() ? Batch::patterns : Batch::blank);
    for (int bit = bits - 1; !initiator() && bit >= 0; --bit)
        n.recv(&batch.ops[bit], batch.buffers[bit], {.tag = uint64_t{1} << bit});
    meet();
    for (int bit = 0; bit < bits; ++bit) {
        note("bit %d", bit);
        if (initiator())
            n.send_pattern(8, bit, {.tag = uint64_t{1} << bit});
        else
            CHECK_EQ(received(&batch.ops[bit], batch.buffers[bit], bit).tag, uint64_t{1} << bit);
    }
}

CASE(tagged_ignore_mask) {
    const Node n({.caps = FI_TAGGED, .order = FI_ORDER_SAS});
    const uint64_t all = usable_tag_bits(n);
    const uint64_t tags[] = {0x1100, 0x12ab, all};
    Batch batch(n, {8, 8, 8}, Batch::patterns);
    if (initiator()) {
        for (size_t i = 0; i < batch.size(); ++i)
            n.send(&batch.ops[i], batch.buffers[i], {.tag = tags[i]});
        batch.all_succeed();
        return;
    }
    CHECK_EQ(n.recv_pattern(8, 1, {.tag = 0x1255, .ignore = 0xff}).tag, tags[1]);
    CHECK_EQ(n.recv_pattern(8, 0, {.tag = 7, .ignore = all}).tag, tags[0]);
    CHECK_EQ(n.recv_pattern(8, 2, {.tag = 0, .ignore = all}).tag, tags[2]);
}

CASE(tagged_taken_in_reverse) {
    const Node n({.caps = FI_TAGGED});
    Batch batch(n, some_sizes(n.max_size()), Batch::patterns);
    if (initiator())
        batch.send_all({}, true);
    settle();
    for (size_t i = batch.size(); !initiator() && i-- > 0;)
        n.recv_pattern(batch.buffers[i].size, i, {.tag = i});
    if (initiator())
        batch.all_succeed();
}

CASE(tagged_apart_from_untagged) {
    Node n({.caps = FI_MSG | FI_TAGGED});
    const Buffer tagged(n, 8), plain(n, 8);
    Op tagged_op, plain_op;
    if (!initiator()) {
        n.recv(&tagged_op, tagged, {.ignore = usable_tag_bits(n)});
        n.kind = FI_MSG;
        n.recv(&plain_op, plain);
    }
    meet();
    for (const uint64_t kind : {FI_MSG, FI_TAGGED}) {
        n.kind = kind;
        if (initiator())
            n.send_pattern(8, kind);
        else
            kind == FI_MSG ? received(&plain_op, plain, kind) : received(&tagged_op, tagged, kind);
    }
}

CASE(tagged_against_model) {
    check_against_model(0, 1);
}

CASE(tagged_against_model_with_sources, .types = rdm, .ranks = 3) {
    check_against_model(FI_DIRECTED_RECV, 2);
}

// Small messages must not overtake the large ones before them.
MESSAGE_CASE(send_order) {
    const Node n({.caps = kind, .order = FI_ORDER_SAS});
    Random random;
    std::vector<size_t> sizes(200);
    for (size_t& size : sizes)
        size = random.below(std::min(n.max_size(), size_t{16} << random.below(15)));
    Batch batch(n, sizes, initiator() ? Batch::patterns : Batch::blank);
    initiator() ? batch.send_all() : batch.recv_all();
    initiator() ? batch.all_succeed() : batch.all_received();
}

namespace {

// Ranks 0 and 2 each send two messages; rank 1 takes them by source, in the other order.
void check_directed(uint64_t caps) {
    const Node n({.caps = caps, .order = FI_ORDER_SAS});
    for (const size_t size : {size_t{8}, std::min(n.max_size(), 300 * kib)}) {
        for (const bool expected : {true, false}) {
            note("%zu bytes, %s", size, expected ? "expected" : "unexpected");
            const Buffer mine(n, size, rank()), from0(n, size), from2(n, size);
            Op send, op0, op2;
            const auto post = [&] {
                n.recv(&op2, from2, {.addr = n.addrs[2]});
                n.recv(&op0, from0, {.addr = n.addrs[0]});
            };
            if (rank() == 1 && expected)
                post();
            for (const int sender : {0, 2}) {
                settle();
                if (rank() == sender)
                    n.send(&send, mine, {.addr = n.addrs[1]});
            }
            settle();
            if (rank() != 1) {
                success(&send);
                continue;
            }
            if (!expected)
                post();
            received(&op0, from0, 0);
            received(&op2, from2, 2);
        }
    }
}

} // namespace

MESSAGE_CASE(directed, .types = rdm, .ranks = 3) {
    check_directed(kind | FI_DIRECTED_RECV);
}

CASE(tagged_directed_alone, .types = rdm, .ranks = 3) {
    check_directed(FI_TAGGED | FI_TAGGED_DIRECTED_RECV);
}

MESSAGE_CASE(source_ignored_unless_directed, .types = rdm) {
    const Node n({.caps = kind});
    CHECK(!(n.info->caps & FI_DIRECTED_RECV));
    initiator() ? n.send_pattern(8, 1) : void(n.recv_pattern(8, 1, {.addr = n.addrs[1]}));
}

MESSAGE_CASE(cancel, .types = any_type) {
    const Node n({.caps = kind, .order = job().type == FI_EP_DGRAM ? 0 : FI_ORDER_SAS});
    Batch batch(n, {8, 8, 8, 8}, Batch::blank);
    if (!initiator()) {
        batch.recv_all();
        for (const int i : {2, 0}) {
            OK(fi_cancel(&n.ep->fid, &batch.ops[i]));
            CHECK_EQ(failure(&batch.ops[i], FI_ECANCELED).flags & (FI_RECV | FI_SEND), FI_RECV);
        }
    }
    meet();
    for (const int i : {1, 3})
        initiator() ? n.send_pattern(8, i) : void(received(&batch.ops[i], batch.buffers[i], i));
    batch.buffers[0].verify_blank();
    batch.buffers[2].verify_blank();

    // Nothing is pending under these contexts any more, so no entry may follow.
    for (Op& op : batch.ops)
        fi_cancel(&n.ep->fid, &op);
}

MESSAGE_CASE(cancel_directed, .types = rdm) {
    const Node n({.caps = kind | FI_DIRECTED_RECV});
    const Buffer buffer(n, 8);
    Op op;
    n.recv(&op, buffer, {.addr = n.peer, .tag = 0x7219});
    n.cancel(&op);
    n.round_trip();
    buffer.verify_blank();
}

// Whichever wins, the receive ends once and the message is not lost.
MESSAGE_CASE(cancel_races_arrival) {
    const Node n({.caps = kind});
    for (const size_t size : some_sizes(n.max_size())) {
        for (int polls = 0; polls < 8; ++polls) {
            note("%zu bytes, cancelled after %d polls", size, polls);
            const Buffer buffer(n, size);
            Op op;
            if (!initiator())
                n.recv(&op, buffer);
            meet();
            if (initiator()) {
                n.send_pattern(size, polls);
                continue;
            }
            for (int i = 0; i < polls * polls; ++i)
                progress();
            fi_cancel(&n.ep->fid, &op);
            if (const Completion got = outcome(&op); got.err) {
                CHECK_EQ(got.err, FI_ECANCELED);
                n.recv_pattern(size, polls);
            } else {
                buffer.verify(polls);
            }
        }
    }
}

} // namespace weft::suite
