// The controls of the stand-in libcuda.so.1. The real driver has none of these symbols. All concern the calling
// process.
//
// These variables are read at the first call:
//
//   STAND_IN_DEVICES=2           the number of devices, up to 8; with 0, cuInit gives CUDA_ERROR_NO_DEVICE
//   STAND_IN_PEER_ACCESS=1       whether the devices can map each other's memory
//   STAND_IN_MEMORY=17179869184  the bytes of each device
//   STAND_IN_SEED=1              see stand_in_set_seed
//   STAND_IN_POLLS=3             see stand_in_set_delay
//   STAND_IN_MICROSECONDS=200    the same
//   STAND_IN_BUSY=0              see stand_in_set_busy
//   STAND_IN_FAIL=N:NAME:CALLER  see stand_in_fail; NAME and CALLER may be empty or left out
//   STAND_IN_REPORT=0            with 1, prints the counts to stderr at exit
//
// Below, `name` is an entry point, such as "cuMemAlloc_v2". `caller` is a part of the file name of the program or
// library that made the call, such as "libfabric". Null or empty matches all.
#pragma once

#include <stdint.h>

#define STAND_IN_POISON 0xdb
#define STAND_IN_NEVER UINT32_MAX

// Managed memory counts as the device's.
enum stand_in_direction { STAND_IN_HTOD, STAND_IN_DTOH, STAND_IN_DTOD, STAND_IN_HTOH };

struct stand_in_copies {
    uint64_t count;
    uint64_t bytes;
};

// What has been made and not yet given back.
struct stand_in_resources {
    uint64_t streams;
    uint64_t events;
    uint64_t pinned_bytes;
    uint64_t imported_mappings; // by classic IPC or VMM
    uint64_t vmm_handles;       // references to them
    uint64_t vmm_reservations;
    uint64_t context_references; // created contexts, and retains of primary ones
    uint64_t stacked_contexts;   // the depths of all threads' context stacks, those that have ended too
    uint64_t queued_copies;
};

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

// Only before cuInit.
void stand_in_set_devices(int count, int peer_access);

// Seeds the delays.
void stand_in_set_seed(uint64_t seed);

// A copy poisons its destination when its turn in the stream comes, and reads its source only when it ends. It ends
// after 1 to `polls` queries of streams or events have found it running, or after a time of up to `microseconds`, or
// when a call waits for it. STAND_IN_NEVER turns a limit off, and 0 ends copies at once. It affects running copies too.
void stand_in_set_delay(uint32_t polls, uint32_t microseconds);

// While set, a kernel runs on every default stream. That holds up those streams, the blocking streams, and the calls
// that may wait for the whole device: cuCtxSynchronize, cuMemFree_v2, cuMemFreeHost, cuMemHostUnregister, the last
// cuIpcCloseMemHandle of a mapping, and the end of a context.
void stand_in_set_busy(int busy);

// The nth matching call from now, counted from 1, does nothing and gives CUDA_ERROR_UNKNOWN. 0 fails none.
void stand_in_fail(uint64_t nth, const char* name, const char* caller);
// The name of the call that has failed since the last stand_in_fail, or null.
const char* stand_in_failed(void);

uint64_t stand_in_calls(const char* name, const char* caller);
struct stand_in_copies stand_in_copied(enum stand_in_direction direction, const char* caller);
void stand_in_reset_counts(void);

// The bytes of this process's allocations. One that was freed counts while any process has it mapped, or has a
// descriptor or handle of it.
uint64_t stand_in_bytes_charged(int device);
struct stand_in_resources stand_in_held(void);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
