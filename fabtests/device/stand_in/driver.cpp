// The driver's life: loading, cuInit, fork and exit.
#include "driver.hpp"

#include <cstdlib>
#include <pthread.h>

using namespace stand_in;

namespace {

void after_fork_in_child() {
    Driver& driver = Driver::get();
    if (driver.state == Driver::State::ready)
        driver.state = Driver::State::forked;
    driver.mutex.unlock();
}

// Exit handlers that were registered before cuInit find the driver gone.
void at_exit() {
    Driver& driver = Driver::get();
    Lock lock(driver.mutex);
    if (driver.state != Driver::State::ready)
        return;
    driver.state = Driver::State::exited;
    driver.scheduler.stop();
    if (driver.report)
        driver.calls.report();
}

} // namespace

Driver& Driver::get() {
    static Driver* const driver = [] {
        auto made = std::make_unique<Driver>();
        read_environment(*made);
        pthread_atfork([] { get().mutex.lock(); }, [] { get().mutex.unlock(); }, after_fork_in_child);
        return made.release();
    }();
    return *driver;
}

Call::Call(Needs needs, const char* name, const void* return_address)
    : driver(Driver::get()), lock(driver.mutex), caller(driver.calls.caller_at(return_address, lock)) {
    driver.calls.count(name, caller);
    require(!Scheduler::in_host_function(), CUDA_ERROR_NOT_PERMITTED);
    require(driver.state != Driver::State::exited, CUDA_ERROR_DEINITIALIZED);
    require(needs == Needs::nothing || driver.state == Driver::State::ready, CUDA_ERROR_NOT_INITIALIZED);
    if (needs == Needs::context)
        current_context();
}

CUresult cuInit(unsigned flags) {
    return enter(Needs::nothing, [&](Call& call) {
        Driver& driver = call.driver;
        require(flags == 0);
        require(driver.state != Driver::State::forked, CUDA_ERROR_NOT_INITIALIZED);
        require(driver.devices > 0, CUDA_ERROR_NO_DEVICE);
        if (driver.state == Driver::State::ready)
            return;
        driver.memory.emplace(driver.capacity);
        driver.scheduler.start_threads();
        std::atexit(at_exit);
        driver.state = Driver::State::ready;
    });
}

CUresult cuDriverGetVersion(int* version) {
    return enter(Needs::nothing, [&](Call&) { required(version) = 12080; });
}
