// Single events in the life of links and contexts.
#include "tests/engine/node.hpp"

#include <criterion/criterion.h>

using namespace weft;
using namespace weft::test;

TestSuite(credit, .timeout = 60);
TestSuite(links, .timeout = 60);
TestSuite(contexts, .timeout = 60);
TestSuite(groups, .timeout = 60);

namespace {

using Errors = std::vector<int>;

std::array<std::byte, 30000> buffer;

void send(Node& node, fi_addr_t to, size_t size, uint64_t tag = 0, uint64_t flags = 0, fid_ep* context = nullptr) {
    const iovec piece{buffer.data(), size};
    const fi_msg_tagged message{&piece, nullptr, 1, to, tag, 0, nullptr, 0};
    EXPECT(node.call(fi_tsendmsg, context ? context : node.ep, &message, flags) == 0);
}

void receive(Node& node, fi_addr_t from, uint64_t tag = 0) {
    static std::array<std::byte, buffer.size()> rx_buffer;
    EXPECT(node.call(fi_trecv, node.ep, rx_buffer.data(), rx_buffer.size(), nullptr, from, tag, 0, nullptr) == 0);
}

// Of what has ended since the last call.
Errors errors(Node& node) {
    Errors found;
    for (const Outcome& outcome : std::exchange(node.outcomes, {}))
        found.push_back(outcome.err);
    return found;
}

void connect(Node& a, fi_addr_t to, Node& b) {
    send(a, to, 1);
    receive(b, FI_ADDR_UNSPEC);
    run_until_idle({&a, &b});
    cr_assert(errors(a) == Errors{0} && errors(b) == Errors{0});
}

fid_ep* open_transmit_context(Node& node, int index) {
    fid_ep* context = nullptr;
    EXPECT(node.call(fi_tx_context, node.ep, index, nullptr, &context, nullptr) == 0);
    EXPECT(node.call(fi_ep_bind, context, &node.cq->fid, FI_TRANSMIT) == 0 && node.call(fi_enable, context) == 0);
    return context;
}

} // namespace

Test(credit, keeps_a_flood_within_the_budget_and_lets_a_later_tag_through) {
    constexpr size_t budget = 200000;
    const Network network(1);
    Node a(0, 2), b(1, 2, {.unexpected_bytes = budget});
    connect(a, 1, b);
    const size_t before = b.account.bytes;
    for (int i = 0; i < 200; ++i)
        send(a, 1, 10000);
    send(a, 1, 10000, 1);
    receive(b, 0, 1);
    run_until_idle({&a, &b});
    cr_expect(errors(b) == Errors{0});
    cr_expect_lt(b.account.bytes - before, 2 * budget);
    for (int i = 0; i < 200; ++i)
        receive(b, 0);
    run_until_idle({&a, &b});
    cr_expect(errors(a) == Errors(201) && errors(b) == Errors(200));
}

Test(credit, a_long_message_behind_a_completion_waits_one_poll_for_its_receive) {
    constexpr size_t size = 10000;
    const Network network(1);
    Node a(0, 2), b(1, 2);
    connect(a, 1, b);
    for (int i = 0; i < 5; ++i)
        send(a, 1, size);
    run_until_idle({&a});
    const size_t before = b.account.bytes;
    receive(b, 0);
    cr_assert_eq(b.poll().size(), 1);
    cr_expect_lt(b.account.bytes, before + size);
    // It has sent nothing since, so the next poll reads ahead.
    receive(b, 0), receive(b, 0);
    cr_assert_eq(b.poll().size(), 2);
    cr_expect_geq(b.account.bytes, before + 2 * size);
    cr_expect_lt(b.account.bytes, before + 3 * size);
}

Test(credit, holds_senders_back_at_the_message_budget) {
    const Network network(1);
    Node a(0, 2), b(1, 2, {.unexpected_messages = 10});
    // First messages may travel with the handshake, before there is any credit.
    connect(a, 1, b);
    for (int i = 0; i < 30; ++i)
        send(a, 1, 1);
    run_until_idle({&a, &b});
    cr_expect(errors(a) == Errors(10));
    cr_expect_eq(a.call(fi_tinject, a.ep, nullptr, 0, 1, 0), -FI_EAGAIN);
    for (int i = 0; i < 30; ++i)
        receive(b, 0);
    run_until_idle({&a, &b});
    cr_expect(errors(a) == Errors(20) && errors(b) == Errors(30));
}

