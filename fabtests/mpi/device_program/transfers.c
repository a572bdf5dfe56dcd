#include "check.h"

static const int sizes[] = {0, 1, 100, 5000, 70 * kib, mib + 3};

// The sender overwrites its message as soon as the send completes, and the receiver has a guard on each side.
static void exchange(enum kind from, enum kind to, int size, int seed, int unexpected) {
    unsigned char* out = make_message(from, size, seed);
    unsigned char* in = allocate(to, size + 2) + 1;
    MPI_Request requests[2];
    if (!unexpected) {
        MPI_Irecv(in, size + 1, MPI_BYTE, left, seed, WORLD, &requests[0]);
        MPI_Barrier(WORLD);
    }
    MPI_Isend(out, size, MPI_BYTE, right, seed, WORLD, &requests[1]);
    if (unexpected) {
        MPI_Probe(left, seed, WORLD, MPI_STATUS_IGNORE);
        MPI_Irecv(in, size + 1, MPI_BYTE, left, seed, WORLD, &requests[0]);
    }
    for (int i = 0; i < COUNT(requests); ++i) {
        int done = -1;
        MPI_Waitany(COUNT(requests), requests, &done, MPI_STATUS_IGNORE);
        if (done == 0)
            EXPECT(holds(in, size, left, seed) && is_zero(in - 1, 1) && is_zero(in + size, 1));
        else
            fill(out, size, rank, ~seed);
    }
    count_payload(from, size);
    count_payload(to, size);
}

static void exchange_in_all_pairings(int unexpected) {
    int seed = 0;
    for (int from = host_memory; from <= device_memory; ++from)
        for (int to = host_memory; to <= device_memory; ++to)
            for (int i = 0; i < COUNT(sizes); ++i)
                exchange(from, to, sizes[i], ++seed, unexpected);
}

void check_pairings(void) {
    exchange_in_all_pairings(0);
}

void check_unexpected(void) {
    exchange_in_all_pairings(1);
}

// The larger message spans two pieces of virtual memory.
void check_kinds(void) {
    for (int kind = managed_memory; kind <= virtual_memory; ++kind) {
        exchange(kind, kind, 100, kind, 0);
        exchange(kind, kind, 3 * mib, kind, 0);
    }
}

// The driver may hand out the same addresses in each round, with other memory behind them.
void check_reuse(void) {
    for (int round = 0; round < 6; ++round) {
        const enum kind kind = round < 3 ? device_memory : virtual_memory;
        exchange(kind, kind, mib, round, 0);
        free_buffers();
    }
}

// Several messages from one allocation.
void check_large(void) {
    enum { size = 4 * mib, rounds = 3 };
    unsigned char* out = allocate(device_memory, size);
    unsigned char* in = allocate(device_memory, size);
    for (int round = 0; round < rounds; ++round) {
        fill(out, size, rank, round);
        MPI_Sendrecv(out, size, MPI_BYTE, right, 0, in, size, MPI_BYTE, left, 0, WORLD, MPI_STATUS_IGNORE);
        EXPECT(holds(in, size, left, round));
        count_payload(device_memory, 2 * (size_t)size);
    }
}

// All have one tag, so they must arrive in order. Every third is synchronous.
void check_in_flight(void) {
    enum { count = 30 };
    unsigned char* in[count];
    MPI_Request receives[count], sends[count];
    for (int i = 0; i < count; ++i) {
        const int size = sizes[i % (COUNT(sizes) - 1)];
        (i % 3 ? MPI_Isend : MPI_Issend)(make_message(device_memory, size, i), size, MPI_BYTE, right, 0, WORLD,
                                         &sends[i]);
        in[i] = allocate(device_memory, size);
        MPI_Irecv(in[i], size, MPI_BYTE, left, 0, WORLD, &receives[i]);
        count_payload(device_memory, 2 * (size_t)size);
    }
    for (int i = 0; i < count; ++i) {
        MPI_Wait(&receives[i], MPI_STATUS_IGNORE);
        EXPECT(holds(in[i], sizes[i % (COUNT(sizes) - 1)], left, i));
    }
    for (int i = 0; i < count; ++i)
        MPI_Wait(&sends[i], MPI_STATUS_IGNORE);
}

void check_datatypes(void) {
    enum { blocks = 8, block = 1000, stride = 1500 };
    MPI_Datatype strided;
    MPI_Type_vector(blocks, block, stride, MPI_BYTE, &strided);
    MPI_Type_commit(&strided);
    unsigned char* out = allocate(device_memory, (size_t)blocks * stride);
    unsigned char* in = allocate(device_memory, (size_t)blocks * stride);
    for (size_t i = 0; i < blocks; ++i)
        fill(out + i * stride, block + 1, rank, (int)i);
    MPI_Sendrecv(out, 1, strided, right, 0, in, 1, strided, left, 0, WORLD, MPI_STATUS_IGNORE);
    for (size_t i = 0; i < blocks; ++i)
        EXPECT(holds(in + i * stride, block, left, (int)i) && is_zero(in + i * stride + block, stride - block));
    MPI_Type_free(&strided);
}

void check_collectives(void) {
    const size_t size = (size_t)100 * kib;
    unsigned char* root = make_message(device_memory, size, 1);
    MPI_Bcast(root, (int)size, MPI_BYTE, 0, WORLD);
    EXPECT(holds(root, size, 0, 1));

    unsigned char* out = allocate(device_memory, ranks * size);
    unsigned char* in = allocate(device_memory, ranks * size);
    for (int i = 0; i < ranks; ++i)
        fill(out + i * size, size, rank, i);
    MPI_Alltoall(out, (int)size, MPI_BYTE, in, (int)size, MPI_BYTE, WORLD);
    for (int i = 0; i < ranks; ++i)
        EXPECT(holds(in + i * size, size, i, rank));
    MPI_Allgather(out, (int)size, MPI_BYTE, in, (int)size, MPI_BYTE, WORLD);
    for (int i = 0; i < ranks; ++i)
        EXPECT(holds(in + i * size, size, i, 0));

    int sum = rank + 1;
    copy(out, &sum, sizeof sum);
    MPI_Allreduce(out, in, 1, MPI_INT, MPI_SUM, WORLD);
    copy(&sum, in, sizeof sum);
    EXPECT(sum == ranks * (ranks + 1) / 2);
}
