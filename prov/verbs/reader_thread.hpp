// A thread that sleeps on one descriptor.
#pragma once

#include "prov/util/os/fd.hpp"

#include <functional>
#include <memory>
#include <thread>

namespace weft::verbs {

class ReaderThread {
public:
    // The thread calls `read` whenever the descriptor is readable, and `finish`, if there is one, as its last act.
    ReaderThread(const char* name, const Fd& descriptor, std::function<void()> read, std::function<void()> finish = {});
    ReaderThread(const ReaderThread&) = delete;
    ReaderThread& operator=(const ReaderThread&) = delete;
    ~ReaderThread();

    // A descriptor that is good for nothing, and lasts as long as the thread.
    int placeholder() const noexcept { return stop_.get(); }

private:
    Fd stop_;
    ForkGuard fork_guard_;
    std::unique_ptr<std::thread> thread_;
};

} // namespace weft::verbs
