#include "prov/shm/cma_copier.hpp"

#include "prov/shm/transport.hpp"

#include <unistd.h>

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

void CmaCopier::attach(LinkMemory& shared, size_t own) noexcept {
    ours_ = &shared.sides[own];
    theirs_ = &shared.sides[1 - own];
    outgoing_ = &shared.handovers[own];
    incoming_ = &shared.handovers[1 - own];
    our_export_ = &shared.exports[own];
    their_export_ = &shared.exports[1 - own];
    peer_memory_.advertise(ours_->reads_memory, transport_.uses_cma());
}

bool CmaCopier::is_far() const noexcept {
    return link_.cells().copier().is_far();
}

bool CmaCopier::wants_kernel_copy(size_t total, unsigned break_even) const noexcept {
    return backoff_.allows() && theirs_->reads_memory.load(std::memory_order_relaxed) != 0 &&
           transport_.copies_directly(total, break_even);
}

// A handover makes its sender wait, so only a fetch relieves a core in two-way traffic.
bool CmaCopier::wants_fetch(size_t total) const noexcept {
    const bool far_two_way = two_way_sends_ != 0 && is_far() && total < too_large_to_cache;
    return wants_kernel_copy(total, far_two_way ? far_two_way_break_even : one_way_break_even);
}

bool CmaCopier::may_finish_read() noexcept {
    return link_.peer_still_has_link();
}

// A process can't open its own exports.
bool CmaCopier::passes_exports() const noexcept {
    return peer_memory_.pid() != getpid();
}

void CmaCopier::send_export(const IpcExport& exported) {
    *our_export_ = {exported.handle, exported.descriptor ? 1U : 0U};
    if (exported.descriptor)
        link_.control_socket().send_descriptor(exported.descriptor);
}

IpcExport CmaCopier::take_export() {
    const ExportSlot slot = *their_export_;
    return {slot.handle, slot.has_descriptor != 0 ? link_.control_socket().take_descriptor() : Fd()};
}

void CmaCopier::note_long_send() noexcept {
    two_way_sends_ -= std::min(two_way_sends_, 1U);
    if (std::exchange(burst_poll_, transport_.polls()) == transport_.polls())
        return;
    burst_ = 0;
    transport_.note_long_send();
    if (const uint64_t fetch = theirs_->last_fetch.load(std::memory_order_relaxed);
        std::exchange(last_fetch_seen_, fetch) != fetch) {
        const auto slow_size = std::min<size_t>(static_cast<uint32_t>(fetch), largest_copy);
        if (slow_size == 0)
            return backoff_.note_quick();
        const size_t count = std::min<size_t>(std::exchange(fetches_offered_, 0), 64);
        backoff_.note_slow(std::max(slow_size, last_offered_size_) * count, is_far());
    }
}

bool CmaCopier::must_spare_cells() const noexcept {
    return theirs_->reads_memory.load(std::memory_order_relaxed) != 0 && transport_.uses_cma() &&
           transport_.is_crowded();
}

// A rendezvous waits for the receiver. So it is chosen only once a burst exceeds the link's cells, when an eager send
// would have to wait too.
bool CmaCopier::prefers_rendezvous(size_t size, bool continues) noexcept {
    note_long_send();
    burst_ += size;
    return size >= shortest_chosen_rendezvous &&
           (((burst_ > cells_hold || continues) && wants_fetch(size)) || must_spare_cells());
}

std::unique_ptr<SendRegistration> CmaCopier::register_send(const Buffers& buffers) noexcept {
    if (!transport_.uses_cma())
        return nullptr;
    if (!link_.lacks_cells())
        link_.cells().reclaim();
    note_long_send();
    std::unique_ptr<SendRegistration> registration = describe_addresses(buffers);
    const bool wanted = wants_fetch(buffers.size());
    if (registration)
        registration->prefers_fetch = wanted || must_spare_cells() || transport_.prefers_cold_fetch(buffers.size());
    if (wanted) {
        ++fetches_offered_;
        last_offered_size_ = buffers.size();
    }
    return registration;
}

bool CmaCopier::fetch(const wire::RmaIov& from, const Buffers& to) noexcept {
    if (!transport_.uses_cma() || peer_memory_.forbidden() ||
        slows_string_copy(reinterpret_cast<uintptr_t>(to.start()), from.at(0).addr) ||
        !fetches_.reserve(from.count() + to.pieces().size()))
        return false;
    for (size_t at = 0, size = 0; at != to.size(); at += size) {
        const fi_rma_iov segment = from.at(at);
        const MutableBytes run = to.at(at);
        size = std::min(segment.len, run.size());
        fetches_.push() = {{segment.addr, run.data(), size}, at + size == to.size()};
    }
    transport_.inspect_soon(link_);
    transport_.events().wake_sleepers();
    return true;
}

