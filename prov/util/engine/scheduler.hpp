// What every part of an engine may ask for: that a channel be flushed, send a control frame, or end. It calls no part.
#pragma once

#include "prov/util/engine/channel.hpp"
#include "prov/util/engine/statistics.hpp"

namespace weft {

// Something built on an engine. It is called with the lock held.
class EngineObserver {
public:
    // The engine has done work.
    virtual void on_progress() noexcept {}
    // Whether on_progress() is due anyway: operations also end in timers, and in calls that don't poll.
    virtual bool has_news() noexcept { return false; }
    // A channel has broken, or the last one to an endpoint has ended. The peer may have a new one already.
    virtual void on_peer_gone(Peer& /*peer*/, const Failure& /*failure*/) noexcept {}

protected:
    ~EngineObserver() = default;
};

class Scheduler {
public:
    // Work that must not run inside a transport's call.
    class Task : public ListNode<Task> {
    public:
        // Returns whether it did anything.
        virtual bool run() noexcept = 0;

    protected:
        ~Task() { List<Task, Task>::exclude(*this); }
    };

    Scheduler(const fi_provider* provider, Pollable& endpoint) noexcept : provider_(provider), endpoint_(endpoint) {}

    const fi_provider* provider() const noexcept { return provider_; }
    Statistics& statistics() noexcept { return statistics_; }
    // For an early message, which no channel counts.
    void count_early(Peer& peer, const snapshot::Traffic& traffic) noexcept { count(peer, peer.route, traffic); }

    List<Channel>& channels() noexcept { return channels_; }
    size_t channel_count() const noexcept { return channel_count_; }
    void add(Channel& channel) noexcept;
    void remove(Channel& channel) noexcept;
    List<Handshake>& handshakes() noexcept { return handshakes_; }

    // The channel will be flushed, or the task run, at the end of this poll or in the next.
    void mark_busy(Channel& channel) noexcept {
        busy_.include(channel);
        wake_sleepers();
    }
    void defer(Task& task) noexcept;
    bool has_deferred_work() const noexcept { return !busy_.empty() || has_tasks_or_observers_; }
    List<Channel, BusyTag>& busy() noexcept { return busy_; }
    bool has_tasks() const noexcept { return !tasks_.empty(); }
    bool run_tasks() noexcept;

    void resume_requests(Channel& channel) noexcept {
        if (!channel.peer->requests.empty())
            mark_busy(channel);
    }

    void owe_ack(Channel& channel) noexcept {
        ++channel.controls.acks_owed;
        mark_busy(channel);
    }

    void control(Channel& channel, const wire::Control& frame) noexcept;
    void control(Channel& channel, wire::Kind kind, uint64_t first, uint64_t second = 0) noexcept {
        control(channel, {{kind}, first, second});
    }
    // The same for a `reject` or `keep`. It ends the channel if the peer has provoked too many.
    void refuse(Channel& channel, wire::Kind kind, uint64_t first, uint64_t second) noexcept;
    // If the peer has lost the link without a word, any frame on it brings that to light.
    void probe(Channel& channel) noexcept { control(channel, wire::Kind::credit, 0, 0); }
    // Commits the queued control frames. Returns false if the link is full.
    static bool write_controls(Channel& channel) noexcept;
    // For a call that doesn't poll.
    static void send_controls_now(Channel& channel) noexcept;

    // The first cause stands.
    void fail(Channel& channel, int error, const char* cause) noexcept;
    void violation(Channel& channel, const char* cause) noexcept { fail(channel, FI_ECONNABORTED, cause); }

    // Whether somebody may be asleep on the strength of arm().
    bool is_armed() const noexcept { return armed_; }
    bool set_armed(bool armed) noexcept { return std::exchange(armed_, armed); }
    // There is work that a sleeper has not armed for.
    void wake_sleepers() noexcept {
        if (armed_) [[unlikely]] {
            armed_ = false;
            endpoint_.wake_watchers();
        }
    }

    const std::vector<EngineObserver*>& observers() const noexcept { return observers_; }
    void add_observer(EngineObserver& observer);
    void remove_observer(EngineObserver& observer) noexcept { std::erase(observers_, &observer); }
    void remove_observers() noexcept { observers_.clear(); }

private:
    void count(Peer& peer, snapshot::Route route, const snapshot::Traffic& traffic) noexcept {
        peer.traffic += traffic;
        statistics_.routes[static_cast<size_t>(route)] += traffic;
    }

    List<Channel, BusyTag> busy_;
    bool has_tasks_or_observers_ = false;
    bool armed_ = false;
    List<Task, Task> tasks_;
    std::vector<EngineObserver*> observers_;
    const fi_provider* provider_;
    Pollable& endpoint_;
    List<Channel> channels_;
    size_t channel_count_ = 0;
    List<Handshake> handshakes_;
    Statistics statistics_;
};

} // namespace weft
