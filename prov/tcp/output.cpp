#include "prov/tcp/output.hpp"

#include <cerrno>
#include <sched.h>
#include <utility>

namespace weft::tcp {
namespace {

// Each write ends in a push and a wait for the peer's kernel, so bulk records are long.
constexpr size_t max_bulk_record = 4 << 20;
// Linux lets a socket's send buffer grow to 4 MiB. As much again may be unread at the peer, or unconfirmed.
constexpr size_t retained_per_rail = 4 << 20;
// Receipts and acknowledgements are never refused to a peer that sends its own receipts.
constexpr size_t retained_at_most = 2 * (max_rails + 1) * retained_per_rail;

// The kernel copies an idle socket's output to the start of a page, and programs' buffers start near that of one too.
// A payload that is shifted by only its headers would then be copied at a third of the speed, at either end. A busy
// socket's output goes on where the last ended, so the shifts add up: a power of two would soon come round to 0.
size_t padding_before(size_t payload) noexcept {
    const bool pads = payload > smallest_borrowed && slows_string_copy(sizeof(Record), 0);
    return pads ? std::min<size_t>(std::bit_floor(payload) / 128, 1024) / 8 * 7 - sizeof(Record) : 0;
}

std::byte* put_padding(std::byte* out, size_t size) noexcept {
    const auto body = static_cast<uint32_t>(size - sizeof(Record));
    return std::fill_n(put(out, Record{.type = record::padding, .value = body}), body, std::byte{});
}

} // namespace

void Output::wait_for_flusher() noexcept {
    // It holds the word for one non-blocking send on each rail.
    sched_yield();
}

size_t Output::limit() const noexcept {
    return (std::max<size_t>(rails_, 1) + 1) * retained_per_rail;
}

bool Output::make_room(size_t size) noexcept {
    return append_receipt() && (retention_.has_room(size) || (!is_full() && retention_.make_room(size)));
}

bool Output::append_short(Record::Type type, uint32_t value) noexcept {
    if (!retention_.has_room(sizeof(Record)) &&
        (retention_.size() >= retained_at_most || !retention_.make_room(sizeof(Record))))
        return false;
    put(retention_.room(), Record{.type = type, .value = value});
    append(sizeof(Record));
    return true;
}

bool Output::append_receipt() noexcept {
    if (receipt_ && append_short(record::receipt, static_cast<uint32_t>(received_)))
        receipt_ = receipt_is_urgent_ = false;
    return !receipt_;
}

void Output::append_trailers() noexcept {
    if ((!acknowledgement_ && !goodbye_ && !receipt_is_urgent_) || !append_receipt())
        return;
    if (acknowledgement_ && append_short(Record::Type::acknowledgement, *acknowledgement_))
        acknowledgement_.reset();
    if (goodbye_ && !acknowledgement_)
        goodbye_ = !append_short(Record::Type::goodbye, 0);
}

bool Output::append_record(Record::Type type, Bytes body) noexcept {
    std::byte* out = room_for(sizeof(Record) + body.size());
    if (!out)
        return false;
    copy_bytes(put(out, Record{.type = type, .value = static_cast<uint32_t>(body.size())}), body.data(), body.size());
    append(sizeof(Record) + body.size());
    return true;
}

size_t Output::write_bulk(Record::Type type, const BulkSource& source, size_t rail, RailMask skipped) noexcept {
    if (is_full())
        return 0;
    const size_t room = std::clamp(limit() - retention_.size(), Retention::largest_block, max_bulk_record);
    // A copy is made after the write, of what is then left. Without retention that is seldom much.
    const bool lasts = source.stable || source.region;
    const Bytes bytes = source.bytes.first(
        std::min(source.bytes.size(), lasts || !retains_ ? room : std::min(room, Retention::largest_copy)));
    const bool borrows = lasts && bytes.size() >= smallest_borrowed;
    Retention::Block copy = borrows ? Retention::Block() : retention_.take_block(bytes.size());
    append_trailers();
    const size_t padding = rails_ == 1 ? padding_before(bytes.size()) : 0;
    std::byte* out = room_for(padding + 2 * sizeof(Record));
    if (!out || (!borrows && !copy.bytes) || !retention_.prepare_to_borrow())
        return 0;
    if (padding != 0)
        out = put_padding(out, padding);
    if (rail != 0)
        out = put(out, Record{.type = record::stripe, .value = static_cast<uint32_t>(rail)});
    put(out, Record{.type = type, .value = static_cast<uint32_t>(bytes.size())});
    append(padding + (rail != 0 ? 2 : 1) * sizeof(Record));
    if (borrows && source.region)
        retention_.refer(bytes, rail, *source.region);
    else
        retention_.borrow(bytes, rail);
    position_.store(position() + bytes.size(), std::memory_order_relaxed);
    write_rails(skipped);
    if (!borrows)
        retention_.copy_last(std::move(copy));
    note_departure();
    return bytes.size();
}

void Output::note_received(uint64_t position, bool urgent) noexcept {
    received_ = position;
    receipt_ = true;
    receipt_is_urgent_ |= urgent;
}

bool Output::on_receipt(uint32_t value) noexcept {
    // A receipt that is replayed may be older than the position given when the link was resumed.
    const auto newly = static_cast<int32_t>(value - static_cast<uint32_t>(retention_.confirmed()));
    if (newly <= 0 || surrendered())
        return true;
    const uint64_t position = retention_.confirmed() + static_cast<uint64_t>(newly);
    if (position > retention_.written())
        return false;
    retention_.confirm(position);
    note_departure();
    return true;
}

void Output::write_rails(RailMask skipped) noexcept {
    ++writes_;
    for (size_t rail = 0; rail != rails_ && error_ == 0; ++rail)
        if ((skipped >> rail & 1) == 0)
            error_ = retention_.write(rail, sockets_[rail]);
    if (!retains_)
        retention_.confirm(retention_.written());
}

bool Output::write(RailMask skipped) noexcept {
    append_trailers();
    if (unwritten() != 0) {
        write_rails(skipped);
        note_departure();
    }
    return empty();
}

RailMask Output::backlog() const noexcept {
    RailMask mask = 0;
    for (size_t rail = 0; rail != rails_; ++rail)
        mask |= RailMask{unwritten(rail) != 0} << rail;
    return mask;
}

void Output::note_departure() noexcept {
    if (!surrendered())
        departed_.store(std::max(departed(), std::min(retention_.written(), retention_.owned_end())),
                        std::memory_order_relaxed);
}

bool Output::copy_before(uint64_t position) noexcept {
    const bool copied = retention_.copy_borrowed(position);
    note_departure();
    return copied;
}

void Output::drop_rails() noexcept {
    rails_ = 0;
    error_ = 0;
}

bool Output::rewind(uint64_t position) noexcept {
    if (!retention_.rewind(position))
        return false;
    note_departure();
    return true;
}

Retention Output::surrender() noexcept {
    append_trailers();
    retention_.copy_abandoned();
    rails_ = 0;
    error_ = ESHUTDOWN;
    surrendered_ = true;
    return std::exchange(retention_, {});
}

} // namespace weft::tcp
