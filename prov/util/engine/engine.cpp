// The progress loop's slow half, and the ends of contexts and of the engine.
#include "prov/util/engine/engine.hpp"

#include "prov/util/engine/self_link.hpp"

namespace weft {
namespace {

// How long a receive has to claim an offer before its payload is buffered, at the price of a second copy.
constexpr milliseconds offer_grace(2);

} // namespace

Engine::Engine(const EngineSetup& setup)
    : Pollable(setup.locked), provider_(setup.provider), addressing_(setup.addressing), triggers_(setup.triggers),
      target_(*this, setup.regions), flow_(*this, setup.budgets), receiver_(*this, flow_), connector_(*this, setup.key),
      delivery_check_(*this), link_release_(*this), transmitter_(*this, setup.queue_size) {}

ssize_t Engine::submit(TxContext& tx, const Request& request) {
    Peer* known = peers_->cached(request.to.address);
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
             request.size() <= channel->link->traits.eager_limit && !channel->credit.covers(request.size(), false))
        catch_up(false);

    const ssize_t result = transmitter_.submit(known ? *known : peers_->at(request.to.address), tx, request);
    if (result != -FI_EAGAIN)
        return result;
    catch_up(!channel);
    return transmitter_.submit(peers_->at(request.to.address), tx, request);
}

void Engine::control(Channel& channel, const wire::Control& frame) noexcept {
    if (!channel.controls.reserve(1))
        return fail(channel, FI_ENOMEM, "out of memory");
    channel.controls.push() = frame;
    mark_busy(channel);
}

void Engine::pump(Channel& channel, Urgency urgency) noexcept {
    bool worked = false;
    if (channel.error == 0 && transmitter_.pump(channel, urgency, worked) != Transmitter::Backlog::none)
        mark_busy(channel);
    else if (worked && !observers_.empty())
        wake_sleepers();
}

void Engine::answer_now(Channel& channel) noexcept {
    pump(channel, Urgency::prompt);
    target_.release();
}

void Engine::fail(Channel& channel, int error, const char* cause) noexcept {
    if (channel.error != 0)
        return;
    channel.error = error;
    channel.update_readiness();
    std::snprintf(channel.cause.data(), channel.cause.size(), "%s", cause);
    mark_busy(channel);
}

void Engine::on_peer_gone(Peer& peer, const Failure& failure) noexcept {
    for (EngineObserver* observer : observers_)
        observer->on_peer_gone(peer, failure);
}

bool Engine::tick(Time now) noexcept {
    if (now == last_tick_)
        return false;
    last_tick_ = now;
    delivery_check_.tick(now);
    link_release_.tick(now);
    connector_.tick(now);
    if (flow_.tick(now, receiver_.waiting_offers()))
        receiver_.on_budget_grown();
    receiver_.pull_unmatched(now - offer_grace);
    peers_->sweep();
    return true;
}

void Engine::set_poll_budget(PollBudget poll_budget, Time now) noexcept {
    constexpr unsigned while_expecting_links = 64;
    if (connector_.expectant(now))
        poll_budget.idle = std::min(poll_budget.idle, while_expecting_links);
    // After a sleep the news is in the Reactor.
    throttle_.looked(now, armed_ ? PollBudget{1, 1} : poll_budget);
}

bool Engine::flush_channels(bool worked) noexcept {
    const bool idle = !worked;
    // Serving one channel can make another busy, which then waits for the next poll.
    List<Channel, BusyTag> batch;
    while (!busy_.empty())
        batch.push_back(busy_.pop_front());
    while (!batch.empty())
        worked |= serve(batch.pop_front(), idle);
    worked = worked || std::ranges::any_of(observers_, &EngineObserver::has_news);
    if (worked) {
        for (EngineObserver* observer : observers_)
            observer->on_progress();
        wake_sleepers();
    }
    return worked;
}

