// Keeping signals from a stretch of code. Each guard leaves the calling thread's mask as it found it.
#pragma once

#include <csignal>
#include <pthread.h>

namespace weft {

class AllSignalsBlocked {
public:
    AllSignalsBlocked() noexcept {
        sigset_t all;
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &saved_);
    }
    AllSignalsBlocked(const AllSignalsBlocked&) = delete;
    AllSignalsBlocked& operator=(const AllSignalsBlocked&) = delete;
    ~AllSignalsBlocked() { pthread_sigmask(SIG_SETMASK, &saved_, nullptr); }

private:
    sigset_t saved_{};
};

// For a call that writes to a socket and has no MSG_NOSIGNAL. A SIGPIPE that was pending already is the host's.
class SigpipeDiscarded {
public:
    SigpipeDiscarded() noexcept { sigpending(&pending_); }
    SigpipeDiscarded(const SigpipeDiscarded&) = delete;
    SigpipeDiscarded& operator=(const SigpipeDiscarded&) = delete;
    ~SigpipeDiscarded() {
        sigset_t sigpipe;
        sigemptyset(&sigpipe);
        sigaddset(&sigpipe, SIGPIPE);
        if (const timespec no_wait{}; sigismember(&pending_, SIGPIPE) == 0)
            sigtimedwait(&sigpipe, nullptr, &no_wait);
    }

private:
    AllSignalsBlocked blocked_;
    sigset_t pending_{};
};

} // namespace weft
