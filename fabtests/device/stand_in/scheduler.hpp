// Runs the work of streams, late. The driver's lock guards all of it.
#pragma once

#include "calls.hpp"
#include "storage.hpp"

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <vector>

namespace stand_in {

struct Context;
struct Stream;

// It is reached when that many operations of the stream have ended.
struct Mark {
    std::shared_ptr<Stream> stream;
    uint64_t position = 0;

    bool reached() const;
};

// A contiguous part of one side of a copy.
struct Span {
    CUdeviceptr address;
    std::byte* data;
    size_t size;
    std::shared_ptr<const void> owner;
};

struct Operation {
    std::vector<Mark> after;
    // A copy has both sides, and a fill only `to`.
    std::vector<Span> to, from;
    unsigned char fill = 0;
    // It runs on the callback thread, without the lock.
    std::function<void()> host_function;
    // It runs under the lock, when the operation ends.
    std::function<void()> at_end;

    std::optional<std::chrono::steady_clock::time_point> started;
    uint64_t random = 0;
    uint64_t polls = 0;
};

struct Stream {
    Context* context;
    bool blocking; // true of the default stream too
    std::deque<Operation> queue;
    uint64_t ended = 0;
    uint64_t awaited = 0; // operations up to this position end without delay
};

inline Mark tail(const std::shared_ptr<Stream>& stream) {
    return {stream, stream->ended + stream->queue.size()};
}

class Scheduler {
public:
    explicit Scheduler(std::mutex& mutex) : mutex_(mutex) {}

    void start_threads();
    void stop();
    static bool in_host_function();

    void set_seed(uint64_t seed) { random_ = seed; }
    void set_delay(uint32_t polls, uint32_t microseconds);
    void set_busy(bool busy);

    Mark enqueue(const std::shared_ptr<Stream>& stream, Operation operation);
    // The end of the stream's work, and of the work that the stream implicitly waits for.
    Mark record(const std::shared_ptr<Stream>& stream);
    bool poll(const Mark& mark);

    // These release the lock while they wait.
    void wait(const Mark& mark, Lock& lock);
    void wait_for_kernel(Lock& lock);
    void wait_for_device(int device, Lock& lock);

    // Aborts if a queued copy uses the range.
    void check_unused(CUdeviceptr base, size_t size, const char* complaint) const;
    uint64_t queued_copies() const;

private:
    bool is_due(const Stream& stream) const;
    bool step(const std::shared_ptr<Stream>& stream);
    void advance();
    void run_timer();
    void run_host_functions();

    std::mutex& mutex_;
    std::condition_variable changed_, timer_, callbacks_;
    std::vector<std::shared_ptr<Stream>> active_; // those with queued work
    uint64_t random_ = 0;
    uint32_t polls_ = 0, microseconds_ = 0;
    bool busy_ = false, stopped_ = false, timer_idle_ = false;
};

} // namespace stand_in
