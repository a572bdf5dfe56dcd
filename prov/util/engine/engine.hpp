// The protocol engine of one endpoint. It owns the progress loop, and hands what the transport reports to its parts.
// EngineOver<Transport> completes it.
#pragma once

#include "prov/util/base/error.hpp"
#include "prov/util/engine/connector.hpp"
#include "prov/util/engine/delivery_check.hpp"
#include "prov/util/engine/explanation.hpp"
#include "prov/util/engine/link_release.hpp"
#include "prov/util/engine/epoll_throttle.hpp"
#include "prov/util/engine/peers.hpp"
#include "prov/util/engine/receiver.hpp"
#include "prov/util/engine/target.hpp"
#include "prov/util/engine/transmitter.hpp"
#include "prov/util/os/reactor.hpp"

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
    BudgetLimits budgets = BudgetLimits::from_settings();
};

// Something built on an engine that needs a turn whenever the engine has done work. It is called with the lock held.
class EngineObserver {
public:
    virtual void on_progress() noexcept {}
    // Whether it needs a turn anyway: operations also end in timers, and in calls that don't poll.
    virtual bool has_news() noexcept { return false; }
    // A link has broken, or the last link to an endpoint has ended. The peer may have a new one already.
    virtual void on_peer_gone(Peer& /*peer*/, const Failure& /*failure*/) noexcept {}

protected:
    ~EngineObserver() = default;
};

class Engine : public Pollable {
public:
    // Holds the lock for a call that does more than post a receive or send one frame.
    class Entry {
    public:
        explicit Entry(Engine& engine) noexcept : engine_(engine) { engine.mutex().lock(); }
        Entry(const Entry&) = delete;
        Entry& operator=(const Entry&) = delete;

        ~Entry() {
            engine_.target_.release();
            engine_.mutex().unlock();
        }

    private:
        Engine& engine_;
    };

    // These need an Entry, or that no other thread knows of the engine yet.
    void listen(const Name& wanted) { name_ = dialler().listen(wanted); }
    // Comes before the first progress.
    void start(const AddressTable& table) { peers_.emplace(table, addressing_); }
    void add_observer(EngineObserver& observer) { observers_.push_back(&observer); }
    void remove_observer(EngineObserver& observer) noexcept { std::erase(observers_, &observer); }
    TxContext& tx(size_t index) noexcept { return tx_contexts_[index]; }
    // Returns 0 or a negative error.
    ssize_t submit(TxContext& tx, const Request& request);
    // These drop a context's unfinished operations unreported, and end the links that still use their buffers.
    void close(TxContext& tx) noexcept;
    void close(RxContext& rx) noexcept;
    // Says goodbye on every link, waits for the transport to drain, and ends all operations.
    void disconnect() noexcept;
    // The same for good: it also drops unexpected messages.
    void shut_down() noexcept;

    // Runs the timers. Returns whether the clock has moved.
    bool tick(Time now) noexcept;

    const Name& name() const noexcept { return name_; }
    Triggers& triggers() noexcept { return triggers_; }
    int fd() const noexcept final { return reactor_.fd(); }

    // For transports.
    const fi_provider* provider() const noexcept { return provider_; }
    Reactor& reactor() noexcept { return reactor_; }
    // Whether the current poll is made by a send, and not for the program.
    bool is_submitting() const noexcept { return submitting_; }
    // The next poll will look at the Reactor, and ask for poll_budget() again.
    void poll_fds_next() noexcept { throttle_.look_next_time(); }
    void on_accepted(std::unique_ptr<Link> link) { connector_.accept(std::move(link)); }
    void on_connected(Link& link) noexcept { connector_.on_connected(*link.channel); }
    // The frame is borrowed, and may be in memory that the peer can write. False means "not now, for want of memory,
    // or because the link is ending": stop reading, and give the same frame again at the next poll.
    bool on_frame(Link& link, Bytes frame) noexcept;
    // The common case of on_frame(), for a poll loop to inline if its commits deliver. On false, call on_frame().
    [[gnu::always_inline]] bool try_message(Link& link, Bytes frame) noexcept {
        Channel& channel = *link.channel;
        if (frame.size() < sizeof(wire::Message) || !channel.takes_messages)
            return false;
        const auto header = read_once<uint64_t>(frame.data());
        if (!wire::is_first_context_message(header))
            return false;
        transmitter_.on_message_header(channel, header);
        const uint8_t flags = wire::flags_of(header);
        if (!receiver_.try_match(channel, flags, read_once<uint64_t>(&frame[offsetof(wire::Message, tag)]),
                                 read_once<uint64_t>(&frame[offsetof(wire::Message, data)]),
                                 frame.subspan(sizeof(wire::Message))))
            return false;
        if ((flags & wire::wants_ack) != 0)
            owe_ack(channel);
        return true;
    }