bool Engine::serve(Channel& channel, bool idle) noexcept {
    bool worked = &channel.link->traits == &SelfLink::link_traits && static_cast<SelfLink&>(*channel.link).deliver();
    if (channel.error != 0) {
        connector_.tear_down(channel);
        return true;
    }
    if (channel.state != Channel::State::up)
        return false;
    worked |= idle && Receiver::may_steal(channel) && receiver_.steal_if_stalled(channel);
    // Credit waits behind nothing, and grants don't pile up while the link is full.
    if (channel.controls.empty()) {
        if (const Credit grant = flow_.lend(channel); grant.bytes != 0 || grant.messages != 0)
            control(channel, wire::Kind::credit, grant.bytes, grant.messages);
    }
    const bool credit_deferred = !channel.controls.empty();
    const Transmitter::Backlog backlog = transmitter_.pump(channel, Urgency::now, worked);
    if (backlog != Transmitter::Backlog::none || credit_deferred || Receiver::may_steal(channel))
        busy_.include(channel);
    return worked || backlog == Transmitter::Backlog::ready;
}

bool Engine::prepare_to_sleep() noexcept {
    // Other sleepers needn't be woken by a round that finds nothing.
    const bool was_armed = std::exchange(armed_, false);
    throttle_.look_next_time();
    flow_.release_read();
    if (drive() || receiver_.pull_unmatched(Time::max())) {
        armed_ = was_armed;
        wake_sleepers();
        return false;
    }
    Time deadline = std::min({connector_.next_deadline(), flow_.next_deadline(receiver_.waiting_offers()),
 delivery_check_.next_deadline(), link_release_.next_deadline()});
    for (const Channel& channel : busy_) {
        if (channel.error != 0)
            return false;
        if (Receiver::may_steal(channel))
            deadline = coarse_now();
    }
    reactor_.wake_by(deadline);
    armed_ = true;
    throttle_.look_next_time();
    return true;
}

void Engine::tear_down_failed() noexcept {
    for (Channel& channel : connector_.channels())
        if (channel.error != 0)
            connector_.tear_down(channel);
}

void Engine::close(TxContext& tx) noexcept {
    tx = {};
    if (!peers_)
        return;
    peers_->for_each([&](Peer& peer) { transmitter_.drop_requests(peer, tx); });
    for (Channel& channel : connector_.channels()) {
        if (channel.state != Channel::State::up)
            continue;
        if (Transmitter::borrows_from(channel, tx))
            fail(channel, FI_ECONNABORTED, "a transmit context was closed in the middle of a transfer");
        // The next context of this index must not hear of them.
        for (List<Operation>* list : {&channel.unacknowledged, &channel.departing})
            for (Operation& operation : *list)
                if (operation.tx == &tx)
                    operation.tx = nullptr;
        resume_requests(channel);
    }
    tear_down_failed();
}

void Engine::close(RxContext& rx) noexcept {
    rx = {rx.match_queues, rx.receiver};
    rx.match_queues->drop_receives();
    flow_.release_read();
    for (Channel& channel : connector_.channels())
        if (Receiver::lands_in(channel, rx))
            fail(channel, FI_ECONNABORTED, "a receive context was closed in the middle of a transfer");
    tear_down_failed();
}

void Engine::say_goodbye() noexcept {
    connector_.stop();
    for (Channel& channel : connector_.channels()) {
        if (channel.error != 0)
            continue;
        // What is owed, above all the last acknowledgement, still goes out.
        if (channel.state == Channel::State::up) {
            channel.peer->primary = nullptr;
            bool worked = false;
            transmitter_.pump(channel, Urgency::more, worked);
        }
        channel.link->say_goodbye();
    }
    target_.release();
}

void Engine::disconnect() noexcept {
    say_goodbye();
    drain();
    for (Channel& channel : connector_.channels())
        fail(channel, FI_ESHUTDOWN, "this side has ended the connection");
    end_operations();
}

void Engine::shut_down() noexcept {
    if (std::exchange(ended_, true))
        return;
    connector_.stop();
    // In a forked child the links are the parent's, and must be left as they are.
    if (!fork_guard_.inherited()) {
        say_goodbye();
        drain();
    }
    observers_.clear();
    for (Channel& channel : connector_.channels())
        channel.error = FI_ESHUTDOWN;
    end_operations();
    receiver_.for_each_rx([](RxContext& rx) { rx.match_queues->purge(rx); });
    flow_.release_unread();
}

// Every channel must have failed.
void Engine::end_operations() noexcept {
    tear_down_failed();
    if (peers_)
        peers_->for_each([&](Peer& peer) { transmitter_.fail_requests(peer, {FI_ECANCELED, {}}); });
}

} // namespace weft
