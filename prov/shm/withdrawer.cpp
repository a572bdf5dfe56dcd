#include "prov/shm/withdrawer.hpp"

#include "prov/shm/transport.hpp"

namespace weft::shm {
namespace {

using namespace std::chrono_literals;

bool carries(wire::Stream stream, Content content, Bytes payload) noexcept {
    if (Source source{}; content == Content::handover)
        return take(payload, source) && source.stream == static_cast<uint64_t>(stream);
    Place place{};
    return content == Content::bulk && take(payload, place) && place.stream == static_cast<uint64_t>(stream);
}

} // namespace

void Withdrawer::attach(LinkMemory& shared, size_t own) noexcept {
    consumed_ = &shared.sides[1 - own].consumed;
    lock_ = &shared.rma_locks[own];
    memory_.attach(shared.gates[own]);
}

uint32_t Withdrawer::sent() const noexcept {
    return ring_.written();
}

uint32_t Withdrawer::served() const noexcept {
    return consumed_->load(std::memory_order_acquire);
}

bool Withdrawer::target_is_away() const noexcept {
    return (lock_->word.load(std::memory_order_relaxed) & RmaLock::has_withdrawn) != 0;
}

// A target that polls copies twice as fast as the kernel, and may be busy with a copy of its own just now.
Clock::duration Withdrawer::patience(wire::Kind kind, size_t size) const noexcept {
    if (memory_.needs_mapping(kind))
        return 1ms;
    return kind == wire::Kind::read ? 0us : 50us + std::chrono::nanoseconds(std::min<size_t>(size, 8 << 20) / 8);
}

Bytes Withdrawer::frame_at(uint32_t position) const noexcept {
    const Slot& slot = ring_.at(position);
    const uint64_t word = slot.word.load(std::memory_order_relaxed);
    const Content content = Slot::content_of(word);
    const size_t size = Slot::size_of(word);
    Bytes payload = slot.payload;
    if (content == Content::frame_in_slot || content == Content::frame_in_slots)
        return payload.first(std::min(size, payload.size()));
    Place place{};
    if (content == Content::frame && take(payload, place) && place.can_hold(size))
        return {transport_.cells() + place.offset, size};
    return {};
}

Withdrawer::Pending Withdrawer::find_pending(uint32_t end) const noexcept {
    // In this order: a target that has the lock, or has forgotten the withdrawals, has published its count before.
    const uint64_t lock = lock_->word.load(std::memory_order_acquire);
    uint32_t position = served();
    if (RmaLock::withdraws(lock, position))
        position = static_cast<uint32_t>(lock);
    if (sent() - position > ring_slots || end - position > sent() - position)
        return {.count = 2};

    Pending pending;
    for (; position != end && pending.count < 2; ++position) {
        const Slot& slot = ring_.at(position);
        const Content content = Slot::content_of(slot.word.load(std::memory_order_relaxed));
        if (const Bytes frame = frame_at(position); !frame.empty()) {
            const auto kind = static_cast<wire::Kind>(frame.front());
            if (kind != wire::Kind::reply && !wire::is_control(kind))
                pending = {pending.count + 1, position, position + 1};
        } else if (carries(wire::Stream::rendezvous, content, slot.payload)) {
            // Its send may have completed, which lets a fenced access start.
            return {.count = 2};
        } else if (carries(wire::Stream::request, content, slot.payload)) {
            pending = {std::max(pending.count, 1U), pending.frame, position + 1};
        } else if (content == Content::continuation && pending.count != 0 && pending.end == position) {
            ++pending.end;
        }
    }
    return pending;
}

std::optional<Bytes> Withdrawer::pending_frame(uint32_t end) noexcept {
    const Pending pending = find_pending(end);
    if (pending.count != 1)
        return std::nullopt;
    if (!pending.frame)
        return Bytes();
    const uint64_t word = ring_.at(*pending.frame).word.load(std::memory_order_relaxed);
    if (Slot::content_of(word) != Content::frame_in_slots)
        return frame_at(*pending.frame);
    const size_t size = std::min(Slot::size_of(word), longest_in_slots);
    gather_frame(*new (transport_.staging()) GatheredFrame, &ring_.at(0), *pending.frame, size);
    return Bytes(transport_.staging(), size);
}

bool Withdrawer::carry_out(const DirectAccess& access, const InitiatorLock* lock) noexcept {
    return transport_.uses_cma() && link_.introduced() && memory_.carry_out(access, lock);
}

bool Withdrawer::take_over(uint32_t end, const DirectAccess& access) noexcept {
    // A read is made outside the lock. If the target serves it meanwhile, its reply overwrites these bytes.
    if (access.kind == wire::Kind::read && !carry_out(access))
        return false;
    const bool withdrawn = withdraw(end, access);
    // The target may have found the lock taken, and gone to sleep.
    link_.push(Urgency::now);
    return withdrawn;
}

bool Withdrawer::withdraw(uint32_t end, const DirectAccess& access) noexcept {
    InitiatorLock lock(*lock_);
    const Pending pending = lock ? find_pending(end) : Pending();
    if (pending.count != 1)
        return false;
    lock.choose(pending.end);
    if (access.kind != wire::Kind::read && !carry_out(access, &lock))
        return false;
    lock.withdraw();
    return true;
}

bool Withdrawer::access_now(const DirectAccess& access) noexcept {
    return find_pending(sent()).count == 0 && carry_out(access);
}

} // namespace weft::shm
