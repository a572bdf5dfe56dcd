#include "prov/tcp/input.hpp"

namespace weft::tcp {

std::array<iovec, 2> Input::destinations() noexcept {
    // Enough for the frames that announce the next transfer.
    constexpr size_t look_ahead = 2048;
    MutableBytes direct = bulk_left_ != 0 ? events_.rx_buffer(link_, stream_) : MutableBytes();
    direct = direct.first(std::min(direct.size(), bulk_left_));
    size_t room = capacity - size_;
    if (!direct.empty() || (in_bulk_ && bulk_left_ == 0 && size_ == 0))
        room = direct.size() == bulk_left_ ? look_ahead : 0;
    return {{{direct.data(), direct.size()}, {&buffer_[size_], room}}};
}

bool Input::on_read(const std::array<iovec, 2>& pieces, size_t size) noexcept {
    if (const size_t direct = std::min(size, pieces[0].iov_len); direct != 0) {
        bulk_left_ -= direct;
        size -= direct;
        if (!events_.on_bulk(link_, stream_, {static_cast<const std::byte*>(pieces[0].iov_base), direct}))
            return false;
    }
    size_ += size;
    // The guess holds for one read.
    in_bulk_ &= pieces[0].iov_len != 0;
    return parse();
}

bool Input::parse() noexcept {
    Bytes bytes(buffer_.get(), size_);
    refused_ = false;
    while (!bytes.empty() && !refused_) {
        if (bulk_left_ != 0) {
            const size_t size = std::min(bytes.size(), bulk_left_);
            refused_ = !events_.on_bulk(link_, stream_, bytes.first(size));
            bulk_left_ -= size;
            bytes = bytes.subspan(size);
        } else if (!take_record(bytes)) {
            break;
        }
    }
    size_ = bytes.size();
    if (size_ != 0)
        std::memmove(buffer_.get(), bytes.data(), size_);
    return !refused_;
}

// Returns false, and takes nothing, if the record is incomplete or refused.
bool Input::take_record(Bytes& bytes) noexcept {
    Bytes rest = bytes;
    Record record;
    if (!take(rest, record))
        return false;
    if (record.magic != Record::expected_magic)
        return stop(FI_ECONNABORTED, "it is not this version of Weft");
    switch (record.type) {
    case Record::Type::frame:
        if (record.value > max_frame)
            return stop(FI_ECONNABORTED, "it sent a frame that is too long");
        if (rest.size() < record.value)
            return false;
        refused_ = !events_.on_frame(link_, rest.first(record.value));
        if (refused_)
            return false;
        rest = rest.subspan(record.value);
        break;
    case Record::Type::request:
    case Record::Type::rendezvous:
    case Record::Type::reply:
        stream_ = record.stream();
        bulk_left_ = record.value;
        in_bulk_ = record.value >= 32 << 10;
        break;
    case Record::Type::acknowledgement:
        events_.on_acknowledged(link_, record.value);
        break;
    case Record::Type::goodbye:
        return stop(FI_ESHUTDOWN, "it has closed its endpoint");
    default:
        return stop(FI_ECONNABORTED, "it sent a record of an unknown type");
    }
    bytes = rest;
    return true;
}

bool Input::stop(int error, const char* cause) noexcept {
    events_.on_down(link_, error, cause);
    refused_ = true;
    return false;
}

} // namespace weft::tcp
