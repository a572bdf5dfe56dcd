#include "prov/tcp/transport.hpp"

#include <thread>

namespace weft::tcp {
namespace {

// Several round trips.
constexpr uint64_t polls_until_cold = 2048;
constexpr int checks_per_timeout = 8;

} // namespace

TcpTransport::TcpTransport(LinkEvents& events) : timeout_(peer_timeout()), events_(events), flusher_(Flusher::share()) {}

Name TcpTransport::listen(const Name& wanted) {
    Bound bound = bind_listener(to_sockaddr(wanted));
    Name name = to_name(bound.address);
    listener_ = std::make_unique<Listener>(events_.provider(), events_.reactor(), std::move(bound.socket),
                                           [this](Fd socket) { events_.on_accepted(adopt(std::move(socket))); });
    listener_->add_socket(listen_for_probes(listener_->socket()));
    family_ = bound.address.family();
    return name;
}

std::unique_ptr<Link> TcpTransport::adopt(Fd socket) {
    return std::make_unique<TcpLink>(*this, std::move(socket), TcpLink::Stage::connected, nullptr);
}

std::unique_ptr<Link> TcpTransport::dial(const Name& peer, unsigned /*attempt*/) {
    const SockAddr address = to_sockaddr(peer);
    require(address.family() == family_, FI_EHOSTUNREACH,
            family_ == AF_INET ? "the address families differ: it has IPv6, and this endpoint IPv4"
                               : "the address families differ: it has IPv4, and this endpoint IPv6");
    Fd socket = make_socket(address.family());
    start_connect(socket, address);
    errno = connect_result(socket);
    if (errno != 0 && errno != EINPROGRESS)
        throw_errno("connect");
    const TcpLink::Stage stage = errno == 0 ? TcpLink::Stage::connected : TcpLink::Stage::connecting;
    return std::make_unique<TcpLink>(*this, std::move(socket), stage, std::make_unique<DialProbe>(address, coarse_now()));
}

void TcpTransport::add(TcpLink& link) noexcept {
    links_.push_back(link);
    note_written(link);
}

void TcpTransport::remove(TcpLink& link) noexcept {
    List<TcpLink>::remove(link);
    List<TcpLink, HeldTag>::exclude(link);
    List<TcpLink, StalledTag>::exclude(link);
    List<TcpLink, SuspectTag>::exclude(link);
    if (last_heard_ == &link)
        hot_ = last_heard_ = nullptr;
}

void TcpTransport::note_written(TcpLink& link) noexcept {
    if (List<TcpLink, SuspectTag>::holds(link))
        return;
    if (suspects_.empty()) {
        next_check_ = coarse_now() + timeout_ / checks_per_timeout;
        events_.reactor().wake_by(next_check_);
    }
    suspects_.push_back(link);
}

std::unique_ptr<Feed> TcpTransport::feed(const Fd& socket, Feed::Reader& reader) noexcept {
    if (!std::exchange(uring_tried_, true))
        uring_ = Uring::open(events_.provider());
    return uring_ && uring_->running() ? uring_->feed(socket, reader) : nullptr;
}

void TcpTransport::note_input(TcpLink& link, bool may_turn_hot) noexcept {
    hot_ = std::exchange(last_heard_, &link) == &link && (may_turn_hot || hot_) ? &link : nullptr;
    hot_heard_at_ = polls_;
}

bool TcpTransport::read_hot() noexcept {
    const bool worked = hot_->poll();
    if (worked)
        hot_heard_at_ = polls_;
    else if (polls_ - hot_heard_at_ > polls_until_cold)
        hot_ = nullptr;
    return worked;
}

bool TcpTransport::catch_up() noexcept {
    bool worked = false;
    for (TcpLink& link : held_) {
        // A send that polls for credit says nothing about what the program does after its burst.
        if (!events_.is_submitting()) {
            link.note_poll();
            List<TcpLink, HeldTag>::remove(link);
        }
        worked |= link.flush();
    }
    // The next send starts a new burst.
    ++polls_;
    // Each either stays off the list or goes to its end.
    for (const TcpLink* last = stalled_.empty() ? nullptr : &stalled_.back(); last;) {
        TcpLink& link = stalled_.front();
        worked |= link.read();
        if (&link == last)
            break;
    }
    return worked;
}

void TcpTransport::tick(Time now) noexcept {
    if (suspects_.empty() || now < next_check_)
        return;
    next_check_ = now + timeout_ / checks_per_timeout;
    for (TcpLink& link : suspects_)
        if (!link.check(now, timeout_))
            List<TcpLink, SuspectTag>::remove(link);
}

bool TcpTransport::arm() noexcept {
    if (!suspects_.empty())
        events_.reactor().wake_by(next_check_);
    return (!uring_ || uring_->arm()) && held_.empty() && stalled_.empty();
}

// Linger takes over what is left. Waiting while bytes move only serves a process that next ends without calling exit.
void TcpTransport::drain() noexcept {
    listener_.reset();
    const Time start = Clock::now();
    Time moved_at = start;
    for (size_t before = SIZE_MAX;; std::this_thread::sleep_for(std::chrono::microseconds(200))) {
        size_t at_risk = 0;
        for (TcpLink& link : links_)
            at_risk += link.drain();
        const Time now = Clock::now();
        if (std::exchange(before, at_risk) != at_risk)
            moved_at = now;
        if (at_risk == 0 || now - moved_at >= milliseconds(50) || now - start >= milliseconds(900))
            return;
    }
}

} // namespace weft::tcp
