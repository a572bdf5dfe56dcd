// The progress loop's slow half, and the ends of contexts and of the engine.
#include "prov/util/engine/engine.hpp"

#include "prov/util/engine/loop.hpp"

namespace weft {
namespace {

// How long a receive has to claim an offer before its payload is buffered, at the price of a second copy.
constexpr milliseconds offer_grace(2);

} // namespace

Engine::Engine(const EngineSetup& setup)
    : Pollable(setup.locked), provider_(setup.provider), addressing_(setup.addressing), triggers_(setup.triggers),
      target_(*this, setup.regions), flow_(*this, setup.budgets), receiver_(*this, flow_), connector_(*this, setup.key),
      delivery_check_(*this), link_release_(*this), transmitter_(*this, setup.queue_size) {}

ssize_t Engine::submit(Outbox& outbox, const Request& request) {
    Peer* known = peers_->cached(request.to.address);
    const auto catch_up = [&](bool with_reactor) {
        if (with_reactor)
            pace_.look_next_time();
        submitting_ = true;
        drive();
        submitting_ = false;
        known = nullptr;
    };
    // The peer may have connected, ended or lent credit since the last poll.
    const Session* session = known ? known->primary : nullptr;
    if (!session)
        catch_up(true);
    else if (request.kind == wire::Kind::message && known->requests.empty() &&
             request.size() <= session->link->traits.eager_limit && !session->credit.covers(request.size(), false))
        catch_up(false);

    const ssize_t result = transmitter_.submit(known ? *known : peers_->at(request.to.address), outbox, request);
    if (result != -FI_EAGAIN)
        return result;
    catch_up(!session);
    return transmitter_.submit(peers_->at(request.to.address), outbox, request);
}

void Engine::control(Session& session, const wire::Control& frame) noexcept {
    if (!session.controls.reserve(1))
        return fail(session, FI_ENOMEM, "out of memory");
    session.controls.push() = frame;
    mark_busy(session);
}

void Engine::pump(Session& session, Urgency urgency) noexcept {
    bool worked = false;
    if (session.error == 0 && transmitter_.pump(session, urgency, worked) != Transmitter::Backlog::none)
        mark_busy(session);
    else if (worked && !followers_.empty())
        disturb();
}

void Engine::answer_now(Session& session) noexcept {
    pump(session, Urgency::prompt);
    target_.release();
}

void Engine::fail(Session& session, int error, const char* cause) noexcept {
    if (session.error != 0)
        return;
    session.error = error;
    session.update_readiness();
    std::snprintf(session.cause.data(), session.cause.size(), "%s", cause);
    mark_busy(session);
}

void Engine::on_peer_gone(Peer& peer, const Failure& failure) noexcept {
    for (Follower* follower : followers_)
        follower->on_peer_gone(peer, failure);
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

void Engine::set_patience(Patience patience, Time now) noexcept {
    constexpr unsigned while_expecting_links = 64;
    if (connector_.expectant(now))
        patience.idle = std::min(patience.idle, while_expecting_links);
    // After a sleep the news is in the Reactor.
    pace_.looked(now, armed_ ? Patience{1, 1} : patience);
}

bool Engine::settle(bool worked) noexcept {
    const bool idle = !worked;
    // Serving one session can make another busy, which then waits for the next poll.
    List<Session, BusyTag> batch;
    while (!busy_.empty())
        batch.push_back(busy_.pop_front());
    while (!batch.empty())
        worked |= serve(batch.pop_front(), idle);
    worked = worked || std::ranges::any_of(followers_, &Follower::has_news);
    if (worked) {
        for (Follower* follower : followers_)
            follower->follow();
        disturb();
    }
    return worked;
}

bool Engine::serve(Session& session, bool idle) noexcept {
    bool worked = &session.link->traits == &LoopLink::link_traits && static_cast<LoopLink&>(*session.link).deliver();
    if (session.error != 0) {
        connector_.tear_down(session);
        return true;
    }
    if (session.state != Session::State::up)
        return false;
    worked |= idle && Receiver::may_steal(session) && receiver_.steal_if_stalled(session);
    // Credit waits behind nothing, and grants don't pile up while the link is full.
    if (session.controls.empty()) {
        if (const Credit grant = flow_.lend(session); grant.bytes != 0 || grant.messages != 0)
            control(session, wire::Kind::credit, grant.bytes, grant.messages);
    }
    const bool credit_deferred = !session.controls.empty();
    const Transmitter::Backlog backlog = transmitter_.pump(session, Urgency::now, worked);
    if (backlog != Transmitter::Backlog::none || credit_deferred || Receiver::may_steal(session))
        busy_.include(session);
    return worked || backlog == Transmitter::Backlog::ready;
}

bool Engine::prepare_to_sleep() noexcept {
    // Other sleepers needn't be woken by a round that finds nothing.
    const bool was_armed = std::exchange(armed_, false);
    pace_.look_next_time();
    flow_.release_read();
    if (drive() || receiver_.pull_unmatched(Time::max())) {
        armed_ = was_armed;
        disturb();
        return false;
    }
    Time deadline = std::min({connector_.next_deadline(), flow_.next_deadline(receiver_.waiting_offers()),
 delivery_check_.next_deadline(), link_release_.next_deadline()});
    for (const Session& session : busy_) {
        if (session.error != 0)
            return false;
        if (Receiver::may_steal(session))
            deadline = coarse_now();
    }
    reactor_.wake_by(deadline);
    armed_ = true;
    pace_.look_next_time();
    return true;
}

void Engine::tear_down_failed() noexcept {
    for (Session& session : connector_.sessions())
        if (session.error != 0)
            connector_.tear_down(session);
}

void Engine::close(Outbox& outbox) noexcept {
    outbox = {};
    if (!peers_)
        return;
    peers_->for_each([&](Peer& peer) { transmitter_.drop_requests(peer, outbox); });
    for (Session& session : connector_.sessions()) {
        if (session.state != Session::State::up)
            continue;
        if (Transmitter::borrows_from(session, outbox))
            fail(session, FI_ECONNABORTED, "a transmit context was closed in the middle of a transfer");
        // The next context of this index must not hear of them.
        for (List<Operation>* list : {&session.unacknowledged, &session.departing})
            for (Operation& operation : *list)
                if (operation.outbox == &outbox)
                    operation.outbox = nullptr;
        resume_requests(session);
    }
    tear_down_failed();
}

void Engine::close(Inbox& inbox) noexcept {
    inbox = {inbox.mailbox, inbox.receiver};
    inbox.mailbox->drop_receives();
    flow_.release_read();
    for (Session& session : connector_.sessions())
        if (Receiver::lands_in(session, inbox))
            fail(session, FI_ECONNABORTED, "a receive context was closed in the middle of a transfer");
    tear_down_failed();
}

void Engine::say_goodbye() noexcept {
    connector_.stop();
    for (Session& session : connector_.sessions()) {
        if (session.error != 0)
            continue;
        // What is owed, above all the last acknowledgement, still goes out.
        if (session.state == Session::State::up) {
            session.peer->primary = nullptr;
            bool worked = false;
            transmitter_.pump(session, Urgency::more, worked);
        }
        session.link->say_goodbye();
    }
    target_.release();
}

void Engine::disconnect() noexcept {
    say_goodbye();
    drain();
    for (Session& session : connector_.sessions())
        fail(session, FI_ESHUTDOWN, "this side has ended the connection");
    end_operations();
}

void Engine::shut_down() noexcept {
    if (std::exchange(ended_, true))
        return;
    connector_.stop();
    // In a forked child the links are the parent's, and must be left as they are.
    if (!birthplace_.inherited()) {
        say_goodbye();
        drain();
    }
    followers_.clear();
    for (Session& session : connector_.sessions())
        session.error = FI_ESHUTDOWN;
    end_operations();
    receiver_.for_each_inbox([](Inbox& inbox) { inbox.mailbox->purge(inbox); });
    flow_.release_unread();
}

// Every session must have failed.
void Engine::end_operations() noexcept {
    tear_down_failed();
    if (peers_)
        peers_->for_each([&](Peer& peer) { transmitter_.fail_requests(peer, {FI_ECANCELED, {}}); });
}

} // namespace weft
