#include "prov/util/engine/engine.hpp"

#include "prov/util/engine/inline_send.hpp"
#include "prov/util/engine/self_link.hpp"
#include "prov/util/os/random.hpp"

namespace weft {
namespace {

// How long a receive has to match an RTS before its payload is buffered, at the price of a second copy.
constexpr milliseconds rts_grace(2);
constexpr unsigned idle_polls_while_expecting_links = 64;

} // namespace

Engine::Engine(const EngineSetup& setup)
    : Pollable(setup.locked), scheduler_(setup.provider, *this),
      peers_(setup.addressing), self_{setup.addressing, setup.key, random_value<uint64_t>()}, triggers_(setup.triggers),
      regions_(setup.regions, self_.key), stager_(scheduler_, regions_, setup.gpu), ipc_(scheduler_, setup.gpu),
      flow_(scheduler_, peers_, setup.budgets), receiver_(scheduler_, flow_, stager_, ipc_, self_.incarnation),
      transmitter_(scheduler_, stager_), target_(scheduler_, receiver_.contexts(), flow_, regions_, stager_),
      writer_({scheduler_, stager_, ipc_, transmitter_, direct_}, target_),
      delivery_check_(scheduler_, receiver_.contexts()), link_release_(scheduler_, peers_),
      selector_(scheduler_, transmitter_, delivery_check_), early_(scheduler_, transmitter_, receiver_),
      connector_({self_, *this, scheduler_, peers_, flow_, delivery_check_, selector_, early_}),
      closer_({scheduler_, peers_, flow_, stager_, transmitter_, receiver_, target_, delivery_check_, selector_,
               connector_}),
      events_({scheduler_, transmitter_, receiver_, reactor(), throttle_, flow_, regions_, stager_, ipc_, target_,
               delivery_check_, link_release_, selector_, early_, connector_, closer_, submitting_}),
      publisher_({scheduler_, peers_, flow_, receiver_}), queue_size_(setup.queue_size) {}

void Engine::listen(const Name& wanted) {
    self_.name = base_transport().listen(wanted);
    self_.wildcard = self_.addressing.is_wildcard(wanted);
}

std::unique_ptr<Link> Engine::dial(const Name& peer, unsigned attempt) {
    return base_transport().dial(peer, attempt);
}

std::unique_ptr<Link> Engine::dial_self() {
    return std::make_unique<SelfLink>(events_);
}

ssize_t Engine::submit(TxContext& tx, const Request& request) {
    Peer* known = peers_.cached(request.to.address);
    const auto catch_up = [&](bool with_reactor) {
        if (with_reactor)
            throttle_.look_next_time();
        submitting_ = true;
        drive();
        submitting_ = false;
        known = nullptr;
    };
    // The peer may have connected, ended or lent credit since the last poll.
    const Channel* channel = known ? known->primary : nullptr;
    if (!channel)
        catch_up(true);
    else if (request.kind == wire::Kind::message && known->requests.empty() &&
             request.size() <= channel->link->traits.eager_limit &&
             !channel->sending.credit.covers(request.size(), false))
        catch_up(false);

    ssize_t result = submit_to(known ? *known : peers_.at(request.to.address), tx, request);
    if (result != -FI_EAGAIN)
        return result;
    catch_up(!channel);
    Peer& peer = peers_.at(request.to.address);
    result = submit_to(peer, tx, request);
    if (result == -FI_EAGAIN) {
        scheduler_.statistics().count(last_retry_);
        peer.marks.refuse(request);
    }
    return result;
}

ssize_t Engine::try_again(Retry reason) noexcept {
    last_retry_ = reason;
    return -FI_EAGAIN;
}

ssize_t Engine::submit_to(Peer& peer, TxContext& tx, const Request& request) {
    const bool may_refuse = (request.flags & flag_triggered) == 0;
    // Nothing will bring the program back to finish an inject, so it leaves now or not at all.
    const bool inject = may_refuse && is_silent_inject(request.flags);
    if (inject && !peer.primary) {
        if (peer.dial_error == 0) {
            peer.inject_waiting = true;
            connector_.dial(peer);
        }
        peers_.may_be_idle(peer);
        return peer.dial_error != 0 ? -std::exchange(peer.dial_error, 0) : try_again(Retry::no_link);
    }
    if (inject && !peer.requests.empty())
        return try_again(Retry::behind_queue);
    if (may_refuse && peer.request_count >= queue_size_)
        return try_again(Retry::queue_full);

    Operation& operation = transmitter_.enqueue(peer, tx, request);
    if (peer.primary)
        flush(*peer.primary, urgency_of(request.flags));
    // Requests leave in order, so the queue is empty unless this one is still on it.
    if (peer.requests.empty())
        return 0;
    if (inject) {
        const Retry reason = RequestWriter::obstacle(*peer.primary, operation);
        transmitter_.withdraw(peer, operation);
        peer.primary->update_readiness();
        return try_again(reason);
    }
    try {
        transmitter_.keep_copy(operation);
    } catch (...) {
        transmitter_.withdraw(peer, operation);
        throw;
    }
    ++scheduler_.statistics().queued_requests;
    if (!peer.primary)
        connector_.dial(peer);
    else if (operation.copy)
        // With a copy of its own, an inject that has no credit can go by rendezvous.
        flush(*peer.primary, urgency_of(request.flags));
    publisher_.on_posted();
    return 0;
}

[[gnu::flatten]] bool Engine::try_write(TxContext& tx, const SimpleSend& write, const fi_rma_iov& remote) noexcept {
    Peer* peer = peers_.cached(write.to.address);
    if (!peer || !send_inline<Link, wire::Kind::write>(transmitter_, *peer, tx, write, remote))
        return false;
    direct_.on_sent(*peer->primary, peer->primary->sending.unacknowledged.back());
    return true;
}

[[gnu::flatten]] bool Engine::try_atomic(TxContext& tx, const SimpleAtomic& atomic) noexcept {
    Peer* peer = peers_.cached(atomic.to.address);
    if (!peer || !send_atomic_inline(transmitter_, *peer, tx, atomic))
        return false;
    const SendState& sending = peer->primary->sending;
    direct_.on_sent(*peer->primary, atomic.results ? sending.awaiting_reply.back() : sending.unacknowledged.back());
    return true;
}

bool Engine::cancel(const TxContext& tx, void* context) noexcept {
    bool found = false;
    peers_.for_each([&](Peer& peer) { found = found || transmitter_.cancel(peer, tx, context); });
    return found || (tx.queue && tx.queue->cancel_unreachable(context));
}

void Engine::flush(Channel& channel, Urgency urgency) noexcept {
    bool worked = false;
    if (!channel.has_failed() &&
        (writer_.flush(channel, urgency, worked) != ChannelWriter::Backlog::none || !channel.receiving.read.empty()))
        scheduler_.mark_busy(channel);
    else if (worked && !scheduler_.observers().empty())
        scheduler_.wake_sleepers();
}

inline bool Engine::reactor_is_due() noexcept {
    return throttle_.reactor_due() && (scheduler_.is_armed() || !base_transport().is_pausing());
}

bool Engine::must_poll_fds() noexcept {
    return direct_.count_wait() || reactor_is_due();
}

[[gnu::noinline]] bool Engine::poll_fds() noexcept {
    bool worked = false;
    if (direct_.is_due()) {
        worked = direct_.take_over();
        if (!reactor_is_due())
            return worked;
    }
    worked |= reactor().dispatch();
    const Time now = coarse_now();
    if (tick(now)) {
        base_transport().tick(now);
        worked |= direct_.take_over();
    }
    publisher_.on_poll(now);
    PollBudget budget = base_transport().poll_budget();
    if (connector_.expects_links(now))
        budget.idle = std::min(budget.idle, idle_polls_while_expecting_links);
    // What ends a sleep comes through the Reactor, so an armed engine looks there on its next poll.
    throttle_.looked(now, scheduler_.is_armed() ? PollBudget{1, 1} : budget);
    return worked;
}

bool Engine::tick(Time now) noexcept {
    if (std::exchange(last_tick_, now) == now)
        return false;
    link_release_.tick(now);
    connector_.tick(now);
    PayloadReceiver& payloads = receiver_.payloads();
    if (flow_.tick(now, payloads.waiting_bytes()))
        payloads.on_budget_grown();
    payloads.buffer_unmatched(now - rts_grace);
    receiver_.spare_blocks().tick(now);
    peers_.sweep();
    return true;
}

[[gnu::noinline]] bool Engine::flush_channels(bool worked) noexcept {
    const bool idle = !worked;
    if (scheduler_.has_tasks())
        worked |= scheduler_.run_tasks();
    // Serving one channel can make another busy, which then waits for the next poll.
    List<Channel, BusyTag> batch;
    while (!scheduler_.busy().empty())
        batch.push_back(scheduler_.busy().pop_front());
    while (!batch.empty())
        worked |= serve(batch.pop_front(), idle);
    worked = worked || std::ranges::any_of(scheduler_.observers(), &EngineObserver::has_news);
    if (worked) {
        for (EngineObserver* observer : scheduler_.observers())
            observer->on_progress();
        scheduler_.wake_sleepers();
    }
    return worked;
}

bool Engine::serve(Channel& channel, bool idle) noexcept {
    if (channel.has_failed()) {
        closer_.tear_down(channel);
        return true;
    }
    channel.receiving.round = ReceiveState::Round::started;
    bool worked = idle && PayloadReceiver::may_fetch_instead(channel) && receiver_.payloads().fetch_if_stalled(channel);
    if (PayloadReceiver::may_import(channel)) [[unlikely]] {
        receiver_.payloads().import(channel);
        worked = true;
    }
    // Credit is lent only while no control frame is queued, so that credit frames don't pile up on a full link.
    if (channel.controls.queue.empty()) {
        if (const Credit grant = flow_.lend(channel); grant.bytes != 0 || grant.messages != 0)
            scheduler_.control(channel, wire::Kind::credit, grant.bytes, grant.messages);
    }
    const bool credit_deferred = !channel.controls.queue.empty();
    const ChannelWriter::Backlog backlog = writer_.flush(channel, Urgency::now, worked);
    if (!channel.receiving.read.empty())
        worked |= receiver_.payloads().finish_reads(channel);
    if (backlog != ChannelWriter::Backlog::none || credit_deferred || PayloadReceiver::may_fetch_instead(channel) ||
        PayloadReceiver::may_import(channel))
        scheduler_.busy().include(channel);
    return worked || backlog == ChannelWriter::Backlog::ready;
}

bool Engine::prepare_to_sleep() noexcept {
    // Other sleepers needn't be woken by a round that finds nothing.
    const bool was_armed = scheduler_.set_armed(false);
    throttle_.look_next_time();
    flow_.release_read();
    PayloadReceiver& payloads = receiver_.payloads();
    bool has_work = drive() || payloads.buffer_unmatched(Time::max()) || direct_.take_over();
    Time deadline = direct_.next_deadline();
    for (const Channel& channel : scheduler_.busy()) {
        has_work |= channel.has_failed();
        deadline = std::min(deadline, PayloadReceiver::next_fetch(channel));
    }
    if (has_work || scheduler_.has_tasks()) {
        scheduler_.set_armed(was_armed);
        scheduler_.wake_sleepers();
        return false;
    }
    reactor().wake_at(deadline);
    reactor().wake_by(
        std::min({connector_.next_deadline(), flow_.next_deadline(payloads.waiting_bytes()),
                  link_release_.next_deadline(), receiver_.spare_blocks().next_deadline(), publisher_.before_sleep()}));
    scheduler_.set_armed(true);
    throttle_.look_next_time();
    if (base_transport().arm() && scheduler_.is_armed())
        return true;
    // The transport's last look may have taken in a message, whose acknowledgement is now owed.
    flush_channels(true);
    return false;
}

void Engine::abort(Channel& channel, const char* cause) noexcept {
    if (!channel.has_failed())
        channel.link->keep_delivering();
    scheduler_.fail(channel, FI_ECONNABORTED, cause);
}

void Engine::close(TxContext& tx) noexcept {
    tx = {};
    peers_.for_each([&](Peer& peer) { transmitter_.drop_queued(peer, tx); });
    // In a forked child the links are the parent's, and a thread that has gone may hold their locks.
    if (fork_guard_.inherited())
        return;
    for (Channel& channel : scheduler_.channels()) {
        if (!Transmitter::disown(channel, tx))
            abort(channel, "a transmit context was closed in the middle of a transfer");
        scheduler_.resume_requests(channel);
    }
    closer_.tear_down_failed();
}

void Engine::close(RxContext& rx) noexcept {
    rx = {rx.match_queues, rx.owner};
    rx.match_queues->drop_receives();
    flow_.release_read();
    if (fork_guard_.inherited())
        return;
    for (Channel& channel : scheduler_.channels())
        if (PayloadReceiver::lands_in(channel, rx))
            abort(channel, "a receive context was closed in the middle of a transfer");
    closer_.tear_down_failed();
}

void Engine::say_goodbye() noexcept {
    for (Handshake& handshake : scheduler_.handshakes())
        if (handshake.error() == 0)
            handshake.link().say_goodbye();
    for (Channel& channel : scheduler_.channels()) {
        if (channel.has_failed())
            continue;
        // What is owed, above all the last acknowledgement, still goes out. No further request does.
        if (channel.peer->primary == &channel)
            channel.peer->set_standby(&channel);
        bool worked = false;
        writer_.flush(channel, Urgency::more, worked);
        channel.link->say_goodbye();
    }
    base_transport().drain();
}

void Engine::disconnect() noexcept {
    connector_.stop();
    say_goodbye();
    end_operations("this side has ended the connection");
}

void Engine::shut_down() noexcept {
    if (std::exchange(ended_, true))
        return;
    publisher_.stop();
    connector_.stop();
    // In a forked child the links are the parent's, and must be left as they are.
    if (!fork_guard_.inherited())
        say_goodbye();
    scheduler_.remove_observers();
    for (Channel& channel : scheduler_.channels())
        channel.error = FI_ESHUTDOWN;
    end_operations("this side has closed its endpoint");
    receiver_.contexts().for_each_rx([](RxContext& rx) { rx.match_queues->purge(rx); });
    flow_.release_unread();
    scheduler_.statistics().log(provider());
}

void Engine::end_operations(const char* cause) noexcept {
    for (Channel& channel : scheduler_.channels())
        scheduler_.fail(channel, FI_ESHUTDOWN, cause);
    closer_.tear_down_failed();
    connector_.drop_handshakes();
    peers_.for_each([&](Peer& peer) { transmitter_.fail_queued(peer, {FI_ECANCELED, {}}); });
}

const char* Engine::find_broken_invariant() noexcept {
    for (Channel& channel : scheduler_.channels())
        if (const char* broken = channel.find_broken_invariant())
            return broken;
    return nullptr;
}

} // namespace weft