Test(credit, sends_an_rts_for_a_reported_inject_that_has_none) {
    const Network network(1);
    Node a(0, 2), b(1, 2, {.unexpected_bytes = 0});
    connect(a, 1, b);
    receive(b, 0);
    send(a, 1, 1000, 0, FI_INJECT);
    run_until_idle({&a, &b});
    cr_expect(errors(a) == Errors{0} && errors(b) == Errors{0});
}

Test(links, a_stolen_send_completes_before_its_answer) {
    Network network(1);
    network.weather.register_send = network.weather.fetch_now = 100;
    Node a(0, 2), b(1, 2);
    connect(a, 1, b);
    receive(a, 1);
    receive(b, 0);
    send(a, 1, buffer.size());
    // The sender is busy, and answers no CTS.
    run_until_idle({&b});
    cr_assert(errors(b) == Errors{0});
    send(b, 0, 1);
    run_until_idle({&a, &b});
    cr_assert_eq(a.outcomes.size(), 2);
    cr_expect_eq(a.outcomes.front().flags, FI_SEND | FI_TAGGED);
}

Test(credit, a_payload_pulled_early_can_be_stolen_into_a_short_receive) {
    Network network(1);
    network.weather.register_send = network.weather.fetch_now = 100;
    Node a(0, 2), b(1, 2);
    connect(a, 1, b);
    send(a, 1, buffer.size());
    while (!b.arm())
        continue;
    std::array<std::byte, 100> little{};
    cr_assert_eq(b.call(fi_trecv, b.ep, little.data(), little.size(), nullptr, 0, 0, 0, nullptr), 0);
    // The sender is busy, and answers no CTS.
    run_until_idle({&b});
    cr_expect(errors(b) == Errors{FI_ETRUNC});
    run_until_idle({&a, &b});
    cr_expect(errors(a) == Errors{0});
}

Test(credit, any_of_several_payloads_pulled_early_can_be_stolen) {
    for (const uint64_t first : {0, 1}) {
        Network network(1);
        network.weather.register_send = network.weather.fetch_now = 100;
        Node a(0, 2), b(1, 2);
        connect(a, 1, b);
        send(a, 1, buffer.size(), 0), send(a, 1, buffer.size(), 1);
        while (!b.arm())
            continue;
        // The sender is busy, and answers no CTS.
        for (const uint64_t tag : {first, 1 - first}) {
            receive(b, 0, tag);
            run_until_idle({&b});
            cr_expect(errors(b) == Errors{0});
        }
        run_until_idle({&a, &b});
        cr_expect(errors(a) == Errors(2));
    }
}

// Its program may close or compute once it has the completion.
Test(links, a_receive_completes_only_once_its_fin_has_room) {
    for (const auto& [size, sender_dies] : {std::pair(buffer.size(), false), {buffer.size(), true}, {0, false}}) {
        Network network(1);
        network.weather.register_send = network.weather.fetch = 100;
        Node a(0, 2);
        std::optional<Node> b(std::in_place, 1, 2);
        connect(a, 1, *b);
        send(a, 1, size, 0, FI_MATCH_COMPLETE);
        network.weather.capacity = 1;
        send(*b, 0, 1);
        receive(*b, 0);
        run_until_idle({&*b});
        cr_assert(errors(*b) == Errors{0});
        if (sender_dies)
            a.transport().kill();
        else
            std::ranges::move(a.poll(), std::back_inserter(a.outcomes));
        network.weather.capacity = sender_dies ? 1 : SIZE_MAX;
        run_until_idle({&*b});
        cr_assert(errors(*b) == Errors{0});
        b.reset();
        run_until_idle({&a});
        cr_expect(sender_dies || errors(a) == Errors{0});
    }
}

Test(links, first_messages_arrive_once_without_their_senders_help) {
    for (const char* key : {"", "key"}) {
        for (uint64_t seed = 0; seed < 8; ++seed) {
            const Network network(seed);
            Node a(0, 2, {.key = key}), b(1, 2, {.key = key});
            for (size_t size = 1; size != 4; ++size)
                send(a, 1, size);
            // Whichever side wins, a crossed dial must not hold them up.
            if (seed % 2 != 0)
                send(b, 0, 1);
            for (int i = 0; i != 4; ++i)
                receive(b, 0);
            run_until_idle({&b});
            std::vector<size_t> sizes;
            for (const Outcome& outcome : b.outcomes)
                if ((outcome.flags & FI_RECV) != 0)
                    sizes.push_back(outcome.len);
            cr_assert((sizes == std::vector<size_t>{1, 2, 3}));
            run_until_idle({&a, &b});
            cr_expect(errors(a) == Errors(3) && errors(b) == Errors(3 + seed % 2));
        }
    }
}

