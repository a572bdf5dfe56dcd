// Sessions from birth to end: dialling, the handshake, two peers that dial each other at once, and what a lost link
// means for its peer.
#pragma once

#include "prov/util/engine/session.hpp"

namespace weft {

class Engine;

class Connector {
public:
    Connector(Engine& engine, std::string key);

    // Starts to connect, unless that is under way. A failure ends the peer's requests.
    void dial(Peer& peer) noexcept;
    void accept(std::unique_ptr<Link> link);
    // Takes a link that is connected and authenticated already. The engine dials nobody from then on.
    void attach(std::unique_ptr<Link> link, Peer& peer);

    void on_connected(Session& session) noexcept;
    // A frame on a session that is not up. If it throws, nothing has changed.
    void on_frame(Session& session, wire::Kind kind, Bytes frame);

    // Destroys a session that has an error.
    void tear_down(Session& session) noexcept;
    // Drops the handshakes that have run out of time, and dials again where that is due.
    void tick(Time now) noexcept;
    Time next_deadline() noexcept;
    // Whether a new link is likely soon.
    bool expectant(Time now) const noexcept { return now < expectant_until_; }
    void expect_links() noexcept;

    List<Session>& sessions() noexcept { return sessions_; }
    const std::string& key() const noexcept { return key_; }
    uint64_t incarnation() const noexcept { return incarnation_; }
    void stop() noexcept { may_dial_ = false; }

private:
    Session& add(std::unique_ptr<Link> link, Session::State state);
    void close_loop(Peer& peer);
    void on_hello(Session& session, Bytes frame);
    void on_answer(Session& session, wire::Kind kind, Bytes frame) noexcept;
    void on_proof(Session& session, Bytes frame);
    void greet(Session& session, wire::Kind kind, Bytes more) noexcept;
    void send(Session& session, Bytes first, Bytes second) noexcept;
    void turn_away(Session& session, wire::Refusal reason) noexcept;
    wire::Mac sign(const Session& session, bool by_dialler) const noexcept;
    bool verify(const Session& session, Bytes mac, bool by_dialler) const noexcept;
    void admit(Session& session, Peer& peer) noexcept;
    bool must_wait(const Session& session) const noexcept;
    void give_up_crossed_dial(Peer& peer) noexcept;
    void welcome(Session& session) noexcept;
    void bring_up(Session& session) noexcept;
    void welcome_parked(Peer& peer) noexcept;
    void forget_unproven(Session& session) noexcept;
    void after_dial_ended(Peer& peer, int error, const char* cause, bool dropped) noexcept;
    void after_link_ended(Peer& peer, bool was_primary, const Failure& failure, const char* text) noexcept;
    void schedule_redial(Peer& peer, milliseconds delay) noexcept;

    Engine& engine_;
    std::string key_;
    uint64_t incarnation_;
    milliseconds handshake_timeout_;
    bool may_dial_ = true;
    Time expectant_until_;
    List<Session> sessions_;
    // Accepted links whose peer has yet to say who it is, or to prove it; oldest first.
    List<Session, UnprovenTag> unproven_;
    size_t unproven_count_ = 0;
    List<Peer, RedialTag> redials_;
};

} // namespace weft
