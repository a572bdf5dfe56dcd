// Counts what the library under test asks of libibverbs, and fakes the failures that a soft device can't have.
// The program exports its own versions of a few calls, which pass on to the real ones.
#pragma once

#include <cstddef>

namespace weft::suite {

struct Tap {
    size_t requests;
    size_t posting_calls;
    size_t completions;
    // Bytes that went through the library's buffers, and bytes that RDMA moved from one program's to the other's.
    size_t sent_bytes;
    size_t rdma_bytes;
    size_t registrations;
    size_t registered_bytes;
};

extern Tap tap;

// From now on, each of the device's asynchronous events is reported as IBV_EVENT_DEVICE_FATAL.
void make_events_fatal();

} // namespace weft::suite
