/* Logging for providers. See fi_provider(3). */
#ifndef FI_LOG_H
#define FI_LOG_H

#include <rdma/fabric.h>
#include <rdma/providers/fi_prov.h>

#ifdef __cplusplus
extern "C" {
#endif

/* From the quietest. */
enum fi_log_level { FI_LOG_WARN, FI_LOG_TRACE, FI_LOG_INFO, FI_LOG_DEBUG };

enum fi_log_subsys {
    FI_LOG_CORE,
    FI_LOG_FABRIC,
    FI_LOG_DOMAIN,
    FI_LOG_EP_CTRL,
    FI_LOG_EP_DATA,
    FI_LOG_AV,
    FI_LOG_CQ,
    FI_LOG_EQ,
    FI_LOG_MR,
    FI_LOG_CNTR
};

/* Writes a line, whatever the filters say. */
void fi_log(const struct fi_provider* provider, enum fi_log_level level, enum fi_log_subsys subsys,
            const char* function, int line, const char* format, ...) FI_FORMAT_PRINTF(6, 7);

/* Whether the filters want such a line. */
int fi_log_enabled(const struct fi_provider* provider, enum fi_log_level level, enum fi_log_subsys subsys);

/* The same, but at most once in an interval. `next_time` starts at zero and belongs to the call site. */
int fi_log_ready(const struct fi_provider* provider, enum fi_log_level level, enum fi_log_subsys subsys,
                 uint64_t* next_time);

/* The macros take a printf format, evaluate its arguments only if the line is wanted, and keep errno. */
#define FI_LOG_WHEN_(wanted, provider, level, subsys, ...)                                                             \
    do {                                                                                                               \
        const int fi_errno_before_ = errno;                                                                            \
        if (wanted)                                                                                                    \
            fi_log(provider, level, subsys, __func__, __LINE__, __VA_ARGS__);                                          \
        errno = fi_errno_before_;                                                                                      \
    } while (0)

#define FI_LOG(provider, level, subsys, ...)                                                                           \
    FI_LOG_WHEN_(fi_log_enabled(provider, level, subsys), provider, level, subsys, __VA_ARGS__)

#define FI_LOG_SPARSE(provider, level, subsys, ...)                                                                    \
    do {                                                                                                               \
        static uint64_t fi_next_time_;                                                                                 \
        FI_LOG_WHEN_(fi_log_ready(provider, level, subsys, &fi_next_time_), provider, level, subsys, __VA_ARGS__);     \
    } while (0)

#define FI_WARN_ONCE(provider, subsys, ...)                                                                            \
    do {                                                                                                               \
        static int fi_said_;                                                                                           \
        FI_LOG_WHEN_(!fi_said_ && (fi_said_ = fi_log_enabled(provider, FI_LOG_WARN, subsys)), provider, FI_LOG_WARN,   \
                     subsys, __VA_ARGS__);                                                                             \
    } while (0)

#define FI_WARN(provider, subsys, ...) FI_LOG(provider, FI_LOG_WARN, subsys, __VA_ARGS__)
#define FI_WARN_SPARSE(provider, subsys, ...) FI_LOG_SPARSE(provider, FI_LOG_WARN, subsys, __VA_ARGS__)
#define FI_TRACE(provider, subsys, ...) FI_LOG(provider, FI_LOG_TRACE, subsys, __VA_ARGS__)
#define FI_INFO(provider, subsys, ...) FI_LOG(provider, FI_LOG_INFO, subsys, __VA_ARGS__)

/* These two vanish unless the provider is built with ENABLE_DEBUG set to 1. */
#if defined(ENABLE_DEBUG) && ENABLE_DEBUG
#define FI_DBG(provider, subsys, ...) FI_LOG(provider, FI_LOG_DEBUG, subsys, __VA_ARGS__)
#define FI_DBG_TRACE FI_TRACE
#else
#define FI_DBG(...) ((void)0)
#define FI_DBG_TRACE(...) ((void)0)
#endif

#ifdef __cplusplus
}
#endif

#endif