Test(links, the_answer_to_a_first_message_needs_no_dial_and_no_help) {
    const Network network(1);
    Node a(0, 2, {.key = "key"}), b(1, 2, {.key = "key"});
    send(a, 1, 1);
    receive(a, 1);
    receive(b, 0);
    run_until_idle({&b});
    send(b, 0, 2);
    run_until_idle({&a});
    cr_expect(errors(a) == Errors(2) && a.transport().most_links == 1);
}

Test(links, a_first_message_succeeds_though_its_receiver_has_since_closed) {
    const Network network(1);
    Node a(0, 2, {.key = "key"});
    std::optional<Node> b(std::in_place, 1, 2, NodeOptions{.key = "key"});
    send(a, 1, 1);
    receive(*b, 0);
    run_until_idle({&*b});
    cr_assert(errors(*b) == Errors{0});
    b.reset();
    run_until_idle({&a});
    cr_expect(errors(a) == Errors{0});
}

// A stall between the welcome and the confirmation has the message sent again, in part or in full.
Test(links, a_first_send_that_was_repeated_needs_no_further_poll_by_its_receiver) {
    for (const size_t size : {1, 8000}) {
        for (uint64_t seed = 0; seed < 64; ++seed) {
            Network network(seed);
            Node a(0, 2), b(1, 2);
            send(a, 1, size, 0, FI_DELIVERY_COMPLETE);
            receive(b, 0);
            run_until_idle({&b});
            cr_assert(errors(b) == Errors{0});
            network.weather = {.stall = 50, .split = 50, .capacity = seed % 2 != 0 ? 100 : SIZE_MAX};
            run_until_idle({&a});
            cr_assert(errors(a) == Errors{0}, "seed %lu, size %zu", seed, size);
            receive(b, 0);
            run_until_idle({&a, &b});
            cr_assert(errors(a).empty() && errors(b).empty());
        }
    }
}

// The loser's early messages lag behind the winner's channel, on which some have gone again as an RTS.
Test(links, a_first_send_is_not_confirmed_while_only_its_rts_has_come) {
    constexpr size_t count = 8, size = 8 << 10;
    int losses = 0;
    for (uint64_t seed = 0; seed < 16; ++seed) {
        Network network(seed);
        std::optional<Node> a(std::in_place, 0, 2);
        Node b(1, 2, {.unexpected_bytes = 40000});
        network.weather.stall = 100;
        send(b, 0, 1);
        MemoryLink& winner = b.transport().links.front();
        send(*a, 1, 1);
        network.weather.stall = 0;
        run_until_idle({&b});
        network.weather.stall = 100;
        for (size_t i = 0; i != count - 1; ++i)
            send(*a, 1, size);
        network.weather.stall = 0;
        MemoryLink& loser = b.transport().links.back();
        if (&loser == &winner || loser.established())
            continue;
        ++losses;
        loser.paused = true;
        run_until_idle({&*a});
        b.poll();
        loser.paused = false;
        b.poll();
        std::ranges::move(a->poll(), std::back_inserter(a->outcomes));
        const auto succeeded = std::ranges::count(errors(*a), 0);
        a.reset();
        run_until_idle({&b});
        b.outcomes.clear();
        for (size_t i = 0; i != count; ++i)
            receive(b, 0);
        run_until_idle({&b});
        cr_assert_geq(std::ranges::count(errors(b), 0), succeeded, "seed %lu", seed);
    }
    cr_assert_gt(losses, 2);
}

