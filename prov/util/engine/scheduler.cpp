#include "prov/util/engine/scheduler.hpp"

#include <cstdio>

namespace weft {

void Scheduler::add(Channel& channel) noexcept {
    channels_.push_back(channel);
    channel.peer->channels.push_back(channel);
    ++channel_count_;
    ++statistics_.channels_opened;
}

void Scheduler::remove(Channel& channel) noexcept {
    List<Channel>::remove(channel);
    List<Channel, PeerTag>::remove(channel);
    --channel_count_;
    count(*channel.peer, channel.route, channel.traffic());
}

void Scheduler::defer(Task& task) noexcept {
    tasks_.include(task);
    has_tasks_or_observers_ = true;
    wake_sleepers();
}

bool Scheduler::run_tasks() noexcept {
    // A task that defers itself again waits for the next poll.
    List<Task, Task> batch;
    while (!tasks_.empty())
        batch.push_back(tasks_.pop_front());
    has_tasks_or_observers_ = !observers_.empty();
    bool worked = false;
    while (!batch.empty())
        worked |= batch.pop_front().run();
    return worked;
}

void Scheduler::add_observer(EngineObserver& observer) {
    observers_.push_back(&observer);
    has_tasks_or_observers_ = true;
}

void Scheduler::control(Channel& channel, const wire::Control& frame) noexcept {
    if (!channel.controls.queue.reserve(1))
        return fail(channel, FI_ENOMEM, "out of memory");
    channel.controls.queue.push() = frame;
    channel.update_readiness();
    mark_busy(channel);
}

void Scheduler::refuse(Channel& channel, wire::Kind kind, uint64_t first, uint64_t second) noexcept {
    if (++channel.controls.refusals > wire::max_unacknowledged + 1)
        return violation(channel, "it has too many requests outstanding");
    control(channel, kind, first, second);
}

bool Scheduler::write_controls(Channel& channel) noexcept {
    for (ControlState& controls = channel.controls; !controls.queue.empty(); controls.queue.pop()) {
        const wire::Control& control = controls.queue.front();
        if (!send_control(*channel.link, control))
            return false;
        if (control.header.kind == wire::Kind::reject || control.header.kind == wire::Kind::keep)
            --controls.refusals;
        controls.needs_push = true;
    }
    return true;
}

// The channel stays busy, so the next poll sends whatever the link has no room for.
void Scheduler::send_controls_now(Channel& channel) noexcept {
    if (channel.has_failed())
        return;
    write_controls(channel);
    if (std::exchange(channel.controls.needs_push, false))
        channel.link->push(Urgency::prompt);
    channel.update_readiness();
}

void Scheduler::fail(Channel& channel, int error, const char* cause) noexcept {
    if (channel.has_failed())
        return;
    channel.state = Channel::State::failed;
    channel.error = error;
    std::snprintf(channel.cause.data(), channel.cause.size(), "%s", cause);
    channel.update_readiness();
    mark_busy(channel);
}

} // namespace weft
