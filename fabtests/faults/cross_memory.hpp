// This program stands between the library and the calls that copy between processes.
#pragma once

#include "fabtests/faults/support.hpp"

#include <atomic>

namespace weft::suite {

// Each runs once, before the next call.
inline std::atomic<void (*)()> before_reading, before_writing;
inline std::atomic<size_t> bytes_copied;

inline Setup direct_setup(uint64_t caps, fi_wait_obj wait) {
    require_shared_memory();
    set_variable("FI_SHM_CMA_THRESHOLD", "1");
    return {.caps = caps, .wait = wait};
}

// A pair whose first large message has shown that they can read each other's memory.
struct DirectPair : Node {
    explicit DirectPair(uint64_t caps = FI_TAGGED, fi_wait_obj wait = FI_WAIT_NONE) : Node(direct_setup(caps, wait)) {
        round_trip();
        // Until a receive is there, an offer might be pulled through cells instead.
        const Buffer buffer(*this, mib, 1);
        Op op;
        if (!initiator())
            recv(&op, buffer);
        meet();
        if (initiator())
            send(&op, buffer);
        success(&op);
        if (!share(bytes_copied >= mib, 1))
            skip("process_vm_readv is forbidden here, or the library doesn't use it");
    }

    // The sender wipes its buffer as soon as it may.
    void pass(const Buffer& buffer, uint64_t seed, bool sends) const {
        Op op;
        if (sends) {
            buffer.fill(seed);
            send(&op, buffer);
            success(&op);
            buffer.blank();
        } else {
            recv(&op, buffer);
            received(&op, buffer, seed);
        }
    }
};

} // namespace weft::suite
