#include "prov/util/os/thread.hpp"

#include "prov/util/base/error.hpp"

#include <csignal>
#include <pthread.h>
#include <system_error>

namespace weft {
namespace {

// A thread inherits its creator's mask, so there is no instant at which the new one could take a signal.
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

} // namespace

std::thread start_thread(const char* name, std::function<void()> body) {
    const AllSignalsBlocked blocked;
    try {
        std::thread thread(std::move(body));
        pthread_setname_np(thread.native_handle(), name);
        return thread;
    } catch (const std::system_error& error) {
        throw Error(FI_ENOMEM, std::string("start a thread (see ulimit -u): ") + error.what());
    }
}

} // namespace weft
