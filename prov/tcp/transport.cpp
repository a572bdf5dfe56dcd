#include "prov/tcp/transport.hpp"

#include "src/settings.hpp"

#include <thread>

namespace weft::tcp {
namespace {

// About 200 µs, at the ReadPacer's pace.
constexpr unsigned reads_until_cold = 256;
constexpr int checks_per_timeout = 8;
constexpr milliseconds longest_check_period(250);

} // namespace

TcpTransport::TcpTransport(LinkEvents& events, Networks networks)
    : timeout_(peer_timeout()), check_period_(std::min(timeout_ / checks_per_timeout, longest_check_period)),
      events_(events), flusher_(Flusher::share()), networks_(networks), joins_(*this) {}

Name TcpTransport::listen(const Name& wanted) {
    Bound bound = bind_listener(to_sockaddr(wanted));
    Name name = to_name(bound.address);
    listener_ =
        std::make_unique<Listener>(events_.provider(), events_.reactor(), std::move(bound.socket), [this](Fd socket) {
            events_.on_accepted(std::make_unique<TcpLink>(*this, std::move(socket), TcpLink::Origin::accepted));
        });
    listener_->add_socket(listen_for_probes(listener_->socket()));
    listening_ = local_address(listener_->socket());
    return name;
}

std::unique_ptr<Link> TcpTransport::adopt(Fd socket) {
    return std::make_unique<TcpLink>(*this, std::move(socket), TcpLink::Origin::adopted);
}

std::unique_ptr<Link> TcpTransport::dial(const Name& peer, unsigned /*attempt*/) {
    const SockAddr address = to_sockaddr(peer);
    require(address.family() == listening_.family(), FI_EHOSTUNREACH,
            listening_.family() == AF_INET ? "the address families differ: it has IPv6, and this endpoint IPv4"
                                           : "the address families differ: it has IPv4, and this endpoint IPv6");
    Fd socket = dial_from(listening_, address);
    errno = connect_result(socket);
    require(errno != ECONNABORTED && errno != ECONNRESET, FI_EAGAIN, "the connection was reset at once");
    if (errno != 0 && errno != EINPROGRESS)
        throw_errno("connect");
    const TcpLink::Origin origin = errno == 0 ? TcpLink::Origin::dialled : TcpLink::Origin::dialling;
    return std::make_unique<TcpLink>(*this, std::move(socket), origin,
                                     std::make_unique<DialProbe>(address, coarse_now()));
}

const RailListeners* TcpTransport::open_rail_listeners() noexcept {
    try {
        if (!rail_listeners_ && listener_ && networks_ == Networks::all && settings::tcp_max_rails.get() > 1)
            rail_listeners_ =
                std::make_unique<RailListeners>(events_.provider(), events_.reactor(), joins_, listening_);
    } catch (const std::exception&) {
        log_exception(events_.provider(), FI_LOG_EP_CTRL);
    }
    return rail_listeners();
}

const RailListeners* TcpTransport::rail_listeners() const noexcept {
    return rail_listeners_ && !rail_listeners_->addresses().empty() ? rail_listeners_.get() : nullptr;
}

void TcpTransport::schedule(Reconnector& reconnector) noexcept {
    reconnecting_.include(reconnector);
    events_.reactor().wake_by(reconnector.next_deadline());
}

Reconnector* TcpTransport::find(uint64_t id, bool dialled) noexcept {
    for (const TcpLink& link : links_)
        if (Reconnector* found = link.reconnector(); found && found->key().id == id && found->key().dialled == dialled)
            return link.has_ended() ? nullptr : found;
    return nullptr;
}

void TcpTransport::add(TcpLink& link) noexcept {
    links_.push_back(link);
    note_written(link);
}

void TcpTransport::remove(TcpLink& link) noexcept {
    List<TcpLink>::remove(link);
    List<TcpLink, HeldTag>::exclude(link);
    List<TcpLink, StalledTag>::exclude(link);
    List<TcpLink, BorrowerTag>::exclude(link);
    List<TcpLink, SuspectTag>::exclude(link);
    if (last_heard_ == &link)
        hot_ = last_heard_ = nullptr;
    end_burst();
    pacer_.reset();
}

void TcpTransport::note_written(TcpLink& link) noexcept {
    pacer_.reset();
    if (List<TcpLink, SuspectTag>::holds(link))
        return;
    if (suspects_.empty()) {
        next_check_ = coarse_now() + check_period_;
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
    note_heard();
}

void TcpTransport::note_heard() noexcept {
    heard_at_ = polls_;
    empty_reads_ = 0;
    pacer_.reset();
}

bool TcpTransport::read_hot() noexcept {
    const bool worked = hot_->poll();
    if (worked)
        note_heard();
    else if (++empty_reads_ > reads_until_cold)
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
    // Each either stays off the list or goes to its end.
    for (const TcpLink* last = stalled_.empty() ? nullptr : &stalled_.back(); last;) {
        TcpLink& link = stalled_.front();
        worked |= link.retry();
        if (&link == last)
            break;
    }
    for (TcpLink& link : borrowers_)
        worked |= link.review_borrowed();
    return worked;
}

void TcpTransport::tick(Time now) noexcept {
    joins_.tick(now);
    for (Reconnector& reconnector : reconnecting_)
        reconnector.tick(now);
    if (suspects_.empty() || now < next_check_)
        return;
    next_check_ = now + check_period_;
    for (TcpLink& link : suspects_)
        if (!link.check(now, timeout_))
            List<TcpLink, SuspectTag>::remove(link);
}

Time TcpTransport::next_deadline() noexcept {
    Time deadline = std::min(joins_.next_deadline(), suspects_.empty() ? Time::max() : next_check_);
    for (const Reconnector& reconnector : reconnecting_)
        deadline = std::min(deadline, reconnector.next_deadline());
    return deadline;
}

bool TcpTransport::arm() noexcept {
    pacer_.reset();
    events_.reactor().wake_by(next_deadline());
    for (const TcpLink& link : borrowers_)
        events_.reactor().wake_at(link.next_review());
    return (!uring_ || uring_->arm()) && held_.empty() && stalled_.empty();
}

// Linger takes over what is left. Waiting while bytes move only serves a process that next ends without calling exit.
void TcpTransport::drain() noexcept {
    listener_.reset();
    joins_.clear();
    if (rail_listeners_)
        rail_listeners_->stop();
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
