// The driver's objects, for cases. A case's process gives them all back when it ends.
#pragma once

#include "harness.hpp"

#include <semaphore.h>
#include <span>
#include <vector>

using Bytes = std::vector<unsigned char>;

constexpr size_t kib = 1 << 10, mib = 1 << 20;

// Calls cuInit, and pushes the device's primary context.
CUcontext start(int device = 0);
CUcontext current_context();
CUstream make_stream(unsigned flags = CU_STREAM_NON_BLOCKING);
CUevent make_event();
CUevent record(CUstream stream);

Bytes pattern(size_t size, int seed);
CUdeviceptr device_memory(size_t size);
CUdeviceptr device_memory(const Bytes& contents);
CUdeviceptr managed_memory(size_t size);
CUdeviceptr pool_memory(size_t size);
// Both have ended when they return.
void upload(CUdeviceptr to, const Bytes& contents);
Bytes download(CUdeviceptr from, size_t size);

inline CUdeviceptr address_of(const void* pointer) {
    return reinterpret_cast<CUdeviceptr>(pointer);
}

inline void* pointer_to(CUdeviceptr address) {
    return reinterpret_cast<void*>(address);
}

struct Pinned : std::span<unsigned char> {
    explicit Pinned(const Bytes& contents);

    CUdeviceptr address() const { return address_of(data()); }
    bool holds(const Bytes& contents) const;
};

// Checks that the driver writes no more than a T. It may write less.
template <class T>
T attribute(CUdeviceptr address, CUpointer_attribute which) {
    struct {
        T value = {};
        unsigned char guard[8] = {1, 1, 1, 1, 1, 1, 1, 1};
    } result;
    void* place = &result.value;
    OK(cuPointerGetAttributes, 1, &which, &place, address);
    CHECK(result.guard[0] == 1);
    return result.value;
}

CUipcMemHandle export_classic(CUdeviceptr address);
CUdeviceptr open_classic(const CUipcMemHandle& handle);

// Virtual memory on device 0, in pieces of the least size.
size_t piece_size();
CUmemGenericAllocationHandle make_piece(CUmemAllocationHandleType type = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
CUdeviceptr reserve(size_t pieces);
// Releases the handle, which the mapping outlives.
void map_piece(CUdeviceptr address, CUmemGenericAllocationHandle handle);
CUdeviceptr virtual_memory(size_t pieces);
int export_piece(CUdeviceptr address);
// Closes the descriptor.
CUmemGenericAllocationHandle import_piece(int fd);

// A host function that holds up its stream until `open`, on any driver.
class Gate {
public:
    explicit Gate(CUstream stream);
    Gate(const Gate&) = delete;
    ~Gate();

    void open();

private:
    CUstream stream_;
    sem_t opened_;
};
