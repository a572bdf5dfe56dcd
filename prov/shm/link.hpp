// Two single-producer rings between two endpoints, and the socket that keeps them company.
#pragma once

#include "prov/shm/cells.hpp"
#include "prov/shm/handover_backoff.hpp"
#include "prov/shm/peer_memory.hpp"
#include "prov/shm/socket.hpp"
#include "prov/util/engine/link_events.hpp"
#include "prov/util/os/mapping.hpp"

namespace weft::shm {

class ShmLink;
class ShmTransport;

// The part of a link that outlives it for as long as the peer might still read its cells.
class ControlSocket final : public ListNode<>, Reactor::Handler {
public:
    ControlSocket(ShmLink& link, Reactor& reactor, CellPool& pool, Fd connected);

    // It destroys itself once the peer has hung up.
    void linger() noexcept;

    Fd socket;
    CellChain cells;

private:
    void on_ready(uint32_t events) noexcept override;

    ShmLink* link_;
    Reactor::Watch watch_;
};

struct InspectTag;
struct CoolingTag;
struct FullTag;

class ShmLink final : public Link,
                      RemoteMemory,
                      public ListNode<InspectTag>,
                      public ListNode<CoolingTag>,
                      public ListNode<FullTag> {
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
        return size <= sizeof(Slot::payload) ? slot_draft_.data() : reserve_frame(size);
    }

    [[gnu::always_inline]] void commit(size_t size) noexcept override {
        if (size <= sizeof(Slot::payload))
            write_slot(Content::frame_in_slot, size, [&](std::byte* out) { copy_draft(out); });
        else
            commit_frame(size);
        // In a burst, the stores to that slot would fill the store buffer while its line was on its way.
        prefetch_for_write(&out_[(written_ + 8) % ring_slots]);
    }

    [[gnu::always_inline]] void push(Urgency /*urgency*/) noexcept override {
        if ((theirs_->state.load(std::memory_order_relaxed) & (cold | sleeps)) != 0 || !peer_bell_) [[unlikely]]
            notify();
    }

    [[gnu::always_inline]] bool has_free_slot() const noexcept {
        return written_ != write_limit_ && theirs_->state.load(std::memory_order_relaxed) == 0;
    }

    // reserve(), commit() and push() without a call.
    template <class Fill>
    [[gnu::always_inline]] void send_in_slot(size_t size, Fill fill) noexcept {
        write_slot(Content::frame_in_slot, size, fill);
    }

    [[gnu::always_inline]] bool sends_whole(size_t size) noexcept override {
        return size <= longest_copied || (size <= link_traits.inline_limit && !answers_directly(size));
    }

    size_t send_bulk(wire::Stream stream, Bytes bytes, size_t total, bool stable) noexcept override;
    void acknowledge(uint32_t count) noexcept override;
    void say_goodbye() noexcept override;
    bool prefers_rendezvous(size_t size, bool continues) noexcept override;
    std::unique_ptr<SendRegistration> register_send(const Buffers& buffers) noexcept override;
    bool fetch(const wire::RmaIov& from, const Buffers& to) noexcept override;
    bool fetch_now(const fi_rma_iov& from, MutableBytes to) noexcept override;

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
    bool owes_introduction() const noexcept { return owes_introduction_; }
    void on_socket_ready() noexcept;
    void set_state(uint32_t bits, bool on) noexcept;
    void note_full() noexcept;
    bool lacks_cells() const noexcept { return control_->cells.empty(); }
    // Before sleeping, for a link that was full. has_new_room() comes after a fence.
    void ask_for_room() noexcept { set_state(wants_room, true); }
    bool has_new_room() const noexcept;

    // The transport's own.
    size_t number = 0;
    unsigned active_at = 0;
    unsigned cooling_ticks = 0;
    bool hot = false;

private:
    // Up to here, cells beat any system call.
    static constexpr size_t longest_copied = 6 << 10;

    struct Taken {
        size_t size;
        Clock::duration copying;
    };

    struct Fetch {
        Piece piece;
        // Of its payload.
        bool last;
    };

    Slot& next_slot() const noexcept { return out_[written_ % ring_slots]; }

