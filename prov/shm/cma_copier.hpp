// Copies a link's large payloads straight from the sender's memory to the receiver's, by cross-memory attach (CMA).
// The receiver always makes the copy, in one of two ways:
// - A fetch reads a rendezvous payload, at the addresses in its RTS.
// - A handover reads bulk data while the sender waits in send_bulk(). If the receiver isn't polling, the sender
//   withdraws it and uses cells.
// It also carries exports of GPU memory.
#pragma once

#include "prov/shm/handover_backoff.hpp"
#include "prov/shm/peer_memory.hpp"
#include "prov/util/base/fifo.hpp"
#include "prov/util/engine/remote_memory.hpp"

namespace weft::shm {

class ShmLink;
class ShmTransport;

class CmaCopier final : public RemoteMemory {
public:
    // Up to this size, copying through cells is faster than any system call.
    static constexpr size_t longest_copied = 6 << 10;

    CmaCopier(ShmLink& link, ShmTransport& transport, PeerMemory& peer_memory) noexcept
        : link_(link), transport_(transport), peer_memory_(peer_memory) {}

    // `own` is this end's index in `shared`. Everything below needs this first.
    void attach(LinkMemory& shared, size_t own) noexcept;

    bool prefers_rendezvous(size_t size, bool continues) noexcept override;
    void note_two_way_traffic() noexcept override { two_way_sends_ = two_way_lasts; }
    std::unique_ptr<SendRegistration> register_send(const Buffers& buffers) noexcept override;
    bool fetch(const wire::RmaIov& from, const Buffers& to) noexcept override;
    bool fetch_now(const fi_rma_iov& from, MutableBytes to) noexcept override;
    bool passes_exports() const noexcept override;
    void send_export(const IpcExport& exported) override;
    IpcExport take_export() override;
    bool may_finish_read() noexcept override;
    bool has_fetches() const noexcept { return !fetches_.empty(); }
    // Copies one batch, and has the link inspected again if more is left.
    void run_fetches() noexcept;

    // Whether a payload of `total` bytes should be handed over now.
    bool wants_handover(size_t total) const noexcept { return wants_kernel_copy(total, one_way_break_even); }
    // Needs a free slot. `streaming` says that bulk data has been sent since the last input. Returns how much of
    // `bytes` the peer has copied.
    size_t hand_over(wire::Stream stream, Bytes bytes, size_t total, bool streaming) noexcept;
    // The receiver's side of the handover in the slot with this stamp. Returns false if the engine refuses the data.
    bool take_over(uint32_t stamp, wire::Stream stream, uint64_t address, size_t size) noexcept;
    void note_sent_in_cells(size_t size) noexcept { backoff_.note_cells(size); }

private:
    struct HandoverResult {
        size_t copied;
        Clock::duration copying;
    };

    struct Fetch {
        Piece piece;
        bool ends_payload;
    };

    // In long sends. A whole burst is posted before any of the peer's is seen.
    static constexpr unsigned two_way_lasts = 256;

    bool is_far() const noexcept;
    bool wants_kernel_copy(size_t total, unsigned break_even) const noexcept;
    bool wants_fetch(size_t total) const noexcept;
    void note_long_send() noexcept;
    bool must_spare_cells() const noexcept;
    void report_fetch(size_t size, Clock::duration copying) noexcept;
    HandoverResult await_take_over(uint32_t stamp, size_t size) noexcept;

    ShmLink& link_;
    ShmTransport& transport_;
    PeerMemory& peer_memory_;
    Side* ours_ = nullptr;
    const Side* theirs_ = nullptr;
    Handover* outgoing_ = nullptr;
    Handover* incoming_ = nullptr;
    ExportSlot* our_export_ = nullptr;
    const ExportSlot* their_export_ = nullptr;
    Fifo<Fetch> fetches_;
    uint64_t fetch_count_ = 0;
    // It spaces out the peer's fetches too, by what Side::last_fetch says of them.
    HandoverBackoff backoff_;
    uint64_t last_fetch_seen_ = 0;
    // Since the last slow one. A whole burst is offered before its first result is known.
    size_t fetches_offered_ = 0;
    size_t last_offered_size_ = 0;
    // The bytes of long messages since the last poll.
    size_t burst_ = 0;
    unsigned burst_poll_ = 0;
    // For how many more long sends the traffic counts as two-way.
    unsigned two_way_sends_ = 0;
};

} // namespace weft::shm
