#include "prov/util/os/fd.hpp"

#include "prov/util/base/error.hpp"

#include <fcntl.h>
#include <mutex>
#include <pthread.h>
#include <set>
#include <sys/eventfd.h>
#include <unistd.h>

namespace weft {
namespace {

std::mutex registry_mutex;
// Exists only while it has members, and has no destructor: endpoints may still be closed during exit.
std::set<int>* registry = nullptr;
bool fork_handled = false;
unsigned forks = 0;

// Needs the lock.
List<ForkHandler, ForkHandler>& fork_handlers() noexcept {
    static List<ForkHandler, ForkHandler> handlers;
    return handlers;
}

void disown_in_child() noexcept {
    ++forks;
    for (const ForkHandler& handler : fork_handlers())
        handler.run();
    if (registry) {
        // Closing one first leaves room for the dummy even at the limit on open files.
        close(*registry->begin());
        const int dummy = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
        for (const int fd : *registry)
            if (fd != dummy)
                dup3(dummy, fd, O_CLOEXEC);
        if (!registry->contains(dummy))
            close(dummy);
        // The numbers are the child's now, to close and reuse.
        delete std::exchange(registry, nullptr);
    }
    registry_mutex.unlock();
}

void handle_forks() {
    // glibc forgets the handlers when the library is unloaded.
    if (!fork_handled &&
        pthread_atfork([] { registry_mutex.lock(); }, [] { registry_mutex.unlock(); }, disown_in_child) != 0)
        throw std::bad_alloc();
    fork_handled = true;
}

void add_to_registry(int fd) {
    handle_forks();
    if (registry)
        registry->insert(fd);
    else
        registry = new std::set<int>{fd};
}

} // namespace

Fd::Fd(int result, const char* action) {
    checked(result, action);
    try {
        const std::scoped_lock lock(registry_mutex);
        add_to_registry(result);
    } catch (...) {
        close(result);
        throw;
    }
    fd_ = result;
}

Fd::~Fd() {
    if (fd_ < 0)
        return;
    const int saved_errno = errno;
    const std::scoped_lock lock(registry_mutex);
    if (registry && registry->erase(fd_) != 0 && registry->empty())
        delete std::exchange(registry, nullptr);
    close(fd_);
    errno = saved_errno;
}

std::mutex& fork_mutex() noexcept {
    return registry_mutex;
}

ForkHandler::ForkHandler(Action action, void* object) : action_(action), object_(object) {
    const std::scoped_lock lock(registry_mutex);
    handle_forks();
    fork_handlers().push_back(*this);
}

ForkHandler::~ForkHandler() {
    const std::scoped_lock lock(registry_mutex);
    unlink();
}

ForkGuard::ForkGuard() noexcept : forks_(forks) {}

bool ForkGuard::inherited() const noexcept {
    return forks_ != forks;
}

} // namespace weft