    [[gnu::always_inline]] bool has_slot() noexcept {
        return (written_ != write_limit_ && (theirs_->state.load(std::memory_order_relaxed) & closed) == 0) ||
               find_slots();
    }

    void publish_cell(Content content, size_t size, wire::Stream stream = {}) noexcept {
        const Place place{reserved_offset_, control_->cells.copier().streams(size), static_cast<uint16_t>(stream)};
        write_slot(content, size, [&](std::byte* out) { put(out, place); });
    }

    // A word at a time, as it was written. A wider load would wait for every earlier store, the last slot's included.
    [[gnu::always_inline]] void copy_draft(std::byte* out) const noexcept {
#pragma GCC unroll 7
        for (size_t at = 0; at != slot_draft_.size(); at += sizeof(uint64_t))
            put(out + at, read_once<uint64_t>(&slot_draft_[at]));
    }

    // The stores to a slot are kept together: the reader is asking for its line, and takes it in any pause.
    template <class Fill>
    [[gnu::always_inline]] void write_slot(Content content, size_t size, Fill fill) noexcept {
        Slot& slot = next_slot();
        const uint64_t word = Slot::make_word(++written_, content, size);
        std::atomic_signal_fence(std::memory_order_seq_cst);
        fill(slot.payload.data());
        slot.word.store(word, std::memory_order_release);
    }

    [[gnu::always_inline]] bool has_frame() const noexcept {
        return static_cast<uint32_t>(in_[read_ % ring_slots].word.load(std::memory_order_relaxed)) == read_ + 1;
    }

    bool find_slots() noexcept;
    std::byte* reserve_frame(size_t size) noexcept;
    void commit_frame(size_t size) noexcept;
    std::byte* reserve_in_cell(size_t size) noexcept;
    void notify() noexcept;
    void wake_peer() noexcept;
    void map_rings(const Fd& memory, Role role);
    bool map_more_cells(size_t end) noexcept;
    bool hear_introduction();
    void meet_peer();
    void prefetch_slots(uint32_t position) const noexcept;
    bool drain_from(uint32_t start) noexcept;
    bool deliver(const Slot& slot, uint64_t word) noexcept;
    bool deliver_bulk(wire::Stream stream, Bytes bytes, bool streamed) noexcept;
    void publish_consumed() noexcept;
    bool take_acknowledgement() noexcept;
    bool apply_acknowledgement(uint64_t latest) noexcept;

    bool goes_directly(size_t total) noexcept;
    bool answers_directly(size_t size) noexcept;
    bool read_peer(std::span<const Piece> pieces, bool verify) noexcept;
    bool peer_is_there() const noexcept;
    void run_fetches() noexcept;
    // Returns how much the peer has copied.
    size_t hand_over(wire::Stream stream, Bytes bytes, size_t total) noexcept;
    Taken await_take_over(size_t size) noexcept;
    bool take_over(wire::Stream stream, uint64_t address, size_t size) noexcept;

    Slot* out_ = nullptr;
    uint32_t written_ = 0;
    uint32_t write_limit_ = ring_slots;
    decltype(Slot::payload) slot_draft_{};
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
    // Where the payload goes on that is landing past the caches.
    const std::byte* streaming_to_ = nullptr;

    ShmTransport& transport_;
    LinkEvents& events_;
    PeerMemory peer_memory_;
    std::unique_ptr<ControlSocket> control_;
    // A dialler keeps it until the answer comes, so that there is a number free for the descriptor which that brings.
    Fd rings_memory_;
    Mapping rings_;
    Mapping peer_bell_page_;
    // As much of the start of its pool as the peer has used for this link.
    Mapping peer_cells_;
    Introduction peer_{};
    uint32_t woken_for_ = 0;
    // The reader's count when a frame was last refused.
    uint32_t full_at_ = 0;
    uint32_t state_ = 0;
    bool hung_up_ = false;
    bool owes_introduction_ = false;

    Fifo<Fetch> fetches_;
    Handover* outgoing_ = nullptr;
    Handover* incoming_ = nullptr;
    HandoverBackoff backoff_;
    // The bytes of long messages since the last poll.
    size_t burst_ = 0;
    unsigned burst_poll_ = 0;
};

} // namespace weft::shm
