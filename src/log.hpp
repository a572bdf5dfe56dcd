// Logging. Nothing here allocates, raises a signal or changes errno. Control characters in the text are escaped, and
// a line needs no newline. A null provider means the core.
#pragma once

#include <atomic>
#include <rdma/fabric.h>
#include <rdma/providers/fi_log.h>
#include <rdma/providers/fi_prov.h>

struct fi_ops_log;

#define WEFT_LOG(provider, level, subsys, ...)                                                                         \
    do {                                                                                                               \
        if (::weft::log::enabled(provider, level, subsys)) [[unlikely]]                                                \
            ::weft::log::print(provider, level, subsys, __func__, __LINE__, __VA_ARGS__);                              \
    } while (0)

namespace weft {

// Tells the user of a lost peer or an exhausted limit. With FI_LOG_LEVEL unset it is a rate-limited line on stderr;
// with a level set or a logger imported, an ordinary warning; under FI_LOG_LEVEL=none, nothing.
[[gnu::cold, gnu::format(printf, 3, 4)]] void notice(const fi_provider* provider, fi_log_subsys subsys,
                                                     const char* format, ...) noexcept;

// A notice from the core without the rate limit, for a mistake in the set-up. The caller says each thing once.
[[gnu::cold, gnu::format(printf, 1, 2)]] void complain(const char* format, ...) noexcept;

namespace log {

// Levels from this one up are off everywhere. It starts with all on, until the variables have been read.
extern std::atomic<int> first_level_off;

bool passes_filters(const fi_provider* provider, fi_log_level level, fi_log_subsys subsys) noexcept;

inline bool enabled(const fi_provider* provider, fi_log_level level, fi_log_subsys subsys) noexcept {
    return static_cast<int>(level) < first_level_off.load(std::memory_order_relaxed) &&
           passes_filters(provider, level, subsys);
}

// Logs without filtering.
[[gnu::cold, gnu::format(printf, 6, 7)]] void print(const fi_provider* provider, fi_log_level level,
                                                    fi_log_subsys subsys, const char* function, int line,
                                                    const char* format, ...) noexcept;

// Warns that an allocation has failed in a public function of the core, and returns -FI_ENOMEM.
int out_of_memory(const char* function) noexcept;

// Routes the log through those of the callbacks that are not null. A null table restores the built-in logger.
void import(const fi_ops_log* callbacks) noexcept;

} // namespace log
} // namespace weft
