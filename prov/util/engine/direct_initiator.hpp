// Completes RMA and atomics whose target isn't polling, on links with DirectRma. Each is first sent as usual, since a
// target that polls serves it sooner than the kernel would copy. If the target stays idle, this side takes it over.
// Later ones need not be sent for as long as the target has yet to notice.
#pragma once

#include "prov/util/engine/transmitter.hpp"

namespace weft {

class DirectInitiator {
public:
    DirectInitiator(Scheduler& scheduler, Transmitter& transmitter) noexcept
        : scheduler_(scheduler), transmitter_(transmitter) {}

    // For an access that is about to be sent. Returns true if it has been carried out instead.
    static bool try_now(Channel& channel, const Operation& operation) noexcept;

    // The same for one that has found the link full, and will be offered again.
    bool try_blocked(Channel& channel, const Operation& operation) noexcept;

    // For an access of which all has been sent, or as much as there is room for.
    void on_sent(Channel& channel, Operation& operation) noexcept {
        DirectRma* link = channel.link->direct_rma;
        if (!link)
            return;
        operation.direct_end = link->sent();
        watch(channel);
        waits_ = channel.sending.direct.target_was_away ? most_waits - 1 : 0;
        // Nothing else would wake a sleeper, if the target is away.
        scheduler_.wake_sleepers();
    }

    // Whether it is time to look at the targets. The second is called every few polls.
    bool is_due() const noexcept { return waits_ >= most_waits; }
    bool count_wait() noexcept { return !waiting_.empty() && ++waits_ >= most_waits; }
    // Completes what it can of the accesses whose targets have been idle for long enough. Returns whether it has.
    bool take_over() noexcept;
    // When take_over() should next be called, at the latest.
    Time next_deadline() const noexcept { return deadline_; }

private:
    // A few microseconds.
    static constexpr unsigned most_waits = 128;

    void watch(Channel& channel) noexcept {
        if (!List<Channel, AccessingTag>::holds(channel)) {
            waiting_.push_back(channel);
            channel.sending.direct.idle_since = {};
        }
    }

    bool take_over(Channel& channel, Time now) noexcept;
    // If not, it sets the deadline.
    bool has_waited(const Channel& channel, Clock::duration patience, Time now) noexcept;

    Scheduler& scheduler_;
    Transmitter& transmitter_;
    List<Channel, AccessingTag> waiting_;
    unsigned waits_ = 0;
    Time deadline_ = Time::max();
};

} // namespace weft
