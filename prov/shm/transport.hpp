// The shm transport of one endpoint. A few hot links are polled. The peers of the other, cold ones announce input in
// the endpoint's Bell.
#pragma once

#include "prov/shm/congestion.hpp"
#include "prov/shm/grants.hpp"
#include "prov/shm/link.hpp"
#include "prov/shm/socket.hpp"
#include "prov/util/os/listener.hpp"

namespace weft::shm {

// ThreadSanitizer can't model fences, and has nothing to learn from one between processes.
inline void full_fence() noexcept {
#ifdef __SANITIZE_THREAD__
    __sync_synchronize();
#else
    std::atomic_thread_fence(std::memory_order_seq_cst);
#endif
}

// A payload of this size would only push itself, and the cells, out of a shared cache.
inline constexpr size_t too_large_to_cache = 8 << 20;

class ShmTransport final : public Transport {
public:
    static constexpr const char* congested =
        "this user has more descriptors in flight than RLIMIT_NOFILE (ulimit -n) allows";

    explicit ShmTransport(LinkEvents& events);
    ~ShmTransport() override;

    Name listen(const Name& wanted) override;
    std::unique_ptr<Link> dial(const Name& peer, unsigned attempt) override;
    // The same, for names in another format.
    void listen_as(const std::string& text);
    std::unique_ptr<Link> dial_text(const std::string& text);
    const Congestion& congestion() const noexcept { return congestion_; }
    // A dial that congestion refuses costs both sides many system calls, so only one is tried in each tick.
    bool must_wait_to_dial() const noexcept { return congestion_.refused_at(coarse_now()); }

    [[gnu::always_inline]] bool poll() noexcept override {
        bool worked = false;
        ++polls_;
        for (ShmLink* const* at = hot_.data(); ShmLink* link = *at; ++at) {
            if (link->has_input() && link->drain()) {
                link->active_at = polls_;
                worked = true;
            }
        }
        if (bell_->words.load(std::memory_order_relaxed) != 0 || !to_inspect_.empty()) [[unlikely]]
            worked |= poll_cold();
        return worked;
    }

    void tick(Time now) noexcept override;
    PollBudget poll_budget() const noexcept override { return {UINT_MAX, UINT_MAX}; }
    bool arm() noexcept override;
    void drain() noexcept override { stop_listening(); }

    // For links.
    LinkEvents& events() const noexcept { return events_; }
    CellPool& pool() noexcept { return pool_; }
    std::byte* cells() const noexcept { return mapping_.data() + page; }
    // Where a frame is built before it is copied to several slots, or streamed to a cell.
    std::byte* staging() noexcept { return staging_.data(); }
    // Null if peers may not reach this process's memory.
    GrantPublisher* grants() noexcept { return grants_ ? &*grants_ : nullptr; }
    const Fd& segment() const noexcept { return segment_; }
    bool may_sleep() const noexcept { return may_sleep_; }
    bool inherited() const noexcept { return fork_guard_.inherited(); }
    // To its peers, a forked child's process id is still its parent's.
    bool uses_cma() const noexcept { return uses_cma_ && !inherited(); }
    // Whether a payload is better copied by the kernel than through cells.
    bool copies_directly(size_t size, unsigned break_even) const noexcept;
    // Whether it would have been quicker to use cells than this copy by the kernel.
    bool cells_would_beat(size_t size, Clock::duration copying) const noexcept;
    // A link has its first long message since the last poll.
    void note_long_send() noexcept;
    // Whether long messages should be fetched however slow that is, because cells would grow with the number of peers.
    bool is_crowded() noexcept;
    // The same for a rendezvous, because cells would first have to be faulted in.
    bool prefers_cold_fetch(size_t size) noexcept { return cma_threshold_ == 0 && pool_.is_cold(size); }
    unsigned polls() const noexcept { return polls_; }
    // Sends an Introduction. Returns false if the kernel refuses the descriptors (see Congestion).
    bool introduce(const Fd& socket, size_t link_number, std::span<const int> descriptors);
    // Has the links that owe an introduction try again at the next tick.
    void answer_later() noexcept;
    // The number that the next add() will take.
    size_t next_number();
    void add(ShmLink& link) noexcept;
    void remove(ShmLink& link) noexcept;
    void keep_until_hang_up(std::unique_ptr<ControlSocket> control) noexcept;
    void inspect_soon(ShmLink& link) noexcept { to_inspect_.include(link); }
    void note_activity(ShmLink& link) noexcept;
    void note_full(ShmLink& link) noexcept { full_.include(link); }

private:
    static constexpr size_t max_hot = 16;

    void stop_listening() noexcept;
    bool poll_cold() noexcept;
    void remove_hot(ShmLink*& place) noexcept;
    void cool_idle_links() noexcept;
    void set_may_sleep(bool may_sleep) noexcept;

    Bell* bell_;
    size_t hot_count_ = 0;
    unsigned polls_ = 0;
    List<ShmLink, InspectTag> to_inspect_;
    // Null after the last one.
    std::array<ShmLink*, max_hot + 1> hot_{};
    // These have just turned cold, so their peers may have written without ringing the Bell.
    List<ShmLink, CoolingTag> cooling_;
    // These have refused a frame since the last sleep.
    List<ShmLink, FullTag> full_;

    LinkEvents& events_;
    Fd segment_;
    Mapping mapping_;
    CellPool pool_;
    std::optional<GrantPublisher> grants_;
    List<ControlSocket> lingering_;
    // By number.
    std::vector<ShmLink*> links_;
    size_t lowest_free_ = 0;
    size_t next_swept_ = 0;
    std::string directory_;
    std::optional<SocketAddress> address_;
    std::unique_ptr<Listener> listener_;
    ForkGuard fork_guard_;
    uint64_t cookie_;
    size_t cma_threshold_;
    bool uses_cma_;
    // While it is set, peers fence after each send and look whether to wake this side.
    bool may_sleep_ = false;
    unsigned ticks_awake_ = 0;
    // How many links have had long messages since the poll with that number, and in the burst before.
    unsigned fan_out_ = 0;
    unsigned fan_out_poll_ = 0;
    unsigned last_fan_out_ = 0;
    bool answers_due_ = false;
    Congestion congestion_;
    alignas(64) std::array<std::byte, wire::max_frame> staging_; // NOLINT(*-member-init)
};

} // namespace weft::shm
