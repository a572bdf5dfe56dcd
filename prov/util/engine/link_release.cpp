#include "prov/util/engine/engine.hpp"

namespace weft {
namespace {

constexpr milliseconds retry_period(100);

bool is_idle(const Session& session) noexcept {
    return session.state == Session::State::up && session.is_quiet() && session.peer->requests.empty() &&
           !session.has_queried;
}

void stop_requests(Session& session) noexcept {
    Peer& peer = *session.peer;
    if (peer.primary == &session)
        peer.standby = std::exchange(peer.primary, nullptr);
}

} // namespace

void LinkRelease::tick(Time now) noexcept {
    const uint64_t generation = engine_.peers().table().generation();
    if (std::exchange(generation_, generation) != generation)
        find_removed();
    else if (now < retry_at_)
        return;
    retry_at_ = now + retry_period;
    for (Peer& peer : removed_) {
        if (peer.in_table().address != FI_ADDR_NOTAVAIL || ask(peer)) {
            List<Peer, RemovedTag>::remove(peer);
            engine_.peers().may_be_idle(peer);
        }
    }
}

Time LinkRelease::next_deadline() noexcept {
    if (generation_ != engine_.peers().table().generation() && !engine_.connector().sessions().empty())
        return coarse_now();
    return removed_.empty() ? Time::max() : retry_at_;
}

// A peer that was never inserted keeps its link: from behind NAT, that is the only way to answer it.
void LinkRelease::find_removed() noexcept {
    engine_.peers().for_each([&](Peer& peer) {
        if (peer.in_table().address == FI_ADDR_NOTAVAIL && std::exchange(peer.was_in_table, false))
            removed_.include(peer);
    });
}

// Returns whether nothing is left to ask for.
bool LinkRelease::ask(Peer& peer) noexcept {
    if (!peer.requests.empty())
        return false;
    engine_.delivery_check().forget(peer);
    peer.inject_waiting = false;
    peer.dial_error = 0;
    bool asked_all = true;
    for (Session& session : peer.sessions) {
        if (session.is_being_released())
            continue;
        asked_all &= session.asked_to_release = is_idle(session);
        if (session.asked_to_release) {
            stop_requests(session);
            engine_.control(session, wire::Kind::release, 0);
        }
    }
    return asked_all;
}

void LinkRelease::on_release(Session& session) noexcept {
    if (session.agreed_to_release || session.rejects_queued > wire::max_unacknowledged)
        return engine_.violation(session, "it asked too often to release the link");
    session.agreed_to_release = is_idle(session);
    if (session.agreed_to_release)
        stop_requests(session);
    else
        ++session.rejects_queued;
    engine_.control(session, session.agreed_to_release ? wire::Kind::released : wire::Kind::keep, 0);
}

void LinkRelease::on_keep(Session& session) noexcept {
    if (!std::exchange(session.asked_to_release, false))
        return engine_.violation(session, "it answered a question that nobody asked");
    removed_.include(*session.peer);
    engine_.connector().review_standby(*session.peer);
}

void LinkRelease::on_released(Session& session) noexcept {
    if (!session.asked_to_release)
        return engine_.violation(session, "it answered a question that nobody asked");
    session.link->say_goodbye();
    engine_.fail(session, FI_ESHUTDOWN, "its address has been removed");
}

} // namespace weft
