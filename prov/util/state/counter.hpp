// Counters, and the work that waits for them to reach a threshold.
#pragma once

#include "prov/util/state/waitable.hpp"

#include <map>

namespace weft {

class Counter;

// A domain's triggered operations and deferred work. Counters move under an engine's lock, so they only mark work as
// due, and whoever moved them calls run() after unlocking.
class Triggers {
public:
    struct Work {
        // The endpoint that it would use, if any, and the context or fi_deferred_work that cancels it.
        const void* owner;
        const void* handle;
        // Called with false, in place of being run, if the program cancels it. Must not throw.
        std::function<void(bool run)> action;
    };

    void add(Counter& counter, uint64_t threshold, Work work);

    void run() noexcept {
        if (due()) [[unlikely]]
            run_due();
    }

    // Returns once all work whose threshold has been reached has run, in this thread or another.
    void finish_due() noexcept {
        mark_due();
        run_due();
    }

    bool due() const noexcept { return due_.load(std::memory_order_relaxed); }
    void mark_due() noexcept { due_ = true; }

    // Returns whether there was such work.
    bool cancel(const void* handle) noexcept;
    // Drop work without reporting it: all that `owner` has, or all that waits for `counter` (any, if null).
    void forget_owner(const void* owner) noexcept;
    void flush(const Counter* counter) noexcept;

private:
    struct Queue {
        Use<Counter> counter;
        // Equal thresholds keep the order in which they were added.
        std::multimap<uint64_t, Work> work;
    };

    void run_due() noexcept;
    void drop_empty_queues() noexcept;

    std::atomic<bool> due_{false};
    ResetOnFork<std::mutex> mutex_;
    std::map<const Counter*, Queue> queues_;
};

class Counter : public Waitable {
public:
    Counter(Triggers& triggers, fi_cntr_events events, fi_wait_obj kind, Waitable* set, bool locked);
    ~Counter() override { leave_set(); }

    // An operation on `bytes` bytes has ended.
    void count(bool succeeded, size_t bytes) noexcept {
        if (succeeded)
            add(counts_bytes_ ? bytes : 1);
        else
            add_errors(1);
    }

    uint64_t value() const noexcept { return value_; }
    uint64_t errors() const noexcept { return errors_; }
    void add(uint64_t amount) noexcept;
    void set(uint64_t value) noexcept;
    void add_errors(uint64_t amount) noexcept;
    void set_errors(uint64_t errors) noexcept;

    void mark_seen() noexcept {
        if (moved_)
            moved_ = false;
    }

    // Whether it has moved since this was last asked, or since mark_seen().
    bool pending() noexcept override { return moved_.exchange(false); }

private:
    friend class Triggers;

    void on_moved() noexcept;
    void report_inherited() noexcept override { add_errors(1); }

    Triggers& triggers_;
    std::atomic<uint64_t> value_{0};
    std::atomic<uint64_t> errors_{0};
    std::atomic<bool> moved_{false};
    std::atomic<bool> has_work_{false};
    bool counts_bytes_;
};

} // namespace weft
