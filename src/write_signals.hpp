#pragma once

#include <cerrno>
#include <csignal>
#include <pthread.h>
#include <unistd.h>

namespace weft {

// A failing write signals its thread: with SIGPIPE, or with SIGXFSZ past the limit on a file's size. Both are blocked
// for the life of this object, so that one which our write raised can be taken back before the host sees it.
class WriteSignalsHeld {
public:
    WriteSignalsHeld() noexcept {
        sigset_t held;
        sigemptyset(&held);
        sigaddset(&held, SIGPIPE);
        sigaddset(&held, SIGXFSZ);
        pthread_sigmask(SIG_BLOCK, &held, &saved_);
        sigpending(&pending_);
    }
    WriteSignalsHeld(const WriteSignalsHeld&) = delete;
    WriteSignalsHeld& operator=(const WriteSignalsHeld&) = delete;
    ~WriteSignalsHeld() { pthread_sigmask(SIG_SETMASK, &saved_, nullptr); }

    // One that was pending before the write is the host's, and stays.
    void take_back(int signal) const noexcept {
        sigset_t raised;
        sigemptyset(&raised);
        sigaddset(&raised, signal);
        if (const timespec no_wait{}; sigismember(&pending_, signal) == 0)
            TEMP_FAILURE_RETRY(sigtimedwait(&raised, nullptr, &no_wait));
    }

private:
    sigset_t saved_{}, pending_{};
};

} // namespace weft
