// A link's life: its connections, its checks and its end.
#include "prov/tcp/linger.hpp"
#include "prov/tcp/transport.hpp"

#include <climits>
#include <fcntl.h>
#include <sys/epoll.h>

namespace weft::tcp {
namespace {

// An idle link sends a receipt alone only for this much.
constexpr uint64_t idle_receipt_size = 64 << 10;

} // namespace

TcpLink::TcpLink(TcpTransport& transport, Fd socket, Origin origin, std::unique_ptr<DialProbe> probe)
    : Link(link_traits), transport_(transport), events_(transport.events()), output_(origin != Origin::adopted),
      rails_(events_.reactor(), *this), input_(*this),
      stage_(origin == Origin::dialling ? Stage::connecting : Stage::connected), probe_(std::move(probe)) {
    rails_.add(std::move(socket), is_connecting() ? EPOLLOUT : EPOLLIN);
    output_.add_rail(rails_[0].socket.get());
    if (!is_connecting())
        feed_ = transport.feed(rails_[0].socket, *this);
    else
        blocked_ = 1;
    if (origin == Origin::dialled || origin == Origin::dialling)
        announce_listener();
    update_watches();
    transport.add(*this);
    transport.flusher().add(*this);
}

TcpLink::~TcpLink() {
    transport_.flusher().forget(*this);
    transport_.remove(*this);
    drop_feed();
    if (has_borrowed_regions_) {
        TcpLink::stop_transfers();
        events_.region_table().remove_borrower(*this);
    }
    if (!lingers())
        return;
    if (is_broken())
        rails_.abort();
    Linger::keep(surrender(rails_.release()));
}

void TcpLink::stop_transfers() noexcept {
    if (!lingers())
        return;
    const std::scoped_lock turn(output_);
    output_.copy_abandoned();
}

void TcpLink::drop_feed() noexcept {
    // Ending the feed may read ahead for other links.
    if (feed_)
        events_.wake_sleepers();
    feed_.reset();
}

Link::Ends TcpLink::ends() const noexcept {
    if (reconnector_)
        return {reconnector_->first_path().source, reconnector_->first_path().destination};
    return rails_.empty() ? Ends() : Ends{local_address(rails_[0].socket), peer_address(rails_[0].socket)};
}

void TcpLink::update_watches() noexcept {
    if (is_connecting())
        return;
    watched_turn_ = input_.turn();
    const bool fed = watched_turn_ == 0 && feed_ && transport_.uring_replaces_epoll();
    rails_.watch(fed ? 0 : RailMask{1} << watched_turn_, blocked_);
}

void TcpLink::on_ready(uint32_t events) noexcept {
    if (is_connecting())
        return finish_connect();
    if ((events & EPOLLOUT) != 0 && !rails_.empty()) {
        const std::scoped_lock turn(output_);
        blocked_ = 0;
        write();
        update_watches();
        if (awaits_receipts_)
            transport_.review_soon(*this);
    }
    if ((events & ~EPOLLOUT) != 0 && read())
        transport_.note_input(*this, true);
    // A rail may fail out of its turn.
    if ((events & (EPOLLERR | EPOLLHUP)) != 0 && (rails_.size() > 1 || input_.turn() != 0) && rails_.any_failed())
        on_socket_ended(ECONNRESET);
}

void TcpLink::finish_connect() noexcept {
    int error = connect_result(rails_[0].socket);
    if (error == EINPROGRESS)
        return;
    std::unique_lock turn(output_);
    // The Flusher's write may have taken the socket's error.
    if (error == 0 && output_.departed() == 0)
        error = output_.error();
    if (error != 0) {
        turn.unlock();
        // A connection that this host has reset is dialled again, like one that the peer has.
        return events_.on_down(*this, error == ECONNABORTED ? FI_ECONNRESET : error, fi_strerror(error));
    }
    stage_ = Stage::connected;
    if (!output_.can_write() && output_.error() == 0)
        output_.add_rail(rails_[0].socket.get());
    output_.was_flushed = false;
    feed_ = transport_.feed(rails_[0].socket, *this);
    blocked_ = 0;
    write();
    update_watches();
}

bool TcpLink::hold_back() noexcept {
    const std::scoped_lock turn(output_);
    if (!is_connecting() || output_.departed() != 0)
        return false;
    if (output_.error() == 0)
        output_.drop_rails();
    return true;
}

// It leaves with the hello, so the peer can tell a reset from this process's death from the first moment.
void TcpLink::announce_listener() noexcept {
    SockAddr address = transport_.listening();
    if (address.is_any()) {
        address = local_address(rails_[0].socket);
        address.set_port(transport_.listening().port());
    }
    const std::scoped_lock turn(output_);
    if (address.family() != AF_UNSPEC)
        output_.append_record(record::origin, encode_addresses({&address, 1}));
}

void TcpLink::on_established(const wire::Mac& secret, bool dialled) noexcept {
    if (!output_.retains() || rails_.empty())
        return;
    rails_.note_addresses(0);
    const Rail& lead = rails_[0];
    if (dialled && probe_)
        listener_ = probe_->peer();
    probe_.reset();
    const bool is_local = lead.remote.is_loopback() || same_host(lead.local, lead.remote);
    const RailListeners* own = is_local ? nullptr : transport_.open_rail_listeners();
    const std::scoped_lock turn(output_);
    try {
        reconnector_ = std::make_unique<Reconnector>(*this, transport_,
                                                     JoinKey{secret, JoinKey::id_of(secret), dialled}, listener_);
    } catch (const std::exception&) {
        log_exception(events_.provider(), FI_LOG_EP_CTRL);
        return listener_.reset();
    }
    if (own && output_.append_record(record::addresses, encode_addresses(own->addresses())))
        write_if_room();
}

bool TcpLink::retry() noexcept {
    if (stage_ != Stage::joining && stage_ != Stage::broken)
        return read();
    List<TcpLink, StalledTag>::remove(*this);
    if (stage_ == Stage::joining)
        hand_over();
    else if (!read_rest())
        transport_.retry_soon(*this);
    else if (stage_ == Stage::broken)
        reconnector_->on_break(error_);
    return true;
}

void TcpLink::hand_over() noexcept {
    drop_feed();
    std::unique_lock turn(output_);
    output_.drop_rails();
    Fd socket = std::move(rails_.release()[0]);
    turn.unlock();
    end(FI_ESHUTDOWN, "its connection has joined another link");
    transport_.joins().add(std::move(socket), input_.unparsed());
}

void TcpLink::disconnect() noexcept {
    read_rest();
    input_.restart(UINT64_MAX);
    List<TcpLink, StalledTag>::exclude(*this);
    // An orderly close tells the peer that the link is gone, and Linger may have the sockets.
    if (has_ended())
        return reconnector_->stop();
    stage_ = Stage::connected;
    drop_feed();
    const std::scoped_lock turn(output_);
    // The peer may learn this position from a proof, and Linger must never give an earlier one.
    output_.note_received(input_.position(), false);
    output_.drop_rails();
    rails_.abort();
    blocked_ = 1;
}

bool TcpLink::rewind(const Join::Claims& theirs) noexcept {
    input_.restart(theirs.end);
    const std::scoped_lock turn(output_);
    return !output_.surrendered() && output_.rewind(theirs.received);
}

bool TcpLink::attach(Fd socket) noexcept {
    const std::scoped_lock turn(output_);
    const size_t index = rails_.size();
    try {
        rails_.add(std::move(socket), 0);
    } catch (const std::exception&) {
        log_exception(events_.provider(), FI_LOG_EP_CTRL);
        return false;
    }
    const Fd& added = rails_[index].socket;
    rails_.note_addresses(index);
    set_abortive(added, false);
    output_.add_rail(added.get());
    if (index == 0) {
        set_keep_alive(added, false);
        feed_ = transport_.feed(added, *this);
        blocked_ = 0;
        write();
    }
    update_watches();
    return true;
}

void TcpLink::end(int error, const char* cause) noexcept {
    if (std::exchange(stage_, Stage::ended) == Stage::ended)
        return;
    if (reconnector_)
        reconnector_->stop();
    events_.on_down(*this, error, cause);
}

bool TcpLink::check(Time now, milliseconds timeout) noexcept {
    if (is_connecting())
        finish_connect();
    if (has_ended() || rails_.empty())
        return false;
    if (probe_) {
        const DialProbe::Verdict verdict = probe_->check(rails_[0].socket, now, timeout);
        if (verdict == DialProbe::Verdict::busy)
            events_.on_down(*this, FI_EAGAIN, "its backlog is full");
        else if (verdict == DialProbe::Verdict::timed_out)
            events_.on_down(*this, FI_ETIMEDOUT, connect_timed_out);
        if (verdict != DialProbe::Verdict::answered || is_connecting())
            return true;
    }
    if (reconnector_)
        reconnector_->check(now);
    else if (rails_.silent(now, timeout) != 0)
        end(FI_ETIMEDOUT, silent_network);
    if (has_ended() || rails_.empty())
        return false;
    const bool lacks_rail = input_.turn() >= rails_.size();
    if (lacks_rail && !reconnector_->expects_rail())
        on_socket_ended(ECONNRESET);
    if (awaits_receipts_)
        transport_.review_soon(*this);

    const std::scoped_lock turn(output_);
    if (output_.error() == EFAULT)
        end(FI_EFAULT, "the buffer of a transfer could not be read");
    if (output_.has_receipt() && input_.position() - reported_ >= idle_receipt_size) {
        output_.note_received(receipted_ = reported_ = input_.position(), true);
        write_if_room();
    }
    const bool has_paused = std::exchange(checked_position_, position() + received()) == position() + received();
    const bool idle = has_paused && !lacks_rail && output_.empty() && rails_.bytes_queued() == 0;
    if (idle)
        output_.shrink();
    return !idle || (reconnector_ && reconnector_->has_outage());
}

size_t TcpLink::drain() noexcept {
    if (is_connecting())
        return 0;
    // Closing a socket that has unread input resets it, which drops its output.
    for (size_t rail = 0; rail != rails_.size(); ++rail)
        if (recv(rails_[rail].socket.get(), nullptr, INT_MAX, MSG_TRUNC) < 0 && !is_transient(errno))
            stage_ = std::max(stage_, Stage::broken);
    const std::scoped_lock turn(output_);
    output_.write();
    return output_.can_write() && !is_broken() ? output_.unwritten() + rails_.bytes_at_risk() : 0;
}

// A first write that fails with EPIPE has followed the peer's orderly close, which Linger will see.
bool TcpLink::is_broken() const noexcept {
    return rails_.empty() || stage_ == Stage::broken || (output_.error() != 0 && output_.error() != EPIPE);
}

ClosingStream::Remains TcpLink::surrender(std::array<Fd, max_rails> sockets) noexcept {
    const std::array<char, 64> peer = reconnector_ ? describe_origin(*this) : peer_host(sockets[0]);
    ClosingStream::Remains remains{std::move(sockets), output_.surrender(), peer};
    remains.received = output_.received();
    try {
        if (reconnector_) {
            remains.time_limit = reconnector_->is_suspended() ? milliseconds(0) : peer_timeout();
            remains.dialler.emplace(reconnector_->dialler_for_closing());
        }
    } catch (const std::exception&) {
        log_exception(nullptr, FI_LOG_EP_CTRL);
    }
    return remains;
}

void TcpLink::linger_at_exit() noexcept {
    if (stage_ == Stage::ended || is_connecting() || output_.surrendered())
        return;
    if (output_.write() && !is_broken() && rails_.bytes_at_risk() == 0 && !rails_.any_failed())
        return;
    try {
        std::array<Fd, max_rails> copies;
        for (size_t rail = 0; rail != rails_.size() && !is_broken(); ++rail)
            copies[rail] = Fd(fcntl(rails_[rail].socket.get(), F_DUPFD_CLOEXEC, 0),
                              "keep a socket open until its peer has read it");
        Linger::keep(surrender(std::move(copies)));
    } catch (const std::exception&) {
        log_exception(nullptr, FI_LOG_EP_CTRL);
    }
}

} // namespace weft::tcp