    // Where the next bytes of a stream may be put before on_bulk() is called with them. It may be short or empty.
    MutableBytes rx_buffer(Link& link, wire::Stream stream) noexcept;
    bool on_bulk(Link& link, wire::Stream stream, Bytes bytes) noexcept;
    void on_acknowledged(Link& link, uint32_t count) noexcept;
    void on_fetched(Link& link, bool succeeded) noexcept { receiver_.on_fetched(*link.channel, succeeded); }
    void on_accessed(Link& link) noexcept { transmitter_.on_accessed(*link.channel); }
    void on_accesses_undone(Link& link) noexcept { transmitter_.on_accesses_undone(*link.channel); }
    // Everything that had come has been read. FI_ESHUTDOWN follows the peer's goodbye, FI_ECONNRESET a hang-up.
    // FI_EAGAIN ends a dial that the peer was too busy to accept, and has it repeated however often that happens.
    void on_down(Link& link, int error, const char* cause) noexcept { fail(*link.channel, error, cause); }

    // For the parts.
    Peers& peers() noexcept { return *peers_; }
    Connector& connector() noexcept { return connector_; }
    DeliveryCheck& delivery_check() noexcept { return delivery_check_; }
    Transmitter& transmitter() noexcept { return transmitter_; }
    Receiver& receiver() noexcept { return receiver_; }
    FlowControl& flow() noexcept { return flow_; }
    Target& target() noexcept { return target_; }
    const Addressing& addressing() const noexcept { return addressing_; }
    virtual Dialler& dialler() noexcept = 0;

    // The channel will be served at the end of this poll, or in the next.
    void mark_busy(Channel& channel) noexcept {
        busy_.include(channel);
        wake_sleepers();
    }

    // There is work that a sleeper has not armed for.
    void wake_sleepers() noexcept {
        if (armed_) [[unlikely]] {
            armed_ = false;
            wake_watchers();
        }
    }

    void owe_ack(Channel& channel) noexcept {
        ++channel.acks_owed;
        mark_busy(channel);
    }

    void resume_requests(Channel& channel) noexcept {
        if (!channel.peer->requests.empty())
            mark_busy(channel);
    }

    void control(Channel& channel, const wire::Control& frame) noexcept;
    void control(Channel& channel, wire::Kind kind, uint64_t first, uint64_t second = 0) noexcept {
        control(channel, {{kind}, first, second});
    }
    // If the peer has lost the link without a word, any frame on it brings that to light.
    void probe(Channel& channel) noexcept { control(channel, wire::Kind::credit, 0, 0); }
    void pump(Channel& channel, Urgency urgency) noexcept;
    // For a receive call, which has no Entry.
    void answer_now(Channel& channel) noexcept;
    // The channel is torn down once the transport has returned. The first cause stands.
    void fail(Channel& channel, int error, const char* cause) noexcept;
    void violation(Channel& channel, const char* cause) noexcept { fail(channel, FI_ECONNABORTED, cause); }
    void on_peer_gone(Peer& peer, const Failure& failure) noexcept;

protected:
    explicit Engine(const EngineSetup& setup);

    // One round of progress, with the lock held. Returns whether anything happened.
    virtual bool drive() noexcept = 0;
    virtual void drain() noexcept = 0;

    void set_poll_budget(PollBudget poll_budget, Time now) noexcept;
    bool has_deferred_work(bool worked) const noexcept {
        return !busy_.empty() || !observers_.empty() || (worked && armed_);
    }
    bool flush_channels(bool worked) noexcept;
    // Returns false if there is work.
    bool prepare_to_sleep() noexcept;
    // The transport's last look may have found work.
    bool sleep_stands() const noexcept { return armed_; }

    EpollThrottle throttle_;

private:
    void dispatch(Channel& channel, wire::Header header, Bytes frame);
    void dispatch_request(Channel& channel, wire::Header header, Bytes frame);
    void dispatch_control(Channel& channel, const wire::Control& control) noexcept;
    bool serve(Channel& channel, bool idle) noexcept;
    void tear_down_failed() noexcept;
    void say_goodbye() noexcept;
    void end_operations() noexcept;

    List<Channel, BusyTag> busy_;
    // Whether somebody may be asleep on the strength of arm().
    bool armed_ = false;
    bool submitting_ = false;
    bool ended_ = false;
    Time last_tick_;
    std::optional<Peers> peers_;
    std::vector<EngineObserver*> observers_;
    const fi_provider* provider_;
    const Addressing& addressing_;
    Triggers& triggers_;
    Name name_;
    ForkGuard fork_guard_;
    Reactor reactor_;
    std::array<TxContext, limits::max_ep_contexts + 1> tx_contexts_;
    Target target_;
    FlowControl flow_;
    Receiver receiver_;
    Connector connector_;
    DeliveryCheck delivery_check_;
    LinkRelease link_release_;
    Transmitter transmitter_;
};

} // namespace weft