Test(links, a_first_send_completes_before_an_answer_on_a_crossed_dial) {
    int answers = 0;
    for (const char* key : {"", "key"}) {
        for (uint64_t seed = 0; seed < 32; ++seed) {
            Network network(seed);
            Node a(0, 2, {.key = key}), b(1, 2, {.key = key});
            receive(a, 1), receive(a, 1, 1), receive(b, 0);
            // The poll in the second send must not accept the first dial.
            network.weather.stall = 100;
            send(a, 1, 1, 0, FI_DELIVERY_COMPLETE), send(b, 0, 1);
            network.weather.stall = 0;
            a.transport().links.front().paused = true;
            if (seed % 2 != 0)
                run_until_idle({&a});
            run_until_idle({&b});
            send(b, 0, 2, 1);
            run_until_idle({&a});
            const auto answer = std::ranges::find(a.outcomes, 1, &Outcome::tag);
            if (answer == a.outcomes.end())
                continue;
            ++answers;
            cr_assert(std::ranges::find(a.outcomes, FI_SEND | FI_TAGGED, &Outcome::flags) < answer, "seed %lu", seed);
        }
    }
    cr_assert_gt(answers, 16);
}

Test(credit, grows_until_a_long_link_needs_no_rendezvous) {
    Network network(1);
    network.weather.plain = network.weather.distant = 100;
    Node a(0, 2, {.unexpected_bytes = 64 << 20}), b(1, 2, {.unexpected_bytes = 64 << 20});
    connect(a, 1, b);
    std::vector<std::byte> large(5 << 20), room(large.size());
    for (int round = 0; round != 5; ++round) {
        cr_assert_eq(a.call(fi_tsend, a.ep, large.data(), large.size(), nullptr, 1, 0, nullptr), 0);
        run_until_idle({&a});
        // Only the first waits for its receiver.
        cr_expect_eq(a.outcomes.size(), round == 0 ? 0 : 1, "in round %d", round);
        cr_assert_eq(b.call(fi_trecv, b.ep, room.data(), room.size(), nullptr, 0, 0, 0, nullptr), 0);
        run_until_idle({&b, &a});
        cr_expect(errors(a) == Errors{0} && errors(b) == Errors{0});
    }
}

Test(links, a_peer_that_dies_after_a_first_message_is_lost_though_it_had_no_channel) {
    for (const bool sender_dies : {false, true}) {
        const Network network(1);
        Node a(0, 2, {.key = "key"}), b(1, 2, {.key = "key"});
        send(a, 1, 1);
        receive(b, 0);
        run_until_idle({&b});
        cr_assert(errors(b) == Errors{0});
        Node& survivor = sender_dies ? b : a;
        receive(survivor, sender_dies ? 0 : 1);
        (sender_dies ? a : b).transport().kill();
        run_until_idle({&survivor});
        cr_expect(errors(survivor) == (sender_dies ? Errors{FI_ECONNRESET} : Errors{0, FI_ECONNRESET}));
    }
}

Test(links, what_had_succeeded_is_delivered_after_a_timeout) {
    Network network(1);
    network.weather.plain = 100;
    Node a(0, 2), b(1, 2);
    connect(a, 1, b);
    MemoryLink& far_end = b.transport().links.front();
    far_end.paused = true;
    send(a, 1, 10);
    send(a, 1, buffer.size());
    a.transport().links.front().interrupt();
    std::ranges::move(a.poll(), std::back_inserter(a.outcomes));
    a.transport().links.front().paused = true;
    send(a, 1, 20);
    run_until_idle({&a});
    cr_assert(errors(a) == (Errors{0, FI_ETIMEDOUT, FI_ETIMEDOUT}));
    far_end.paused = a.transport().links.front().paused = false;
    run_until_idle({&a, &b});
    send(a, 1, 30);
    receive(b, 0);
    receive(b, 0);
    run_until_idle({&a, &b});
    cr_expect(errors(a) == Errors{0});
    cr_expect(b.outcomes.size() == 2 && b.outcomes[0].len == 10 && b.outcomes[1].len == 30);
}

Test(links, crossed_dials_leave_one) {
    for (uint64_t seed = 0; seed < 16; ++seed) {
        const Network network(seed);
        Node a(0, 2), b(1, 2);
        send(a, 1, 1);
        send(b, 0, 1);
        receive(a, 1);
        receive(b, 0);
        run_until_idle({&a, &b});
        cr_expect(errors(a) == Errors(2) && errors(b) == Errors(2));
        cr_expect(a.transport().link_count == 1 && b.transport().link_count == 1);
    }
}

