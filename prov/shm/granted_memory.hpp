// Carries out accesses to the regions that a peer has granted: reads and writes by cross-memory calls, and atomics
// through a mapping of the peer's shared memory. That mapping serves all three where those calls are forbidden.
#pragma once

#include "prov/shm/grants.hpp"
#include "prov/shm/peer_mapping.hpp"
#include "prov/shm/rma_lock.hpp"
#include "prov/util/engine/direct_rma.hpp"

namespace weft::shm {

class ShmLink;
class PeerMemory;

class GrantedMemory {
public:
    GrantedMemory(ShmLink& link, PeerMemory& peer_memory) noexcept : link_(link), peer_memory_(peer_memory) {}

    void attach(AccessGate& gate) noexcept { gate_ = &gate; }
    // Whether such an access takes a mapping, which costs ten times as much as a cross-memory call.
    bool needs_mapping(wire::Kind kind) const noexcept;
    // After a failure an atomic has done nothing, but a read or write may have copied some of its bytes. `lock` is null
    // unless the access is in the ring too.
    bool carry_out(const DirectAccess& access, const InitiatorLock* lock) noexcept;

private:
    bool read(const GrantedRange& range, const Buffers& to) noexcept;
    bool write(const GrantedRange& range, const Buffers& from) noexcept;
    bool access_mapped(const GrantedRange& range, const DirectAccess& access, const InitiatorLock* lock) noexcept;
    bool apply_atomic(const GrantedRange& range, const DirectAccess& access, std::byte* element,
                      const InitiatorLock* lock) noexcept;
    bool may_use_gate() noexcept;
    template <class Copy>
    bool through_gate(const GrantedRange& range, size_t size, GateEntry::Means means, Copy copy) noexcept;

    ShmLink& link_;
    PeerMemory& peer_memory_;
    AccessGate* gate_ = nullptr;
    // The last mapping that was found to be private, and the grant that led to it.
    AddressRange private_range_;
    uint64_t private_serial_ = 0;
    // What may_use_gate() found in this tick of the coarse clock.
    Time judged_at_;
    bool may_use_gate_ = false;
};

} // namespace weft::shm
