// Sessions from birth to end: dialling, the handshake, two peers that dial each other at once, and what a lost link
// means for its peer.
#pragma once

#include "prov/util/engine/explanation.hpp"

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

    void on_connected(Channel& channel) noexcept;
    // A frame on a channel that is not up. If it throws, nothing has changed.
    void on_frame(Channel& channel, wire::Kind kind, Bytes frame);

    // Makes the peer's standby its primary, if nothing stands in the way any more.
    void review_standby(Peer& peer) noexcept;
    // For all that waits for a link to the peer, an inject that is being retried included.
    void fail_requests(Peer& peer, int error, std::string_view text) noexcept;

    // Destroys a channel that has an error.
    void tear_down(Channel& channel) noexcept;
    // Drops the handshakes that have run out of time, and dials again where that is due.
    void tick(Time now) noexcept;
    Time next_deadline() noexcept;
    // Whether a new link is likely soon.
    bool expectant(Time now) const noexcept { return now < expectant_until_; }
    void expect_links() noexcept;

    List<Channel>& channels() noexcept { return channels_; }
    size_t channel_count() const noexcept { return channel_count_; }
    const std::string& key() const noexcept { return key_; }
    uint64_t incarnation() const noexcept { return incarnation_; }
    void stop() noexcept { may_dial_ = false; }

private:
    // What is needed of a channel that was up, once it has been destroyed.
    struct Ending {
        int error;
        uint64_t incarnation;
        // It was the primary or the standby.
        bool was_chosen;
        bool released;
    };

    Channel& add(std::unique_ptr<Link> link, Channel::State state);
    void close_loop(Peer& peer);
    void on_hello(Channel& channel, Bytes frame);
    void on_answer(Channel& channel, wire::Kind kind, Bytes frame) noexcept;
    void on_proof(Channel& channel, Bytes frame);
    void greet(Channel& channel, wire::Kind kind) noexcept;
    void send(Channel& channel, std::initializer_list<Bytes> parts) noexcept;
    void turn_away(Channel& channel, wire::Refusal reason) noexcept;
    void prepare_hello(Channel& channel, const Name& dialled) const;
    std::optional<wire::Refusal> check_hello(const Channel& channel, Bytes mac) const;
    void challenge(Channel& channel) noexcept;
    void admit(Channel& channel, Peer& peer) noexcept;
    bool must_wait(const Channel& channel) const noexcept;
    void give_up_crossed_dial(Peer& peer) noexcept;
    void welcome(Channel& channel) noexcept;
    void bring_up(Channel& channel) noexcept;
    void welcome_parked(Peer& peer) noexcept;
    void forget_unproven(Channel& channel) noexcept;
    void after_dial_ended(Peer& peer, int error, const char* cause, bool dropped) noexcept;
    void after_link_ended(Peer& peer, const Ending& ending, const Explanation& text) noexcept;
    void schedule_redial(Peer& peer, milliseconds delay) noexcept;

    Engine& engine_;
    std::string key_;
    uint64_t incarnation_;
    milliseconds handshake_timeout_;
    bool may_dial_ = true;
    Time expectant_until_;
    List<Channel> channels_;
    size_t channel_count_ = 0;
    // Accepted links that have yet to bring a hello, oldest first.
    List<Channel, UnprovenTag> unproven_;
    size_t unproven_count_ = 0;
    // These have brought a hello with the right Mac, so their diallers may be as slow as any peer.
    List<Channel, UnprovenTag> challenged_;
    List<Peer, RedialTag> redials_;
};

} // namespace weft
