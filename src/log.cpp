#include "src/log.hpp"

#include "src/builtin.hpp"
#include "src/export.hpp"
#include "src/log_config.hpp"
#include "src/log_file.hpp"
#include "src/rank.hpp"
#include "src/text.hpp"
#include "src/tostr/names.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdarg>
#include <cstdio>
#include <ctime>
#include <rdma/fi_ext.h>
#include <unistd.h>

namespace weft::log {

constexpr int all_levels_on = FI_LOG_DEBUG + 1;
constinit std::atomic<int> first_level_off{all_levels_on};

namespace {

constexpr fi_provider core{.version = api_version, .fi_version = api_version, .name = "core"};

// Atomics rather than a lock: a callback may log, and a forked child must be able to.
constinit std::atomic<decltype(fi_ops_log::enabled)> imported_enabled{nullptr};
constinit std::atomic<decltype(fi_ops_log::ready)> imported_ready{nullptr};
constinit std::atomic<decltype(fi_ops_log::log)> imported_log{nullptr};

class KeepErrno {
public:
    KeepErrno() = default;
    KeepErrno(const KeepErrno&) = delete;
    KeepErrno& operator=(const KeepErrno&) = delete;
    ~KeepErrno() { errno = value_; }

private:
    int value_ = errno;
};

const fi_provider* or_core(const fi_provider* provider) {
    return provider && provider->name ? provider : &core;
}

// FI_LOG_PROV never silences the core.
bool is_silenced(const fi_provider* provider) {
    return !text::same(provider->name, core.name) && !text::NameList(config().providers).admits(provider->name);
}

uint64_t callback_flags(const fi_provider* provider) {
    return is_silenced(provider) ? FI_LOG_PROV_FILTERED : 0;
}

uint64_t now_ms() {
    timespec now{};
    clock_gettime(CLOCK_MONOTONIC, &now);
    return static_cast<uint64_t>(now.tv_sec) * 1000 + static_cast<uint64_t>(now.tv_nsec) / 1000000;
}

// One line of text that ends in its only control character, a newline.
class Message {
public:
    static constexpr size_t capacity = 1024;

    [[gnu::format(printf, 2, 0)]] Message(const char* format, va_list arguments) {
        char raw[capacity];
        const int length = vsnprintf(raw, sizeof raw, format, arguments);
        std::string_view rest(raw, std::min(static_cast<size_t>(std::max(length, 0)), sizeof raw - 1));
        while (rest.ends_with('\n'))
            rest.remove_suffix(1);
        size_t size = 0;
        for (const unsigned char c : rest) {
            char spelling[5] = {static_cast<char>(c)};
            if (const size_t named = std::string_view("\n\r\t").find(spelling[0]); named != rest.npos)
                snprintf(spelling, sizeof spelling, "\\%c", "nrt"[named]);
            else if (c < ' ' || c == 0x7f)
                snprintf(spelling, sizeof spelling, "\\x%02x", c);
            const std::string_view piece = spelling;
            if (size + piece.size() > capacity - sizeof "\n")
                break;
            size += piece.copy(text_ + size, piece.size());
        }
        text_[size] = '\n';
        text_[size + 1] = '\0';
    }

