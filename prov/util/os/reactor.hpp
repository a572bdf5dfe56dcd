// The descriptors of one endpoint, shared by its transports. It makes an epoll set only for two or more, so a
// connection needs no descriptor but its socket.
#pragma once

#include "prov/util/os/clock.hpp"
#include "prov/util/os/fd.hpp"

#include <cstdint>
#include <poll.h>

namespace weft {

class Reactor {
public:
    // Passes on to sleepers what they must wait for.
    class Owner {
    public:
        // `descriptor` is ready whenever a handler is, or has the number -1. Only a new number can make this throw.
        virtual void on_descriptor_changed(const pollfd& descriptor) = 0;
        virtual void wake_at(Time deadline) noexcept = 0;

    protected:
        ~Owner() = default;
    };

    class Handler {
    public:
        // It may destroy itself, but no other handler.
        virtual void on_ready(uint32_t events) noexcept = 0;

    protected:
        ~Handler() = default;
    };

    // Keeps one descriptor watched. Destroy it before the descriptor is closed.
    class Watch : public ListNode<> {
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
        friend class Reactor;

        pollfd descriptor() const noexcept { return {fd_, static_cast<short>(events_), 0}; }

        Reactor& reactor_;
        Handler& handler_;
        int fd_ = -1;
        uint32_t events_ = 0;
    };

    explicit Reactor(Owner& owner) noexcept : owner_(owner) {}

    // For an endpoint whose descriptors come and go.
    void keep_epoll();
    // Runs the handlers that are ready, without blocking. Returns whether there were any.
    bool dispatch() noexcept;
    // Has a sleeper woken once Clock has reached `deadline`, or sooner.
    void wake_at(Time deadline) noexcept { owner_.wake_at(deadline); }
    // The same for coarse_now().
    void wake_by(Time deadline) noexcept {
        if (deadline != Time::max())
            wake_at(deadline + coarse_lag);
    }

private:
    void open_epoll();
    void close_epoll_if_spare() noexcept;

    Owner& owner_;
    List<Watch> watches_;
    Fd epoll_;
    bool keeps_epoll_ = false;
};

} // namespace weft
