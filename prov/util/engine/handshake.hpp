// One link from its opening until both sides have accepted it:
//     hello, [challenge, proof,] [hold,] then welcome or refusal.
// It owns the link meanwhile. The Connector decides when to go on; this knows the frames and their cryptography.
#pragma once

#include "prov/util/engine/scheduler.hpp"

namespace weft {

// What an endpoint says of itself.
struct Identity {
    const Addressing& addressing;
    // Empty if peers need none.
    std::string key;
    uint64_t incarnation;
    Name name;
    // It listens on all of its host's addresses.
    bool wildcard = false;
};

struct UnprovenTag;

class Handshake : public ListNode<>, public ListNode<PeerTag>, public ListNode<UnprovenTag> {
public:
    enum class State : uint8_t {
        // The dialling side. A link that is held waits at the peer for the outcome of another.
        connecting,
        awaiting_challenge,
        awaiting_welcome,
        held,
        // The accepting side.
        awaiting_hello,
        awaiting_proof,
        proven,
    };

    // What a frame has achieved.
    enum class Event : uint8_t { none, greeted, challenged, proven, held, welcomed };

    // `on_failure` is deferred when the handshake fails, and must destroy it.
    Handshake(const Identity& self, Scheduler& scheduler, Scheduler::Task& on_failure, std::unique_ptr<Link> link);
    Handshake(const Handshake&) = delete;
    Handshake& operator=(const Handshake&) = delete;
    ~Handshake();

    // Makes this the dialling side.
    void address_to(const Name& dialled);
    // `loan` is the credit that the peer starts with.
    void send_hello(const Credit& loan) noexcept;
    void send_challenge() noexcept;
    void send_hold() noexcept;
    void send_welcome(const Credit& loan) noexcept;
    // If it throws, nothing has changed.
    Event on_frame(wire::Kind kind, Bytes frame);
    // The first cause stands.
    void fail(int error, const char* cause) noexcept;
    // After the welcome: gives the link, and what has been agreed, to a new channel.
    void hand_over(Channel& channel) noexcept;

    State state() const noexcept { return state_; }
    bool is_dialler() const noexcept { return state_ < State::awaiting_hello; }
    int error() const noexcept { return error_; }
    const char* cause() const noexcept { return cause_.data(); }
    Time opened_at() const noexcept { return opened_at_; }
    Link& link() const noexcept { return *link_; }
    Credit loan() const noexcept { return {own_.bytes, own_.messages}; }

    // These need the peer's greeting.
    uint64_t peer_incarnation() const noexcept { return theirs_.incarnation; }
    size_t alias() const noexcept { return alias_; }
    const Name& claimed_name() const noexcept { return claimed_name_; }
    // The dialler's name at the address that it has called from. Empty unless it listens there too.
    Name source_name() const;

    // These need the hello.
    const LinkKey& key() const noexcept { return key_; }
    const wire::Nonce& dialler_nonce() const noexcept { return is_dialler() ? own_.nonce : theirs_.nonce; }
    uint64_t receiving_id() const noexcept;

    // Null until the hello has been checked.
    Peer* peer = nullptr;
    // EarlyMessages': what has been sent on this link, and what may be taken from it.
    uint32_t last_early_number = 0;
    size_t early_bytes = 0;
    EarlyKeys early;
    std::optional<wire::Control> last_early_ack;

private:
    Event on_hello(Bytes frame);
    std::optional<wire::Refusal> check_hello(Bytes mac) const;
    Event on_answer(wire::Kind kind, Bytes frame) noexcept;
    Event violation(const char* cause) noexcept;
    Event turn_away(wire::Refusal reason) noexcept;
    void greet(wire::Kind kind) noexcept;
    void send(std::initializer_list<Bytes> parts) noexcept;
    Transcript transcript(wire::Kind kind) const noexcept;

    const Identity& self_;
    Scheduler& scheduler_;
    Scheduler::Task& on_failure_;
    std::unique_ptr<Link> link_;
    State state_ = State::awaiting_hello;
    int error_ = 0;
    std::array<char, 160> cause_{};
    Time opened_at_ = coarse_now();
    wire::Greeting own_{};
    wire::Greeting theirs_{};
    LinkKey key_;
    // The dialler's name and the dialled one, as the hello has them.
    std::string names_;
    Name claimed_name_;
    size_t alias_ = 0;
};

} // namespace weft
