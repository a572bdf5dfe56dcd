#include "prov/util/os/biased_mutex.hpp"

#include <linux/membarrier.h>
#include <memory>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace weft {
namespace {

bool membarrier(int command) noexcept {
    return syscall(SYS_membarrier, command, 0, 0) == 0;
}

} // namespace

// Registering is quick when it is repeated. It fails before Linux 4.14, and where a sandbox forbids the call.
BiasedMutex::BiasedMutex(bool biased) noexcept
    : revoked_(!biased || !membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED)), biased_(!revoked_) {}

void BiasedMutex::lock() noexcept {
    mutex_.lock();
    if (!biased_)
        return;
    revoked_ = true;
    // It stands in for the fence that try_enter() lacks. If it has since been forbidden, stores drain in far less time.
    if (!membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED))
        usleep(1000);
    while (entered_.load(std::memory_order_acquire))
        sched_yield();
}

void BiasedMutex::unlock() noexcept {
    revoked_.store(!biased_, std::memory_order_release);
    mutex_.unlock();
}

void BiasedMutex::reset() noexcept {
    std::construct_at(&mutex_);
    revoked_ = true;
    biased_ = false;
}

} // namespace weft
