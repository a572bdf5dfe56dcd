#include "prov/verbs/reader_thread.hpp"

#include "prov/util/os/thread.hpp"

#include <array>
#include <poll.h>
#include <sys/eventfd.h>

namespace weft::verbs {

ReaderThread::ReaderThread(const char* name, const Fd& descriptor, std::function<void()> read,
                           std::function<void()> finish)
    : stop_(eventfd(0, EFD_CLOEXEC), "create an event descriptor"), thread_(std::make_unique<std::thread>()) {
    std::array<pollfd, 2> ready{{{descriptor.get(), POLLIN, 0}, {stop_.get(), POLLIN, 0}}};
    *thread_ = start_thread(name, [ready, read = std::move(read), finish = std::move(finish)]() mutable {
        while (poll(ready.data(), ready.size(), -1) < 0 || ready[1].revents == 0)
            read();
        if (finish)
            finish();
    });
}

ReaderThread::~ReaderThread() {
    if (fork_guard_.inherited()) {
        // The thread is the parent's.
        std::ignore = thread_.release();
        return;
    }
    eventfd_write(stop_.get(), 1);
    thread_->join();
}

} // namespace weft::verbs
