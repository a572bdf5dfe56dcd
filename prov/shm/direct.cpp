// Payloads that go straight from the sender's memory to the receiver's. An offer is fetched. Bulk data is handed over
// inside send_bulk(), so that it still leaves through cells if the reader isn't polling.
#include "prov/shm/transport.hpp"

namespace weft::shm {
namespace {

using namespace std::chrono_literals;

// One poll copies no more.
constexpr size_t largest_copy = 1 << 20;
// A stream of anything shorter is faster through cells than by one handover after another.
constexpr size_t shortest_streamed_handover = 48 << 10;
constexpr size_t shortest_chosen_rendezvous = 16 << 10;
constexpr size_t cells_hold = CellChain::max_cells * cell_size;

} // namespace

bool ShmLink::goes_directly(size_t total) noexcept {
    return theirs_->reads_memory.load(std::memory_order_relaxed) != 0 && transport_.copies_directly(total);
}

bool ShmLink::answers_directly(size_t size) noexcept {
    return read_ != read_at_last_frame_ && backoff_.allows() && goes_directly(size);
}

bool ShmLink::read_peer(std::span<const Piece> pieces, bool verify) noexcept {
    const bool done = peer_memory_.read(pieces, verify);
    if (peer_memory_.forbidden())
        ours_->reads_memory.store(0, std::memory_order_relaxed);
    return done;
}

// Whether what has been read was still the peer's payload.
bool ShmLink::peer_is_there() const noexcept {
    full_fence();
    return (theirs_->state.load(std::memory_order_relaxed) & (closed | gone)) == 0;
}

// Only what the cells would not have held either, so no send waits for a receiver that it would not have waited for.
bool ShmLink::prefers_rendezvous(size_t size, bool continues) noexcept {
    if (std::exchange(burst_poll_, transport_.polls()) != transport_.polls())
        burst_ = 0;
    burst_ += size;
    return (burst_ > cells_hold || continues) && size >= shortest_chosen_rendezvous && goes_directly(size);
}

std::unique_ptr<SendRegistration> ShmLink::register_send(const Buffers& buffers) noexcept {
    if (!transport_.uses_cma())
        return nullptr;
    control_->cells.reclaim();
    std::unique_ptr<SendRegistration> registration = describe_addresses(buffers);
    if (registration)
        registration->prefers_fetch = goes_directly(buffers.size());
    return registration;
}

bool ShmLink::fetch(const wire::RmaIov& from, const Buffers& to) noexcept {
    if (!transport_.uses_cma() || peer_memory_.forbidden() || !fetches_.reserve(from.count() + to.pieces().size()))
        return false;
    for (size_t at = 0, size = 0; at != to.size(); at += size) {
        const fi_rma_iov segment = from.at(at);
        const MutableBytes run = to.at(at);
        size = std::min(segment.len, run.size());
        fetches_.push() = {{segment.addr, run.data(), size}, at + size == to.size()};
    }
    transport_.inspect_soon(*this);
    events_.wake_sleepers();
    return true;
}

void ShmLink::run_fetches() noexcept {
    std::array<Piece, PeerMemory::max_pieces> batch; // NOLINT(*-member-init)
    size_t count = 0;
    size_t ended = 0;
    for (size_t room = largest_copy; !fetches_.empty() && count != batch.size() && room != 0;) {
        Piece& next = fetches_.front().piece;
        const size_t size = std::min(next.size, room);
        batch[count++] = {next.from, next.to, size};
        room -= size;
        next = {next.from + size, next.to + size, next.size - size};
        if (next.size == 0) {
            ended += fetches_.front().last ? 1 : 0;
            fetches_.pop();
        }
    }

    // A receive must not complete unless the sender can be told at once, since this program may not call again.
    const uint32_t unread = written_ - theirs_->consumed.load(std::memory_order_relaxed);
    const bool done = unread <= ring_slots - 3 * PeerMemory::max_pieces && has_slot() &&
                      read_peer({batch.data(), count}, true) && peer_is_there();
    for (; !done && !fetches_.empty(); fetches_.pop())
        ended += fetches_.front().last ? 1 : 0;
    while (ended-- != 0)
        events_.on_fetched(*this, done);
    if (!fetches_.empty())
        transport_.inspect_soon(*this);
}

bool ShmLink::fetch_now(const fi_rma_iov& from, MutableBytes to) noexcept {
    const Piece piece{from.addr, to.data(), to.size()};
    return transport_.uses_cma() && read_peer({&piece, 1}, true) && peer_is_there() && !has_frame();
}

size_t ShmLink::hand_over(wire::Stream stream, Bytes bytes, size_t total) noexcept {
    const size_t size = std::min(bytes.size(), largest_copy);
    if (size <= longest_copied || (size < shortest_streamed_handover && bulk_since_input_ != 0) || !backoff_.allows() ||
        !goes_directly(total))
        return 0;
    control_->cells.reclaim();
    outgoing_->word.store(Handover::make_word(written_ + 1, Handover::open), std::memory_order_relaxed);
    write_slot(Content::handover, size, [&](std::byte* out) {
        put(out, Source{reinterpret_cast<uint64_t>(bytes.data()), static_cast<uint64_t>(stream)});
    });
    push(Urgency::now);

    const Taken taken = await_take_over(size);
    if (taken.size == 0)
        backoff_.note_refused(std::min(size, cells_hold));
    else if (transport_.cells_would_beat(size, taken.copying))
        backoff_.note_slow(size);
    else
        backoff_.note_quick();
    return std::min(taken.size, size);
}

// The reader gets a fraction of the copy's time to start, counted from the last slot that it has read, and then long
// enough for pages that it has yet to touch.
ShmLink::Taken ShmLink::await_take_over(size_t size) noexcept {
    std::atomic<uint64_t>& word = outgoing_->word;
    const auto to_start = (control_->cells.empty() ? 1us : 5us) + std::chrono::nanoseconds(size / 32);
    Time moved = Clock::now();
    const Time deadline = moved + 50us + std::chrono::nanoseconds(size);
    uint32_t consumed = control_->cells.copier().last_count();
    Time last_open = moved;
    Time now = moved;
    uint64_t seen = 0;
    while (Handover::phase_of(seen = word.load(std::memory_order_acquire)) != Handover::ended) {
        const bool started = Handover::phase_of(seen) != Handover::open;
        now = Clock::now();
        if (!started)
            last_open = now;
        if (!started && now - moved > to_start)
            if (const uint32_t count = theirs_->consumed.load(); std::exchange(consumed, count) != count)
                moved = now;
        if (now > deadline || (!started && now - moved > to_start)) {
            seen = word.exchange(Handover::make_word(written_, Handover::ended));
            break;
        }
    }
    return {Handover::phase_of(seen) == Handover::ended ? Handover::size_of(seen) : 0, now - last_open};
}

// The sender may withdraw at any time. What has been copied by then is overwritten by the cells that follow.
bool ShmLink::take_over(wire::Stream stream, uint64_t address, size_t size) noexcept {
    std::atomic<uint64_t>& word = incoming_->word;
    const uint32_t stamp = read_ + 1;
    uint64_t expected = Handover::make_word(stamp, Handover::open);
    if (!word.compare_exchange_strong(expected, Handover::make_word(stamp, Handover::reading)))
        return true;
    const MutableBytes room = events_.rx_buffer(*this, stream);
    const Piece piece{address, room.data(), std::min({room.size(), size, largest_copy})};
    const bool done = piece.size != 0 && transport_.uses_cma() && read_peer({&piece, 1}, false);
    expected = Handover::make_word(stamp, Handover::reading);
    if (!word.compare_exchange_strong(expected, Handover::make_word(stamp, Handover::ended, done ? piece.size : 0)))
        return true;
    return !done || events_.on_bulk(*this, stream, room.first(piece.size));
}

} // namespace weft::shm
