#include "prov/util/state/pollable.hpp"

namespace weft {

void Pollable::add_watcher(Watcher& watcher) {
    const std::scoped_lock lock(watchers_mutex_);
    watcher.on_descriptor_changed(descriptor_);
    watcher.on_deadline(deadline_);
    watchers_.push_back(watcher);
}

void Pollable::remove_watcher(Watcher& watcher) noexcept {
    const std::scoped_lock lock(watchers_mutex_);
    watcher.unlink();
    watcher.on_descriptor_changed({-1, 0, 0});
}

void Pollable::wake_watchers() noexcept {
    const std::scoped_lock lock(watchers_mutex_);
    for (Watcher& watcher : watchers_)
        watcher.on_woken();
}

Time Pollable::check_deadline(Time now) noexcept {
    if (const Time deadline = deadline_; deadline > now)
        return deadline;
    const std::scoped_lock lock(watchers_mutex_);
    deadline_ = Time::max();
    for (Watcher& watcher : watchers_)
        watcher.on_woken();
    return Time::max();
}

void Pollable::wake_at(Time deadline) noexcept {
    if (deadline >= deadline_.load())
        return;
    const std::scoped_lock lock(watchers_mutex_);
    deadline_ = std::min(deadline, deadline_.load());
    for (Watcher& watcher : watchers_)
        watcher.on_deadline(deadline);
}

void Pollable::on_descriptor_changed(const pollfd& descriptor) {
    const std::scoped_lock lock(watchers_mutex_);
    try {
        for (Watcher& watcher : watchers_)
            watcher.on_descriptor_changed(descriptor);
    } catch (...) {
        for (Watcher& watcher : watchers_)
            watcher.on_descriptor_changed(descriptor_);
        throw;
    }
    descriptor_ = descriptor;
}

void Pollable::on_fork() noexcept {
    inherited_ = true;
    mutex_.reset();
    std::construct_at(&watchers_mutex_);
}

} // namespace weft
