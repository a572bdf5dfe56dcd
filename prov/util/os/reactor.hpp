// An engine's one epoll set, shared by its transports, with an alarm for those who sleep on it.
#pragma once

#include "prov/util/os/clock.hpp"
#include "prov/util/os/fd.hpp"

#include <atomic>
#include <cstdint>

namespace weft {

class Reactor {
public:
    class Handler {
    public:
        // It may destroy itself, but no other handler.
        virtual void on_ready(uint32_t events) noexcept = 0;

    protected:
        ~Handler() = default;
    };

    // Keeps one descriptor in the set. Destroy it before the descriptor is closed.
    class Watch {
    public:
        Watch(Reactor& reactor, Handler& handler) noexcept : reactor_(reactor), handler_(handler) {}
        Watch(const Watch&) = delete;
        Watch& operator=(const Watch&) = delete;
        ~Watch() { stop(); }

        // Level-triggered. Only the first call after a stop() can fail.
        void set(const Fd& fd, uint32_t events);
        void stop() noexcept;
        uint32_t events() const noexcept { return events_; }

    private:
        Reactor& reactor_;
        Handler& handler_;
        int fd_ = -1;
        uint32_t events_ = 0;
    };

    Reactor();

    int fd() const noexcept { return epoll_.get(); }
    // Runs the handlers that are ready, without blocking. Returns whether there were any.
    bool dispatch() noexcept;

    // Creates the alarm. Without it wake_by() does nothing. Another thread may be in the other calls.
    void allow_sleep();
    // Makes fd() readable once coarse_now() has reached `deadline`, or sooner.
    void wake_by(Time deadline) noexcept;

private:
    Fd epoll_;
    Fd alarm_;
    std::atomic<bool> has_alarm_{false};
    Time alarm_time_ = Time::max();
};

} // namespace weft
