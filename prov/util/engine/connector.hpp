// Makes channels: it dials, accepts, runs the handshakes, and settles which link stays when two peers dial each other.
#pragma once

#include "prov/util/engine/channel_selector.hpp"
#include "prov/util/engine/early_messages.hpp"
#include "prov/util/engine/peers.hpp"

namespace weft {

class LinkFactory {
public:
    // As Transport::dial().
    virtual std::unique_ptr<Link> dial(const Name& peer, unsigned attempt) = 0;
    virtual std::unique_ptr<Link> dial_self() = 0;

protected:
    ~LinkFactory() = default;
};

class Connector final : Scheduler::Task {
public:
    struct Parts {
        const Identity& self;
        LinkFactory& links;
        Scheduler& scheduler;
        Peers& peers;
        FlowControl& flow;
        DeliveryCheck& delivery_check;
        ChannelSelector& selector;
        EarlyMessages& early;
    };

    explicit Connector(const Parts& parts);

    // For a peer with requests and no primary. It starts to connect, unless that is under way. A failure ends the
    // peer's requests.
    void dial(Peer& peer) noexcept;
    void accept(std::unique_ptr<Link> link);
    // Takes a link that is connected and authenticated already. Nobody is dialled from then on.
    void attach(std::unique_ptr<Link> link, Peer& peer);

    void on_connected(Handshake& handshake) noexcept;
    // It may destroy the handshake. If it throws, nothing has changed.
    void on_frame(Handshake& handshake, wire::Kind kind, Bytes frame);
    // A channel has ended, for which other links of its peer may have been waiting.
    void welcome_waiting(Peer& peer) noexcept;

    // Drops the handshakes that have run out of time, and dials again where that is due.
    void tick(Time now) noexcept;
    Time next_deadline() noexcept;
    // Whether a new link is likely soon.
    bool expects_links(Time now) const noexcept { return now < expects_links_until_; }

    bool is_stopped() const noexcept { return stopped_; }
    void stop() noexcept { stopped_ = true; }
    // Destroys them all, after stop().
    void drop_handshakes() noexcept;

private:
    // Destroys the handshakes that have failed.
    bool run() noexcept override;
    void tear_down(Handshake& handshake) noexcept;
    void after_dial_ended(Peer& peer, int error, const char* cause, bool dropped) noexcept;
    void schedule_redial(Peer& peer, milliseconds delay) noexcept;
    void expect_links() noexcept;

    Handshake& start(std::unique_ptr<Link> link);
    void forget_silent(Handshake& handshake) noexcept;
    void on_greeted(Handshake& handshake) noexcept;
    Peer& identify(const Handshake& handshake);
    void on_proven(Handshake& handshake) noexcept;
    bool must_wait(const Handshake& handshake) const noexcept;
    static void give_up_crossed_dial(Peer& peer) noexcept;
    void establish(Handshake& handshake, std::unique_ptr<Channel> channel) noexcept;
    void open_without_handshake(std::unique_ptr<Link> link, Peer& peer, const Credit& loan, uint64_t incarnation);
    void open(Channel& channel, const Credit& loan) noexcept;

    const Identity& self_;
    LinkFactory& links_;
    Scheduler& scheduler_;
    Peers& peers_;
    FlowControl& flow_;
    DeliveryCheck& delivery_check_;
    ChannelSelector& selector_;
    EarlyMessages& early_;
    milliseconds silence_timeout_;
    bool stopped_ = false;
    Time expects_links_until_;
    // Accepted links that have yet to bring a hello, oldest first. After a valid one a dialler may be as slow as any
    // peer.
    List<Handshake, UnprovenTag> silent_;
    size_t silent_count_ = 0;
    List<Peer, RedialTag> redials_;
};

} // namespace weft