void CmaCopier::run_fetches() noexcept {
    std::array<Piece, PeerMemory::max_pieces> batch; // NOLINT(*-member-init)
    size_t count = 0;
    size_t ended = 0;
    size_t room = largest_copy;
    while (!fetches_.empty() && count != batch.size() && room != 0) {
        Piece& next = fetches_.front().piece;
        const size_t size = std::min(next.size, room);
        batch[count++] = {next.from, next.to, size};
        room -= size;
        next = {next.from + size, next.to + size, next.size - size};
        if (next.size == 0) {
            ended += fetches_.front().ends_payload ? 1 : 0;
            fetches_.pop();
        }
    }

    const Time start = Clock::now();
    const bool done = peer_memory_.read({batch.data(), count}, true) && may_finish_read();
    if (done)
        report_fetch(largest_copy - room, Clock::now() - start);
    for (; !done && !fetches_.empty(); fetches_.pop())
        ended += fetches_.front().ends_payload ? 1 : 0;
    while (ended-- != 0)
        transport_.events().on_fetched(link_, done);
    if (!fetches_.empty())
        transport_.inspect_soon(link_);
}

// From a far core, a payload that isn't in this one's cache takes twice as long or more, so there is room for noise.
void CmaCopier::report_fetch(size_t size, Clock::duration copying) noexcept {
    const bool slow = transport_.cells_would_beat(size, is_far() ? copying * 3 / 4 : copying);
    ours_->last_fetch.store(++fetch_count_ << 32 | (slow ? size : 0), std::memory_order_relaxed);
}

bool CmaCopier::fetch_now(const fi_rma_iov& from, MutableBytes to) noexcept {
    const Piece piece{from.addr, to.data(), to.size()};
    return transport_.uses_cma() && link_.has_slot() && peer_memory_.read({&piece, 1}, true) && may_finish_read() &&
           !link_.has_frame();
}

size_t CmaCopier::hand_over(wire::Stream stream, Bytes bytes, size_t total, bool streaming) noexcept {
    const size_t size = std::min(bytes.size(), largest_copy);
    if (size <= longest_copied || (size < shortest_streamed_handover && streaming) || !wants_handover(total))
        return 0;
    link_.cells().reclaim();
    const uint32_t stamp = link_.next_stamp();
    outgoing_->word.store(Handover::make_word(stamp, Handover::open), std::memory_order_relaxed);
    link_.send_handover({reinterpret_cast<uint64_t>(bytes.data()), static_cast<uint64_t>(stream)}, size);

    const HandoverResult result = await_take_over(stamp, size);
    if (result.copied == 0)
        backoff_.note_refused(std::min(size, cells_hold));
    else if (transport_.cells_would_beat(size, result.copying))
        backoff_.note_slow(size);
    else
        backoff_.note_quick();
    return std::min(result.copied, size);
}

// Spins until the receiver has copied, or withdraws the handover at one of two time limits. The receiver must start
// within `to_start` of consuming its last slot, and finish by `deadline`, which allows for page faults.
CmaCopier::HandoverResult CmaCopier::await_take_over(uint32_t stamp, size_t size) noexcept {
    std::atomic<uint64_t>& word = outgoing_->word;
    const auto to_start = (link_.cells().empty() ? 1us : 5us) + std::chrono::nanoseconds(size / 32);
    Time moved = Clock::now();
    const Time deadline = moved + 50us + std::chrono::nanoseconds(size);
    uint32_t consumed = link_.cells().copier().last_count();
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
            seen = word.exchange(Handover::make_word(stamp, Handover::ended));
            break;
        }
    }
    return {Handover::phase_of(seen) == Handover::ended ? Handover::size_of(seen) : 0, now - last_open};
}

// The sender may withdraw at any time. What has been copied by then is overwritten by the cells that follow.
bool CmaCopier::take_over(uint32_t stamp, wire::Stream stream, uint64_t address, size_t size) noexcept {
    std::atomic<uint64_t>& word = incoming_->word;
    uint64_t expected = Handover::make_word(stamp, Handover::open);
    if (!word.compare_exchange_strong(expected, Handover::make_word(stamp, Handover::reading)))
        return true;
    const MutableBytes room = transport_.events().rx_buffer(link_, stream);
    const Piece piece{address, room.data(), std::min({room.size(), size, largest_copy})};
    const bool done = piece.size != 0 && transport_.uses_cma() &&
                      !slows_string_copy(reinterpret_cast<uintptr_t>(piece.to), piece.from) &&
                      peer_memory_.read({&piece, 1}, false);
    expected = Handover::make_word(stamp, Handover::reading);
    if (!word.compare_exchange_strong(expected, Handover::make_word(stamp, Handover::ended, done ? piece.size : 0)))
        return true;
    return !done || transport_.events().on_bulk(link_, stream, room.first(piece.size));
}

} // namespace weft::shm
