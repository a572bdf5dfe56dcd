#include "scheduler.hpp"

#include "context.hpp"

#include <algorithm>
#include <csignal>
#include <cstring>
#include <thread>

namespace stand_in {
namespace {

using Clock = std::chrono::steady_clock;

thread_local bool on_callback_thread = false;

// SplitMix64.
uint64_t draw(uint64_t& state) {
    uint64_t bits = state += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}

bool touches(const std::vector<Span>& spans, CUdeviceptr base, size_t size) {
    return std::any_of(spans.begin(), spans.end(),
                       [&](const Span& span) { return span.address < base + size && base < span.address + span.size; });
}

void poison(const Operation& operation) {
    for (const Span& span : operation.to)
        if (!touches(operation.from, span.address, span.size))
            std::memset(span.data, STAND_IN_POISON, span.size);
}

void transfer(const Operation& operation) {
    auto from = operation.from.begin();
    size_t read = 0;
    for (const Span& to : operation.to) {
        if (operation.from.empty())
            std::memset(to.data, operation.fill, to.size);
        for (size_t written = 0; written < to.size && from != operation.from.end();) {
            size_t size = std::min(to.size - written, from->size - read);
            std::memmove(to.data + written, from->data + read, size);
            written += size;
            if ((read += size) == from->size)
                ++from, read = 0;
        }
    }
}

void end_first(Stream& stream) {
    transfer(stream.queue.front());
    if (stream.queue.front().at_end)
        stream.queue.front().at_end();
    stream.queue.pop_front();
    ++stream.ended;
}

void await(const Mark& mark) {
    if (mark.reached() || mark.stream->awaited >= mark.position)
        return;
    Stream& stream = *mark.stream;
    stream.awaited = mark.position;
    for (size_t i = 0; i < mark.position - stream.ended; ++i)
        std::for_each(stream.queue[i].after.begin(), stream.queue[i].after.end(), await);
}

// A new thread inherits the mask, and so takes none of the program's signals.
class SignalsBlocked {
public:
    SignalsBlocked() {
        sigset_t all;
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &before_);
    }
    ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

private:
    sigset_t before_;
};

} // namespace

bool Mark::reached() const {
    return !stream || stream->ended >= position;
}

void Scheduler::start_threads() {
    SignalsBlocked blocked;
    std::thread([this] { run_timer(); }).detach();
    std::thread([this] { run_host_functions(); }).detach();
}

void Scheduler::stop() {
    stopped_ = true;
    changed_.notify_all();
}

bool Scheduler::in_host_function() {
    return on_callback_thread;
}

void Scheduler::set_delay(uint32_t polls, uint32_t microseconds) {
    polls_ = polls;
    microseconds_ = microseconds;
    advance();
    timer_.notify_one();
}

void Scheduler::set_busy(bool busy) {
    busy_ = busy;
    advance();
    changed_.notify_all();
}

Mark Scheduler::enqueue(const std::shared_ptr<Stream>& stream, Operation operation) {
    // The default stream and the blocking streams of its context wait for each other.
    const auto& default_stream = stream->context->default_stream;
    if (stream->blocking)
        for (const auto& other : active_)
            if (other != stream && other->blocking && other->context == stream->context &&
                (stream == default_stream || other == default_stream))
                operation.after.push_back(tail(other));
    if (!operation.to.empty())
        operation.random = draw(random_);
    if (std::find(active_.begin(), active_.end(), stream) == active_.end())
        active_.push_back(stream);
    stream->queue.push_back(std::move(operation));
    Mark mark = tail(stream);
    advance();
    if (timer_idle_ && !active_.empty())
        timer_.notify_one();
    return mark;
}

Mark Scheduler::record(const std::shared_ptr<Stream>& stream) {
    return stream->blocking ? enqueue(stream, {}) : tail(stream);
}

bool Scheduler::poll(const Mark& mark) {
    if (mark.reached())
        return true;
    for (const auto& stream : active_)
        if (!stream->queue.empty() && stream->queue.front().started)
            ++stream->queue.front().polls;
    advance();
    return mark.reached();
}

