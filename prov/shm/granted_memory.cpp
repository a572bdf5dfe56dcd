#include "prov/shm/granted_memory.hpp"

#include "prov/shm/revocable.hpp"
#include "prov/shm/transport.hpp"
#include "prov/util/atomic/atomic.hpp"

#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

namespace weft::shm {
namespace {

using Means = GateEntry::Means;

// A thread that updates a word without pause can defeat every compare-and-swap until it is interrupted. This many tries
// outlast a timer tick.
constexpr int most_exchanges = 1 << 20;
constexpr size_t longest_read = 1 << 20;
// A close of the region may have to wait for a copy of this size.
constexpr size_t longest_in_gate = 256 << 10;

// Of a thread, or with 0 of this one.
int niceness(pid_t thread) noexcept {
    return (sched_getscheduler(thread) & ~SCHED_RESET_ON_FORK) == SCHED_IDLE
               ? PRIO_MAX
               : getpriority(PRIO_PROCESS, static_cast<id_t>(thread));
}

// A page fault inside the gate would hold up a close.
void touch_pages(const Buffers& buffers) noexcept {
    constexpr size_t smallest_page = 4096;
    for (const iovec& piece : buffers.pieces()) {
        const auto* bytes = static_cast<const volatile char*>(piece.iov_base);
        for (size_t at = 0; at < piece.iov_len + smallest_page - 1; at += smallest_page)
            static_cast<void>(bytes[std::min(at, piece.iov_len - 1)]);
    }
}

// 0 for an atomic that one instruction can't carry out, or that the target has scribbled on.
uint64_t rights_for(const DirectAccess& access) noexcept {
    if (access.kind != wire::Kind::atomic)
        return access.kind == wire::Kind::read ? FI_REMOTE_READ : FI_REMOTE_WRITE;
    const auto family = static_cast<atomic::Kind>(access.code.family);
    const auto datatype = static_cast<fi_datatype>(access.code.datatype);
    const auto op = static_cast<fi_op>(access.code.op);
    const size_t size = access.remote.len;
    const bool is_one_word = atomic::valid(family, datatype, op) && size == atomic::datatype_size(datatype) &&
                             size <= sizeof(uint64_t) &&
                             access.operands.size() == atomic::operands_size(family, op, size);
    return is_one_word ? atomic::access_needed(family, op) : 0;
}

// Returns the word's old value, or nothing if the atomic has not taken effect.
std::optional<uint64_t> update_word(const AccessGate& gate, MutableBytes word, const DirectAccess& access) noexcept {
    const auto datatype = static_cast<fi_datatype>(access.code.datatype);
    const auto op = static_cast<fi_op>(access.code.op);
    std::array<std::byte, 2 * sizeof(uint64_t)> operands{};
    std::ranges::copy(access.operands, operands.begin());
    const auto applied_to = [&](uint64_t value) {
        atomic::apply(datatype, op, &value, operands.data(), &operands[word.size()], nullptr, 1);
        return value;
    };
    if (op == FI_ATOMIC_WRITE)
        return revocable_update(gate, word, {WordUpdate::exchange, applied_to(0)});
    if (op == FI_SUM && datatype <= FI_UINT64)
        return revocable_update(gate, word, {WordUpdate::add, applied_to(0)});

    std::optional<uint64_t> before = revocable_update(gate, word, {WordUpdate::add, 0});
    for (int tries = 0; before && tries != most_exchanges; ++tries) {
        const uint64_t expected = *before;
        const uint64_t after = applied_to(expected);
        // An update that changes nothing took effect when the word was read.
        if (after == expected ||
            (before = revocable_update(gate, word, {WordUpdate::compare_exchange, after, expected})) == expected)
            return expected;
    }
    return std::nullopt;
}

} // namespace

bool GrantedMemory::needs_mapping(wire::Kind kind) const noexcept {
    return kind == wire::Kind::atomic ||
           (kind == wire::Kind::read ? peer_memory_.forbidden() : peer_memory_.writes_forbidden());
}

bool GrantedMemory::carry_out(const DirectAccess& access, const InitiatorLock* lock) noexcept {
    const uint64_t rights = rights_for(access);
    const std::optional<GrantedRange> range =
        rights != 0 ? find_grant(link_.peer_grants(), access.remote, rights) : std::nullopt;
    if (!range)
        return false;
    // A call that is refused makes needs_mapping() true.
    if (!needs_mapping(access.kind) &&
        (access.kind == wire::Kind::read ? read(*range, access.local) : write(*range, access.local)))
        return true;
    return needs_mapping(access.kind) && access_mapped(*range, access, lock);
}

// It needs no gate, because the grant can be checked afterwards.
bool GrantedMemory::read(const GrantedRange& range, const Buffers& to) noexcept {
    bool done = true;
    size_t at = 0;
    for (MutableBytes run; done && !(run = to.at(at)).empty(); at += run.size()) {
        run = run.first(std::min(run.size(), longest_read));
        const Piece piece{range.address + at, run.data(), run.size()};
        done = peer_memory_.read({&piece, 1}, false);
    }
    if (link_.peer_still_has_link() && range.is_still_granted())
        return done;
    // The region has been closed meanwhile, so these bytes may be of whatever took its place.
    const Buffers written = to.slice(0, at);
    for (const iovec& piece : written.pieces())
        std::memset(piece.iov_base, 0, piece.iov_len);
    return false;
}

// A close may have to wait until this thread runs, so one of a lower priority than the target stays out.
bool GrantedMemory::may_use_gate() noexcept {
    if (const Time now = coarse_now(); std::exchange(judged_at_, now) != now)
        may_use_gate_ = peer_memory_.pid() != 0 && niceness(0) <= niceness(peer_memory_.pid());
    return may_use_gate_ && gate_->is_watched.load() != 0;
}

template <class Copy>
bool GrantedMemory::through_gate(const GrantedRange& range, size_t size, Means means, Copy copy) noexcept {
    const GateEntry entry(*gate_, range, size, means);
    return link_.peer_still_has_link() && range.is_still_granted() && copy();
}

bool GrantedMemory::write(const GrantedRange& range, const Buffers& from) noexcept {
    if (!may_use_gate())
        return false;
    for (size_t at = 0; at < from.size(); at += longest_in_gate) {
        const Buffers part = from.slice(at, longest_in_gate);
        touch_pages(part);
        if (!peer_memory_.verify_pid() || !through_gate(range.after(at), part.size(), Means::kernel,
                                                        [&] { return peer_memory_.write(*gate_, part); }))
            return false;
    }
    return true;
}

bool GrantedMemory::access_mapped(const GrantedRange& range, const DirectAccess& access,
                                  const InitiatorLock* lock) noexcept {
    if (!has_revocable_accesses() || (range.serial == private_serial_ && private_range_.holds(range.address)) ||
        !may_use_gate() || !proc_shows(peer_memory_.pid()))
        return false;
    const bool reads = access.kind == wire::Kind::read;
    const PeerMapping mapping(peer_memory_.pid(), range.address, access.remote.len,
                              reads ? Mapping::Access::read : Mapping::Access::read_write);
    if (mapping.private_range().holds(range.address)) {
        private_range_ = mapping.private_range();
        private_serial_ = range.serial;
    }
    // While its socket is open, the process id has been the peer's.
    if (!mapping || has_hung_up(link_.control_socket().socket, {}))
        return false;
    if (access.kind == wire::Kind::atomic)
        return apply_atomic(range, access, mapping.data(), lock);
    size_t at = 0;
    for (MutableBytes run; !(run = access.local.at(at)).empty(); at += run.size()) {
        run = run.first(std::min(run.size(), longest_in_gate));
        std::byte* const mapped = mapping.data() + at;
        if (!through_gate(range.after(at), run.size(), Means::restartable_sequence, [&] {
                return revocable_copy(*gate_, reads ? run.data() : mapped, reads ? mapped : run.data(), run.size());
            }))
            return false;
    }
    return true;
}

bool GrantedMemory::apply_atomic(const GrantedRange& range, const DirectAccess& access, std::byte* element,
                                 const InitiatorLock* lock) noexcept {
    const size_t size = access.remote.len;
    std::optional<uint64_t> before;
    const auto update = [&] {
        if (lock)
            lock->withdraw_on_death();
        return (before = update_word(*gate_, {element, size}, access)).has_value();
    };
    if (range.address % size != 0 || !through_gate(range, size, Means::restartable_sequence, update))
        return false;
    access.local.scatter(0, bytes_of(*before).first(size));
    return true;
}

} // namespace weft::shm