Test(links, a_new_one_overtakes_nothing_on_one_that_was_reset) {
    const Network network(1);
    Node a(0, 2), b(1, 2);
    connect(a, 1, b);
    MemoryLink& old = b.transport().links.front();
    old.paused = true;
    send(a, 1, 10);
    old.cut();
    run_until_idle({&a});
    send(a, 1, 20);
    run_until_idle({&a, &b});
    old.paused = false;
    receive(b, FI_ADDR_UNSPEC);
    receive(b, FI_ADDR_UNSPEC);
    run_until_idle({&a, &b});
    cr_expect(errors(a) == Errors(2));
    cr_expect(b.outcomes.size() == 2 && b.outcomes[0].len == 10 && b.outcomes[1].len == 20);
}

// The seeds give both orders of incarnations.
Test(links, a_successor_is_not_taken_for_a_crossed_dial) {
    for (uint64_t seed = 0; seed < 16; ++seed) {
        const Network network(seed);
        Node a(0, 2);
        std::optional<Node> b(std::in_place, 1, 2);
        send(a, 1, 1);
        a.transport().links.front().paused = true;
        run_until_idle({&*b});
        send(*b, 0, 10, 7);
        run_until_idle({&*b});
        cr_assert(errors(*b) == Errors{0});
        b.reset();
        send(b.emplace(1, 2), 0, 20, 8);
        run_until_idle({&a, &*b});
        for (MemoryLink& link : a.transport().links)
            link.paused = false;
        receive(a, 1, 7);
        receive(a, 1, 8);
        run_until_idle({&a, &*b});
        cr_expect_eq(std::ranges::count_if(a.outcomes, [](const Outcome& each) { return each.len >= 10; }), 2);
    }
}

// The loser of the crossed dials reads its own last, and may have no room to send its message again.
Test(links, a_first_send_that_was_confirmed_succeeds_although_its_receiver_has_closed) {
    int closes = 0;
    for (uint64_t seed = 0; seed < 8; ++seed) {
        for (size_t capacity = 8; capacity <= 256; capacity += 8) {
            Network network(seed);
            std::optional<Node> a(std::in_place, 0, 2);
            Node b(1, 2);
            receive(*a, 1), receive(b, 0);
            // The poll in the second send must not accept the first dial.
            network.weather.stall = 100;
            send(*a, 1, 1), send(b, 0, 1);
            network.weather.stall = 0;
            run_until_idle({&*a});
            network.weather.capacity = capacity;
            MemoryLink& dial = b.transport().links.front();
            dial.paused = true;
            for (int i = 0; i != 4; ++i)
                std::ranges::move(b.poll(), std::back_inserter(b.outcomes));
            dial.paused = false;
            run_until_idle({&b});
            network.weather.capacity = SIZE_MAX;
            run_until_idle({&*a});
            if (errors(*a) != Errors(2))
                continue;
            a.reset(), ++closes;
            run_until_idle({&b});
            cr_assert(errors(b) == Errors(2), "seed %lu, capacity %zu", seed, capacity);
        }
    }
    cr_assert_gt(closes, 100);
}

Test(links, a_dropped_handshake_is_dialled_again_but_not_for_ever) {
    Network network(1);
    Node a(0, 2), b(1, 2);
    network.weather.drops = 1000;
    send(a, 1, 1);
    run_until_idle({&a, &b});
    cr_expect(errors(a) == Errors{FI_ECONNRESET});
    network.weather.drops = 5;
    connect(a, 1, b);
}

Test(links, a_death_ends_directed_receives_and_a_restart_is_reached) {
    const Network network(1);
    Node a(0, 2);
    std::optional<Node> b(std::in_place, 1, 2);
    connect(a, 1, *b);
    receive(a, 1);
    receive(a, FI_ADDR_UNSPEC, 5);
    send(a, 1, buffer.size());
    b->transport().kill();
    b.reset();
    run_until_idle({&a});
    cr_expect(a.outcomes.at(0).cause.find("127.0.0.1:1001") != std::string::npos);
    cr_expect(errors(a) == Errors(2, FI_ECONNRESET));
    send(a, 1, 1);
    run_until_idle({&a});
    cr_expect(errors(a) == Errors{FI_ECONNREFUSED});
    connect(a, 1, b.emplace(1, 2));
}

Test(links, an_orderly_end_leaves_directed_receives_for_the_next_endpoint) {
    const Network network(1);
    Node a(0, 2);
    std::optional<Node> b(std::in_place, 1, 2);
    connect(a, 1, *b);
    receive(a, 1);
    b.reset();
    run_until_idle({&a});
    send(b.emplace(1, 2), 0, 1);
    run_until_idle({&a, &*b});
    cr_expect(errors(a) == Errors{0});
}

