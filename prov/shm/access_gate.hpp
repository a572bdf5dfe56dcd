// The two sides of an AccessGate. Once its target has revoked an access, no further byte of it is touched, however long
// the initiator had been stopped.
#pragma once

#include "prov/shm/layout.hpp"
#include "prov/util/base/list.hpp"
#include "prov/util/os/fd.hpp"

#include <sys/types.h>

namespace weft::shm {

// Whether /proc knows a peer by the id that check_peer() has given.
bool proc_shows(pid_t peer) noexcept;

// The target's side. Any thread may use it.
class GateKeeper : public ListNode<> {
public:
    // `socket` is the link's, and `peer` the process at its other end. It needs proc_shows().
    GateKeeper(AccessGate& gate, const Fd& socket, pid_t peer) noexcept : gate_(gate), socket_(socket), peer_(peer) {}

    // These follow whatever keeps new accesses out. They wait only for a thread that is in the middle of a copy, or is
    // ready to run and might be.
    void revoke(uint64_t serial) const noexcept;
    void revoke_any() const noexcept { revoke(gate_.serial.load()); }

private:
    AccessGate& gate_;
    const Fd& socket_;
    pid_t peer_;
};

// Where an access starts, and the grant that allows it.
struct GrantedRange {
    // Asked after a fence.
    bool is_still_granted() const noexcept { return grant.serial.load(std::memory_order_relaxed) == serial; }
    GrantedRange after(size_t offset) const noexcept { return {grant, serial, address + offset}; }

    Grant& grant;
    uint64_t serial;
    // In the peer's memory.
    uint64_t address;
};

// The initiator's side, for one copy of a bounded size. It must see that the grant still stands once it has this.
class GateEntry {
public:
    enum class Means : uint8_t { kernel, restartable_sequence };

    GateEntry(AccessGate& gate, const GrantedRange& range, size_t size, Means means) noexcept;
    GateEntry(const GateEntry&) = delete;
    GateEntry& operator=(const GateEntry&) = delete;
    ~GateEntry() { gate_.serial.store(0, std::memory_order_release); }

private:
    AccessGate& gate_;
};

} // namespace weft::shm
