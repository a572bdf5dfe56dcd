// Stands between the library under test and rdma-core. It counts calls, gives a soft device the limits and habits of a
// real adapter, and fakes failures. It exports its own versions of a few calls, which pass on to the real ones.
//
// As tap.so it can be preloaded. WEFT_TAP_PROFILE then names a profile, and WEFT_TAP_REPORT prints counts at exit.
#pragma once

#include <cstddef>
#include <string_view>

#include <dlfcn.h>

namespace weft::suite {

struct Tap {
    size_t requests;
    size_t posting_calls;
    size_t completions;
    size_t sends;
    // Bytes that went through the library's buffers, and bytes that RDMA moved from one program's to the other's.
    size_t sent_bytes;
    size_t rdma_bytes;
    size_t registrations;
    size_t relaxed_registrations;
    size_t registered_bytes;
    size_t devices_opened;
    size_t live_queue_pairs;
    // Of those with an SRQ, how many were destroyed before IBV_EVENT_QP_LAST_WQE_REACHED.
    size_t destroyed_early;
    size_t queue_pair_queries;
    size_t route_queries;
    size_t connection_requests;
    size_t faked_events;
    bool opened_before_fork_init;
    // The last that any queue pair was given.
    unsigned inline_size;
    unsigned traffic_class;
    unsigned ack_timeout;
    unsigned rnr_timer;
};

extern Tap tap;

struct Faults {
    enum class Events { real, device_fatal, access_error_on_rma };

    // What each of the device's asynchronous events is reported as.
    Events events;
    // So many path queries time out.
    unsigned route_timeouts;
    // So many binds to a given port find it in use.
    unsigned ports_taken;
    // Service look-ups get no answer, or neither do connection requests.
    bool lose_look_ups;
    bool lose_requests;
    // If not 0, shared receive queues take receives only until this is down to 1. See release_receives().
    unsigned receives_left;
    // If not 0, the queue pair of the post that brings it to 0 breaks, with no event.
    unsigned posts_until_break;
    // If not 0, a link's queue pair gets no memory while more is registered, as where its ring counts as locked.
    size_t most_registered_for_a_ring;
    // What older kernels lack.
    bool no_write_protection;
    bool no_copy_on_fork;
};

extern Faults faults;

// Posts the receives that `receives_left` has held back, and holds no more.
void release_receives();
// The part of Tap::rdma_bytes that this device has moved.
size_t rdma_bytes_on(std::string_view device);

// One of those in profiles.cpp. It must come before the first call of the library. To break a limit aborts.
void use_profile(std::string_view name);

// The call that the tap's own of this name hides.
template <class Function>
Function* next(Function* /*own*/, const char* name) {
    return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

} // namespace weft::suite
