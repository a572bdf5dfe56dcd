#include "prov/util/engine/transmitter.hpp"

#include "prov/util/base/assert.hpp"
#include "prov/util/engine/explanation.hpp"

namespace weft {
namespace {

using State = Operation::State;

// The counts up to the last request that has succeeded. Those after it are still listed, and about to fail.
wire::DeliveryCounts promised_on(SendState& sending) noexcept {
    wire::DeliveryCounts promised{0, sending.acks_seen};
    uint64_t last_unfinished = 0;
    const auto note = [&](const Operation& operation) {
        if ((operation.flags & FI_SEND) == 0 || is_silent_inject(operation.flags))
            return;
        if (operation.sequence != std::exchange(last_unfinished, operation.sequence) + 1)
            promised.messages = operation.sequence - 1;
    };
    auto departing = sending.departing.begin();
    const auto note_departing_before = [&](uint64_t sequence) {
        for (; departing != sending.departing.end() && (*departing).sequence < sequence; ++departing)
            note(*departing);
    };
    uint32_t number = sending.acks_seen;
    for (const Operation& operation : sending.unacknowledged) {
        note_departing_before(operation.sequence);
        note(operation);
        ++number;
        if (is_silent_inject(operation.flags))
            promised.acknowledged = number;
    }
    note_departing_before(UINT64_MAX);
    if (last_unfinished != sending.messages_sent())
        promised.messages = sending.messages_sent();
    return promised;
}

void report(const Operation& operation, const Failure* failure) noexcept {
    if (operation.tx)
        operation.tx->report(operation.flags, operation.context, operation.size, operation.counter.get(), failure);
}

void report_once(Operation& operation, const Failure* failure) noexcept {
    report(operation, failure);
    operation.tx = nullptr;
    operation.counter = {};
}

// For a rendezvous. The link refers to the payload only if it isn't registered.
bool gives_buffers_back(Channel& channel, const Operation& operation) noexcept {
    return operation.registration || channel.link->release_buffers();
}

void unlist(Channel& channel, Operation& operation) noexcept {
    if (operation.is_request())
        return channel.peer->remove_request(operation);
    if (operation.linked())
        List<Operation>::remove(operation);
    channel.sending.unacknowledged_count -= operation.state == State::awaiting_ack ? 1 : 0;
    channel.sending.awaiting_reply_count -= operation.state == State::awaiting_reply ? 1 : 0;
}

} // namespace

Operation& Transmitter::enqueue(Peer& peer, TxContext& tx, const Request& request) {
    auto owned = operations_.make_owned();
    Operation& operation = *owned;
    operation.header = {request.kind, wire_flags(request.flags), request.to.context, request.remote.count()};
    operation.flags = request.flags;
    operation.context = request.context;
    operation.tx = &tx;
    if (request.counter)
        operation.counter = request.counter;
    operation.tag = request.tag;
    operation.has_tag = true;
    operation.data = request.data;
    operation.size = request.size();
    operation.local = request.local;
    operation.remote = request.remote;
    operation.fenced = (request.flags & FI_FENCE) != 0 || (!peer.requests.empty() && peer.requests.back().fenced);
    const bool reads_late = operation.fenced && (request.flags & FI_INJECT) == 0;
    if (request.kind == wire::Kind::atomic) {
        operation.header.extra = request.code.on_wire(operation.size);
        if (reads_late)
            operation.operand_buffers =
                std::make_unique<std::array<Buffers, 2>>(std::array{request.operands, request.compare});
        operation.operands = {operands_.data(),
                              stager_.gather(request.compare, stager_.gather(request.operands, operands_.data()))};
    } else if (request.local.on_gpu() && request.kind != wire::Kind::read) [[unlikely]] {
        // A short payload goes on as one in host memory.
        if (operation.size <= limits::inject_size && !reads_late)
            copy_payload(operation);
        else
            operation.staged_as = stager_.new_transfer();
    } else if (request.kind == wire::Kind::message && (request.flags & FI_INJECT) != 0 &&
               (request.flags & FI_MATCH_COMPLETE) != 0) {
        // Its RTS leaves the queue with the payload still to send.
        keep_copy(operation);
    }
    peer.push_request(operation);
    return *owned.release();
}

void Transmitter::keep_copy(Operation& operation) {
    if (operation.copy)
        return;
    if (operation.header.kind == wire::Kind::atomic) {
        operation.copy = allocate_bytes(operation.operands.size());
        copy_bytes(operation.copy.get(), operation.operands.data(), operation.operands.size());
        operation.operands = {operation.copy.get(), operation.operands.size()};
    } else if (((operation.flags & FI_INJECT) != 0 && operation.header.kind != wire::Kind::read) ||
               operation.early_number != 0) {
        copy_payload(operation);
    }
}

void Transmitter::gather_operands_again(Operation& operation) {
    const auto& [operands, compare] = *operation.operand_buffers;
    stager_.gather(compare, stager_.gather(operands, operation.copy ? operation.copy.get() : operands_.data()));
    operation.operand_buffers.reset();
}

void Transmitter::copy_payload(Operation& operation) {
    operation.copy = allocate_bytes(operation.size);
    stager_.gather(operation.local, operation.copy.get());
    operation.local.assign(operation.copy.get(), operation.size);
}

void Transmitter::withdraw(Peer& peer, Operation& operation) noexcept {
    WEFT_ASSERT(operation.state == State::queued);
    peer.remove_request(operation);
    operations_.free(operation);
}

bool Transmitter::cancel(Peer& peer, const TxContext& tx, void* context) noexcept {
    for (Operation& operation : peer.requests) {
        if (operation.context != context || operation.tx != &tx || operation.state != State::queued)
            continue;
        if (operation.early_number != 0)
            return operation.cancelled = true;
        const Failure cancelled{FI_ECANCELED, {}};
        complete_request(peer, operation, &cancelled);
        if (peer.primary)
            scheduler_.mark_busy(*peer.primary);
        return true;
    }
    return false;
}

inline Operation& Transmitter::make_written(TxContext& tx, uint64_t flags, void* context, size_t size) noexcept {
    Operation& operation = operations_.make();
    operation.state = State::written;
    operation.flags = flags;
    operation.context = context;
    operation.tx = &tx;
    operation.size = size;
    return operation;
}

[[gnu::flatten]] void Transmitter::track(Channel& channel, TxContext& tx, bool wants_ack, uint64_t flags, void* context,
                                         size_t size) noexcept {
    Operation& operation = make_written(tx, flags, context, size);
    operation.header.flags = wants_ack ? wire::wants_ack : 0;
    on_written(channel, operation);
}

[[gnu::flatten]] void Transmitter::track_fetch(Channel& channel, TxContext& tx, const SimpleAtomic& atomic) noexcept {
    Operation& operation = make_written(tx, atomic.flags, atomic.context, atomic.size);
    operation.header = {wire::Kind::atomic};
    operation.transferred = 0;
    operation.local.assign(atomic.results, atomic.size);
    move_to(channel, operation, State::awaiting_reply);
}

void Transmitter::move_to(Channel& channel, Operation& operation, State state) noexcept {
    SendState& sending = channel.sending;
    const State before = operation.state;
    // In these states an operation stays where it is in its list.
    if (state == State::sending_payload || state == State::aborting_payload ||
        (state == State::aborting_rendezvous && before != State::awaiting_cts)) {
        WEFT_ASSERT(operation.is_request() ? &operation == &channel.peer->requests.front() : operation.linked());
        operation.state = state;
        return;
    }
    unlist(channel, operation);
    switch (operation.state = state) {
    case State::queued:
        WEFT_ASSERT(before == State::on_device);
        channel.peer->push_request(operation);
        List<Operation>::remove(operation);
        return channel.peer->requests.push_front(operation);
    case State::awaiting_cts:
        WEFT_ASSERT(before == State::queued);
        return sending.awaiting_cts.push_back(operation);
    case State::sending_rendezvous:
    case State::aborting_rendezvous:
        WEFT_ASSERT(before == State::awaiting_cts);
        return sending.rendezvous.push_back(operation);
    case State::awaiting_ack:
        ++sending.unacknowledged_count;
        return sending.unacknowledged.push_back(operation);
    case State::awaiting_reply:
        ++sending.awaiting_reply_count;
        return sending.awaiting_reply.push_back(operation);
    case State::departing:
        return sending.departing.push_back(operation);
    default:
        WEFT_ASSERT(state == State::on_device && before == State::queued);
        return sending.on_device.push_back(operation);
    }
}

void Transmitter::on_written(Channel& channel, Operation& operation) noexcept {
    operation.sequence = channel.sending.messages_sent();
    if ((operation.header.flags & wire::wants_ack) != 0)
        return move_to(channel, operation, State::awaiting_ack);
    operation.position = channel.link->position();
    if (channel.sending.departing.empty() && channel.link->departed() >= operation.position)
        return complete(channel, operation);
    move_to(channel, operation, State::departing);
    scheduler_.mark_busy(channel);
}

void Transmitter::complete(Channel& channel, Operation& operation, const Failure* failure) noexcept {
    unlist(channel, operation);
    // Once it has the completion, another thread may close the region whose registration this uses.
    operation.registration.reset();
    report(operation, failure);
    operations_.free(operation);
}

void Transmitter::report_early(Operation& operation, const Failure* failure) noexcept {
    report_once(operation, failure);
    operation.local = {};
}

void Transmitter::complete_request(Peer& peer, Operation& operation, const Failure* failure) noexcept {
    peer.remove_request(operation);
    report(operation, failure);
    operations_.free(operation);
}

bool Transmitter::complete_departed(Channel& channel) noexcept {
    List<Operation>& departing = channel.sending.departing;
    if (departing.empty())
        return false;
    bool any = false;
    for (const uint64_t departed = channel.link->departed();
         !departing.empty() && departed >= departing.front().position; any = true)
        complete(channel, departing.front());
    return any;
}

[[gnu::flatten]] void Transmitter::on_acknowledged(Channel& channel, uint32_t count) noexcept {
    SendState& sending = channel.sending;
    // A rejection advances acks_seen too, so a later count may be behind it.
    const auto newly = static_cast<int32_t>(count - sending.acks_seen);
    if (newly <= 0)
        return;
    if (static_cast<size_t>(newly) > sending.unacknowledged_count)
        return scheduler_.violation(channel, "it acknowledged more than was sent");
    for (; sending.acks_seen != count; ++sending.acks_seen)
        complete(channel, sending.unacknowledged.front());
    scheduler_.resume_requests(channel);
}

void Transmitter::on_rejected(Channel& channel, uint32_t number, int error) noexcept {
    SendState& sending = channel.sending;
    on_acknowledged(channel, number - 1);
    if (sending.acks_seen != number - 1 || sending.unacknowledged.empty())
        return scheduler_.violation(channel, "it rejected a request that was never sent");
    ++sending.acks_seen;
    const Explanation text(*channel.peer, describe_access_error(error));
    const Failure failure{error, text};
    complete(channel, sending.unacknowledged.front(), &failure);
    scheduler_.resume_requests(channel);
}

void Transmitter::on_cts(Channel& channel, uint64_t id, uint64_t size) noexcept {
    const auto found = channel.sending.by_rts_id.find(id);
    Operation* operation = found != channel.sending.by_rts_id.end() ? found->second : nullptr;
    if (!operation || operation->state != State::awaiting_cts || size == 0 || size > operation->size)
        return scheduler_.violation(channel, "it sent a CTS that answers no RTS");
    operation->transferred = 0;
    operation->to_transfer = size;
    const bool has_buffers = operation->local.size() != 0;
    move_to(channel, *operation, has_buffers ? State::sending_rendezvous : State::aborting_rendezvous);
    scheduler_.mark_busy(channel);
}

void Transmitter::on_fin(Channel& channel, uint64_t id) noexcept {
    // The program may close the payload's region as soon as it has the completion.
    const auto report_success = [](Operation& operation) {
        operation.registration.reset();
        report_early(operation, nullptr);
    };
    SendState& sending = channel.sending;
    const auto found = sending.by_rts_id.find(id);
    if (found == sending.by_rts_id.end()) {
        // The payload was sent in full while the peer was reading or discarding it. The rest may need another call by
        // the peer's program, so the send is reported now, and stays only to be counted.
        for (List<Operation>* list : {&sending.unacknowledged, &sending.departing})
            for (Operation& sent : *list)
                if (sent.rts_id == id && id < sending.next_rts_id && gives_buffers_back(channel, sent))
                    report_success(sent);
        return;
    }
    Operation& operation = *found->second;
    if (operation.state == State::awaiting_cts) {
        sending.by_rts_id.erase(found);
        complete(channel, operation);
    } else if (gives_buffers_back(channel, operation)) {
        stager_.finish();
        move_to(channel, operation, State::aborting_rendezvous);
        report_success(operation);
    }
    scheduler_.mark_busy(channel);
}

void Transmitter::on_early_ack(Peer& peer, uint32_t number) noexcept {
    const auto confirm = [&](List<Operation>& list) {
        for (Operation& operation : list) {
            if (operation.early_number == 0 || operation.early_number > number)
                break;
            if (operation.state == State::queued) {
                scheduler_.count_early(peer, {.sent_messages = 1, .sent_bytes = operation.size});
                complete_request(peer, operation, nullptr);
            } else {
                // It is being sent again, and goes on from its own copy.
                report_once(operation, nullptr);
            }
        }
    };
    for (Channel& channel : peer.channels)
        for (List<Operation>* list : channel.sending.lists())
            confirm(*list);
    confirm(peer.requests);
    if (peer.primary)
        scheduler_.mark_busy(*peer.primary);
}

void Transmitter::on_accessed(Channel& channel) noexcept {
    Operation& operation = channel.sending.on_device.front();
    if ((operation.flags & FI_REMOTE_CQ_DATA) != 0) {
        // Nothing has started behind it, and its CQ data follows in a frame.
        operation.placed_by = channel.sending_id;
        on_accesses_undone(channel);
    } else {
        complete(channel, operation);
    }
    channel.update_readiness();
    scheduler_.resume_requests(channel);
}

void Transmitter::on_accesses_undone(Channel& channel) noexcept {
    if (channel.peer->primary != &channel)
        return scheduler_.fail(channel, FI_ECONNRESET, "it has been restarted");
    // No later request has started.
    for (List<Operation>& on_device = channel.sending.on_device; !on_device.empty();) {
        on_device.back().refused_by_device = true;
        move_to(channel, on_device.back(), State::queued);
    }
    scheduler_.resume_requests(channel);
}

MutableBytes Transmitter::reply_buffer(Channel& channel) noexcept {
    if (channel.sending.awaiting_reply.empty())
        return {};
    const Operation& operation = channel.sending.awaiting_reply.front();
    if (operation.local.on_gpu()) [[unlikely]]
        return stager_.room(operation.local.slice(operation.transferred, SIZE_MAX), channel.sending.reply_failure);
    return operation.local.at(operation.transferred);
}

[[gnu::flatten]] void Transmitter::on_reply(Channel& channel, Bytes bytes) noexcept {
    const List<Operation>& awaiting = channel.sending.awaiting_reply;
    if (awaiting.empty() || bytes.size() > awaiting.front().size - awaiting.front().transferred)
        return scheduler_.violation(channel, "it sent a reply that nobody asked for");
    Operation& operation = awaiting.front();
    if (operation.local.on_gpu()) [[unlikely]]
        return on_staged_reply(channel, operation, bytes);
    operation.local.scatter(operation.transferred, bytes);
    operation.transferred += bytes.size();
    if (operation.transferred != operation.size)
        return;
    complete(channel, operation);
    scheduler_.resume_requests(channel);
}

[[gnu::noinline]] void Transmitter::on_staged_reply(Channel& channel, Operation& operation, Bytes bytes) noexcept {
    stager_.write(operation.local.slice(operation.transferred, SIZE_MAX), bytes, channel.sending.reply_failure);
    operation.transferred += bytes.size();
    if (operation.transferred != operation.size)
        return;
    stager_.finish();
    const CopyFailure copy = std::exchange(channel.sending.reply_failure, {});
    const Failure failure = copy ? copy.describe() : Failure{};
    complete(channel, operation, copy ? &failure : nullptr);
    scheduler_.resume_requests(channel);
}

void Transmitter::on_reply_aborted(Channel& channel, int error) noexcept {
    channel.sending.reply_failure = {};
    if (channel.sending.awaiting_reply.empty())
        return scheduler_.violation(channel, "it ended a reply that nobody asked for");
    const Explanation text(*channel.peer, describe_access_error(error));
    const Failure failure{error, text};
    complete(channel, channel.sending.awaiting_reply.front(), &failure);
    scheduler_.resume_requests(channel);
}

wire::DeliveryCounts Transmitter::abandon(Channel& channel, const Failure& failure) noexcept {
    complete_departed(channel);
    const wire::DeliveryCounts promised = promised_on(channel.sending);
    for (List<Operation>* list : channel.sending.lists())
        while (!list->empty())
            complete(channel, list->front(), &failure);
    return promised;
}

void Transmitter::fail_in_place(Channel& channel, const Failure& failure) noexcept {
    channel.sending.reply_failure = {};
    for (List<Operation>* list : channel.sending.lists()) {
        for (Operation& operation : *list) {
            report_early(operation, &failure);
            if (operation.state == State::sending_rendezvous)
                move_to(channel, operation, State::aborting_rendezvous);
        }
    }
    const List<Operation>& requests = channel.peer->requests;
    if (channel.peer->chosen() == &channel && !requests.empty() && requests.front().state == State::sending_payload) {
        report_early(requests.front(), &failure);
        move_to(channel, requests.front(), State::aborting_payload);
    }
}

void Transmitter::fail_queued(Peer& peer, const Failure& failure) noexcept {
    const Failure cancelled{FI_ECANCELED, failure.detail};
    for (Operation& operation : peer.requests)
        if (operation.state == State::queued)
            complete_request(peer, operation, operation.cancelled ? &cancelled : &failure);
}

void Transmitter::fail_started_request(Peer& peer, const Failure& failure) noexcept {
    if (!peer.requests.empty() && peer.requests.front().state != State::queued)
        complete_request(peer, peer.requests.front(), &failure);
}

void Transmitter::drop_queued(Peer& peer, const TxContext& tx) noexcept {
    for (Operation& operation : peer.requests)
        if (operation.tx == &tx && operation.state == State::queued)
            withdraw(peer, operation);
}

bool Transmitter::disown(Channel& channel, const TxContext& tx) noexcept {
    bool buffers_free = true;
    const auto visit = [&](List<Operation>& list) {
        for (Operation& operation : list) {
            if (operation.tx != &tx)
                continue;
            // The next context of this index must not hear of it.
            operation.tx = nullptr;
            const bool written = operation.state == State::awaiting_ack || operation.state == State::departing;
            buffers_free &= written && (operation.size <= limits::inject_size || channel.link->release_buffers());
        }
    };
    for (List<Operation>* list : channel.sending.lists())
        visit(*list);
    if (channel.peer->chosen() == &channel)
        visit(channel.peer->requests);
    return buffers_free;
}

} // namespace weft