void Scheduler::wait(const Mark& mark, Lock& lock) {
    await(mark);
    advance();
    changed_.wait(lock, [&] { return stopped_ || mark.reached(); });
    require(!stopped_, CUDA_ERROR_DEINITIALIZED);
}

void Scheduler::wait_for_kernel(Lock& lock) {
    changed_.wait(lock, [&] { return stopped_ || !busy_; });
    require(!stopped_, CUDA_ERROR_DEINITIALIZED);
}

void Scheduler::wait_for_device(int device, Lock& lock) {
    wait_for_kernel(lock);
    std::vector<Mark> marks;
    for (const auto& stream : active_)
        if (stream->context->device == device)
            marks.push_back(tail(stream));
    for (const Mark& mark : marks)
        wait(mark, lock);
}

void Scheduler::check_unused(CUdeviceptr base, size_t size, const char* complaint) const {
    for (const auto& stream : active_)
        for (const Operation& operation : stream->queue)
            if (touches(operation.to, base, size) || touches(operation.from, base, size))
                misuse(complaint);
}

uint64_t Scheduler::queued_copies() const {
    uint64_t count = 0;
    for (const auto& stream : active_)
        for (const Operation& operation : stream->queue)
            count += !operation.to.empty();
    return count;
}

bool Scheduler::is_due(const Stream& stream) const {
    const Operation& operation = stream.queue.front();
    if (operation.to.empty() || stream.awaited > stream.ended || polls_ == 0)
        return true;
    if (polls_ != STAND_IN_NEVER && operation.polls > 1 + operation.random % polls_)
        return true;
    std::chrono::microseconds delay(microseconds_ - (operation.random >> 32) % (microseconds_ / 2 + 1));
    return microseconds_ != STAND_IN_NEVER && Clock::now() - *operation.started >= delay;
}

// Starts the stream's first operation if it can, and says whether that has ended.
bool Scheduler::step(const std::shared_ptr<Stream>& stream) {
    if (stream->queue.empty())
        return false;
    Operation& operation = stream->queue.front();
    bool starts = !operation.started;
    if (starts) {
        if ((busy_ && stream->blocking) ||
            !std::all_of(operation.after.begin(), operation.after.end(), std::mem_fn(&Mark::reached)))
            return false;
        operation.started = Clock::now();
        if (operation.host_function)
            callbacks_.notify_one();
    }
    if (operation.host_function)
        return false;
    if (is_due(*stream)) {
        end_first(*stream);
        return true;
    }
    if (starts)
        poison(operation);
    return false;
}

void Scheduler::advance() {
    for (bool moved = !stopped_; std::exchange(moved, false);) {
        for (const auto& stream : active_)
            while (step(stream))
                moved = true;
        if (moved)
            changed_.notify_all();
    }
    std::erase_if(active_, [](const auto& stream) { return stream->queue.empty(); });
}

void Scheduler::run_timer() {
    Lock lock(mutex_);
    while (!stopped_) {
        timer_idle_ = active_.empty();
        if (timer_idle_)
            timer_.wait(lock);
        timer_idle_ = false;
        // It sleeps even if the work has ended by now, so that a run of polled copies wakes it only once.
        timer_.wait_for(lock, std::chrono::microseconds(std::max(microseconds_ / 2, 50U)));
        advance();
    }
}

void Scheduler::run_host_functions() {
    on_callback_thread = true;
    Lock lock(mutex_);
    while (!stopped_) {
        auto ready = std::find_if(active_.begin(), active_.end(), [](const auto& stream) {
            return !stream->queue.empty() && stream->queue.front().started && stream->queue.front().host_function;
        });
        if (ready == active_.end()) {
            callbacks_.wait(lock);
            continue;
        }
        // Only this thread ends a host function, and a deque keeps references valid.
        Operation& operation = (*ready)->queue.front();
        lock.unlock();
        operation.host_function();
        lock.lock();
        operation.host_function = nullptr;
        advance();
    }
}

} // namespace stand_in
