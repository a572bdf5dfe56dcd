#pragma once

#include "prov/util/engine/peer.hpp"

#include <cstdio>

namespace weft {

// The text of an error entry, which names the peer and the cause. It needs no allocation.
class Explanation {
public:
    Explanation(const Peer& peer, const char* cause) noexcept {
        std::snprintf(text_.data(), text_.size(), "peer %s: %s", peer.label.c_str(), cause);
    }

    const char* c_str() const noexcept { return text_.data(); }
    operator std::string_view() const noexcept { return text_.data(); } // NOLINT(*-explicit-*)

private:
    std::array<char, limits::max_err_data> text_{};
};

// The errors with which a target refuses RMA and atomics.
inline const char* describe_access_error(int error) noexcept {
    switch (error) {
    case FI_ENOKEY:
        return "it has no memory region with that key";
    case FI_EACCES:
        return "the range is outside its memory region, or the region doesn't allow that access";
    case FI_EINVAL:
        return "an element of the atomic operation straddles two pieces of memory";
    case FI_EIO:
        return "it could not copy its GPU memory, and has logged which call failed";
    default:
        return "it refused the operation";
    }
}

// An error number from the wire.
inline int checked_error(uint64_t error) noexcept {
    const bool known = error == FI_ENOKEY || error == FI_EACCES || error == FI_EINVAL || error == FI_EIO;
    return known ? static_cast<int>(error) : FI_EREMOTEIO;
}

} // namespace weft
