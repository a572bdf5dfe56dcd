#pragma once

#include <csignal>
#include <functional>
#include <pthread.h>
#include <thread>

namespace weft {

// In the calling thread, for a scope.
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

// Starts a named thread that has all signals blocked, so that the host's signals go to the host's threads.
std::thread start_thread(const char* name, std::function<void()> body);

} // namespace weft
