// Moves a large message from one local process's GPU memory to another's with one copy, which the receiver makes.
// The RTS lists the sender's allocations. The receiver maps those that its cache lacks, asking for one at a time.
// Whatever goes wrong, it can still send a CTS, and the message is then staged.
#pragma once

#include "prov/util/engine/stager.hpp"

namespace weft {

class IpcCopier {
public:
    enum class Step : uint8_t { working, done, refused };

    IpcCopier(Scheduler& scheduler, GpuMemory* gpu) noexcept;

    // FI_HMEM_DISABLE_P2P overrides it.
    void permit(bool permitted) noexcept { permitted_ = permitted; }

    // The sender's side. The first returns null if the message must be staged.
    std::unique_ptr<SendRegistration> register_send(const Link& link, const Buffers& buffers) noexcept;
    void on_export_request(Channel& channel, uint64_t rts_id, uint64_t segment) noexcept;

    // The receiver's side. The first returns null if the segments are malformed, or don't add up to `size`.
    static std::unique_ptr<IpcSource> parse(Bytes segments, uint64_t size);
    bool accepts(const Link& link, const Buffers& to) const noexcept;
    // Copies part of the payload, or asks for an export. No export may be awaited.
    Step advance(Payload& payload, const Buffers& to) noexcept;
    void on_exported(Payload& payload, const Buffers& to, bool succeeded) noexcept;

private:
    static ImportCache::Key key_of(const Payload& payload, const Buffers& to) noexcept;

    Scheduler& scheduler_;
    GpuMemory* gpu_;
    bool disabled_;
    bool permitted_ = true;
};

} // namespace weft
