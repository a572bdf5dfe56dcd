// A link's optional capability: reaching the peer's memory without the help of the peer's engine.
#pragma once

#include "prov/util/engine/wire.hpp"
#include "prov/util/gpu/gpu_driver.hpp"

#include <memory>
#include <vector>

namespace weft {

// Lets the peer read a send's buffers for as long as it lives.
struct SendRegistration {
    virtual ~SendRegistration() = default;

    wire::RmaIov iov;
    // In place of `iov`, for GPU memory.
    std::vector<wire::IpcSegment> segments;
    // Otherwise the peer answers with a CTS, and reads the buffers only if this side is too busy to send.
    bool prefers_fetch = true;
};

// For a peer that reads memory by its addresses alone. Null if there is no memory.
inline std::unique_ptr<SendRegistration> describe_addresses(const Buffers& buffers) noexcept {
    std::unique_ptr<SendRegistration> registration(new (std::nothrow) SendRegistration);
    for (const iovec& piece : registration ? buffers.pieces() : std::span<const iovec>())
        static_cast<void>(registration->iov.append({reinterpret_cast<uintptr_t>(piece.iov_base), piece.iov_len, 0}));
    return registration;
}

class RemoteMemory {
public:
    enum class Start : uint8_t { started, busy, refused };

    // Asked of each message that would otherwise go eagerly as bulk data. `continues` says that the last such message
    // went by rendezvous, and is still waiting.
    virtual bool prefers_rendezvous(size_t /*size*/, bool /*continues*/) noexcept { return false; }
    // A long message has come while this side still had some of its own to send.
    virtual void note_two_way_traffic() noexcept {}
    // Null means that the peer must answer with a CTS.
    virtual std::unique_ptr<SendRegistration> register_send(const Buffers& buffers) noexcept = 0;
    // Starts to read a peer's send into all of `to`. Each read that starts gets an on_fetched(), in order.
    virtual bool fetch(const wire::RmaIov& from, const Buffers& to) noexcept = 0;
    // Reads part of a send at once, because the peer is too busy to answer its CTS. It fails if anything has come from
    // the peer meanwhile, since the peer may then have finished and reused the memory, or if a FIN would have no room.
    virtual bool fetch_now(const fi_rma_iov& /*from*/, MutableBytes /*to*/) noexcept { return false; }

    // Whether the peer is another process of this host. If so, the link carries one export at a time in each direction,
    // which is there before any frame that is sent after it. Both calls throw if they fail.
    virtual bool passes_exports() const noexcept { return false; }
    virtual void send_export(const IpcExport& /*exported*/) {}
    virtual IpcExport take_export() { return {}; }
    // Asked after reading a peer's send: whether the peer still had it all that time.
    virtual bool may_finish_read() noexcept { return false; }

    // Whether the peer has granted RMA by the device. If not, this asks the peer.
    virtual bool may_access(const fi_rma_iov& /*remote*/, bool /*read*/) noexcept { return false; }
    // Follows a may_access() that was true. Accesses run in order, and may overtake frames. Each that starts ends in
    // on_accessed(), or with all the later ones in on_accesses_undone().
    virtual Start access(const fi_rma_iov& /*remote*/, const Buffers& /*local*/, bool /*read*/) noexcept {
        return Start::refused;
    }
    // Follows the access() that started a write, if that may end only once the target's processors would see it.
    virtual void flush_write() noexcept {}

protected:
    ~RemoteMemory() = default;
};

} // namespace weft
