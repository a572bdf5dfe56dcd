#pragma once

#include <array>
#include <csignal>

namespace weft {

// Undoes what foreign code does, during this object's life, to signal dispositions and to the thread's signal mask.
class SignalGuard {
public:
    // The warning names `file`.
    explicit SignalGuard(const char* file) noexcept;
    SignalGuard(const SignalGuard&) = delete;
    SignalGuard& operator=(const SignalGuard&) = delete;
    ~SignalGuard();

private:
    const char* file_;
    sigset_t mask_{};
    std::array<struct sigaction, NSIG> actions_{};
};

} // namespace weft
