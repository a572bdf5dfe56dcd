// Progress and sleep. Queues and counters are Waitable; the endpoints that feed them are Pollable.
// Locks are taken in this order: a Waitable's list of sources, triggers, a Pollable, memory regions, a queue's entries.
#pragma once

#include "prov/util/base/sharing.hpp"
#include "prov/util/os/clock.hpp"
#include "prov/util/os/fd.hpp"

#include <condition_variable>
#include <functional>
#include <rdma/fi_eq.h>
#include <vector>

namespace weft {

class Waitable;

class Pollable {
public:
    explicit Pollable(bool locked) noexcept : mutex_(locked) {}
    virtual ~Pollable() = default;

    virtual void progress() noexcept = 0;
    // Promises that fd() will become readable when there is work. Returns false if there is some already.
    virtual bool arm() noexcept = 0;
    virtual int fd() const noexcept = 0;
    // Called, without the lock, before anybody first sleeps on fd().
    virtual void allow_sleep() {}

    OptionalMutex& mutex() noexcept { return mutex_; }

protected:
    // With the lock held: this thread has undone what arm() promised to another, which must look again.
    void wake_watchers() noexcept;

private:
    friend class Waitable;

    OptionalMutex mutex_;
    std::vector<Waitable*> watchers_;
};

class Waitable : public Usable {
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
        const std::scoped_lock lock(sources_mutex_);
        progress_unlocked();
    }

    // Call after any change that a sleeper may be waiting for.
    void wake() noexcept {
        if (armed_.load()) [[unlikely]]
            ring();
        if (set_) [[unlikely]]
            set_->wake();
    }

    fi_wait_obj kind() const noexcept { return kind_; }
    bool can_sleep() const noexcept { return static_cast<bool>(epoll_); }
    // fi_trywait: 0 if the program may now sleep on the descriptor.
    int try_wait() noexcept;
    // Makes progress until `done` holds. Returns false after `timeout_ms`, which is endless if negative.
    bool wait(int timeout_ms, const std::function<bool()>& done);
    // FI_GETWAIT and FI_GETWAITOBJ.
    int control(int command, void* argument);

    // Call first in the most derived destructor, and last in its constructor: the set calls pending().
    void join_set();
    void leave_set() noexcept;

protected:
    [[gnu::always_inline]] void progress_unlocked() noexcept {
        for (const Attached& attached : sources_)
            attached.source->progress();
    }

    // For a wait set: whether any member is pending.
    bool any_member_pending() noexcept;

private:
    struct Attached {
        Pollable* source;
        size_t count;
    };

    void attach(Pollable& source);
    void detach(Pollable& source) noexcept;
    bool arm() noexcept;
    void ring() noexcept;
    void sleep(Time deadline, const std::function<bool()>& done);

    OptionalMutex sources_mutex_;
    std::vector<Attached> sources_;
    std::atomic<bool> armed_{false};
    Use<Waitable> set_;
    fi_wait_obj kind_;
    // Readable when `bell_` or a source is.
    Fd epoll_;
    Fd bell_;
    // Whether a thread of the program may be asleep on the descriptor.
    std::atomic<bool> descriptor_taken_{false};

    // One waiter sleeps in the kernel. The others wait for it to finish its turn, then look again.
    std::mutex turn_mutex_;
    std::condition_variable turn_over_;
    bool sleeping_ = false;
    uint64_t turn_ = 0;
    std::vector<Waitable*> members_;
};

} // namespace weft
