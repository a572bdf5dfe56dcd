// The course of one simulation: random steps, and then a calm in which everything must end.
#include "tests/engine/simulation.hpp"

#include <cstdarg>

namespace weft::test {
namespace {

constexpr size_t window_size = 16 << 10;

} // namespace

Simulation::Simulation(uint64_t seed, bool tracing, Totals& totals)
    : tracing_(tracing), totals_(totals), network_(seed), random_(Random(seed).next()) {}

void Simulation::trace(const char* format, ...) const {
    if (!tracing_)
        return;
    va_list arguments;
    va_start(arguments, format);
    std::vfprintf(stderr, format, arguments);
    va_end(arguments);
    std::fputc('\n', stderr);
}

// Most chances are often 0, because a fault that needs one kind of trouble can be hidden by another.
void Simulation::choose_conditions() {
    const auto seldom = [&] { return random_.one_of({0U, 0U, 10U, 50U}); };
    const auto share = [&] { return random_.one_of({0U, 60U, 100U}); };
    network_.weather = {.buffered = share(),
                        .stall = seldom(),
                        .split = seldom(),
                        .refuse = seldom(),
                        .delay_departure = seldom(),
                        .slow_connect = seldom(),
                        .register_send = share(),
                        .fetch = share(),
                        .fetch_now = share(),
                        .grant = share(),
                        .lose = share(),
                        .drops = random_.one_of({0U, 0U, 1U, 5U}),
                        .plain = share(),
                        .distant = share(),
                        .capacity = random_.one_of<size_t>({1, 6000, 50000, SIZE_MAX}),
                        .poll_budget = random_.one_of<PollBudget>({{1, 1}, {16, 64}, {1000, 1000}})};
    fault_chance_ = random_.one_of({0U, 0U, 1U, 4U});
    compute_chance_ = random_.one_of({0U, 0U, 2U});
    receive_chance_ = random_.one_of({0U, 50U, 100U, 100U});
    large_chance_ = random_.one_of({5U, 30U, 90U});
    with_group_ = random_.percent(40);
    network_.budgets_grow = random_.percent(40);
    removes_addresses_ = !with_group_ && random_.percent(30);
    current_.resize(with_group_ ? 1 + random_.below(7) : 2 + random_.below(3));
}

void Simulation::open(size_t number) {
    Life& life = lives_.emplace_back();
    life.number = number;
    // No receive of the program can make room for a collective, so groups get a budget that grows or is never used up.
    life.options = {.unexpected_bytes = random_.one_of<size_t>({0, 100, 20000, 100000, 1 << 20}),
                    .unexpected_messages =
                        with_group_ && !network_.budgets_grow ? 5000 : random_.one_of<size_t>({1, 3, 20, 5000}),
                    .queue_size = random_.one_of<size_t>({1, 4, 0, 0}),
                    .key = lives_.size() > 1 ? lives_.front().options.key : random_.one_of({"", "", "", "key"}),
                    .locked = random_.percent(30),
                    .counts_sends = random_.percent(40)};
    trace("node %zu opens with room for %zu bytes and %zu messages", number, life.options.unexpected_bytes,
          life.options.unexpected_messages);
    life.node = std::make_unique<Node>(number, current_.size(), life.options);
    life.trigger = life.node->open_counter();
    life.windows.assign(current_.size(), Memory(window_size));
    life.shadows = life.windows;
    for (size_t initiator = 0; initiator < current_.size(); ++initiator)
        life.node->expose(life.windows[initiator], initiator);
    life.base_bytes = life.node->account.bytes;
    current_[number] = &life;
}

std::vector<Simulation::Life*> Simulation::living() const {
    std::vector<Life*> lives = current_;
    std::erase(lives, nullptr);
    return lives;
}

void Simulation::cause_fault(Life& life) {
    ++totals_.faults;
    const size_t fault = random_.below(5);
    if (fault < 2) {
        life.node->account.fails_in = 1 + random_.below(12);
        return trace("node %zu will fail an allocation", life.number);
    }
    if (fault == 2) {
        for (MemoryLink& link : life.node->transport().links) {
            if (link.established() && random_.percent(50)) {
                const bool for_good = random_.percent(50);
                trace("node %zu loses a link %s", life.number, for_good ? "for good" : "for a while");
                for_good ? link.cut() : link.interrupt();
                life.troubled = true;
            }
        }
        return;
    }
    life.killed = fault == 3;
    close(life);
}

void Simulation::close(Life& life) {
    trace("node %zu %s", life.number, life.killed ? "is killed" : "closes");
    if (life.killed)
        life.node->transport().kill();
    life.troubled = troubled(life);
    life.node->account.fails_in = 0;
    life.node.reset();
    current_[life.number] = nullptr;
    for (Op& op : ops_)
        if (op.owner == &life)
            op.buffer = op.operands = Memory();
}

void Simulation::poll(Life& life) {
    for (const Outcome& outcome : life.node->poll())
        on_outcome(life, outcome);
    if (life.group && !life.joined && (life.joined = life.node->join_result()))
        trace("node %zu has joined: %d", life.number, *life.joined);
    check_memory(life);
    if (const char* broken = life.node->engine().find_broken_invariant())
        trace("%s", broken);
    EXPECT(!life.node->engine().find_broken_invariant());
}

// Once an engine has let its program sleep, it must have nothing to do until the transport or the clock wakes it.
void Simulation::try_to_sleep(Life& life) {
    if (!life.node->arm())
        return;
    const Weather weather = std::exchange(network_.weather, {.capacity = network_.weather.capacity});
    const uint64_t before = network_.activity;
    poll(life);
    EXPECT(network_.activity == before || troubled(life));
    network_.weather = weather;
}

void Simulation::step(size_t number_of_step) {
    const size_t number = random_.below(current_.size());
    if (!current_[number]) {
        const auto too_soon_for = [](Life* life) {
            // To a join that is under way, a new endpoint is a member that has yet to call.
            return life->group && !life->joined;
        };
        if (random_.percent(20) && std::ranges::none_of(living(), too_soon_for))
            open(number);
        return;
    }
    Life& life = *current_[number];
    if (number_of_step < life.computes_until)
        return;
    if (random_.percent(compute_chance_)) {
        trace("node %zu computes", life.number);
        life.computes_until = number_of_step + random_.below(100);
        return pass_time(std::chrono::seconds(random_.one_of({0, 1, 40})));
    }
    if (random_.percent(fault_chance_))
        return cause_fault(life);
    const size_t choice = random_.below(100);
    if (choice < 36)
        poll(life);
    else if (choice < 58)
        send(life);
    else if (choice < 74 && random_.percent(receive_chance_))
        receive(life);
    else if (choice < 76)
        try_to_sleep(life);
    else if (choice < 78)
        peek(life);
    else if (choice < 80)
        claim(life);
    else if (choice < 82)
        cancel(life);
    else if (choice < 86)
        rma(life);
    else if (choice < 89)
        atomic(life);
    else if (choice < 94 && removes_addresses_)
        remove_for_a_while(life);
    else if (choice < 94)
        collective(life);
    else if (choice < 95)
        insert_again(life);
    else if (choice < 96)
        life.node->call(fi_cntr_set, life.trigger, ++life.trigger_value);
    else
        pass_time(std::chrono::microseconds(random_.one_of({30, 1000, 5000})));
}

// Runs until every engine would sleep for good, or at least for `quiet_rounds` of polls that are far apart.
void Simulation::run_until_idle(size_t quiet_rounds) {
    for (size_t round = 0, quiet = 0; quiet < quiet_rounds; ++round) {
        EXPECT(round < 20000);
        const uint64_t before = network_.activity;
        bool idle = true;
        for (Life* life : living()) {
            poll(*life);
            idle &= !collective(*life);
            // Members whose join succeeded would wait for this one's calls.
            if (life->joined.value_or(0) != 0) {
                EXPECT(name_troubled(FI_ADDR_UNSPEC));
                close(*life);
            }
        }
        for (Life* life : living())
            idle = idle && network_.activity == before && life->node->arm();
        quiet = idle && network_.activity == before ? quiet + 1 : 0;
        pass_time(quiet != 0 ? milliseconds(410) : std::chrono::microseconds(10));
    }
    for (Life* life : living())
        poll(*life);
}

// Posts a receive for each message that is not yet accounted for. Endpoints of one name can't be told apart.
void Simulation::receive_from(const Life& sender) {
    for (size_t id = 0, count = ops_.size(); id < count; ++id) {
        const Op& sent = ops_[id];
        if (sent.kind != Op::Kind::send || sent.owner->number != sender.number || sent.partner || !current_[sent.peer])
            continue;
        const bool directed = !name_troubled(sender.number) && !name_troubled(sent.peer);
        Op& op = make_op(*current_[sent.peer], Op::Kind::receive, directed ? sender.number : FI_ADDR_UNSPEC);
        op.flags = sent.flags & (FI_MSG | FI_TAGGED);
        op.ignore = UINT64_MAX;
        op.size = random_.percent(90) ? sent.size : random_size();
        post_receive(op, 0);
    }
}

// An inject of the largest size, to a receive that is posted for it, must be accepted in the end and arrive.
void Simulation::pass_marker(Life& sender, Life& receiver) {
    if (name_troubled(sender.number) || name_troubled(receiver.number))
        return;
    Op& receive = make_op(receiver, Op::Kind::receive, sender.number);
    const size_t id = ops_.size();
    receive.flags = FI_TAGGED;
    receive.tag = id << 8;
    receive.size = limits::inject_size;
    post_receive(receive, 0);

    Op& marker = make_op(sender, Op::Kind::send, receiver.number);
    marker.flags = FI_INJECT | FI_TAGGED;
    marker.tag = id << 8;
    marker.size = limits::inject_size;
    const void* bytes = payload(id, marker.size).data();
    for (int tries = 0;; ++tries) {
        const ssize_t result =
            sender.node->call(fi_tinject, sender.node->ep, bytes, marker.size, marker.peer, marker.tag);
        EXPECT(result == 0 || (result == -FI_EAGAIN && tries < 100));
        run_until_idle();
        if (result == 0)
            break;
    }
    EXPECT(accepted(marker, 0) && marker.partner);
}

// With no more receives posted, budgets that may grow must take in all that is sent.
void Simulation::wait_for_growth() {
    const auto waits = [&](const Op& op) { return awaits_growth(op); };
    for (int round = 0; std::ranges::any_of(ops_, waits); ++round) {
        trace("operation %zu waits for a budget to grow", std::ranges::find_if(ops_, waits)->id);
        EXPECT(round < 400);
        run_until_idle(20);
    }
}

void Simulation::wind_down() {
    trace("winding down");
    network_.weather.slow_connect = 0;
    for (Life* life : living()) {
        life->node->account.fails_in = 0;
        life->node->call(fi_cntr_add, life->trigger, ops_.size());
        poll(*life);
        while (!life->claims.empty())
            claim(*life);
    }
    collectives_.push_back({FI_BARRIER, 0, 0});
    with_group_ = false;
    if (network_.budgets_grow && random_.percent(50))
        wait_for_growth();
    // Sender by sender, as in a gather: whatever the others hold must not keep one from finishing.
    for (const Life& sender : lives_) {
        receive_from(sender);
        // A collective's messages may fill the sender's own share of the budget, which then has to grow.
        run_until_idle(lives_.front().group && network_.budgets_grow ? 20 : 2);
        if (is_fenced_behind_group(sender))
            continue;
        check_deliveries(sender);
        if (Life* living_sender = sender.node ? current_[sender.number] : nullptr)
            pass_marker(*living_sender, *living().front());
    }
    if (network_.budgets_grow)
        wait_for_growth();
    // A dial that only asks about a broken link is repeated after a pause.
    for (int round = 0; round != 3 && totals_.faults != faults_before_; ++round) {
        pass_time(std::chrono::minutes(5));
        run_until_idle();
    }
    // Where names are troubled, one sender's messages may have taken the receives that were meant for another's.
    const auto unreceived = [&] {
        return std::ranges::count_if(ops_, [](const Op& op) { return op.kind == Op::Kind::send && !op.partner; });
    };
    for (auto before = unreceived() + 1; before != unreceived() && name_troubled(FI_ADDR_UNSPEC);) {
        before = unreceived();
        for (const Life& sender : lives_)
            receive_from(sender);
        run_until_idle();
    }
    check_matching();
    check_holes();
    for (Op& op : ops_) {
        if (op.kind == Op::Kind::receive && !op.outcome && op.owner->node) {
            op.cancelled = true;
            op.owner->node->call(fi_cancel, &op.owner->node->ep->fid, &op);
        }
    }
    for (Life* life : living()) {
        poll(*life);
        check_totals(*life);
    }
}

void Simulation::run() {
    choose_conditions();
    for (size_t number = 0; number < current_.size(); ++number)
        open(number);
    for (Life* life : with_group_ ? living() : std::vector<Life*>()) {
        life->group = life->node->join(current_.size());
        life->base_bytes = life->node->account.bytes;
    }
    for (size_t done = 0, steps = random_.one_of({30, 150, 400}); done != steps; ++done)
        step(done);
    wind_down();
    totals_.operations += ops_.size();
}

} // namespace weft::test
