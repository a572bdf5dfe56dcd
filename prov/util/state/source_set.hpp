// The endpoints that feed one queue or counter. A few are all polled every time. Of many, the idle ones are parked:
// armed as for a sleep, and watched through one epoll set. So a poll costs in proportion to those that have work.
// Its owner serialises all calls.
#pragma once

#include "prov/util/state/pollable.hpp"
#include "prov/util/state/standby.hpp"

#include <unordered_map>
#include <vector>

namespace weft {

class SourceSet final : Progress {
public:
    class Owner {
    public:
        // From any thread: a sleeper must look again.
        virtual void on_source_woken() noexcept = 0;
        // Once for each source that is polled in a forked child.
        virtual void report_inherited() noexcept {}

    protected:
        ~Owner() = default;
    };

    // What to sleep on.
    struct Wait {
        std::vector<pollfd> descriptors;
        Time deadline;
    };

    explicit SourceSet(Owner& owner) noexcept : owner_(owner) {}

    // A source may be added more than once, and is then removed as often.
    void add(Pollable& source);
    void remove(Pollable& source) noexcept;

    [[gnu::always_inline]] void poll() noexcept {
        for (Progress* each : polled_)
            each->progress();
    }

    // The same for a waiter. Returns whether anything happened.
    bool poll_for_work() noexcept;
    // For the progress thread, before any source is added.
    void defer_to_program() noexcept { defers_to_program_ = true; }
    bool defers_to_program() const noexcept { return defers_to_program_; }
    // Leaves to the program the sources that it is polling. Returns whether there are any.
    bool update_standby() noexcept;

    // Comes before arm(), and before the owner starts to listen for on_source_woken().
    void check_deadlines(Time now) noexcept;
    // Returns false if a source has work. Otherwise it adds to `wait`, unless that is null.
    bool arm(Wait* wait);
    // For the program to sleep on. It is readable when `bell` is, or a source has work.
    int descriptor(const Fd& bell);
    // In a forked child.
    void reset() noexcept;

private:
    struct WokenTag;

    struct Member final : Pollable::Watcher, ListNode<WokenTag> {
        Member(SourceSet& owner, Pollable& pollable) noexcept : set(owner), source(pollable) {}

        void on_woken() noexcept override;
        void on_deadline(Time deadline) noexcept override { set.wake_at(deadline); }
        void on_descriptor_changed(const pollfd& changed) override;

        SourceSet& set;
        Pollable& source;
        size_t uses = 1;
        bool parked = false;
        bool worked = true;
        bool reported = false;
        Time active_at;
        Standby standby;
        Time counted_in;
        // The source's polls that were made by progress().
        int64_t own_polls = 0;
        // These need the set's mutex.
        pollfd descriptor{-1, 0, 0};
        bool in_epoll = false;
    };

    bool progress() noexcept override;
    bool has_few() const noexcept;
    void choose_polled() noexcept;
    void review() noexcept;
    bool park(Member& member) noexcept;
    void unpark(Member& member) noexcept;
    void unpark_ready() noexcept;
    void wake_at(Time deadline) noexcept;
    // These need the mutex.
    void open_epoll();
    void watch(Member& member);
    void set_timer() const noexcept;

    // The sources themselves, or else this.
    std::vector<Progress*> polled_;
    Owner& owner_;
    std::unordered_map<const Pollable*, Member> members_;
    // Those that are not parked. It has room for all.
    std::vector<Member*> active_;
    bool forked_ = false;
    bool defers_to_program_ = false;
    ActiveCount lately_active_;

    // review() runs every `stride_` polls, and whenever the coarse clock has moved.
    int stride_ = 1;
    int countdown_ = 0;
    Time reviewed_at_;
    Time reviewed_in_tick_;

    // Guards what sources change from their own threads. No other lock is taken under it.
    std::mutex mutex_;
    List<Member, WokenTag> woken_;
    std::atomic<bool> has_woken_{false};
    std::atomic<Time> deadline_{Time::max()};
    // Made on first need, because the kernel lets no more than 500 epoll sets hold another.
    Fd epoll_;
    // Exists once the program has the descriptor. Every source is in the epoll set from then on.
    Fd timer_;
};

} // namespace weft
