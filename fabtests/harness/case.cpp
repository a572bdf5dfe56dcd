#include "fabtests/harness/case.hpp"

#include "fabtests/harness/channel.hpp"

#include <algorithm>
#include <cinttypes>
#include <csignal>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <thread>

#include <sys/prctl.h>
#include <unistd.h>

namespace weft::suite {
namespace {

Job current_job;
int runner = -1;
double deadline = 0;
thread_local char current_note[200];

// Nothing is unwound: after a failure the library's state is unknown, and the other ranks will not join a barrier.
[[noreturn]] void finish(Frame verdict, const std::string& message) {
    if (runner >= 0)
        send_message(runner, verdict, message);
    else
        std::fprintf(stderr, "%s\n", message.c_str());
    _exit(1);
}

std::string format_list(const char* format, va_list arguments) {
    char line[1024];
    std::vsnprintf(line, sizeof line, format, arguments);
    return line;
}

std::string describe_code(int64_t code) {
    return code < 0 ? text("%" PRId64 " (%s)", code, fi_strerror(static_cast<int>(-code))) : std::to_string(code);
}

std::vector<std::string> exchange(const std::string& mine, bool idle, Where where) {
    check(send_message(runner, Frame::gather, mine), "the runner is there", where);
    for (Waiting waiting("the other ranks", where); !readable(runner, idle ? 100 : 0);) {
        if (idle)
            waiting.pause();
        else
            waiting.turn();
    }
    const std::optional<Message> reply = receive_message(runner);
    if (!reply)
        fail(where, "the runner has gone");
    return unpack(reply->bytes);
}

} // namespace

const Case* Case::first = nullptr;

Case::Case(const char* name, void (*body)(), Traits traits) noexcept
    : name(name), body(body), traits(traits), next(first) {
    first = this;
}

std::string Case::group() const {
    const std::string_view whole = name;
    return whole.starts_with("promise") ? "promises" : whole.starts_with("device_") ? "device" : "api";
}

const Case* find_case(const std::string& name) {
    const Case* entry = Case::first;
    while (entry && name != entry->name)
        entry = entry->next;
    return entry;
}

void run_rank(int socket, const Job& job) {
    current_job = job;
    runner = socket;
    deadline = now() + job.seconds;
    prctl(PR_SET_TIMERSLACK, 1000);
    std::signal(SIGPIPE, SIG_DFL);
    find_case(job.name)->body();
    send_message(runner, Frame::passed);
    std::exit(0); // runs the library's destructors, and a sanitizer's leak check
}

const Job& job() {
    return current_job;
}

void expect_death() {
    send_message(runner, Frame::mortal);
}

void leave_ranks() {
    close(runner);
    runner = -1;
}

std::string text(const char* format, ...) {
    va_list arguments;
    va_start(arguments, format);
    std::string result = format_list(format, arguments);
    va_end(arguments);
    return result;
}

void note(const char* format, ...) {
    va_list arguments;
    va_start(arguments, format);
    std::vsnprintf(current_note, sizeof current_note, format, arguments);
    va_end(arguments);
}

void fail(Where where, const char* format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const std::string reason = format_list(format, arguments);
    va_end(arguments);
    const char* file = std::strstr(where.file, "fabtests/");
    finish(Frame::failed, text("%s:%d: %s", file ? file : where.file, where.line, reason.c_str()) +
                              (current_note[0] ? text(" [%s]", current_note) : ""));
}

void skip(const std::string& reason) {
    finish(Frame::skipped, reason);
}

void not_advertised(const std::string& feature) {
    finish(Frame::not_advertised, feature);
}

void check(bool condition, const char* expression, Where where) {
    if (!condition)
        fail(where, "not true: %s", expression);
}

void check_equal(int64_t actual, int64_t expected, const char* expression, Where where) {
    if (actual != expected)
        fail(where, "%s is %" PRId64 " (%#" PRIx64 "), not %" PRId64 " (%#" PRIx64 ")", expression, actual, actual,
             expected, expected);
}

void check_code(int64_t actual, int64_t expected, const char* expression, Where where) {
    if (actual != expected)
        fail(where, "%s gave %s, not %s", expression, describe_code(actual).c_str(), describe_code(expected).c_str());
}

double now() {
    timespec time{};
    clock_gettime(CLOCK_MONOTONIC, &time);
    return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) * 1e-9;
}

void sleep_for(double seconds) {
    usleep(static_cast<useconds_t>(seconds * 1e6));
}

void in_threads(int count, Callback<int> body) {
    std::vector<std::jthread> threads;
    for (int index = 1; index < count; ++index)
        threads.emplace_back(body, index);
    body(0);
}

void Waiting::turn() {
    // A poll that took this long moved data, though it may have completed nothing.
    constexpr double busy_poll = 15e-6;
    const double start = now();
    progress();
    if (const double end = now(); end - start > busy_poll)
        idle_since_ = end;
    pause();
}

// Sleeping beats sched_yield on a loaded host, where yielding hands over a whole time slice.
void Waiting::pause() {
    constexpr double spin = 20e-6;
    constexpr double longest_sleep = 1e-3;
    const double time = now();
    if (time > deadline)
        fail(where_, "timed out waiting for %s", what_);
    if (idle_since_ == 0)
        idle_since_ = time;
    if (time - idle_since_ > spin)
        sleep_for(std::min(longest_sleep, spin + (time - idle_since_) / 16));
}

std::vector<std::string> gather(const std::string& mine, Where where) {
    return exchange(mine, false, where);
}

void meet(Where where) {
    exchange({}, false, where);
}

void meet_idle(Where where) {
    exchange({}, true, where);
}

void settle(Where where) {
    meet(where);
    for (int turn = 0; turn < 20; ++turn) {
        progress();
        sleep_for(100e-6);
    }
    meet(where);
}

uint64_t Random::next() {
    uint64_t value = state_ += 0x9e3779b97f4a7c15;
    value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
    value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
    return value ^ (value >> 31);
}

} // namespace weft::suite
