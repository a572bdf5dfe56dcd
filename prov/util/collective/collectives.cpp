#include "prov/util/collective/collectives.hpp"

#include "prov/util/engine/explanation.hpp"
#include "prov/util/os/random.hpp"
#include "src/builtin.hpp"

#include <sodium/crypto_hash_sha256.h>

namespace weft::collective {
namespace {

// No address vector reaches this far.
constexpr fi_addr_t first_group_address = fi_addr_t{1} << 48;
constexpr const char* has_left = "it has left the group";
constexpr uint64_t join_bit = uint64_t{1} << 63;

// Members share nothing before they have joined but their names.
uint64_t join_tag(const AddressTable& table, const std::vector<fi_addr_t>& members) {
    crypto_hash_sha256_state state;
    crypto_hash_sha256_init(&state);
    for (const fi_addr_t member : members) {
        const Name name = table.name_of(member);
        require(!name.empty(), FI_EINVAL, "a member of the set has been removed from the address vector");
        crypto_hash_sha256_update(&state, reinterpret_cast<const unsigned char*>(name.data()), name.size());
    }
    std::array<uint64_t, crypto_hash_sha256_BYTES / sizeof(uint64_t)> digest{};
    crypto_hash_sha256_final(&state, reinterpret_cast<unsigned char*>(digest.data()));
    return digest[0] | join_bit;
}

// A step's memory is in the program's input or output, or else is the library's own.
const Region* region_of(const Call& call, const void* data, size_t size) noexcept {
    for (const Buffers* given : {&call.input, &call.output})
        if (given->region() && given->holds({data, size}))
            return given->region();
    return nullptr;
}

Buffers step_buffers(const Call& call, const void* data, size_t size) noexcept {
    Buffers buffers(data, size);
    buffers.set_region(region_of(call, data, size));
    return buffers;
}

bool overlap(const Buffers& a, const Buffers& b) noexcept {
    const auto first = reinterpret_cast<uintptr_t>(a.start());
    const auto second = reinterpret_cast<uintptr_t>(b.start());
    return first < second + b.size() && second < first + a.size();
}

Request request_to(fi_addr_t member, wire::Kind kind, uint64_t flags, void* context) noexcept {
    Request request;
    request.kind = kind;
    request.flags = flags | FI_COMPLETION | flag_triggered;
    request.to = {member, wire::collective_context};
    request.context = context;
    return request;
}

// Whether the very endpoint that joined is linked to us, and not just one of its name.
bool is_linked(Peer& peer, const Card& card) noexcept {
    for (const Channel& channel : peer.channels)
        if (channel.state != Channel::State::unreachable && channel.incarnation == card.incarnation)
            return true;
    return false;
}

} // namespace

Collectives::Collectives(Engine& engine, const AddressTable& table)
    : engine_(engine), table_(table), queue_(FI_CQ_FORMAT_TAGGED, FI_WAIT_NONE, nullptr, false),
      tx_(engine.tx(wire::collective_context)), rx_(engine.rx(wire::collective_context)),
      next_address_(first_group_address) {
    engine.add_observer(*this);
    tx_.queue = &queue_;
    rx_.queue = &queue_;
}

// A join is an allgather of cards. Their random numbers make the id that keeps the group's messages apart.
fi_addr_t Collectives::join(std::vector<fi_addr_t> members, JoinListener& listener) {
    const auto group = std::make_shared<Group>();
    group->me = static_cast<size_t>(std::ranges::find(members, table_.find(engine_.name()).address) - members.begin());
    require(group->me != members.size(), FI_EINVAL, "the endpoint's own address is not in the set");
    const uint64_t tag = join_tag(table_, members);
    group->lost.resize(members.size());
    group->cards.assign(members.size(), {engine_.identity().incarnation, random_value<uint64_t>()});
    group->members = std::move(members);
    group->listener = &listener;

    const Shape shape{FI_ALLGATHER, group->members.size(), group->me, 0, sizeof(Card)};
    const Card* cards = group->cards.data();
    const Call call{shape, FI_UINT8, FI_NOOP, {cards, shape.input_size()}, {cards, shape.output_size()}};
    // Joins of the same members have the same tag, so they take turns.
    const bool has_turn = std::ranges::find(runs_, tag, &Run::tag) == runs_.end();
    Run& run = add_run(group, call, nullptr, tag);
    try {
        groups_.emplace(next_address_, group);
    } catch (...) {
        runs_.pop_back();
        throw;
    }
    if (has_turn)
        advance(run);
    on_progress();
    return next_address_++;
}

void Collectives::leave(fi_addr_t address) noexcept {
    groups_.extract(address).mapped()->listener = nullptr;
}

const std::shared_ptr<Group>& Collectives::group(fi_addr_t address) const {
    const auto found = groups_.find(address);
    require(found != groups_.end(), FI_EINVAL, "the address is not that of a group which this endpoint has joined");
    require(found->second->joined, FI_EOPBADSTATE, "the group's join has not succeeded");
    return found->second;
}

void Collectives::start(const std::shared_ptr<Group>& group, const Call& call, const TxContext& tx) {
    Run& run = add_run(group, call, &tx, (group->id + group->calls) & ~join_bit);
    ++group->calls;
    advance(run);
    on_progress();
}

Collectives::Run& Collectives::add_run(const std::shared_ptr<Group>& group, const Call& call, const TxContext* tx,
                                       uint64_t tag) {
    std::list<Run> added(1);
    Run& run = added.front();
    run.group = group;
    run.call = call;
    run.tx = tx;
    run.tag = tag;
    run.position = added.begin();
    if (call.input.pieces().size() > 1 || (call.flags & FI_INJECT) != 0 || overlap(call.input, call.output) ||
        call.input.on_gpu()) {
        run.input = allocate_bytes(call.input.size());
        try {
            engine_.stager().gather(call.input, run.input.get());
        } catch (const Error& error) {
            fail(run, error.code(), error.what());
        }
    }
    if (call.output.pieces().size() > 1 || call.output.on_gpu())
        run.output = allocate_bytes(call.output.size());
    run.schedule = plan(call.shape, run.input ? run.input.get() : static_cast<std::byte*>(call.input.start()),
                        run.output ? run.output.get() : static_cast<std::byte*>(call.output.start()));
    run.transfers.resize(run.schedule.steps.size());
    runs_.splice(runs_.end(), added);
    return run;
}

void Collectives::advance(Run& run) noexcept {
    for (; run.next != run.schedule.steps.size(); ++run.next) {
        const Step& step = run.schedule.steps[run.next];
        if (step.kind == Step::Kind::send || step.kind == Step::Kind::receive)
            begin(run.transfers[run.next] = {&run, &step, false});
        else if (step.kind == Step::Kind::wait && run.unfinished != 0)
            return;
        else if (step.kind == Step::Kind::copy && run.error == 0)
            copy_bytes(step.to, step.from, step.size);
        else if (step.kind == Step::Kind::reduce && run.error == 0)
            atomic::reduce(run.call.datatype, run.call.op, step.to, step.from,
                           step.size / atomic::datatype_size(run.call.datatype));
    }
    finish(run);
}

void Collectives::finish(Run& run) noexcept {
    const Call& call = run.call;
    if (run.output && run.error == 0) {
        if (const CopyFailure copy = engine_.stager().scatter(call.output, 0, {run.output.get(), call.output.size()}))
            fail(run, copy.describe().error, copy.describe().detail);
    }
    const Failure failure{run.error, run.cause.data()};
    const Failure* outcome = run.error != 0 ? &failure : nullptr;
    if (run.tx) {
        run.tx->report(call.flags, call.context, call.shape.slice, nullptr, outcome);
        runs_.erase(run.position);
        return;
    }
    run.group->joined = !outcome;
    for (const Card& card : run.group->cards)
        run.group->id ^= card.random;
    if (run.group->listener)
        run.group->listener->on_joined(outcome);
    const uint64_t tag = run.tag;
    runs_.erase(run.position);
    if (const auto next = std::ranges::find(runs_, tag, &Run::tag); next != runs_.end())
        advance(*next);
}

void Collectives::fail(Run& run, int error, std::string_view cause) noexcept {
    if (run.error != 0)
        return;
    run.error = error;
    cause.copy(run.cause.data(), run.cause.size() - 1);
}

// The other member is counting on this transfer, so one that finds no memory is tried once more, without its data.
void Collectives::begin(Transfer& transfer) noexcept {
    try {
        if (transfer.step->kind == Step::Kind::send)
            send(transfer);
        else
            receive(transfer);
        ++transfer.run->unfinished;
    } catch (const std::exception& error) {
        fail(*transfer.run, log_exception(engine_.provider(), FI_LOG_EP_DATA), error.what());
        if (!std::exchange(transfer.repeated, true))
            begin(transfer);
    }
}

void Collectives::send(Transfer& transfer) {
    Run& run = *transfer.run;
    const Step& step = *transfer.step;
    const fi_addr_t member = run.group->members[step.member];
    Peer& peer = engine_.peers().at(member);
    if (run.group->lost[step.member])
        fail(run, FI_ECONNRESET, Explanation(peer, has_left));
    // A message without remote data stands for an error.
    const uint64_t flags = FI_TAGGED | FI_SEND | (run.error == 0 ? FI_REMOTE_CQ_DATA : 0);
    Request request = request_to(member, wire::Kind::message, flags, &transfer);
    request.tag = run.tag;
    request.data = run.group->joined ? run.group->cards[step.member].incarnation : 0;
    request.local = step_buffers(run.call, step.from, run.error != 0 ? 0 : step.size);
    engine_.submit_to(peer, tx_, request);
}

void Collectives::receive(Transfer& transfer) {
    Run& run = *transfer.run;
    const Step& step = *transfer.step;
    const fi_addr_t member = run.group->members[step.member];
    Peer& peer = engine_.peers().at(member);
    if (!peer.primary && !run.group->lost[step.member])
        ask_for_link(peer, member);
    else if (run.group->joined && !is_linked(peer, run.group->cards[step.member]))
        run.group->lost[step.member] = true;
    rx_.match_queues->post(
        rx_, {{run.tag, 0, member}, FI_TAGGED, &transfer, 0, {}, step_buffers(run.call, step.to, step.size)});
    // The receive is posted even for a lost member, whose message may have come before it left.
    if (run.group->lost[step.member] && rx_.match_queues->cancel(&transfer))
        fail(run, FI_ECONNRESET, Explanation(peer, has_left));
}

// A member's death shows only as a broken link. An empty write sets a link up, and has no effect at the other end.
void Collectives::ask_for_link(Peer& peer, fi_addr_t member) {
    void* context = std::bit_cast<void*>(static_cast<uintptr_t>(member));
    engine_.submit_to(peer, tx_, request_to(member, wire::Kind::write, FI_RMA | FI_WRITE, context));
}

void Collectives::on_link_outcome(fi_addr_t member, const Failure& failure) noexcept {
    const auto attempt = [&] {
        Peer& peer = engine_.peers().at(member);
        if (failure.error == FI_ENOMEM)
            ask_for_link(peer, member);
        else if (failure.error != 0)
            review(peer, failure, !peer.primary);
        else
            review(peer, {FI_ECONNRESET, has_left}, false);
        return 0;
    };
    if (guarded(engine_.provider(), FI_LOG_EP_DATA, attempt) == -FI_ENOMEM)
        guarded(engine_.provider(), FI_LOG_EP_DATA, attempt);
}

void Collectives::on_progress() noexcept {
    for (;;) {
        fi_cq_tagged_entry done{};
        fi_cq_err_entry entry{};
        if (queue_.read(&done, 1, nullptr) == 1)
            entry = {.op_context = done.op_context, .flags = done.flags, .len = done.len};
        else if (queue_.read_error(entry, api_version) != 1)
            return;
        if (entry.err != FI_EOVERRUN)
            on_ended(entry);
    }
}

void Collectives::on_ended(const fi_cq_err_entry& entry) noexcept {
    const char* cause = entry.err_data ? static_cast<const char*>(entry.err_data) : "";
    if ((entry.flags & FI_RMA) != 0)
        return on_link_outcome(reinterpret_cast<uintptr_t>(entry.op_context), {entry.err, cause});
    Transfer& transfer = *static_cast<Transfer*>(entry.op_context);
    Run& run = *transfer.run;
    const bool received = transfer.step->kind == Step::Kind::receive;
    if (entry.err != 0 && entry.err != FI_ETRUNC)
        fail(run, entry.err, cause);
    else if (received && (entry.flags & FI_REMOTE_CQ_DATA) == 0)
        fail(run, FI_EREMOTEIO, "the collective has failed at another member");
    else if (received && (entry.err != 0 || entry.len != transfer.step->size))
        fail(run, FI_EINVAL, "the members disagree on the collective or on its size");
    if (!received && entry.err == FI_ENOMEM && !std::exchange(transfer.repeated, true))
        begin(transfer);
    if (--run.unfinished == 0)
        advance(run);
}

void Collectives::on_peer_gone(Peer& peer, const Failure& failure) noexcept {
    review(peer, failure, true);
}

// Marks the peer as lost in the groups that it can no longer take part in, and stops waiting for it there.
void Collectives::review(Peer& peer, const Failure& failure, bool gone) noexcept {
    const fi_addr_t member = peer.in_table().address;
    const auto mark = [&](Group& group) {
        const auto place = static_cast<size_t>(std::ranges::find(group.members, member) - group.members.begin());
        if (place != group.members.size() && (gone || (group.joined && !is_linked(peer, group.cards[place]))))
            group.lost[place] = true;
    };
    for (const auto& [address, group] : groups_)
        mark(*group);
    for (Run& run : runs_) {
        if (!run.group->listener)
            mark(*run.group);
        for (Transfer& transfer : std::span(run.transfers).first(run.next))
            if (transfer.step && transfer.step->kind == Step::Kind::receive && run.group->lost[transfer.step->member] &&
                rx_.match_queues->cancel(&transfer))
                fail(run, failure.error, failure.detail);
    }
}

} // namespace weft::collective
