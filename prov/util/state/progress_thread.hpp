// FI_PROGRESS_AUTO: a thread that sleeps until one of its sources has work.
#pragma once

#include "prov/util/base/error.hpp"
#include "prov/util/os/thread.hpp"
#include "prov/util/state/waitable.hpp"

namespace weft {

class ProgressThread final : public Waitable {
public:
    ProgressThread() : Waitable(FI_WAIT_UNSPEC, nullptr, true) {
        defer_to_program();
        thread_ = start_thread("weft-progress", [this] { run(); });
    }

    static void stop(std::unique_ptr<ProgressThread> thread) noexcept {
        if (!thread)
            return;
        // A forked child has no thread to join, and a std::thread can't be destroyed unjoined.
        if (thread->is_inherited())
            return static_cast<void>(thread.release());
        thread->stopping_ = true;
        thread->wake();
        thread->thread_.join();
    }

    bool pending() noexcept override { return stopping_; }

private:
    // A wait ends early only for want of memory.
    void run() noexcept {
        while (guarded(nullptr, FI_LOG_DOMAIN, [this] { return wait(-1, [this] { return pending(); }); }) != 0)
            std::this_thread::sleep_for(milliseconds(1));
    }

    std::atomic<bool> stopping_{false};
    std::thread thread_;
};

} // namespace weft
