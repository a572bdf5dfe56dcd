// A link within the host: one single-producer ring of slots in each direction. A small frame travels in slots, and
// anything larger in cells of the sender's pool, or by the CmaCopier.
#pragma once

#include "prov/shm/bootstrap.hpp"
#include "prov/shm/cma_copier.hpp"
#include "prov/shm/control_socket.hpp"
#include "prov/shm/ring_writer.hpp"
#include "prov/shm/rma_lock.hpp"
#include "prov/shm/withdrawer.hpp"
#include "prov/util/engine/link_events.hpp"

namespace weft::shm {

struct InspectTag;
struct CoolingTag;
struct FullTag;

class ShmLink final : public Link,
                      public ListNode<InspectTag>,
                      public ListNode<CoolingTag>,
                      public ListNode<FullTag>,
                      ControlSocket::Owner {
public:
    static constexpr Traits link_traits{
        .route = "shm", .inline_limit = 8 << 10, .eager_limit = 64 << 10, .commit_delivers = true};

    enum class Role : uint8_t { dialler, acceptor };

    ShmLink(ShmTransport& transport, Fd socket, Role role);
    ~ShmLink() override;

    Ends ends() const noexcept override { return {.process = peer_memory_.pid()}; }

    [[gnu::always_inline]] std::byte* reserve(size_t size) noexcept override {
        if (!has_slot())
            return nullptr;
        return size <= slot_payload ? slot_draft_.data() : reserve_frame(size);
    }

    [[gnu::always_inline]] void commit(size_t size) noexcept override {
        if (size > slot_payload)
            return commit_frame(size);
        out_.write_frame(slot_draft_.data(), size);
        out_.prepare_later_slot();
    }

    [[gnu::always_inline]] void push(Urgency /*urgency*/) noexcept override {
        std::atomic_signal_fence(std::memory_order_seq_cst);
        if ((theirs_->state.load(std::memory_order_relaxed) & (cold | sleeps)) != 0 || !peer_bell_) [[unlikely]]
            notify();
    }

    [[gnu::always_inline]] bool has_free_slot() const noexcept {
        return out_.has_known_room() && theirs_->state.load(std::memory_order_relaxed) == 0;
    }

    // reserve(), commit() and push(). The peer's state is read again after the write: this thread may have been
    // descheduled since has_free_slot(), for long enough that the peer is now asleep.
    template <class Fill>
    [[gnu::always_inline]] void send_in_slot(size_t size, Fill fill) noexcept {
        out_.write(Content::frame_in_slot, size, fill);
        push(Urgency::now);
    }

    [[gnu::always_inline]] bool sends_whole(size_t size) noexcept override {
        return size <= CmaCopier::longest_copied || (size <= link_traits.inline_limit && !answers_by_handover(size));
    }

    size_t send_bulk(wire::Stream stream, Bytes bytes, size_t total, bool stable) noexcept override;
    void acknowledge(uint32_t count) noexcept override;
    void say_goodbye() noexcept override;

    // These need the peer's introduction.
    [[gnu::always_inline]] bool has_input() const noexcept {
        return has_frame() || theirs_->acknowledged.load(std::memory_order_relaxed) != last_ack_;
    }

    // Reads a batch, with the common case inlined: small messages that find their receives. Returns whether anything
    // had come.
    bool drain() noexcept;
    // Also looks for the peer's goodbye.
    bool inspect() noexcept;

    bool introduced() const noexcept { return peer_bell_ != nullptr; }
    bool owes_introduction() const noexcept { return bootstrap_.owes_introduction(); }
    void on_socket_ready() noexcept override;
    void set_state(uint32_t bits, bool on) noexcept;
    void note_full() noexcept;
    bool lacks_cells() const noexcept { return control_->cells.empty(); }
    // Before sleeping, for a link that was full. has_new_room() comes after a fence.
    void ask_for_room() noexcept { set_state(wants_room, true); }
    bool has_new_room() const noexcept;

    // For the CmaCopier and the Withdrawer.
    ControlSocket& control_socket() const noexcept { return *control_; }
    CellChain& cells() const noexcept { return control_->cells; }
    [[gnu::always_inline]] bool has_frame() const noexcept {
        return static_cast<uint32_t>(in_[read_ % ring_slots].word.load(std::memory_order_relaxed)) == read_ + 1;
    }

    [[gnu::always_inline]] bool has_slot() noexcept {
        return (out_.has_known_room() && (theirs_->state.load(std::memory_order_relaxed) & closed) == 0) ||
               find_slots();
    }

    // It is a fence. A peer that has dropped the link may have reused its buffers.
    bool peer_still_has_link() const noexcept;
    Grants& peer_grants() const noexcept { return peer_bell_->grants; }
    uint32_t next_stamp() const noexcept { return out_.written() + 1; }
    // Needs a free slot.
    void send_handover(const Source& source, size_t size) noexcept;

    // Kept by the transport.
    size_t number = 0;
    unsigned active_at = 0;
    unsigned cooling_ticks = 0;
    bool hot = false;

private:
    void publish_cell(Content content, size_t size, wire::Stream stream = {}) noexcept {
        const Place place{reserved_offset_, control_->cells.copier().streams(size), static_cast<uint16_t>(stream)};
        out_.write(content, size, [&](std::byte* out) { put(out, place); });
    }

    bool find_slots() noexcept;
    std::byte* reserve_frame(size_t size) noexcept;
    void commit_frame(size_t size) noexcept;
    std::byte* reserve_in_cell(size_t size) noexcept;
    [[gnu::noinline]] void notify() noexcept;
    void wake_peer() noexcept;
    void attach_rings(Role role) noexcept;
    void watch_gate(Role role) noexcept;
    bool continue_bootstrap();
    [[gnu::always_inline]] inline void prefetch_slots(uint32_t position) const noexcept;
    bool drain_from(uint32_t start) noexcept;
    bool deliver(const Slot& slot, uint64_t word) noexcept;
    template <class Deliver>
    bool deliver_access(Deliver deliver) noexcept;
    [[gnu::always_inline]] inline bool deliver_frame(Bytes frame) noexcept;
    template <class Deliver>
    bool deliver_payload(wire::Stream stream, Deliver deliver) noexcept;
    bool deliver_from_slots(size_t size) noexcept;
    bool deliver_bulk(wire::Stream stream, Bytes bytes, bool streamed) noexcept;
    void publish_consumed() noexcept;
    bool take_acknowledgement() noexcept;
    bool apply_acknowledgement(uint64_t latest) noexcept;
    bool answers_by_handover(size_t size) const noexcept;

    RingWriter out_;
    decltype(Slot::payload) slot_draft_{};
    // Into the cells, or `in_slots`.
    uint32_t reserved_offset_ = 0;
    uint32_t read_at_last_frame_ = 0;
    size_t bulk_since_input_ = 0;
    const Side* theirs_ = nullptr;
    Bell* peer_bell_ = nullptr;

    const Slot* in_ = nullptr;
    uint32_t read_ = 0;
    uint64_t last_ack_ = 0;
    // An acknowledgement that waits for the slots before it.
    std::optional<uint64_t> pending_ack_;
    Side* ours_ = nullptr;
    TargetLock rma_lock_;
    // Whether the payload in Stream::request is a write's.
    bool in_access_ = false;
    // Where the next bytes go of a payload that is being received with streaming stores.
    const std::byte* streaming_to_ = nullptr;

    ShmTransport& transport_;
    LinkEvents& events_;
    PeerMemory peer_memory_;
    CmaCopier cma_{*this, transport_, peer_memory_};
    Withdrawer withdrawer_{*this, transport_, out_, peer_memory_};
    std::unique_ptr<ControlSocket> control_;
    Bootstrap bootstrap_;
    std::optional<GateKeeper> gate_;
    uint32_t woken_for_ = 0;
    // The reader's count when a frame was last refused.
    uint32_t full_at_ = 0;
    uint32_t state_ = 0;
    bool hung_up_ = false;
};

} // namespace weft::shm
