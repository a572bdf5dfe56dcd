// The protocol engine of one endpoint, as the API sees it. It owns the parts, each of which calls only those that are
// declared before it, and runs the progress loop. EngineOver<Transport> completes it.
#pragma once

#include "prov/util/base/error.hpp"
#include "prov/util/engine/channel_writer.hpp"
#include "prov/util/engine/link_events.hpp"
#include "prov/util/engine/publisher.hpp"

namespace weft {

struct EngineSetup {
    const fi_provider* provider;
    const Addressing& addressing;
    RegionTable& regions;
    Triggers& triggers;
    // Empty if peers need none.
    std::string key;
    // How many requests may wait for one peer.
    size_t queue_size;
    bool locked;
    // Null unless the domain has FI_HMEM.
    GpuMemory* gpu = nullptr;
    BudgetLimits budgets = BudgetLimits::from_settings();
};

class Engine : public Pollable, LinkFactory {
public:
    // Guards every call that does more than post a receive or send one frame.
    class Entry {
    public:
        explicit Entry(Engine& engine) noexcept : lock_(engine.mutex()), regions_(engine.regions_) {}

    private:
        std::scoped_lock<OptionalMutex> lock_;
        RegionAccess::Scope regions_;
    };

    // These need an Entry, or that no other thread knows of the engine yet.
    void listen(const Name& wanted);
    // Comes before the first progress.
    void start(const AddressTable& table) noexcept { peers_.start(table); }
    // For FI_EP_MSG: takes a link that is connected and authenticated already, and never dials.
    void attach(std::unique_ptr<Link> link, fi_addr_t peer) { connector_.attach(std::move(link), peers_.at(peer)); }
    void add_observer(EngineObserver& observer) { scheduler_.add_observer(observer); }
    void remove_observer(EngineObserver& observer) noexcept { scheduler_.remove_observer(observer); }
    TxContext& tx(size_t index) noexcept { return receiver_.contexts().tx(index); }
    RxContext& rx(size_t index) { return receiver_.contexts().rx(index); }
    Stager& stager() noexcept { return stager_; }
    void permit_gpu_ipc(bool permitted) noexcept { ipc_.permit(permitted); }
    Peers& peers() noexcept { return peers_; }
    // From now on fi_top can see this engine. It follows start().
    void publish() noexcept { publisher_.start(provider(), self_.incarnation, self_.name); }
    Publisher& publisher() noexcept { return publisher_; }

    // Returns 0 or a negative error. It polls if that may spare the program an -FI_EAGAIN.
    ssize_t submit(TxContext& tx, const Request& request);
    // The same with no poll, for an observer.
    ssize_t submit_to(Peer& peer, TxContext& tx, const Request& request);
    bool cancel(const TxContext& tx, void* context) noexcept;
    // For an RMA write of one frame, and an atomic. They need only the lock, and return false if submit() is needed.
    bool try_write(TxContext& tx, const SimpleSend& write, const fi_rma_iov& remote) noexcept;
    bool try_atomic(TxContext& tx, const SimpleAtomic& atomic) noexcept;

    // These drop a context's unfinished operations unreported, and end the channels that still use their buffers.
    void close(TxContext& tx) noexcept;
    void close(RxContext& rx) noexcept;
    // Says goodbye on every link, waits for the transport to drain, and ends all operations.
    void disconnect() noexcept;
    // The same for good: it also drops unexpected messages.
    void shut_down() noexcept;

    // Runs the timers. Returns whether the clock has moved.
    bool tick(Time now) noexcept;
    // For tests: the first invariant that doesn't hold, or null.
    const char* find_broken_invariant() noexcept;

    const fi_provider* provider() const noexcept { return scheduler_.provider(); }
    const Identity& identity() const noexcept { return self_; }
    const Name& name() const noexcept { return self_.name; }
    Triggers& triggers() noexcept { return triggers_; }
    LinkEvents& link_events() noexcept { return events_; }

protected:
    explicit Engine(const EngineSetup& setup);

    virtual Transport& base_transport() noexcept = 0;
    // One round of progress, inside an Entry. Returns whether anything happened.
    virtual bool drive() noexcept = 0;

    // What follows the transport's poll in a round. The first is asked when the throttle's step() says so.
    bool must_poll_fds() noexcept;
    bool poll_fds() noexcept;
    [[gnu::always_inline]] bool finish_round(bool worked) noexcept {
        if (scheduler_.has_deferred_work() || (worked && scheduler_.is_armed())) [[unlikely]]
            return flush_channels(worked);
        return worked;
    }
    // Pollable::arm(), inside an Entry.
    bool prepare_to_sleep() noexcept;

    EpollThrottle throttle_;
    Scheduler scheduler_;
    Peers peers_;
    Identity self_;
    Triggers& triggers_;
    RegionAccess regions_;
    Stager stager_;
    IpcCopier ipc_;
    FlowControl flow_;
    Receiver receiver_;
    Transmitter transmitter_;

private:
    std::unique_ptr<Link> dial(const Name& peer, unsigned attempt) override;
    std::unique_ptr<Link> dial_self() override;
    bool reactor_is_due() noexcept;
    ssize_t try_again(Retry reason) noexcept;
    void flush(Channel& channel, Urgency urgency) noexcept;
    bool flush_channels(bool worked) noexcept;
    bool serve(Channel& channel, bool idle) noexcept;
    void abort(Channel& channel, const char* cause) noexcept;
    void say_goodbye() noexcept;
    void end_operations(const char* cause) noexcept;

    Target target_;
    DirectInitiator direct_{scheduler_, transmitter_};
    ChannelWriter writer_;
    DeliveryCheck delivery_check_;
    LinkRelease link_release_;
    ChannelSelector selector_;
    EarlyMessages early_;
    Connector connector_;
    ChannelCloser closer_;
    LinkEvents events_;
    Publisher publisher_;

    size_t queue_size_;
    bool submitting_ = false;
    bool ended_ = false;
    Retry last_retry_{};
    Time last_tick_;
    ForkGuard fork_guard_;
};

} // namespace weft
