#include "src/export.hpp"

#include <array>
#include <climits>
#include <cstdlib>
#include <cstring>
#include <rdma/fi_errno.h>

namespace {

// In the order of their codes.
constexpr std::array own_errors = {
    "Unclassified error",
    "Buffer too small for the result",
    "Object is in the wrong state for this call",
    "An error entry is waiting to be read",
    "Flags not accepted by this call",
    "No event queue is bound",
    "Object belongs to another domain",
    "No completion queue is bound",
    "Checksum mismatch",
    "Message truncated",
    "A required key is missing",
    "No address vector is bound",
    "Queue overflowed",
    "Peer has no receive posted",
    "Limit of registered memory reached",
    "Peer is behind a firewall",
};
static_assert(FI_ERRNO_OFFSET + own_errors.size() == FI_ERRNO_MAX);

} // namespace

WEFT_EXPORT const char* fi_strerror(int code) {
    // Programs often pass a call's result without negating it.
    code = code == INT_MIN ? INT_MAX : std::abs(code);
    if (code >= FI_ERRNO_OFFSET && code < FI_ERRNO_MAX)
        return own_errors[code - FI_ERRNO_OFFSET];
    // For a code that it doesn't know, the C library builds a text that its next call overwrites.
    char scratch[64];
    const char* text = strerror_r(code, scratch, sizeof scratch);
    return text == scratch ? "Unknown error" : text;
}
