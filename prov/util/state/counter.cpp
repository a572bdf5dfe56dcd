#include "prov/util/state/counter.hpp"

#include "prov/util/base/error.hpp"

namespace weft {

void Triggers::add(Counter& counter, uint64_t threshold, Work work) {
    {
        const std::scoped_lock lock(mutex_);
        Queue& queue = queues_[&counter];
        queue.counter = Use(&counter);
        try {
            queue.work.emplace(threshold, std::move(work));
        } catch (...) {
            drop_empty_queues();
            throw;
        }
        counter.has_work_ = true;
    }
    mark_due();
    run();
}

void Triggers::run_due() noexcept {
    // The lock is held while work runs, so that it starts in threshold order and its endpoint can't be closed.
    const std::scoped_lock lock(mutex_);
    while (due_.exchange(false)) {
        for (auto& [counter, queue] : queues_)
            while (!queue.work.empty() && queue.work.begin()->first <= counter->value() + counter->errors())
                queue.work.extract(queue.work.begin()).mapped().action(true);
    }
    drop_empty_queues();
}

bool Triggers::cancel(const void* handle) noexcept {
    const std::scoped_lock lock(mutex_);
    for (auto& [counter, queue] : queues_) {
        for (auto at = queue.work.begin(); at != queue.work.end(); ++at) {
            if (at->second.handle == handle) {
                queue.work.extract(at).mapped().action(false);
                drop_empty_queues();
                return true;
            }
        }
    }
    return false;
}

void Triggers::forget_owner(const void* owner) noexcept {
    const std::scoped_lock lock(mutex_);
    for (auto& [counter, queue] : queues_)
        std::erase_if(queue.work, [&](const auto& item) { return item.second.owner == owner; });
    drop_empty_queues();
}

void Triggers::flush(const Counter* counter) noexcept {
    const std::scoped_lock lock(mutex_);
    for (auto& [waited_for, queue] : queues_)
        if (!counter || waited_for == counter)
            queue.work.clear();
    drop_empty_queues();
}

void Triggers::drop_empty_queues() noexcept {
    for (auto& [counter, queue] : queues_)
        queue.counter->has_work_ = !queue.work.empty();
    std::erase_if(queues_, [](const auto& item) { return item.second.work.empty(); });
}

Counter::Counter(Triggers& triggers, fi_cntr_events events, fi_wait_obj kind, Waitable* set, bool locked)
    : Waitable(kind, set, locked), triggers_(triggers), counts_bytes_(events == FI_CNTR_EVENTS_BYTES) {
    require(events == FI_CNTR_EVENTS_COMP || events == FI_CNTR_EVENTS_BYTES, FI_EINVAL, "unknown counter events");
    join_set();
}

void Counter::add(uint64_t amount) noexcept {
    value_ += amount;
    on_moved();
}

void Counter::set(uint64_t value) noexcept {
    value_ = value;
    on_moved();
}

void Counter::add_errors(uint64_t amount) noexcept {
    errors_ += amount;
    on_moved();
}

void Counter::set_errors(uint64_t errors) noexcept {
    errors_ = errors;
    on_moved();
}

void Counter::on_moved() noexcept {
    if (!moved_)
        moved_ = true;
    if (has_work_)
        triggers_.mark_due();
    wake();
}

} // namespace weft