    const char* c_str() const { return text_; }

private:
    char text_[capacity];
};

// "rank 3" and `suffix`, or nothing.
std::array<char, 24> rank_field(const char* suffix) {
    std::array<char, 24> field{};
    if (const int rank = launcher_rank(); rank >= 0)
        snprintf(field.data(), field.size(), "rank %d%s", rank, suffix);
    return field;
}

void deliver(const fi_provider* provider, fi_log_level level, fi_log_subsys subsys, const char* function, int line,
             const Message& message) {
    provider = or_core(provider);
    function = function ? function : "";
    if (const auto callback = imported_log.load(std::memory_order_acquire))
        return callback(provider, level, subsys, function, line, message.c_str());
    char whole[Message::capacity + 320];
    snprintf(whole, sizeof whole, "libfabric:%d:%lld:%s:%.48s:%s:%.96s():%d<%s> %s", getpid(),
             static_cast<long long>(time(nullptr)), rank_field("").data(), provider->name,
             tostr::name_of(subsys, tostr::log_subsystems, "?"), function, line,
             tostr::name_of(level, tostr::log_levels, "?"), message.c_str());
    write_line(location(), whole);
}

// Admits a few different lines per interval. Threads that race may let one more through.
class NoticeLimit {
public:
    bool admits(const Message& message) {
        const uint64_t now = now_ms();
        uint64_t end = window_end_.load();
        if (now >= end && window_end_.compare_exchange_strong(end, now + config().interval_ms))
            for (auto& slot : said_)
                slot.store(0);
        const uint64_t hash = text::hash(message.c_str()) | 1;
        for (auto& slot : said_) {
            uint64_t seen = 0;
            if (slot.compare_exchange_strong(seen, hash))
                return true;
            if (seen == hash)
                break;
        }
        return false;
    }

private:
    std::atomic<uint64_t> window_end_{0};
    std::array<std::atomic<uint64_t>, 4> said_{};
};

constinit NoticeLimit notice_limit;

void tell_user(const fi_provider* provider, fi_log_subsys subsys, const Message& message, NoticeLimit* limit) {
    const bool imported = imported_enabled.load() || imported_log.load();
    if (config().level_given || imported) {
        // A logger that leaves the filtering to us gets what stderr would have got.
        const bool unfiltered = !config().level_given && !imported_enabled.load();
        if (unfiltered || enabled(provider, FI_LOG_WARN, subsys))
            deliver(provider, FI_LOG_WARN, subsys, "notice", 0, message);
    } else if (!limit || limit->admits(message)) {
        char whole[Message::capacity + 128];
        snprintf(whole, sizeof whole, "libfabric:%d:%s%.48s: %s", getpid(), rank_field(":").data(),
                 or_core(provider)->name, message.c_str());
        write_line(STDERR_FILENO, whole);
    }
}

} // namespace

bool passes_filters(const fi_provider* provider, fi_log_level level, fi_log_subsys subsys) noexcept {
    const KeepErrno keep;
    provider = or_core(provider);
    if (const auto callback = imported_enabled.load(std::memory_order_acquire))
        return callback(provider, level, subsys, callback_flags(provider)) != 0;
    const Config& wanted = config();
    return static_cast<int>(level) < wanted.first_level_off && static_cast<unsigned>(subsys) < 32 &&
           (wanted.subsystems >> subsys & 1) != 0 && !is_silenced(provider);
}

void print(const fi_provider* provider, fi_log_level level, fi_log_subsys subsys, const char* function, int line,
           const char* format, ...) noexcept {
    const KeepErrno keep;
    va_list arguments;
    va_start(arguments, format);
    deliver(provider, level, subsys, function, line, Message(format, arguments));
    va_end(arguments);
}

int out_of_memory(const char* function) noexcept {
    if (enabled(nullptr, FI_LOG_WARN, FI_LOG_CORE))
        print(nullptr, FI_LOG_WARN, FI_LOG_CORE, function, 0, "out of memory");
    return -FI_ENOMEM;
}

void import(const fi_ops_log* callbacks) noexcept {
    const int configured = config().first_level_off;
    imported_log = FI_CHECK_OP(callbacks, fi_ops_log, log) ? callbacks->log : nullptr;
    imported_ready = FI_CHECK_OP(callbacks, fi_ops_log, ready) ? callbacks->ready : nullptr;
    imported_enabled = FI_CHECK_OP(callbacks, fi_ops_log, enabled) ? callbacks->enabled : nullptr;
    first_level_off = imported_enabled.load() ? all_levels_on : configured;
}

} // namespace weft::log

void weft::notice(const fi_provider* provider, fi_log_subsys subsys, const char* format, ...) noexcept {
    const log::KeepErrno keep;
    va_list arguments;
    va_start(arguments, format);
    log::tell_user(provider, subsys, log::Message(format, arguments), &log::notice_limit);
    va_end(arguments);
}

void weft::complain(const char* format, ...) noexcept {
    const log::KeepErrno keep;
    va_list arguments;
    va_start(arguments, format);
    log::tell_user(nullptr, FI_LOG_CORE, log::Message(format, arguments), nullptr);
    va_end(arguments);
}

WEFT_EXPORT int fi_log_enabled(const fi_provider* provider, fi_log_level level, fi_log_subsys subsys) {
    return weft::log::enabled(provider, level, subsys);
}

WEFT_EXPORT int fi_log_ready(const fi_provider* provider, fi_log_level level, fi_log_subsys subsys,
                             uint64_t* showtime) {
    using namespace weft::log;
    if (const auto callback = imported_ready.load(std::memory_order_acquire))
        return callback(or_core(provider), level, subsys, callback_flags(or_core(provider)), showtime);
    if (!showtime || !enabled(provider, level, subsys))
        return 0;
    // Callers keep it in a static variable that their threads share.
    const uint64_t now = now_ms();
    uint64_t due = __atomic_load_n(showtime, __ATOMIC_RELAXED);
    return now >= due && __atomic_compare_exchange_n(showtime, &due, now + config().interval_ms, false,
                                                     __ATOMIC_RELAXED, __ATOMIC_RELAXED);
}

WEFT_EXPORT void fi_log(const fi_provider* provider, fi_log_level level, fi_log_subsys subsys, const char* function,
                        int line, const char* format, ...) {
    using namespace weft::log;
    const KeepErrno keep;
    va_list arguments;
    va_start(arguments, format);
    deliver(provider, level, subsys, function, line, Message(format, arguments));
    va_end(arguments);
}
