// An endpoint as the queues and counters that it feeds see it: something to poll, and to sleep on.
#pragma once

#include "prov/util/base/sharing.hpp"
#include "prov/util/os/reactor.hpp"

namespace weft {

class Progress {
public:
    // Returns whether anything happened.
    virtual bool progress() noexcept = 0;

protected:
    ~Progress() = default;
};

class Pollable : public Progress, Reactor::Owner {
public:
    // Hears, from any thread and with the list of watchers locked, of what changes after arm().
    class Watcher : public ListNode<Watcher> {
    public:
        virtual void on_woken() noexcept = 0;
        virtual void on_deadline(Time deadline) noexcept = 0;
        // Only a new number can make it throw.
        virtual void on_descriptor_changed(const pollfd& descriptor) = 0;

    protected:
        ~Watcher() = default;
    };

    explicit Pollable(bool locked) : mutex_(locked) {}
    virtual ~Pollable() = default;

    // Promises that watchers will learn of any work: by the descriptor, the deadline or on_woken(). Returns false if
    // there is some already.
    virtual bool arm() noexcept = 0;

    OptionalMutex& mutex() noexcept { return mutex_; }
    Reactor& reactor() noexcept { return reactor_; }
    // Its connections and shared memory belong to the parent of this process, so it must not be driven.
    bool is_inherited() const noexcept { return inherited_; }

    // The new watcher is told the descriptor and the deadline at once.
    void add_watcher(Watcher& watcher);
    void remove_watcher(Watcher& watcher) noexcept;
    // There is work that arm() did not know of.
    void wake_watchers() noexcept;
    // Wakes the watchers if the deadline has passed, and forgets it. Returns the deadline that is left.
    Time check_deadline(Time now) noexcept;
    // Of a source that has a lock and counts them. Any thread may ask.
    int64_t polls() const noexcept { return polls_.load(std::memory_order_relaxed); }

protected:
    // Needs the lock.
    void count_poll() noexcept { polls_.store(polls() + 1, std::memory_order_relaxed); }

private:
    void on_descriptor_changed(const pollfd& descriptor) final;
    void wake_at(Time deadline) noexcept final;
    void on_fork() noexcept;

    OptionalMutex mutex_;
    std::atomic<int64_t> polls_{0};
    std::mutex watchers_mutex_;
    List<Watcher, Watcher> watchers_;
    pollfd descriptor_{-1, 0, 0};
    std::atomic<Time> deadline_{Time::max()};
    bool inherited_ = false;
    Reactor reactor_{*this};
    ForkHandler fork_handler_{[](void* self) noexcept { static_cast<Pollable*>(self)->on_fork(); }, this};
};

} // namespace weft
