// When a link writes, and to which rail.
#include "prov/tcp/transport.hpp"

namespace weft::tcp {

bool TcpLink::write() noexcept {
    streaming_ &= input_.mid_bulk();
    transport_.note_written(*this);
    if (output_.write(blocked_))
        return true;
    note_backlog();
    return (blocked_ & 1) == 0;
}

void TcpLink::write_timed() noexcept {
    const bool is_small = output_.unwritten() <= inline_limit;
    const Time start = Clock::now();
    write();
    SendingThread::of_this_thread().note_write(Clock::now() - start, is_small);
}

void TcpLink::note_backlog() noexcept {
    // A trailer that had no memory is tried again as soon as the socket has room.
    const RailMask backlog = output_.backlog();
    blocked_ |= backlog != 0 || output_.is_full() ? backlog : 1;
    update_watches();
    transport_.flusher().watch(output_);
}

// The receipt that ends a full retention comes as input.
void TcpLink::wait_for_room() noexcept {
    if (output_.is_full()) {
        write_if_room();
        return;
    }
    blocked_ |= 1;
    update_watches();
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
    if (held && (blocked_ & 1) == 0)
        write_timed();
    return held;
}

size_t TcpLink::send_from_region(Bytes bytes, size_t total, uint64_t key) noexcept {
    if (bytes.size() < smallest_borrowed || !events_.region_table().add_borrower(*this))
        return send(wire::Stream::reply, {bytes}, total);
    has_borrowed_regions_ = true;
    return send(wire::Stream::reply, {.bytes = bytes, .region = key}, total);
}

bool TcpLink::give_back(uint64_t key) noexcept {
    const std::scoped_lock turn(output_);
    return output_.copy_region(key);
}

size_t TcpLink::send(wire::Stream stream, BulkSource source, size_t total) noexcept {
    const std::scoped_lock turn(output_);
    size_t rail = 0;
    if (output_.is_full() || (rails_.size() < 2 && blocked_ != 0))
        return 0;
    if (rails_.size() > 1) {
        const std::optional<RailScheduler::Chunk> chunk = rails_.schedule(output_, source.bytes.size(), total);
        if (!chunk) {
            // No event tells that a queue has shortened, unless the peer sends a receipt.
            events_.reactor().wake_at(rails_.next_schedule());
            return 0;
        }
        rail = chunk->rail;
        source.bytes = source.bytes.first(chunk->size);
    }
    transport_.note_written(*this);
    const size_t borrowed = output_.borrowed();
    // The push() that follows writes it, or merges it with the rest of a burst.
    const bool defers = stream == wire::Stream::request && source.stable && rails_.size() == 1 &&
                        total < Output::merge_limit / 2 && output_.unwritten() < Output::merge_limit &&
                        transport_.continues_burst();
    const size_t taken = output_.write_bulk(Record::type_of(stream), source, rail, defers ? 1 : blocked_);
    has_borrowed_more_ |= output_.borrowed() > borrowed;
    borrows_ = output_.borrowed() != 0;
    if (taken == 0)
        wait_for_room();
    else if (output_.unwritten() != 0 && !defers)
        note_backlog();
    if (reconnector_)
        reconnector_->on_bulk(taken);
    return taken;
}

bool TcpLink::is_long() noexcept {
    constexpr std::chrono::microseconds long_round_trip(500);
    return !rails_.empty() && statistics_of(rails_[0].socket).least_round_trip >= long_round_trip;
}

void TcpLink::acknowledge(uint32_t count) noexcept {
    const std::scoped_lock turn(output_);
    output_.acknowledge(count);
}

void TcpLink::push(Urgency urgency) noexcept {
    const std::scoped_lock turn(output_);
    if (output_.empty())
        return;
    if ((blocked_ & 1) != 0) {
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
    if (urgency == Urgency::prompt && transport_.continues_burst())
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
    write_timed();
    transport_.flush_at_next_poll(*this);
}

bool TcpLink::hold() noexcept {
    if (output_.unwritten(0) >= Output::merge_limit || !transport_.flusher().watch(output_))
        return false;
    transport_.flush_at_next_poll(*this);
    events_.wake_sleepers();
    return true;
}

// Without retention, a payload is given back once it has been written.
void TcpLink::await_receipts() noexcept {
    const std::scoped_lock turn(output_);
    borrows_ = output_.borrowed() != 0;
    if (!borrows_ || !output_.retains())
        return;
    awaits_receipts_ = true;
    if (std::exchange(has_borrowed_more_, false) || !List<TcpLink, BorrowerTag>::holds(*this))
        receipt_timer_.start(Clock::now(), output_.borrowed());
    transport_.review_soon(*this);
    events_.wake_sleepers();
}

bool TcpLink::review_borrowed() noexcept {
    const Time now = Clock::now();
    if (now < next_review())
        return false;
    const bool has_unread_input = receipt_timer_.heeds_input(now) && stage_ == Stage::connected &&
                                  !List<TcpLink, StalledTag>::holds(*this) && input_.turn() < rails_.size() &&
                                  has_input(rails_[input_.turn()].socket);
    const std::scoped_lock turn(output_);
    if (has_unread_input) {
        receipt_timer_.extend(now, output_.borrowed());
        return false;
    }
    if (!receipt_timer_.should_copy(now, output_.borrowed(), rails_.bytes_queued()))
        return false;
    const uint64_t before = departed();
    output_.copy_written();
    // What is still unwritten is reviewed when its socket has had room.
    borrows_ = awaits_receipts_ = output_.borrowed() != 0;
    List<TcpLink, BorrowerTag>::remove(*this);
    return departed() != before;
}

bool TcpLink::on_receipt(uint32_t value) noexcept {
    std::unique_lock turn(output_);
    if (!output_.on_receipt(value)) {
        turn.unlock();
        on_violation("it confirmed bytes that were never sent");
        return false;
    }
    // An idle check gives the blocks back.
    transport_.note_written(*this);
    if (!borrows_ && !receipt_timer_.is_late())
        return true;
    receipt_timer_.on_receipt(Clock::now(), output_.borrowed());
    if (output_.borrowed() == 0) {
        borrows_ = awaits_receipts_ = false;
        List<TcpLink, BorrowerTag>::exclude(*this);
    }
    return true;
}

bool TcpLink::release_buffers() noexcept {
    const std::scoped_lock turn(output_);
    return output_.copy_all();
}

void TcpLink::say_goodbye() noexcept {
    if (is_connecting())
        return;
    may_linger_ = true;
    const std::scoped_lock turn(output_);
    output_.say_goodbye();
    output_.write();
}

} // namespace weft::tcp
