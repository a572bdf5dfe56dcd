// The life of an operation: how it is accepted, and how it ends.
#include "prov/util/engine/engine.hpp"

namespace weft {
namespace {

// To its program, an inject has succeeded once its call has returned.
bool is_inject(uint64_t flags) noexcept {
    return (flags & (FI_INJECT | FI_COMPLETION)) == FI_INJECT;
}

// The counts up to the last request that has succeeded. Those after it are still listed, and about to fail.
wire::DeliveryCounts promised_on(Channel& channel) noexcept {
    wire::DeliveryCounts promised{0, channel.acks_seen};
    uint64_t last_unfinished = 0;
    const auto note = [&](const Operation& operation) {
        if ((operation.flags & FI_SEND) == 0 || is_inject(operation.flags))
            return;
        if (operation.sequence != std::exchange(last_unfinished, operation.sequence) + 1)
            promised.messages = operation.sequence - 1;
    };
    auto departing = channel.departing.begin();
    const auto note_departing_before = [&](uint64_t sequence) {
        for (; departing != channel.departing.end() && (*departing).sequence < sequence; ++departing)
            note(*departing);
    };
    uint32_t number = channel.acks_seen;
    for (const Operation& operation : channel.unacknowledged) {
        note_departing_before(operation.sequence);
        note(operation);
        ++number;
        if (is_inject(operation.flags))
            promised.acknowledged = number;
    }
    note_departing_before(UINT64_MAX);
    if (last_unfinished != channel.messages_sent())
        promised.messages = channel.messages_sent();
    return promised;
}

} // namespace

ssize_t Transmitter::submit(Peer& peer, TxContext& tx, const Request& request) {
    const bool may_refuse = (request.flags & flag_triggered) == 0;
    // Nothing will bring the program back to finish an inject, so it leaves now or not at all.
    const bool inject = may_refuse && is_inject(request.flags);
    if (inject && !peer.primary) {
        if (peer.dial_error == 0) {
            peer.inject_waiting = true;
            engine_.connector().dial(peer);
        }
        engine_.peers().may_be_idle(peer);
        return peer.dial_error != 0 ? -std::exchange(peer.dial_error, 0) : -FI_EAGAIN;
    }
    if (may_refuse && (inject ? !peer.requests.empty() : peer.request_count >= queue_size_))
        return -FI_EAGAIN;

    Operation& operation = enqueue(peer, tx, request);
    if (peer.primary && !send_alone(*peer.primary, operation))
        engine_.pump(*peer.primary, urgency_of(request.flags));
    // It was the last in, so it is the last out.
    if (peer.requests.empty())
        return 0;
    if (inject) {
        dequeue(peer, operation);
        operations_.free(operation);
        return -FI_EAGAIN;
    }
    try {
        detach_from_program(operation);
    } catch (...) {
        dequeue(peer, operation);
        operations_.free(operation);
        throw;
    }
    if (!peer.primary)
        engine_.connector().dial(peer);
    else if (operation.copy)
        // With a copy of its own, it can be offered where it had no credit.
        engine_.pump(*peer.primary, urgency_of(request.flags));
    return 0;
}

[[gnu::flatten]] bool Transmitter::try_write(Peer& peer, TxContext& tx, const SimpleSend& write,
                                             const wire::RmaIov::Segment& remote) noexcept {
    Channel* channel = peer.primary;
    if (!channel || channel->error != 0 || !peer.requests.empty() || channel->link->traits.device_rma ||
        !operations_.has_spare() || channel->unacknowledged_count >= wire::max_unacknowledged)
        return false;
    const bool has_data = (write.flags & FI_REMOTE_CQ_DATA) != 0;
    if (has_data && !channel->credit.covers(wire::cq_data_cost, true))
        return false;
    Link& link = *channel->link;
    const size_t frame_size = sizeof(wire::Access) + sizeof remote + write.size;
    std::byte* out = link.reserve(frame_size);
    if (!out)
        return false;
    const auto flags = static_cast<uint8_t>(wire_flags(write.flags) | wire::wants_ack);
    out = put(put(put(out, wire::write_header(flags, write.to.context)), write.data), uint64_t{write.size});
    copy_bytes(put(put(put(out, remote.addr), uint64_t{remote.len}), remote.key), write.buffer, write.size);
    link.commit(frame_size);
    link.push(urgency_of(write.flags));
    if (has_data)
        channel->spend_uncounted(wire::cq_data_cost);
    track(*channel, tx, flags, write.flags, write.context, write.size);
    return true;
}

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
    operation.data = request.data;
    operation.size = request.size();
    operation.local = request.local;
    operation.remote = request.remote;
    if (request.kind == wire::Kind::atomic) {
        operation.header.datatype = static_cast<uint8_t>(request.code.datatype);
        operation.header.op = static_cast<uint8_t>(request.code.op);
        operation.header.size = operation.size & 0x3fff;
        operation.header.family = static_cast<unsigned>(request.code.family) & 3;
        operation.operands = {operands_.data(), request.compare.gather(request.operands.gather(operands_.data()))};
    } else if (request.kind == wire::Kind::message && (request.flags & FI_INJECT) != 0 &&
               (request.flags & FI_MATCH_COMPLETE) != 0) {
        // An offer leaves the queue with its payload still to send.
        detach_from_program(operation);
    }
    peer.requests.push_back(operation);
    ++peer.request_count;
    return *owned.release();
}

