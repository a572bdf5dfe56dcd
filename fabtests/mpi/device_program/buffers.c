// Memory of each kind, and the messages in it.
#include "check.h"

#include "fabtests/device/cuda.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define CUDA(call) EXPECT((call) == CUDA_SUCCESS)

struct buffer {
    struct buffer* next;
    enum kind kind;
    CUdeviceptr address;
    size_t size;
};

static struct buffer* buffers;
static CUdevice device;

void start_device(int ordinal) {
    int count = 0;
    CUcontext context;
    CUDA(cuInit(0));
    CUDA(cuDeviceGetCount(&count));
    CUDA(cuDeviceGet(&device, ordinal % count));
    CUDA(cuDevicePrimaryCtxRetain(&context, device));
    CUDA(cuCtxSetCurrent(context));
}

// One physical allocation for each piece, as in PyTorch's expandable segments.
static void map_pieces(struct buffer* buffer) {
    const CUmemLocation location = {CU_MEM_LOCATION_TYPE_DEVICE, device};
    const CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                            .requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                            .location = location};
    size_t piece = 0;
    CUDA(cuMemGetAllocationGranularity(&piece, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
    buffer->size = (buffer->size + piece - 1) / piece * piece;
    CUDA(cuMemAddressReserve(&buffer->address, buffer->size, 0, 0, 0));
    for (size_t offset = 0; offset < buffer->size; offset += piece) {
        CUmemGenericAllocationHandle handle;
        CUDA(cuMemCreate(&handle, piece, &properties, 0));
        CUDA(cuMemMap(buffer->address + offset, piece, 0, handle, 0));
        CUDA(cuMemRelease(handle));
    }
    const CUmemAccessDesc access = {location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUDA(cuMemSetAccess(buffer->address, buffer->size, &access, 1));
}

unsigned char* allocate(enum kind kind, size_t size) {
    struct buffer* buffer = malloc(sizeof *buffer);
    EXPECT(buffer != NULL);
    *buffer = (struct buffer){buffers, kind, 0, size ? size : 1};
    buffers = buffer;
    switch (kind) {
    case host_memory:
        buffer->address = (CUdeviceptr)calloc(1, buffer->size);
        EXPECT(buffer->address != 0);
        return (unsigned char*)buffer->address;
    case device_memory:
        CUDA(cuMemAlloc_v2(&buffer->address, buffer->size));
        break;
    case managed_memory:
        CUDA(cuMemAllocManaged(&buffer->address, buffer->size, CU_MEM_ATTACH_GLOBAL));
        break;
    case pool_memory:
        CUDA(cuMemAllocAsync(&buffer->address, buffer->size, NULL));
        break;
    case virtual_memory:
        map_pieces(buffer);
        break;
    }
    CUDA(cuMemsetD8_v2(buffer->address, 0, size));
    CUDA(cuStreamSynchronize(NULL));
    return (unsigned char*)buffer->address;
}

void free_buffers(void) {
    while (buffers && !getenv("KEEP_BUFFERS")) {
        struct buffer* buffer = buffers;
        buffers = buffer->next;
        if (buffer->kind == host_memory) {
            free((void*)buffer->address);
        } else if (buffer->kind == virtual_memory) {
            CUDA(cuMemUnmap(buffer->address, buffer->size));
            CUDA(cuMemAddressFree(buffer->address, buffer->size));
        } else {
            CUDA(cuMemFree_v2(buffer->address));
        }
        free(buffer);
    }
}

// It waits only for the default stream, so a copy that the library has left running shows.
void copy(void* to, const void* from, size_t size) {
    CUDA(cuMemcpy((CUdeviceptr)to, (CUdeviceptr)from, size));
    CUDA(cuStreamSynchronize(NULL));
}

static unsigned char* zeroes(size_t size) {
    unsigned char* data = calloc(1, size + 1);
    EXPECT(data != NULL);
    return data;
}

static unsigned char* pattern(size_t size, uint32_t sender, uint32_t seed) {
    unsigned char* data = zeroes(size);
    uint32_t state = sender * 0x3c6ef372U + seed * 0x7f4a7c15U;
    for (size_t i = 0; i < size; ++i)
        data[i] = (state += 2654435761U) >> 24;
    return data;
}

// It frees `expected`.
static int equals(const unsigned char* data, unsigned char* expected, size_t size) {
    unsigned char* found = zeroes(size);
    copy(found, data, size);
    const int equal = memcmp(found, expected, size) == 0;
    free(found);
    free(expected);
    return equal;
}

void fill(unsigned char* data, size_t size, int sender, int seed) {
    unsigned char* contents = pattern(size, sender, seed);
    copy(data, contents, size);
    free(contents);
}

unsigned char* make_message(enum kind kind, size_t size, int seed) {
    unsigned char* data = allocate(kind, size);
    fill(data, size, rank, seed);
    return data;
}

int holds(const unsigned char* data, size_t size, int sender, int seed) {
    return equals(data, pattern(size, sender, seed), size);
}

int is_zero(const unsigned char* data, size_t size) {
    return equals(data, zeroes(size), size);
}
