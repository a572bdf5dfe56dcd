#include "prov/util/os/thread.hpp"

#include "prov/util/base/error.hpp"

#include <latch>
#include <pthread.h>
#include <system_error>

namespace weft {

std::thread start_thread(const char* name, std::function<void()> body) {
    // A thread inherits its creator's mask, so there is no instant at which the new one could take a signal.
    const AllSignalsBlocked blocked;
    try {
        std::latch running(1);
        std::thread thread([&running, body = std::move(body)] {
            running.count_down();
            body();
        });
        pthread_setname_np(thread.native_handle(), name);
        // A thread's start allocates. The child of a fork at that instant would find ASan's allocator locked for ever.
        running.wait();
        return thread;
    } catch (const std::system_error& error) {
        throw Error(FI_ENOMEM, std::string("start a thread (see ulimit -u): ") + error.what());
    }
}

} // namespace weft
