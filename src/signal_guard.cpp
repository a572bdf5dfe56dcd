#include "src/signal_guard.hpp"

#include "src/log.hpp"

#include <cstdio>
#include <cstring>
#include <pthread.h>

namespace weft {
namespace {

bool same_action(const struct sigaction& a, const struct sigaction& b) {
    if (a.sa_handler != b.sa_handler)
        return false;
    // The C library adds a private flag whenever an action is set, so a restored one would seem to differ.
    constexpr unsigned public_flags =
        SA_NOCLDSTOP | SA_NOCLDWAIT | SA_SIGINFO | SA_ONSTACK | SA_RESTART | SA_NODEFER | SA_RESETHAND;
    for (int signal = 1; signal < NSIG; ++signal)
        if (sigismember(&a.sa_mask, signal) != sigismember(&b.sa_mask, signal))
            return false;
    return (static_cast<unsigned>(a.sa_flags ^ b.sa_flags) & public_flags) == 0;
}

} // namespace

SignalGuard::SignalGuard(const char* file) noexcept : file_(file) {
    pthread_sigmask(SIG_BLOCK, nullptr, &mask_);
    for (int signal = 1; signal < NSIG; ++signal)
        sigaction(signal, nullptr, &actions_[signal]);
}

SignalGuard::~SignalGuard() {
    char names[256] = "";
    for (int signal = 1; signal < NSIG; ++signal) {
        struct sigaction now {};
        if (sigaction(signal, nullptr, &now) != 0 || same_action(now, actions_[signal]))
            continue;
        sigaction(signal, &actions_[signal], nullptr);
        const size_t used = strlen(names);
        if (const char* name = sigabbrev_np(signal))
            snprintf(names + used, sizeof names - used, "%sSIG%s", used ? ", " : "", name);
        else
            snprintf(names + used, sizeof names - used, "%ssignal %d", used ? ", " : "", signal);
    }
    pthread_sigmask(SIG_SETMASK, &mask_, nullptr);
    if (names[0])
        complain("plugin %s changed the handling of %s; that has been undone", file_, names);
}

} // namespace weft
