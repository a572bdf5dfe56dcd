#include "prov/tcp/linger.hpp"
#include "prov/tcp/transport.hpp"

#include <sys/epoll.h>

namespace weft::tcp {
namespace {

// Each write ends in a push and a wait for the peer's kernel, so bulk records are long. But what the socket refuses
// of one is copied, so beyond this size they are no longer than it has room for.
constexpr size_t blind_bulk_record = 256 << 10;
constexpr size_t max_bulk_record = 4 << 20;
constexpr int reads_per_poll = 8;
constexpr ssize_t long_read = 1024;

} // namespace

TcpLink::TcpLink(TcpTransport& transport, Fd socket, Stage stage, std::unique_ptr<DialProbe> probe)
    : Link(link_traits), transport_(transport), events_(transport.events()), socket_(std::move(socket)),
      output_(socket_.get()), input_(events_, *this), watch_(events_.reactor(), *this), stage_(stage),
      probe_(std::move(probe)) {
    if (connected())
        feed_ = transport.feed(socket_, *this);
    update_watch();
    transport.add(*this);
    transport.flusher().add(output_);
}

TcpLink::~TcpLink() {
    transport_.flusher().forget(output_);
    transport_.remove(*this);
    // Ending the feed may read ahead for other links.
    if (feed_)
        events_.wake_sleepers();
    feed_.reset();
    watch_.stop();
    if (said_goodbye_ && output_.error() == 0)
        Linger::keep(std::move(socket_), output_.surrender());
}

void TcpLink::update_watch() {
    const uint32_t input = !connected() || (feed_ && transport_.uring_replaces_epoll()) ? 0 : uint32_t{EPOLLIN};
    watch_.set(socket_, input | (!connected() || waiting_for_room_ ? uint32_t{EPOLLOUT} : 0));
}

bool TcpLink::write() noexcept {
    streaming_ &= input_.mid_bulk();
    transport_.note_written(*this);
    if (output_.write())
        return true;
    wait_for_room();
    return false;
}

void TcpLink::wait_for_room() noexcept {
    waiting_for_room_ = true;
    update_watch();
    transport_.flusher().watch(output_);
}

void TcpLink::note_poll() noexcept {
    for (HoldBalance* balance : {&sends_, &acknowledgements_})
        if (balance->is_open())
            balance->close(Clock::now());
}

bool TcpLink::flush() noexcept {
    const std::scoped_lock turn(output_);
    const bool held = !output_.empty();
    if (held)
        write_if_room();
    return held;
}

size_t TcpLink::send_bulk(wire::Stream stream, Bytes bytes, const Region* /*region*/, size_t /*total*/,
                          bool /*stable*/) noexcept {
    const std::scoped_lock turn(output_);
    if (waiting_for_room_)
        return 0;
    if (bytes.size() > blind_bulk_record) {
        const size_t room = std::clamp(room_to_send(socket_), blind_bulk_record, max_bulk_record);
        // A short tail is not worth a record and a system call of its own.
        if (bytes.size() > room + inline_limit)
            bytes = bytes.first(room);
    }
    transport_.note_written(*this);
    const bool started = output_.write_bulk(Record::type_of(stream), bytes);
    if (!started || output_.size() != 0)
        wait_for_room();
    return started ? bytes.size() : 0;
}

void TcpLink::acknowledge(uint32_t count) noexcept {
    const std::scoped_lock turn(output_);
    output_.acknowledge(count);
}

void TcpLink::push(Urgency urgency) noexcept {
    const std::scoped_lock turn(output_);
    if (output_.empty())
        return;
    if (waiting_for_room_) {
        transport_.flusher().watch(output_);
        return;
    }
    if (std::exchange(output_.was_flushed, false)) [[unlikely]] {
        sends_.forfeit();
        acknowledgements_.forfeit();
    }
    if (urgency == Urgency::acknowledgement)
        return hold_or_write(acknowledgements_);
    if (acknowledgements_.is_open()) {
        acknowledgements_.note_merge();
        acknowledgements_.close(Clock::now());
    }
    if (urgency == Urgency::prompt && std::exchange(burst_, transport_.polls()) == transport_.polls())
        return hold_or_write(sends_);
    if (urgency != Urgency::more || !hold())
        write();
}

void TcpLink::hold_or_write(HoldBalance& balance) noexcept {
    if (balance.is_open())
        balance.note_merge();
    else
        balance.open(Clock::now());
    if (balance.holds() && hold())
        return;
    const Time start = Clock::now();
    write();
    balance.exclude(Clock::now() - start);
    transport_.flush_at_next_poll(*this);
}

bool TcpLink::hold() noexcept {
    if (output_.size() >= Output::merge_limit || !transport_.flusher().watch(output_))
        return false;
    transport_.flush_at_next_poll(*this);
    events_.wake_sleepers();
    return true;
}

void TcpLink::say_goodbye() noexcept {
    if (!connected())
        return;
    said_goodbye_ = true;
    const std::scoped_lock turn(output_);
    output_.say_goodbye();
    output_.write();
}

void TcpLink::on_ready(uint32_t events) noexcept {
    if (!connected())
        return finish_connect();
    if ((events & EPOLLOUT) != 0) {
        const std::scoped_lock turn(output_);
        waiting_for_room_ = false;
        if (write())
            update_watch();
    }
    if ((events & ~EPOLLOUT) != 0 && read())
        transport_.note_input(*this, true);
}

// Bulk data is worth reading directly, which spares it the copy from the ring's buffers.
void TcpLink::on_fed() noexcept {
    update_watch();
    if (read())
        transport_.note_input(*this, input_.mid_bulk());
}

void TcpLink::finish_connect() noexcept {
    const int error = connect_result(socket_);
    if (error == EINPROGRESS)
        return;
    if (error != 0)
        return events_.on_down(*this, error, fi_strerror(error));
    stage_ = Stage::connected;
    feed_ = transport_.feed(socket_, *this);
    update_watch();
    events_.on_connected(*this);
}

ssize_t TcpLink::receive(std::array<iovec, 2>& pieces) noexcept {
    if (const std::optional<ssize_t> size = feed_ ? feed_->take(pieces) : std::nullopt)
        return *size;
    msghdr message{.msg_iov = pieces.data(), .msg_iovlen = pieces.size()};
    return pieces[0].iov_len == 0 ? recv(socket_.get(), pieces[1].iov_base, pieces[1].iov_len, 0)
                                  : recvmsg(socket_.get(), &message, 0);
}

bool TcpLink::read(bool ask_first) noexcept {
    bool accepted = true;
    bool worked = false;
    if (List<TcpLink, StalledTag>::holds(*this)) [[unlikely]] {
        List<TcpLink, StalledTag>::remove(*this);
        worked = accepted = input_.parse();
    }
    for (int i = 0; i < reads_per_poll && accepted; ++i) {
        if (i == 0 && ask_first && !has_input(socket_))
            break;
        std::array<iovec, 2> pieces = input_.destinations();
        const ssize_t size = receive(pieces);
        if (size < 0 && (errno == EAGAIN || errno == EINTR))
            break;
        if (output_.surrendered()) [[unlikely]]
            return worked;
        worked = true;
        if (size <= 0) {
            report_end(size == 0 ? 0 : errno);
            break;
        }
        // This may be the answer to what the Flusher has just written.
        output_.await_flusher();
        streaming_ = size >= long_read && !feed_;
        accepted = input_.on_read(pieces, static_cast<size_t>(size));
        if (static_cast<size_t>(size) < pieces[0].iov_len + pieces[1].iov_len)
            break;
    }
    if (!accepted)
        transport_.retry_soon(*this);
    return worked;
}

void TcpLink::report_end(int error) noexcept {
    // A write may have used up the socket's error.
    if (const std::scoped_lock turn(output_); error == 0)
        error = output_.error();
    if (error == 0 || error == EPIPE || error == ECONNRESET)
        events_.on_down(*this, FI_ECONNRESET, "it has died, or exited without closing its endpoint");
    else
        events_.on_down(*this, error, fi_strerror(error));
}

bool TcpLink::check(Time now, milliseconds timeout) noexcept {
    if (!connected())
        finish_connect();
    if (probe_) {
        const DialProbe::Verdict verdict = probe_->check(socket_, now, timeout);
        if (verdict == DialProbe::Verdict::busy)
            events_.on_down(*this, FI_EAGAIN, "its backlog is full");
        else if (verdict == DialProbe::Verdict::timed_out)
            events_.on_down(*this, FI_ETIMEDOUT, connect_timed_out);
        if (verdict != DialProbe::Verdict::answered || !connected())
            return true;
        probe_.reset();
    }
    using Health = LivenessCheck::Health;
    const Health health = liveness_.check(socket_, now, timeout);
    if (health == Health::lost)
        events_.on_down(*this, FI_ETIMEDOUT, "the network has been silent for too long (FI_PEER_TIMEOUT_MS)");
    const std::scoped_lock turn(output_);
    if (health == Health::idle)
        output_.shrink();
    return health != Health::idle || !output_.empty();
}

size_t TcpLink::drain() noexcept {
    if (!connected())
        return 0;
    // Closing a socket that has unread input resets it, which drops its output.
    recv(socket_.get(), nullptr, INT_MAX, MSG_TRUNC);
    const std::scoped_lock turn(output_);
    output_.write();
    return output_.error() != 0 ? 0 : output_.size() + bytes_at_risk(socket_);
}

} // namespace weft::tcp
