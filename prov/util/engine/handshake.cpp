#include "prov/util/engine/handshake.hpp"

#include "prov/util/base/assert.hpp"
#include "prov/util/os/random.hpp"

#include <cstdio>

namespace weft {
namespace {

constexpr const char* not_the_handshake = "it did not follow Weft's handshake";

const char* describe(wire::Refusal reason) noexcept {
    switch (reason) {
    case wire::Refusal::key:
        return "the two sides have different authorization keys";
    case wire::Refusal::name:
        return "the name that was dialled is not that of the endpoint at its address: it is stale, or lacks its secret";
    case wire::Refusal::key_or_name:
        return "the two sides have different authorization keys, or the name that was dialled is stale";
    default:
        return "the two sides run versions of Weft that can't talk to each other";
    }
}

int error_of(wire::Refusal reason) noexcept {
    return reason == wire::Refusal::key || reason == wire::Refusal::name || reason == wire::Refusal::key_or_name
               ? FI_EACCES
               : FI_ECONNABORTED;
}

// It never goes on the wire. Each host has a scope of its own for a link-local address.
size_t alias_of(std::string_view name, size_t secret_size) noexcept {
    if (SockAddr::from(name.data(), name.size()).value_or(SockAddr()).needs_scope())
        return std::hash<std::string_view>()(name.substr(0, offsetof(sockaddr_in6, sin6_scope_id)));
    return std::hash<std::string_view>()(name.substr(0, name.size() - secret_size));
}

} // namespace

Handshake::Handshake(const Identity& self, Scheduler& scheduler, Scheduler::Task& on_failure,
                     std::unique_ptr<Link> link)
    : self_(self), scheduler_(scheduler), on_failure_(on_failure), link_(std::move(link)) {
    own_.nonce = random_value<wire::Nonce>();
    link_->handshake_ = this;
    scheduler.handshakes().push_back(*this);
}

Handshake::~Handshake() {
    List<Handshake>::remove(*this);
    List<Handshake, PeerTag>::exclude(*this);
}

void Handshake::address_to(const Name& dialled) {
    const Addressing& addressing = self_.addressing;
    const size_t own_secret_size = addressing.secret_of(self_.name).size();
    state_ = State::connecting;
    key_ = LinkKey(self_.key, addressing.secret_of(dialled));
    alias_ = alias_of(self_.name, own_secret_size);
    own_.dialler_size = static_cast<uint16_t>(self_.name.size());
    own_.dialled_size = static_cast<uint16_t>(dialled.size() - addressing.secret_of(dialled).size());
    names_ = self_.name + dialled.substr(0, own_.dialled_size);
    key_.mask(std::span(names_).first(self_.name.size()).last(own_secret_size), own_.nonce);
    early = {key_, own_.nonce};
}

void Handshake::fail(int error, const char* cause) noexcept {
    if (error_ != 0)
        return;
    error_ = error;
    std::snprintf(cause_.data(), cause_.size(), "%s", cause);
    scheduler_.defer(on_failure_);
}

Handshake::Event Handshake::violation(const char* cause) noexcept {
    fail(FI_ECONNABORTED, cause);
    return Event::none;
}

Handshake::Event Handshake::turn_away(wire::Refusal reason) noexcept {
    send({bytes_of(wire::Control{{wire::Kind::refusal}, static_cast<uint64_t>(reason), 0})});
    fail(error_of(reason), describe(reason));
    return Event::none;
}

Transcript Handshake::transcript(wire::Kind kind) const noexcept {
    const wire::Nonce& acceptor_nonce = is_dialler() ? theirs_.nonce : own_.nonce;
    return {dialler_nonce(), kind == wire::Kind::hello ? wire::Nonce() : acceptor_nonce, names_};
}

uint64_t Handshake::receiving_id() const noexcept {
    uint64_t id = 0;
    std::memcpy(&id, dialler_nonce().data(), sizeof id);
    return id ^ (is_dialler() ? 1 : 0);
}

void Handshake::send(std::initializer_list<Bytes> parts) noexcept {
    size_t size = 0;
    for (const Bytes part : parts)
        size += part.size();
    if (!send_frame(*link_, size, [&](std::byte* out) {
            for (const Bytes part : parts)
                out = std::ranges::copy(part, out).out;
        }))
        return fail(FI_ECONNRESET, "the link took no frame during its handshake");
    link_->push(Urgency::now);
}

void Handshake::greet(wire::Kind kind) noexcept {
    own_.header = {
        kind, static_cast<uint8_t>((self_.key.empty() ? 0 : wire::has_key) | (self_.wildcard ? wire::wildcard : 0))};
    own_.version = wire::version;
    own_.incarnation = self_.incarnation;
    const bool signs = key_ && (kind == wire::Kind::hello || kind == wire::Kind::welcome);
    const wire::Mac mac = signs ? key_.sign(kind, transcript(kind)) : wire::Mac();
    send({bytes_of(own_), kind == wire::Kind::hello ? std::as_bytes(std::span(names_)) : Bytes(),
          signs ? bytes_of(mac) : Bytes()});
}

void Handshake::send_hello(const Credit& loan) noexcept {
    WEFT_ASSERT(state_ == State::connecting);
    state_ = key_ ? State::awaiting_challenge : State::awaiting_welcome;
    own_.bytes = loan.bytes;
    own_.messages = loan.messages;
    greet(wire::Kind::hello);
}

void Handshake::send_challenge() noexcept {
    WEFT_ASSERT(state_ == State::awaiting_proof);
    greet(wire::Kind::challenge);
}

void Handshake::send_hold() noexcept {
    WEFT_ASSERT(state_ == State::proven);
    greet(wire::Kind::hold);
}

void Handshake::send_welcome(const Credit& loan) noexcept {
    WEFT_ASSERT(state_ == State::proven);
    own_.bytes = loan.bytes;
    own_.messages = loan.messages;
    greet(wire::Kind::welcome);
}

Handshake::Event Handshake::on_frame(wire::Kind kind, Bytes frame) {
    if (state_ == State::awaiting_hello && kind == wire::Kind::hello)
        return on_hello(frame);
    if (is_dialler() && state_ != State::connecting)
        return on_answer(kind, frame);
    if (state_ != State::awaiting_proof || kind != wire::Kind::proof)
        return violation(not_the_handshake);
    if (!key_.verify(frame.subspan(sizeof(wire::Header)), kind, transcript(kind)))
        return turn_away(wire::Refusal::key);
    state_ = State::proven;
    return Event::proven;
}

Handshake::Event Handshake::on_hello(Bytes frame) {
    if (!take(frame, theirs_) || theirs_.version != wire::version)
        return turn_away(wire::Refusal::version);
    const size_t names_size = size_t{theirs_.dialler_size} + theirs_.dialled_size;
    if (names_size > std::min(frame.size(), 2 * limits::name_size))
        return violation("it gave a malformed name");
    const Addressing& addressing = self_.addressing;
    names_.assign(reinterpret_cast<const char*>(frame.data()), names_size);
    claimed_name_ = addressing.parse(names_.data(), theirs_.dialler_size).name;
    if (claimed_name_.empty())
        return violation("it gave a malformed name");
    key_ = LinkKey(self_.key, addressing.secret_of(self_.name));
    if (const std::optional<wire::Refusal> refusal = check_hello(frame.subspan(names_size)))
        return turn_away(*refusal);
    key_.mask(std::span(claimed_name_).last(addressing.secret_of(claimed_name_).size()), theirs_.nonce);
    alias_ = alias_of(std::string_view(names_).substr(theirs_.dialler_size), 0);
    early = {key_, own_.nonce, theirs_.nonce};
    state_ = key_ ? State::awaiting_proof : State::proven;
    return Event::greeted;
}

// The dialler proves itself first, so a stranger gets nothing with which to guess the key.
std::optional<wire::Refusal> Handshake::check_hello(Bytes mac) const {
    const bool has_secret = !self_.addressing.secret_of(self_.name).empty();
    if (((theirs_.header.flags & wire::has_key) != 0) == self_.key.empty())
        return wire::Refusal::key;
    if (key_ ? !key_.verify(mac, wire::Kind::hello, transcript(wire::Kind::hello)) : !mac.empty())
        return self_.key.empty() ? wire::Refusal::name : has_secret ? wire::Refusal::key_or_name : wire::Refusal::key;
    if (!key_ || has_secret)
        return {};
    // Every holder of the key would take this hello, so whoever was dialled by mistake could pass it on.
    const Name dialled = names_.substr(theirs_.dialler_size);
    const SockAddr local = link_->ends().local;
    if (dialled != self_.name && (local.family() == AF_UNSPEC || !to_sockaddr(dialled).reaches(local)))
        return wire::Refusal::name;
    return {};
}

Name Handshake::source_name() const {
    SockAddr source = (theirs_.header.flags & wire::wildcard) != 0 ? link_->ends().remote : SockAddr();
    if (source.family() == AF_UNSPEC || source.family() != to_sockaddr(claimed_name_).family())
        return {};
    source.set_port(to_sockaddr(claimed_name_).port());
    return self_.addressing.with_address(claimed_name_, source);
}

Handshake::Event Handshake::on_answer(wire::Kind kind, Bytes frame) noexcept {
    if (wire::Control refusal; kind == wire::Kind::refusal && take(frame, refusal)) {
        const auto reason = static_cast<wire::Refusal>(refusal.first);
        fail(error_of(reason), describe(reason));
        return Event::none;
    }
    const bool expects_challenge = state_ == State::awaiting_challenge;
    if ((kind != wire::Kind::welcome && kind != (expects_challenge ? wire::Kind::challenge : wire::Kind::hold)) ||
        !take(frame, theirs_) || theirs_.version != wire::version)
        return violation(not_the_handshake);
    if (kind == wire::Kind::challenge) {
        state_ = State::awaiting_welcome;
        send({bytes_of(wire::Header{wire::Kind::proof}),
              bytes_of(key_.sign(wire::Kind::proof, transcript(wire::Kind::proof)))});
        early.receiving = theirs_.nonce;
        return Event::challenged;
    }
    if (kind == wire::Kind::hold) {
        state_ = State::held;
        return Event::held;
    }
    if (!key_ || (!expects_challenge && key_.verify(frame, kind, transcript(kind))))
        return Event::welcomed;
    fail(FI_EACCES, describe(self_.key.empty() ? wire::Refusal::name : wire::Refusal::key));
    return Event::none;
}

void Handshake::hand_over(Channel& channel) noexcept {
    channel.peer = peer;
    channel.incarnation = theirs_.incarnation;
    channel.alias = alias_;
    channel.receiving_id = receiving_id();
    channel.sending_id = channel.receiving_id ^ 1;
    channel.sending.add_credit({theirs_.bytes, theirs_.messages});
    channel.early = early;
    link_->on_established(key_.derive_secret(transcript(wire::Kind::welcome)), is_dialler());
    channel.attach(std::move(link_));
}

} // namespace weft