Test(links, need_the_same_key_and_never_carry_it) {
    const std::string secret = "a secret key";
    for (const std::string& ours : {std::string(), secret}) {
        for (const std::string& theirs : {std::string(), secret, secret + "2"}) {
            const Network network(1);
            Node a(0, 2, {.key = ours}), b(1, 2, {.key = theirs});
            send(a, 1, 1);
            const std::shared_ptr<Connection> connection = b.transport().backlog.front();
            for (Node* node : {&b, &a, &b}) {
                for (const End& end : *connection)
                    for (const Packet& packet : end.packets)
                        cr_expect_null(memmem(packet.bytes.data(), packet.bytes.size(), secret.data(), secret.size()));
                std::ranges::move(node->poll(), std::back_inserter(node->outcomes));
            }
            run_until_idle({&a, &b});
            cr_expect(errors(a) == Errors{ours == theirs ? 0 : FI_EACCES});
        }
    }
}

Test(links, a_silent_stranger_is_dropped) {
    Network network(1);
    Node a(0, 1);
    const std::shared_ptr<Connection> connection = network.connect(name_of(0));
    run_until_idle({&a});
    cr_expect_not((*connection)[1].closed);
    pass_time(std::chrono::seconds(10));
    run_until_idle({&a});
    cr_expect((*connection)[1].closed);
}

Test(contexts, a_reopened_one_hears_nothing_of_the_old) {
    const Network network(1);
    Node a(0, 2, {.contexts = 1}), b(1, 2);
    fid_ep* context = open_transmit_context(a, 0);
    send(a, 1, 1, 0, 0, context);
    run_until_idle({&a, &b});
    cr_assert(errors(a) == Errors{0});
    send(a, 1, 1, 0, FI_DELIVERY_COMPLETE, context);
    cr_assert_eq(a.call(fi_close, &context->fid), 0);
    a.own(open_transmit_context(a, 0)->fid);
    run_until_idle({&a, &b});
    cr_expect(errors(a).empty());
}

Test(contexts, closing_one_frees_the_requests_behind_its_own) {
    const Network network(1);
    Node a(0, 2, {.contexts = 2}), b(1, 2);
    fid_ep* staying = open_transmit_context(a, 0);
    fid_ep* closing = open_transmit_context(a, 1);
    a.own(staying->fid);
    send(a, 1, 1, 0, FI_MATCH_COMPLETE, staying);
    send(a, 1, 1, 0, FI_FENCE, closing);
    send(a, 1, 1, 0, 0, staying);
    run_until_idle({&a, &b});
    cr_assert(errors(a).empty());
    cr_assert_eq(a.call(fi_close, &closing->fid), 0);
    run_until_idle({&a, &b});
    cr_expect(errors(a) == Errors{0});
}

// Some members have had no link to the one that goes, and only find its successor.
Test(groups, calls_fail_everywhere_if_a_member_is_replaced) {
    constexpr size_t members = 8;
    const Network network(1);
    std::array<std::optional<Node>, members> nodes;
    std::array<fid_mc*, members> groups{};
    for (size_t i = 0; i < members; ++i)
        nodes[i].emplace(i, members);
    const auto run_all_until_idle = [&] {
        run_until_idle(
            {&*nodes[0], &*nodes[1], &*nodes[2], &*nodes[3], &*nodes[4], &*nodes[5], &*nodes[6], &*nodes[7]});
    };
    for (size_t i = 0; i < members; ++i)
        groups[i] = nodes[i]->join(members);
    run_all_until_idle();
    nodes[0]->transport().kill();
    nodes[0].emplace(0, members);
    for (size_t i = 1; i < members; ++i) {
        Node& node = *nodes[i];
        cr_assert(node.join_result() == 0);
        cr_assert_eq(node.call(fi_barrier, node.ep, fi_mc_addr(groups[i]), nullptr), 0);
        cr_assert_eq(node.call(fi_alltoall, node.ep, buffer.data(), 1000, nullptr, &buffer[10000], nullptr,
                               fi_mc_addr(groups[i]), FI_UINT8, 0, nullptr),
                     0);
    }
    run_all_until_idle();
    for (size_t i = 1; i < members; ++i) {
        const Errors found = errors(*nodes[i]);
        cr_expect(found.size() == 2 && found[0] != 0 && found[1] != 0, "member %zu", i);
    }
}
