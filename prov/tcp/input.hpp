// The receiving half of a link: it turns the rails' bytes into frames and bulk data. Only the rail whose turn it is
// gets read, so the kernel's receive buffers restore the order, and bulk data lands in its own place.
#pragma once

#include "prov/tcp/record.hpp"

#include <rdma/fi_errno.h>

namespace weft::tcp {

// A call that returns false refuses its input, which is offered again by the next parse(), unless it is bulk data.
template <class T>
concept InputSink = requires(T sink, Bytes bytes, wire::Stream stream, Record record, uint64_t position) {
    { sink.on_frame(bytes) } -> std::same_as<bool>;
    { sink.rx_buffer(stream) } -> std::same_as<MutableBytes>;
    { sink.on_bulk(stream, bytes) } -> std::same_as<bool>;
    // Comes before the last on_bulk() of a record whose receipt is due.
    sink.on_receipt_due(position);
    // Any other record, with its body. It returns false after a goodbye or a violation.
    { sink.on_record(record, bytes) } -> std::same_as<bool>;
    sink.on_violation("");
};

template <class Sink>
class Input {
public:
    explicit Input(Sink& sink) : sink_(sink), buffer_(allocate_bytes(capacity)) { static_assert(InputSink<Sink>); }

    // The rail that has the next bytes.
    size_t turn() const noexcept { return bulk_left_ != 0 ? rail_ : 0; }
    // Where the next read should go: first bulk data's own place, if it has one, then the buffer.
    std::array<iovec, 2> destinations() noexcept;
    // `size` bytes have been read into them. Returns false if the sink has refused something.
    bool on_read(const std::array<iovec, 2>& pieces, size_t size) noexcept;
    // Offers what was refused again.
    bool parse() noexcept;
    bool mid_bulk() const noexcept { return bulk_left_ != 0; }

    // All before this has been given to the sink.
    uint64_t position() const noexcept { return position_; }
    Bytes unparsed() const noexcept { return {buffer_.get(), size_}; }
    // The stream goes on from position() on a new lead, which also carries the stripes that lie before `peer_end`.
    void restart(uint64_t peer_end) noexcept {
        size_ = rail_ = 0;
        replay_end_ = peer_end;
    }

private:
    static constexpr size_t capacity = (64 << 10) + max_frame;

    bool take_bulk(Bytes bytes) noexcept;
    bool take_record(Bytes& bytes) noexcept;
    bool accepts(Record record, Bytes body) noexcept;

    bool violation(const char* cause) noexcept {
        sink_.on_violation(cause);
        refused_ = true;
        return false;
    }

    Sink& sink_;
    OwnedBytes buffer_;
    size_t size_ = 0;
    // The most that one read puts in the buffer. It grows only for a stream of small records, so that a large payload
    // is not copied twice, and a link touches no more of its buffer than it needs.
    size_t reach_ = 16 << 10;
    size_t bulk_left_ = 0;
    // Of the current bulk record, or the next.
    size_t rail_ = 0;
    uint64_t position_ = 0;
    uint64_t replay_end_ = 0;
    wire::Stream stream_{};
    bool receipt_due_ = false;
    // More bulk data probably follows, and should not be read into the buffer.
    bool in_bulk_ = false;
    bool refused_ = false;
};

template <class Sink>
std::array<iovec, 2> Input<Sink>::destinations() noexcept {
    // Enough for the frames that announce the next transfer.
    constexpr size_t look_ahead = 2048;
    MutableBytes direct = bulk_left_ != 0 ? sink_.rx_buffer(stream_) : MutableBytes();
    size_t room = std::min(capacity - size_, reach_);
    // The buffer holds what follows on the lead. The two records that were taken from it have left some room.
    if (turn() != 0 && direct.empty())
        direct = {&buffer_[size_], room};
    direct = direct.first(std::min(direct.size(), bulk_left_));
    if (turn() != 0)
        room = 0;
    else if (!direct.empty() || (in_bulk_ && bulk_left_ == 0 && size_ == 0))
        room = direct.size() == bulk_left_ ? std::min(room, look_ahead) : 0;
    return {{{direct.data(), direct.size()}, {buffer_.get() + size_, room}}};
}

template <class Sink>
bool Input<Sink>::on_read(const std::array<iovec, 2>& pieces, size_t size) noexcept {
    const size_t direct = std::min(size, pieces[0].iov_len);
    size_ += size - direct;
    if (direct != 0 && !take_bulk({static_cast<const std::byte*>(pieces[0].iov_base), direct}))
        return false;
    // The guess holds for one read.
    in_bulk_ &= pieces[0].iov_len != 0;
    const bool taken = parse();
    if (size - direct == reach_ && !in_bulk_)
        reach_ *= 2;
    return taken;
}

template <class Sink>
bool Input<Sink>::take_bulk(Bytes bytes) noexcept {
    position_ += bytes.size();
    bulk_left_ -= bytes.size();
    if (bulk_left_ == 0) {
        rail_ = 0;
        if (receipt_due_)
            sink_.on_receipt_due(position_);
    }
    return sink_.on_bulk(stream_, bytes);
}

template <class Sink>
bool Input<Sink>::parse() noexcept {
    Bytes bytes = unparsed();
    refused_ = false;
    while (!bytes.empty() && !refused_ && turn() == 0) {
        if (bulk_left_ != 0) {
            const size_t size = std::min(bytes.size(), bulk_left_);
            refused_ = !take_bulk(bytes.first(size));
            bytes = bytes.subspan(size);
        } else if (!take_record(bytes)) {
            break;
        }
    }
    size_ = bytes.size();
    if (size_ != 0 && bytes.data() != buffer_.get())
        std::memmove(buffer_.get(), bytes.data(), size_);
    return !refused_;
}

// Returns false, and takes nothing, if the record is incomplete or refused.
template <class Sink>
bool Input<Sink>::take_record(Bytes& bytes) noexcept {
    Bytes rest = bytes;
    Record record;
    if (!take(rest, record))
        return false;
    if (record.magic != Record::expected_magic)
        return violation("it is not this version of Weft");
    const bool has_body = record.type == Record::Type::frame || record.type == record::origin ||
                          record.type == record::addresses || record.type == record::padding;
    const size_t body = has_body ? record.value : 0;
    if (body > max_frame)
        return violation("it sent a frame that is too long");
    if (rest.size() < body)
        return false;
    refused_ =
        record.type == Record::Type::frame ? !sink_.on_frame(rest.first(body)) : !accepts(record, rest.first(body));
    if (refused_)
        return false;
    position_ += sizeof record + body;
    bytes = rest.subspan(body);
    return true;
}

template <class Sink>
bool Input<Sink>::accepts(Record record, Bytes body) noexcept {
    if (record.is_bulk()) {
        stream_ = record.stream();
        bulk_left_ = record.value;
        in_bulk_ = record.value >= smallest_borrowed;
        // No completion waits for the receipt of a reply.
        receipt_due_ = in_bulk_ && stream_ != wire::Stream::reply;
        return true;
    }
    if (record.type == record::padding)
        return true;
    if (record.type != record::stripe)
        return sink_.on_record(record, body);
    if (record.value == 0 || record.value >= max_rails)
        return violation("it named a rail that can't exist");
    if (position_ < replay_end_)
        return true;
    rail_ = record.value;
    return sink_.on_record(record, body);
}

} // namespace weft::tcp