void Transmitter::track(Channel& channel, TxContext& tx, uint8_t wire_flags, uint64_t flags, void* context,
                        size_t size) noexcept {
    Operation& operation = operations_.make();
    operation.header.kind = wire::Kind::message;
    operation.header.flags = wire_flags;
    operation.flags = flags;
    operation.context = context;
    operation.tx = &tx;
    operation.size = size;
    retire(channel, operation);
}

void Transmitter::dequeue(Peer& peer, Operation& operation) noexcept {
    List<Operation>::remove(operation);
    --peer.request_count;
}

// Copies what the program, or the next submit, may overwrite.
void Transmitter::detach_from_program(Operation& operation) {
    if (operation.copy)
        return;
    if (operation.header.kind == wire::Kind::atomic) {
        operation.copy = allocate_bytes(operation.operands.size());
        copy_bytes(operation.copy.get(), operation.operands.data(), operation.operands.size());
        operation.operands = {operation.copy.get(), operation.operands.size()};
    } else if ((operation.flags & FI_INJECT) != 0 && operation.header.kind != wire::Kind::read) {
        operation.copy = allocate_bytes(operation.size);
        operation.local.gather(operation.copy.get());
        operation.local.assign(operation.copy.get(), operation.size);
    }
}

bool Transmitter::cancel(const TxContext& tx, void* context) noexcept {
    bool found = false;
    engine_.peers().for_each([&](Peer& peer) {
        for (Operation& operation : peer.requests) {
            if (found || operation.context != context || operation.tx != &tx ||
                operation.stage != Operation::Stage::queued)
                continue;
            const Failure cancelled{FI_ECANCELED, {}};
            dequeue(peer, operation);
            complete(operation, &cancelled);
            if (peer.primary)
                engine_.mark_busy(*peer.primary);
            found = true;
        }
    });
    return found;
}

Operation& Transmitter::queue_reply(Channel& channel, Operation::Stage stage, size_t size) {
    Operation& operation = operations_.make();
    operation.header = {wire::Kind::reply};
    operation.stage = stage;
    operation.tx = nullptr;
    operation.size = size;
    operation.sent = 0;
    operation.to_send = size;
    channel.replies.push_back(operation);
    ++channel.reads_owed;
    return operation;
}

void Transmitter::reply_from_memory(Channel& channel, const wire::Access& access, const wire::RmaIov& iov) {
    Operation& operation = queue_reply(channel, Operation::Stage::streaming, access.size);
    operation.header = access.header;
    operation.header.kind = wire::Kind::reply;
    operation.remote = iov;
}

void Transmitter::reply_with_error(Channel& channel, int error) {
    queue_reply(channel, Operation::Stage::aborting, 0).mark = static_cast<uint64_t>(error);
}

void Transmitter::retire(Channel& channel, Operation& operation) noexcept {
    operation.sequence = channel.messages_sent();
    if ((operation.header.flags & wire::wants_ack) != 0) {
        channel.unacknowledged.push_back(operation);
        ++channel.unacknowledged_count;
        return;
    }
    operation.mark = channel.link->position();
    if (channel.departing.empty() && channel.link->departed() >= operation.mark)
        return complete(operation);
    channel.departing.push_back(operation);
    engine_.mark_busy(channel);
}

inline void Transmitter::report(const Operation& operation, const Failure* failure) noexcept {
    if (operation.tx)
        report(*operation.tx, operation.flags, operation.context, operation.size, operation.counter.get(), failure);
}

void Transmitter::complete(Operation& operation, const Failure* failure) noexcept {
    report(operation, failure);
    operations_.free(operation);
}

void Transmitter::report_early(Operation& operation) noexcept {
    report(operation, nullptr);
    operation.tx = nullptr;
    operation.counter = {};
}

bool Transmitter::complete_departed(Channel& channel) noexcept {
    bool any = false;
    for (; !channel.departing.empty() && channel.link->departed() >= channel.departing.front().mark; any = true)
        complete(channel.departing.pop_front());
    return any;
}

