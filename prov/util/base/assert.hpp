// Invariants, which builds with a sanitizer check. Input from a peer or the program is never asserted.
#pragma once

#include <cstdio>
#include <cstdlib>

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define WEFT_CHECKS_INVARIANTS 1
#elif defined(__has_feature)
#define WEFT_CHECKS_INVARIANTS (__has_feature(address_sanitizer) || __has_feature(thread_sanitizer))
#else
#define WEFT_CHECKS_INVARIANTS 0
#endif

#define WEFT_ASSERT(condition)                                                                                         \
    ((WEFT_CHECKS_INVARIANTS) && !(condition) ? ::weft::assertion_failed(#condition, __FILE__, __LINE__) : void())

namespace weft {

[[noreturn]] inline void assertion_failed(const char* condition, const char* file, int line) noexcept {
    std::fprintf(stderr, "%s:%d: broken invariant: %s\n", file, line, condition);
    std::abort();
}

} // namespace weft
