#include "prov/shm/link.hpp"

#include "prov/shm/streaming_copy.hpp"
#include "prov/shm/transport.hpp"

#include <sys/socket.h>

namespace weft::shm {
namespace {

// In a cell, each RTS of an all-to-all would take pages of its own, which the reader would have to fault in.
static_assert(sizeof(wire::Rts) + wire::RmaIov::source_size(1) <= slot_payload);

// So that one busy peer can't keep a poll from the others, or from returning.
constexpr unsigned slots_per_drain = 64;
constexpr size_t bulk_per_drain = 512 << 10;

constexpr uint32_t in_slots = CellChain::no_room;

// For what is about to be copied out of a cell. It must be inlined: GCC drops a call that only prefetches.
[[gnu::always_inline]] inline void prefetch(Bytes bytes) noexcept {
    size_t size = std::min(bytes.size(), wire::max_frame);
#ifdef __x86_64__
    // AMD's hardware prefetcher keeps ahead of a longer copy, which further requests would only delay.
    if (size > 2560 && __builtin_cpu_is("amd"))
        size = 512;
#endif
    for (size_t at = 0; at < size; at += sizeof(Slot))
        __builtin_prefetch(&bytes[at]);
}

// Small pieces let the reader start sooner. Once it is under way, large ones cost fewer slots and fences.
size_t piece_size(size_t total, size_t under_way) noexcept {
    return std::clamp<size_t>(std::bit_floor(std::max(total, under_way) / 8), 4096, cell_size);
}

} // namespace

ShmLink::ShmLink(ShmTransport& transport, Fd socket, Role role)
    : Link(link_traits), transport_(transport), events_(transport.events()), peer_memory_(check_peer(socket)),
      control_(std::make_unique<ControlSocket>(static_cast<Owner&>(*this), events_.reactor(), transport.pool(),
                                               std::move(socket))) {
    remote_memory = &cma_;
    direct_rma = &withdrawer_;
    set_state(cold, true);
    set_state(sleeps, transport.may_sleep());
    number = transport.next_number();
    if (role == Role::dialler) {
        bootstrap_.create_rings();
        attach_rings(role);
        bootstrap_.introduce_dialler(transport, control_->socket, number);
        watch_gate(role);
    }
    transport.add(*this);
}

ShmLink::~ShmLink() {
    if (!transport_.inherited())
        set_state(gone, true);
    if (gate_) {
        full_fence();
        transport_.grants()->remove_gate(*gate_);
    }
    transport_.remove(*this);
    control_->cells.reclaim();
    if (!hung_up_ && !control_->cells.empty())
        transport_.keep_until_hang_up(std::move(control_));
}

void ShmLink::attach_rings(Role role) noexcept {
    const Mapping& rings = bootstrap_.rings();
    auto& shared = *reinterpret_cast<LinkMemory*>(rings.data());
    const size_t own = role == Role::dialler ? 0 : 1;
    ours_ = &shared.sides[own];
    theirs_ = &shared.sides[1 - own];
    out_.attach(shared.rings[own].data(), theirs_->consumed);
    in_ = shared.rings[1 - own].data();
    // A ring is polled far more often than it is written, so it goes on its reader's NUMA node.
    rings.prefer_local_node(static_cast<size_t>(reinterpret_cast<const std::byte*>(in_) - rings.data()),
                            sizeof shared.rings[0]);
    cma_.attach(shared, own);
    withdrawer_.attach(shared, own);
    rma_lock_.attach(shared.rma_locks[1 - own]);
    ours_->state.store(state_, std::memory_order_release);
    control_->cells.follow(&theirs_->consumed);
}

void ShmLink::watch_gate(Role role) noexcept {
    if (!transport_.uses_cma() || !proc_shows(peer_memory_.pid()))
        return;
    AccessGate& gate = reinterpret_cast<LinkMemory*>(bootstrap_.rings().data())->gates[role == Role::dialler ? 1 : 0];
    transport_.grants()->add_gate(gate_.emplace(gate, control_->socket, peer_memory_.pid()));
    gate.is_watched.store(1);
}

// Returns false if the peer's introduction has yet to come.
bool ShmLink::continue_bootstrap() {
    if (!owes_introduction() && !bootstrap_.receive_introduction(control_->socket))
        return false;
    if (!ours_) {
        attach_rings(Role::acceptor);
        watch_gate(Role::acceptor);
    }
    if (owes_introduction())
        bootstrap_.introduce_acceptor(transport_, control_->socket, number);
    if (!owes_introduction()) {
        peer_memory_.meet(bootstrap_.peer());
        peer_bell_ = bootstrap_.peer_bell();
    }
    return true;
}

void ShmLink::on_socket_ready() noexcept {
    try {
        if (!introduced() && !continue_bootstrap())
            return;
    } catch (const Error& error) {
        return events_.on_down(*this, error.code(), error.what());
    } catch (const std::bad_alloc&) {
        return events_.on_down(*this, FI_ENOMEM, "out of memory");
    }
    hung_up_ |= control_->read() == Arrival::hang_up;
    if (inspect())
        transport_.note_activity(*this);
}

bool ShmLink::find_slots() noexcept {
    if ((theirs_->state.load(std::memory_order_relaxed) & closed) != 0) {
        transport_.inspect_soon(*this);
        return false;
    }
    if (out_.find_room()) {
        set_state(wants_room, false);
        return true;
    }
    full_at_ = out_.written() - ring_slots;
    transport_.note_full(*this);
    return false;
}

bool ShmLink::peer_still_has_link() const noexcept {
    full_fence();
    return (theirs_->state.load(std::memory_order_relaxed) & (closed | gone)) == 0;
}

void ShmLink::note_full() noexcept {
    full_at_ = theirs_->consumed.load(std::memory_order_relaxed);
    transport_.note_full(*this);
}

std::byte* ShmLink::reserve_in_cell(size_t size) noexcept {
    const CellChain& cells = control_->cells;
    const uint32_t offset = control_->cells.allocate(size, out_.written());
    if (offset == CellChain::no_room) [[unlikely]] {
        // Use the count that the allocation saw. A newer one may already free a cell, and has_new_room() would miss
        // that.
        full_at_ = cells.empty() ? theirs_->consumed.load(std::memory_order_relaxed) : cells.copier().last_count();
        transport_.note_full(*this);
        return nullptr;
    }
    reserved_offset_ = offset;
    return transport_.cells() + offset;
}

std::byte* ShmLink::reserve_frame(size_t size) noexcept {
    if (size <= longest_in_slots && out_.is_half_empty()) {
        reserved_offset_ = in_slots;
        return transport_.staging();
    }
    std::byte* out = reserve_in_cell(size);
    return out && control_->cells.copier().streams(size) ? transport_.staging() : out;
}

void ShmLink::commit_frame(size_t size) noexcept {
    if (reserved_offset_ == in_slots)
        return out_.write_frame_in_slots(transport_.staging(), size);
    std::byte* const frame = transport_.cells() + reserved_offset_;
    const Copier& copier = control_->cells.copier();
    if (copier.streams(size))
        copier.copy(frame, transport_.staging(), size);
    publish_cell(Content::frame, size);
    cma_.note_sent_in_cells(size);
    if (std::exchange(read_at_last_frame_, read_) == read_)
        out_.prepare_later_slot();
    // Claim the next frame's cache lines while this one travels.
    if (const uint32_t next = control_->cells.leave_gap(size); next != CellChain::no_room)
        Copier::prepare(transport_.cells() + next, size);
}

size_t ShmLink::send_bulk(wire::Stream stream, Bytes bytes, size_t total, bool /*stable*/) noexcept {
    if (std::exchange(read_at_last_frame_, read_) != read_)
        bulk_since_input_ = 0;
    if (const size_t copied = has_slot() ? cma_.hand_over(stream, bytes, total, bulk_since_input_ != 0) : 0) {
        bulk_since_input_ += copied;
        return copied;
    }
    const size_t size = std::min(bytes.size(), piece_size(total, bulk_since_input_));
    std::byte* out = has_slot() ? reserve_in_cell(size) : nullptr;
    if (!out)
        return 0;
    control_->cells.copier().copy(out, bytes.data(), size);
    bulk_since_input_ += size;
    cma_.note_sent_in_cells(size);
    publish_cell(Content::bulk, size, stream);
    control_->cells.leave_gap(size);
    return size;
}

// Input since the last frame suggests a ping-pong, whose peer is polling and so would accept a handover.
bool ShmLink::answers_by_handover(size_t size) const noexcept {
    return read_ != read_at_last_frame_ && cma_.wants_handover(size);
}

void ShmLink::send_handover(const Source& source, size_t size) noexcept {
    out_.write(Content::handover, size, [&](std::byte* out) { put(out, source); });
    push(Urgency::now);
}

void ShmLink::acknowledge(uint32_t count) noexcept {
    ours_->acknowledged.store(uint64_t{count} << 32 | out_.written(), std::memory_order_release);
}

void ShmLink::notify() noexcept {
    // Pairs with the fence of a peer that is going to sleep: either it sees the slots, or this sees its
    // new sleep_number.
    full_fence();
    const uint32_t state = theirs_->state.load(std::memory_order_relaxed);
    if (peer_bell_ && (state & cold) != 0) {
        const size_t bit = bootstrap_.peer().link_number % Bell::bits;
        peer_bell_->links[bit / 64].fetch_or(uint64_t{1} << (bit % 64));
        peer_bell_->words.fetch_or(uint64_t{1} << (bit / 64));
    }
    if (!peer_bell_ || (state & sleeps) != 0)
        wake_peer();
}

void ShmLink::wake_peer() noexcept {
    if (peer_bell_) {
        const uint32_t sleep = peer_bell_->sleep_number.load();
        if (sleep == std::exchange(woken_for_, sleep))
            return;
    }
    // A socket that is full or broken wakes the peer anyway.
    const char byte = 0;
    send(control_->socket.get(), &byte, 1, MSG_NOSIGNAL);
}

template <class Deliver>
bool ShmLink::deliver_access(Deliver deliver) noexcept {
    const TargetLock::Verdict verdict = rma_lock_.admit(read_, hung_up_);
    if (verdict == TargetLock::Verdict::serve) [[likely]]
        return deliver();
    if (verdict == TargetLock::Verdict::skip)
        LinkEvents::on_withdrawn(*this);
    return verdict == TargetLock::Verdict::skip;
}

inline bool ShmLink::deliver_frame(Bytes frame) noexcept {
    const auto deliver = [&] { return events_.on_frame(*this, frame); };
    const auto kind = frame.empty() ? wire::Kind::reply : read_once<wire::Kind>(frame.data());
    if (kind >= wire::Kind::reply)
        return deliver();
    if (kind == wire::Kind::long_message && events_.should_wait(*this, frame))
        return false;
    in_access_ = kind >= wire::Kind::write;
    return in_access_ ? deliver_access(deliver) : deliver();
}

template <class Deliver>
bool ShmLink::deliver_payload(wire::Stream stream, Deliver deliver) noexcept {
    return stream == wire::Stream::request && in_access_ ? deliver_access(deliver) : deliver();
}

// On success it passes all but the last of the frame's slots.
bool ShmLink::deliver_from_slots(size_t size) noexcept {
    GatheredFrame frame;
    gather_frame(frame, in_, read_, size);
    if (!deliver_frame(bytes_of(frame).first(size)))
        return false;
    read_ += slots_for(size) - 1;
    return true;
}

inline bool ShmLink::deliver(const Slot& slot, uint64_t word) noexcept {
    const Content content = Slot::content_of(word);
    const size_t size = Slot::size_of(word);
    if (content == Content::frame_in_slot && size <= slot.payload.size()) [[likely]]
        return deliver_frame({slot.payload.data(), size});
    if (content == Content::frame_in_slots && size > slot_payload && size <= longest_in_slots)
        return deliver_from_slots(size);

    constexpr auto last_stream = static_cast<uint64_t>(wire::Stream::reply);
    Bytes payload = slot.payload;
    if (Source source{}; content == Content::handover && take(payload, source) && source.stream <= last_stream) {
        const auto stream = static_cast<wire::Stream>(source.stream);
        return deliver_payload(stream, [&] { return cma_.take_over(read_ + 1, stream, source.address, size); });
    }

    Place place{};
    if (!take(payload, place) || content < Content::frame || content > Content::bulk || place.stream > last_stream ||
        !place.can_hold(size)) {
        events_.on_down(*this, FI_ECONNABORTED, "its shared ring is corrupt");
        return false;
    }
    const Mapping& peer_cells = bootstrap_.peer_cells();
    if (place.offset + size > peer_cells.size() && !bootstrap_.map_peer_cells(place.offset + size)) [[unlikely]] {
        events_.on_down(*this, FI_ENOMEM, "its shared memory can't be mapped (see ulimit -v)");
        return false;
    }
    const Bytes bytes(peer_cells.data() + place.offset, size);
    if (const auto stream = static_cast<wire::Stream>(place.stream); content != Content::frame)
        return deliver_payload(stream, [&] { return deliver_bulk(stream, bytes, place.streamed != 0); });
    prefetch(bytes);
    return deliver_frame(bytes);
}

bool ShmLink::deliver_bulk(wire::Stream stream, Bytes bytes, bool streamed) noexcept {
    const MutableBytes room = events_.rx_buffer(*this, stream);
    const bool fits = room.size() >= bytes.size();
    if (fits && (room.size() >= too_large_to_cache || room.data() == streaming_to_)) {
        copy_to_memory(room.data(), bytes.data(), bytes.size());
        streaming_to_ = room.size() != bytes.size() ? room.data() + bytes.size() : nullptr;
    } else if (fits && streamed) {
        copy_from_memory(room.data(), bytes.data(), bytes.size());
    } else {
        prefetch(bytes);
        return events_.on_bulk(*this, stream, bytes);
    }
    return events_.on_bulk(*this, stream, room.first(bytes.size()));
}

// In a burst, prefetching overlaps the cache misses. Otherwise these lines are in cache from the last lap, and nothing
// moves.
inline void ShmLink::prefetch_slots(uint32_t position) const noexcept {
    __builtin_prefetch(&in_[(position + 2) % ring_slots]);
    __builtin_prefetch(&in_[(position + 4) % ring_slots]);
}

bool ShmLink::drain() noexcept {
    const uint32_t start = read_;
    uint32_t position = start;
    for (;; ++position) {
        const Slot& slot = in_[position % ring_slots];
        const uint64_t word = slot.word.load(std::memory_order_acquire);
        if (static_cast<uint32_t>(word) != position + 1)
            break;
        prefetch_slots(position);
        const size_t size = Slot::size_of(word);
        if (Slot::content_of(word) != Content::frame_in_slot || size > slot.payload.size() ||
            position - start == slots_per_drain || !events_.try_message(*this, {slot.payload.data(), size}))
            [[unlikely]] {
            read_ = position;
            return drain_from(start);
        }
    }
    read_ = position;
    if (position != start)
        publish_consumed();
    return take_acknowledgement() || position != start;
}

bool ShmLink::drain_from(uint32_t start) noexcept {
    size_t bytes = 0;
    for (;;) {
        const Slot& slot = in_[read_ % ring_slots];
        const uint64_t word = slot.word.load(std::memory_order_acquire);
        if (const auto stamp = static_cast<uint32_t>(word); stamp != read_ + 1) {
            if (stamp != read_ + 1 - ring_slots && word != 0) [[unlikely]]
                events_.on_down(*this, FI_ECONNABORTED, "its shared ring is corrupt");
            break;
        }
        prefetch_slots(read_);
        if (read_ - start >= slots_per_drain || bytes >= bulk_per_drain || !deliver(slot, word)) {
            if (!rma_lock_.waits())
                transport_.inspect_soon(*this);
            break;
        }
        ++read_;
        bytes += Slot::size_of(word);
        // The writer may be waiting for this very cell.
        if (Slot::size_of(word) > limits::inject_size)
            ours_->consumed.store(read_, std::memory_order_release);
    }
    const bool consumed = read_ != start;
    if (consumed)
        publish_consumed();
    rma_lock_.release(read_);
    const bool fetching = cma_.has_fetches();
    if (fetching)
        cma_.run_fetches();
    return take_acknowledgement() || consumed || fetching;
}

inline void ShmLink::publish_consumed() noexcept {
    ours_->consumed.store(read_, std::memory_order_release);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if ((theirs_->state.load(std::memory_order_relaxed) & sleeps) == 0) [[likely]]
        return;
    full_fence();
    if ((theirs_->state.load(std::memory_order_relaxed) & wants_room) != 0)
        wake_peer();
}

inline bool ShmLink::take_acknowledgement() noexcept {
    const uint64_t latest = theirs_->acknowledged.load(std::memory_order_acquire);
    return latest != last_ack_ && apply_acknowledgement(latest);
}

bool ShmLink::apply_acknowledgement(uint64_t latest) noexcept {
    // An acknowledgement applies only after the slots before it. One that is waiting is not replaced by a newer one,
    // or with a fast peer none would ever apply.
    const uint64_t ack = std::exchange(pending_ack_, std::nullopt).value_or(latest);
    const uint32_t ahead = static_cast<uint32_t>(ack) - read_;
    const bool early = ahead != 0 && ahead <= ring_slots;
    if (early && !has_frame()) {
        events_.on_down(*this, FI_ECONNABORTED, "its shared ring is corrupt");
        return false;
    }
    if (early ? !rma_lock_.waits() : ack != latest)
        transport_.inspect_soon(*this);
    if (early) {
        pending_ack_ = ack;
        return false;
    }
    last_ack_ = ack;
    events_.on_acknowledged(*this, static_cast<uint32_t>(ack >> 32));
    return true;
}

bool ShmLink::inspect() noexcept {
    // Whatever the peer wrote before it left is visible by now.
    const bool said_goodbye = (theirs_->state.load(std::memory_order_acquire) & closed) != 0;
    const bool has_left = said_goodbye || hung_up_;
    const bool worked = introduced() && drain_from(read_);
    // A handshake that could not write to it ends with this poll, and its confirmations would be lost.
    for (uint32_t drains = 1; has_left && worked && drains != ring_slots / slots_per_drain; ++drains)
        drain_from(read_);
    if (!has_left || (introduced() && has_input()))
        return worked;
    if (said_goodbye)
        events_.on_down(*this, FI_ESHUTDOWN, "it has closed its endpoint");
    else
        events_.on_down(*this, FI_ECONNRESET, "it has died, or exited without closing its endpoint");
    return true;
}

void ShmLink::set_state(uint32_t bits, bool on) noexcept {
    if (const uint32_t state = on ? state_ | bits : state_ & ~bits; state != std::exchange(state_, state) && ours_)
        ours_->state.store(state, std::memory_order_release);
}

void ShmLink::say_goodbye() noexcept {
    set_state(closed, true);
}

bool ShmLink::has_new_room() const noexcept {
    const uint32_t consumed = theirs_->consumed.load(std::memory_order_relaxed);
    return consumed != full_at_ && out_.written() - consumed <= ring_slots;
}

} // namespace weft::shm
