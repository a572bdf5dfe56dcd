// Matching against a plain model: two lists that are scanned from the front.
#include "tests/engine/node.hpp"

#include <criterion/criterion.h>

using namespace weft;
using namespace weft::test;

// Criterion leaks a timer if tests that run at once have different limits.
TestSuite(matching, .timeout = 60);

namespace {

constexpr size_t senders = 4;

class Trial {
public:
    explicit Trial(uint64_t seed) : seed_(seed), network_(seed), random_(seed), receiver_(senders, senders) {
        for (size_t number = 0; number < senders; ++number) {
            senders_.emplace_back(number, senders + 1);
            address_of_[number] = number;
        }
    }

    // Each phase favours one queue and a few shapes of filter, so that indexes are built, outgrown and abandoned.
    void run() {
        for (int phase = 0; phase < 8; ++phase) {
            const unsigned send_chance = random_.one_of({5U, 50U, 95U});
            tags_ = random_.one_of<uint64_t>({4, 64, 1024});
            for (Filter& shape : shapes_)
                shape = {0, random_.one_of<uint64_t>({0, 0, 1, 0x30, ~uint64_t{7}, UINT64_MAX}), random_.below(2)};
            for (size_t steps = random_.one_of({30, 300}); steps != 0; --steps)
                step(send_chance);
            while (phase % 2 != 0 && !unexpected_.empty())
                receive({0, UINT64_MAX, FI_ADDR_UNSPEC}, 0);
            while (phase % 3 == 2 && !posted_.empty())
                cancel();
        }
    }

private:
    struct Message {
        uint64_t id;
        uint64_t tag;
        size_t sender;
    };

    struct Posted {
        void* context;
        Filter filter;
    };

    void step(unsigned send_chance) {
        const size_t choice = random_.below(100);
        if (choice < 2)
            change_addresses();
        else if (choice < 5 && !posted_.empty())
            cancel();
        else if (choice < 12)
            receive(random_filter(), FI_PEEK | random_.one_of<uint64_t>({0, FI_CLAIM, FI_DISCARD}));
        else if (random_.percent(send_chance))
            send();
        else
            receive(random_filter(), 0);
    }

    Filter random_filter() {
        const Filter& shape = shapes_[random_.below(1 + random_.below(shapes_.size()))];
        return {random_.below(tags_), shape.ignore,
                shape.source != 0 ? address_of_[random_.below(senders)] : FI_ADDR_UNSPEC};
    }

    bool accepts(const Filter& filter, const Message& message) const {
        return ((filter.tag ^ message.tag) & ~filter.ignore) == 0 &&
               (filter.source == FI_ADDR_UNSPEC || filter.source == address_of_[message.sender]);
    }

    // The lowest free address is reused, so senders swap addresses under the queues.
    void change_addresses() {
        const size_t sender = random_.below(senders);
        fi_addr_t& address = address_of_[sender];
        if (address == FI_ADDR_NOTAVAIL) {
            address = receiver_.insert(name_of(sender));
        } else {
            cr_assert_eq(receiver_.call(fi_av_remove, receiver_.av, &address, 1, 0), 0);
            address = FI_ADDR_NOTAVAIL;
        }
    }

    void expect(void* context, int error, const Message* message) {
        const std::vector<Outcome> outcomes = receiver_.poll();
        bool right = outcomes.size() == (context ? 1 : 0);
        if (right && context)
            right = outcomes[0].op_context == context && outcomes[0].err == error;
        if (right && message)
            right = outcomes[0].data == message->id && outcomes[0].src_addr == address_of_[message->sender];
        if (!right)
            cr_assert_fail("seed %lu differs from the model at operation %lu", seed_, next_id_);
    }

    void send() {
        const Message message{next_id_++, random_.below(tags_), random_.below(senders)};
        Node& sender = senders_[message.sender];
        while (sender.call(fi_tinjectdata, sender.ep, nullptr, 0, message.id, senders, message.tag) == -FI_EAGAIN)
            expect(nullptr, 0, nullptr);
        const auto match = std::ranges::find_if(posted_, [&](const Posted& p) { return accepts(p.filter, message); });
        if (match == posted_.end()) {
            unexpected_.push_back(message);
            return expect(nullptr, 0, nullptr);
        }
        expect(match->context, 0, &message);
        posted_.erase(match);
    }

    void post(void* context, const Filter& filter, uint64_t flags) {
        const fi_msg_tagged request{nullptr, nullptr, 0, filter.source, filter.tag, filter.ignore, context, 0};
        EXPECT(receiver_.call(fi_trecvmsg, receiver_.ep, &request, flags) == 0);
    }

    void receive(const Filter& filter, uint64_t flags) {
        void* context = std::bit_cast<void*>(next_id_++);
        post(context, filter, flags);
        const auto match = std::ranges::find_if(unexpected_, [&](const Message& m) { return accepts(filter, m); });
        if (match == unexpected_.end()) {
            if (flags == 0)
                posted_.push_back({context, filter});
            return expect(flags != 0 ? context : nullptr, FI_ENOMSG, nullptr);
        }
        expect(context, 0, &*match);
        if ((flags & FI_CLAIM) != 0) {
            post(context, {}, FI_CLAIM);
            expect(context, 0, &*match);
        }
        if (flags != FI_PEEK)
            unexpected_.erase(match);
    }

    void cancel() {
        const auto victim = posted_.begin() + static_cast<ptrdiff_t>(random_.below(posted_.size()));
        EXPECT(receiver_.call(fi_cancel, &receiver_.ep->fid, victim->context) == 0);
        expect(victim->context, FI_ECANCELED, nullptr);
        posted_.erase(victim);
    }

    uint64_t seed_;
    Network network_;
    Random random_;
    Node receiver_;
    std::deque<Node> senders_;
    // A sender that is not in the address vector has FI_ADDR_NOTAVAIL, which as a source means anybody.
    std::array<fi_addr_t, senders> address_of_{};
    std::array<Filter, 4> shapes_{};
    uint64_t tags_ = 0;
    uint64_t next_id_ = 1;
    std::vector<Posted> posted_;
    std::vector<Message> unexpected_;
};

} // namespace

Test(matching, agrees_with_a_plain_model) {
    for (uint64_t seed = 1; seed <= 40; ++seed)
        Trial(seed).run();
}
