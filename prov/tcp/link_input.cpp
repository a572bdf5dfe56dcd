// How a link reads its rails, and what it does with its own records.
#include "prov/tcp/transport.hpp"

namespace weft::tcp {
namespace {

constexpr int reads_per_poll = 8;
constexpr ssize_t long_read = 1024;
// After this many bytes a receipt goes with the next record, which keeps the peer's retention in its cache.
constexpr uint64_t receipt_size = 1 << 10;
// After this many it leaves alone, even in the middle of a record.
constexpr uint64_t urgent_receipt_size = 2 << 20;

} // namespace

// Bulk data is worth reading directly, which spares it the copy from the ring's buffers.
void TcpLink::on_fed() noexcept {
    update_watches();
    if (read())
        transport_.note_input(*this, input_.mid_bulk());
}

ssize_t TcpLink::receive(size_t rail, std::array<iovec, 2>& pieces) noexcept {
    if (const std::optional<ssize_t> size = feed_ && rail == 0 ? feed_->take(pieces) : std::nullopt)
        return *size;
    const int socket = rails_[rail].socket.get();
    msghdr message{.msg_iov = pieces.data(), .msg_iovlen = pieces.size()};
    return pieces[0].iov_len == 0 ? recv(socket, pieces[1].iov_base, pieces[1].iov_len, 0)
                                  : recvmsg(socket, &message, 0);
}

inline TcpLink::Read TcpLink::read_once() noexcept {
    const size_t rail = input_.turn();
    if (rail >= rails_.size())
        return Read::nothing;
    std::array<iovec, 2> pieces = input_.destinations();
    const ssize_t size = receive(rail, pieces);
    if ((size < 0 && (errno == EAGAIN || errno == EINTR)) || output_.surrendered())
        return Read::nothing;
    if (size <= 0) [[unlikely]] {
        const bool is_news = stage_ == Stage::connected;
        on_socket_ended(size == 0 ? 0 : errno);
        return is_news ? Read::some : Read::nothing;
    }
    // A welcome that can't arrive would leave this end with a link that the dialler doesn't know, and can't resume.
    if (!reconnector_ && listener_ && has_failed(rails_[0].socket)) [[unlikely]] {
        end(FI_ECONNRESET, peer_died);
        return Read::some;
    }
    // This may be the answer to what the Flusher has just written.
    output_.await_flusher();
    streaming_ = size >= long_read && !feed_;
    if (!input_.on_read(pieces, static_cast<size_t>(size)))
        return Read::refused;
    const bool filled = static_cast<size_t>(size) == pieces[0].iov_len + pieces[1].iov_len;
    return filled || input_.turn() != rail ? Read::more : Read::some;
}

bool TcpLink::read(bool ask_first) noexcept {
    if (stage_ != Stage::connected) [[unlikely]] {
        if (stage_ == Stage::ended)
            List<TcpLink, StalledTag>::exclude(*this);
        return false;
    }
    Read result = Read::more;
    bool worked = false;
    if (List<TcpLink, StalledTag>::holds(*this)) [[unlikely]] {
        List<TcpLink, StalledTag>::remove(*this);
        worked = input_.parse();
        result = worked ? Read::more : Read::refused;
    } else if (ask_first && (input_.turn() >= rails_.size() || !has_input(rails_[input_.turn()].socket))) {
        return false;
    }
    for (int i = 0; i < reads_per_poll && result == Read::more; ++i) {
        result = read_once();
        worked |= result != Read::nothing;
    }
    if (result == Read::refused)
        transport_.retry_soon(*this);
    if (!worked)
        return false;
    if (input_.turn() != watched_turn_) [[unlikely]] {
        update_watches();
        transport_.note_written(*this);
    }
    if (owes_receipt_ || input_.position() - receipted_ >= receipt_size)
        send_receipt();
    return true;
}

// It ends, because the peer gets no receipt meanwhile, and stops once its retention is full.
bool TcpLink::read_rest() noexcept {
    if (stage_ == Stage::ended)
        return true;
    Read result = input_.parse() ? Read::more : Read::refused;
    while (result != Read::nothing && result != Read::refused && stage_ != Stage::ended)
        result = read_once();
    return result != Read::refused || stage_ == Stage::ended;
}

bool TcpLink::on_bulk(wire::Stream stream, Bytes bytes) noexcept {
    if (reconnector_)
        reconnector_->on_bulk(bytes.size());
    return events_.on_bulk(*this, stream, bytes);
}

void TcpLink::on_receipt_due(uint64_t position) noexcept {
    if (!output_.retains())
        return;
    owes_receipt_ = true;
    const std::scoped_lock turn(output_);
    if (!output_.has_receipt())
        reported_ = output_.received();
    output_.note_received(position, false);
}

void TcpLink::send_receipt() noexcept {
    receipted_ = input_.position();
    if (!output_.retains() || has_ended())
        return;
    std::unique_lock turn(output_);
    if (!output_.has_receipt())
        reported_ = output_.received();
    const size_t prompt_size = borrows_ && !input_.mid_bulk() ? mutual_receipt_size : prompt_receipt_size;
    const bool urgent =
        receipted_ - reported_ >= (std::exchange(owes_receipt_, false) ? prompt_size : urgent_receipt_size);
    output_.note_received(receipted_, urgent);
    turn.unlock();
    transport_.note_written(*this);
    if (urgent) {
        reported_ = receipted_;
        push(Urgency::acknowledgement);
    }
}

bool TcpLink::on_record(Record record, Bytes body) noexcept {
    if (record.type == Record::Type::acknowledgement) {
        events_.on_acknowledged(*this, record.value);
        return true;
    }
    if (record.type == Record::Type::goodbye) {
        end(FI_ESHUTDOWN, "it has closed its endpoint");
        return false;
    }
    if (output_.retains()) {
        if (record.type == record::receipt)
            return on_receipt(record.value);
        if (record.type == record::origin || record.type == record::addresses)
            return on_addresses(record.type, body);
        // The next rail's acceptance may still be on its way.
        if (record.type == record::stripe && reconnector_ && record.value <= rails_.size())
            return true;
        if (record.type == record::join && input_.position() == 0 && position() == 0) {
            stage_ = Stage::joining;
            return false;
        }
    }
    on_violation("it sent a record of an unknown type, or out of place");
    return false;
}

bool TcpLink::on_addresses(Record::Type type, Bytes body) noexcept {
    try {
        std::optional<std::vector<SockAddr>> addresses = decode_addresses(body);
        if (!addresses || (type == record::origin && (addresses->size() != 1 || input_.position() != 0))) {
            on_violation("it sent malformed addresses");
            return false;
        }
        if (type == record::origin) {
            SockAddr caller = peer_address(rails_[0].socket);
            // It has been reset already: see read_once().
            if (caller.family() == AF_UNSPEC) {
                end(FI_ECONNRESET, peer_died);
                return false;
            }
            caller.set_port(addresses->front().port());
            // Its own address has the scope of this host.
            if (addresses->front().reaches(caller))
                listener_ = caller.family() == addresses->front().family() ? caller : addresses->front();
        } else if (reconnector_) {
            const std::scoped_lock turn(output_);
            reconnector_->on_addresses(std::move(*addresses));
        }
        return true;
    } catch (const std::bad_alloc&) {
        log_exception(events_.provider(), FI_LOG_EP_CTRL);
        return false;
    }
}

// The peer resets the connections that it replaces, so an orderly end means that it has given up the link.
void TcpLink::on_socket_ended(int error) noexcept {
    if (stage_ != Stage::connected)
        return;
    // A write may have used up the socket's error. EPIPE comes first only after an orderly end.
    if (const std::scoped_lock turn(output_); error == 0 && output_.error() != EPIPE)
        error = output_.error();
    if (error == EFAULT) {
        end(FI_EFAULT, "the buffer of a transfer could not be used");
    } else if (error != 0 && reconnector_) {
        stage_ = Stage::broken;
        error_ = error;
        transport_.retry_soon(*this);
        events_.wake_sleepers();
    } else if (error == 0 || error == EPIPE || error == ECONNRESET || error == ECONNABORTED) {
        // The peer may have exited with its last receipt unsent, so sends that wait only for that complete.
        if (const std::scoped_lock turn(output_); output_.borrowed() != 0)
            output_.copy_written();
        end(FI_ECONNRESET, peer_died);
    } else {
        end(error, fi_strerror(error));
    }
}

} // namespace weft::tcp
