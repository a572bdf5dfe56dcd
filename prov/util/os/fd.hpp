#pragma once

#include "prov/util/base/list.hpp"

#include <mutex>
#include <utility>

namespace weft {

// Owns a descriptor. In a forked child the number refers to a dummy, so that the child can't keep the parent's
// connections alive or disturb them.
class Fd {
public:
    Fd() = default;
    // Takes the result of a call that makes a descriptor, and throws its errno if it failed.
    Fd(int result, const char* action);
    Fd(Fd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}

    Fd& operator=(Fd other) noexcept {
        std::swap(fd_, other.fd_);
        return *this;
    }

    ~Fd();

    int get() const noexcept { return fd_; }
    explicit operator bool() const noexcept { return fd_ >= 0; }

private:
    int fd_ = -1;
};

// Held across fork once any Fd has existed, so a child never finds what it guards half changed. No Fd may be made or
// destroyed under it.
std::mutex& fork_mutex() noexcept;

// Tells an object whether it was made by this process or inherited through fork.
class ForkGuard {
public:
    ForkGuard() noexcept;
    bool inherited() const noexcept;

private:
    unsigned forks_;
};

// For an object whose fast paths can't afford to ask a ForkGuard.
class ForkHandler : public ListNode<ForkHandler> {
public:
    // Is called in the child, which has only one thread.
    using Action = void (*)(void* object) noexcept;

    ForkHandler(Action action, void* object);
    ForkHandler(const ForkHandler&) = delete;
    ForkHandler& operator=(const ForkHandler&) = delete;
    ~ForkHandler();

    void run() const noexcept { action_(object_); }

private:
    Action action_;
    void* object_;
};

// A forked child finds it unlocked, since the thread that may have held it has gone.
template <class Mutex>
class ResetOnFork : public Mutex {
    ForkHandler handler_{[](void* mutex) noexcept { std::construct_at(static_cast<Mutex*>(mutex)); },
                         static_cast<Mutex*>(this)};
};

inline constexpr const char* inherited_endpoint =
    "this process is a forked child, and can't use an endpoint that was opened before the fork";

} // namespace weft