void Transmitter::on_acknowledged(Channel& channel, uint32_t count) noexcept {
    // A count can lag behind a rejection.
    const auto newly = static_cast<int32_t>(count - channel.acks_seen);
    if (newly <= 0)
        return;
    if (static_cast<size_t>(newly) > channel.unacknowledged_count)
        return engine_.violation(channel, "it acknowledged more than was sent");
    channel.unacknowledged_count -= static_cast<size_t>(newly);
    for (; channel.acks_seen != count; ++channel.acks_seen)
        complete(channel.unacknowledged.pop_front());
    engine_.resume_requests(channel);
}

void Transmitter::on_rejected(Channel& channel, uint32_t number, int error) noexcept {
    on_acknowledged(channel, number - 1);
    if (channel.acks_seen != number - 1 || channel.unacknowledged.empty())
        return engine_.violation(channel, "it rejected a request that was never sent");
    ++channel.acks_seen;
    --channel.unacknowledged_count;
    const Explanation text(*channel.peer, describe_access_error(error));
    const Failure failure{error, text};
    complete(channel.unacknowledged.pop_front(), &failure);
    engine_.resume_requests(channel);
}

void Transmitter::on_pull(Channel& channel, uint64_t id, uint64_t size) noexcept {
    const auto found = channel.offers.find(id);
    Operation* operation = found != channel.offers.end() ? found->second : nullptr;
    if (!operation || operation->stage != Operation::Stage::offered || size == 0 || size > operation->size)
        return engine_.violation(channel, "it pulled data that was not on offer");
    operation->stage = Operation::Stage::streaming;
    operation->sent = 0;
    operation->to_send = size;
    List<Operation>::remove(*operation);
    channel.replies.push_back(*operation);
    engine_.mark_busy(channel);
}

void Transmitter::on_taken(Channel& channel, uint64_t id) noexcept {
    const auto found = channel.offers.find(id);
    if (found == channel.offers.end()) {
        // The payload was streamed in full while the peer was stealing it. The acknowledgement of that stream needs
        // another call by the peer's program, so the send is reported now, and stays only to be counted.
        for (Operation& sent : channel.unacknowledged)
            if (sent.registration && sent.mark == id)
                report_early(sent);
        return;
    }
    Operation& operation = *found->second;
    if (operation.stage == Operation::Stage::offered) {
        channel.offers.erase(found);
        List<Operation>::remove(operation);
        complete(operation);
    } else {
        operation.stage = Operation::Stage::aborting;
        report_early(operation);
    }
    engine_.mark_busy(channel);
    engine_.resume_requests(channel);
}

void Transmitter::on_accessed(Channel& channel) noexcept {
    complete(channel.on_device.pop_front());
    engine_.resume_requests(channel);
}

void Transmitter::on_accesses_undone(Channel& channel) noexcept {
    Peer& peer = *channel.peer;
    if (peer.primary != &channel)
        return engine_.fail(channel, FI_ECONNRESET, "it has been restarted");
    // No later request has started.
    while (!channel.on_device.empty()) {
        Operation& operation = channel.on_device.back();
        List<Operation>::remove(operation);
        operation.undone = true;
        peer.requests.push_front(operation);
        ++peer.request_count;
    }
    engine_.resume_requests(channel);
}

void Transmitter::on_answered(Channel& channel, Operation& operation, const Failure* failure) noexcept {
    --channel.reads_outstanding;
    complete(operation, failure);
    engine_.resume_requests(channel);
}

wire::DeliveryCounts Transmitter::abandon(Channel& channel, const Failure& failure) noexcept {
    complete_departed(channel);
    const wire::DeliveryCounts promised = promised_on(channel);
    for (List<Operation>* list :
         {&channel.departing, &channel.unacknowledged, &channel.replies, &channel.offered, &channel.on_device}) {
        while (!list->empty())
            complete(list->pop_front(), &failure);
    }
    return promised;
}

void Transmitter::fail_requests(Peer& peer, const Failure& failure) noexcept {
    for (Operation& operation : peer.requests) {
        dequeue(peer, operation);
        complete(operation, &failure);
    }
}

void Transmitter::fail_started_request(Peer& peer, const Failure& failure) noexcept {
    if (peer.requests.empty() || peer.requests.front().stage == Operation::Stage::queued)
        return;
    Operation& operation = peer.requests.front();
    dequeue(peer, operation);
    complete(operation, &failure);
}

void Transmitter::drop_requests(Peer& peer, const TxContext& tx) noexcept {
    for (Operation& operation : peer.requests) {
        if (operation.tx == &tx && operation.stage == Operation::Stage::queued) {
            dequeue(peer, operation);
            operations_.free(operation);
        }
    }
}

bool Transmitter::borrows_from(Channel& channel, const TxContext& tx) noexcept {
    for (List<Operation>* list : {&channel.offered, &channel.replies, &channel.on_device, &channel.peer->requests})
        for (const Operation& operation : *list)
            if (operation.tx == &tx)
                return true;
    for (const Inbound& inbound : channel.awaiting)
        if (inbound.operation && inbound.operation->tx == &tx)
            return true;
    return false;
}

} // namespace weft
