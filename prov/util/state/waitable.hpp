// Progress and sleep, for queues, counters and wait sets.
// Locks are taken in this order: a Waitable's sources, triggers, a Pollable, memory regions, their borrowers, a tcp
// link's output, a queue's entries.
#pragma once

#include "prov/util/os/biased_mutex.hpp"
#include "prov/util/state/source_set.hpp"
#include "prov/util/state/spin_backoff.hpp"

#include <functional>
#include <rdma/fi_eq.h>

namespace weft {

class SignalWatch;

class Waitable : public Usable, SourceSet::Owner {
public:
    // Keeps a source attached. Any number may join the same two objects.
    class Attachment {
    public:
        Attachment(Waitable& waitable, Pollable& source);
        Attachment(Attachment&&) noexcept = default;
        Attachment& operator=(Attachment&&) = delete;
        ~Attachment();

    private:
        Use<Waitable> waitable_;
        Pollable& source_;
    };

    // `set` is the wait set under FI_WAIT_SET, and otherwise null.
    Waitable(fi_wait_obj kind, Waitable* set, bool locked);
    virtual ~Waitable();

    // An Attachment without the object, which doesn't keep this from being closed.
    void link(Pollable& source);
    void unlink(Pollable& source) noexcept;

    // Whether a read would now find something new.
    virtual bool pending() noexcept = 0;

    void progress() noexcept {
        if (!sources_mutex_.is_biased() || !try_progress())
            progress_locked();
    }

    // Call after any change that a sleeper may be waiting for.
    void wake() noexcept {
        if (armed_.load()) [[unlikely]]
            ring();
        if (set_) [[unlikely]]
            set_->wake();
    }

    fi_wait_obj kind() const noexcept { return kind_; }
    bool can_sleep() const noexcept { return static_cast<bool>(bell_); }
    bool has_wait_set() const noexcept { return static_cast<bool>(set_); }
    bool is_inherited() const noexcept { return fork_guard_.inherited(); }
    // fi_trywait: 0 if the program may now sleep on the descriptor.
    int try_wait() noexcept;
    // Makes progress until `done` holds, and returns 0. Otherwise -FI_ETIMEDOUT after `timeout_ms`, which is endless if
    // negative, or -FI_EINTR once a signal's handler has run.
    int wait(int timeout_ms, const std::function<bool()>& done);
    // FI_GETWAIT and FI_GETWAITOBJ.
    int control(int command, void* argument);

    // Call first in the most derived destructor, and last in its constructor: the set calls pending().
    void join_set();
    void leave_set() noexcept;

protected:
    // Returns false, having done nothing, if progress needs a lock.
    [[gnu::always_inline]] bool try_progress() noexcept {
        if (!sources_mutex_.try_enter()) [[unlikely]]
            return false;
        sources_.poll();
        sources_mutex_.leave();
        return true;
    }

    // For the progress thread, before any source is attached.
    void defer_to_program() noexcept { sources_.defer_to_program(); }
    // Several threads may now make progress at once. `also` is called while none does.
    void expect_threads(const std::function<void()>& also);
    // For a wait set: whether any member is pending.
    bool any_member_pending() noexcept;

private:
    void on_source_woken() noexcept final { ring(); }
    void require_own_descriptor() const;
    void attach(Pollable& source);
    void detach(Pollable& source) noexcept;
    void progress_locked() noexcept;
    bool poll_for_work() noexcept;
    bool spin(Time deadline, const std::function<bool()>& done);
    bool arm(SourceSet::Wait* wait = nullptr);
    void ring() noexcept;
    void sleep(Time deadline, const std::function<bool()>& done, SignalWatch& signals);
    void end_turn(bool still_sleeping) noexcept;
    void on_fork() noexcept;

    // Under FI_THREAD_DOMAIN the program serialises progress, but not the enabling and closing of endpoints.
    BiasedMutex sources_mutex_;
    std::atomic<bool> armed_{false};
    Use<Waitable> set_;
    SourceSet sources_{*this};
    fi_wait_obj kind_;
    // An eventfd.
    Fd bell_;
    // Whether a thread of the program may be asleep on the descriptor.
    std::atomic<bool> descriptor_taken_{false};

    // Held by the one waiter that spins. It guards `backoff_`.
    std::atomic_flag spinning_;
    SpinBackoff backoff_;

    // One waiter sleeps in the kernel. The others wait for it to finish its turn, then look again.
    std::mutex turn_mutex_;
    std::atomic<bool> sleeping_{false};
    unsigned other_waiters_ = 0;
    std::atomic<uint32_t> turn_{0};
    SourceSet::Wait wait_;
    std::vector<Waitable*> members_;
    ForkGuard fork_guard_;
    ForkHandler fork_handler_{[](void* self) noexcept { static_cast<Waitable*>(self)->on_fork(); }, this};
};

} // namespace weft
