// Sections in which messages are sent long before their receives, or between steps of computing.
#include "check.h"

#include <string.h>

enum { early_count = 20000, largest = 4 * kib };

static void receive_numbered(unsigned char* in, int size, int from, int number) {
    MPI_Recv(in, size, MPI_BYTE, from, 1, WORLD, MPI_STATUS_IGNORE);
    EXPECT(memcmp(in, &number, sizeof number) == 0 && in[size - 1] == from);
}

// All send at once, 80 MB together, and the root receives rank by rank.
void check_gather(void) {
    enum { size = 1000 };
    const int count = 80000 / (ranks - 1);
    unsigned char* data = allocate(size);
    data[size - 1] = (unsigned char)rank;
    for (int number = 0; rank != 0 && number < count; ++number) {
        memcpy(data, &number, sizeof number);
        MPI_Send(data, size, MPI_BYTE, 0, 1, WORLD);
    }
    for (int from = 1; rank == 0 && from < ranks; ++from)
        for (int number = 0; number < count; ++number)
            receive_numbered(data, size, from, number);
}

// More than the budget for unexpected messages is sent before a barrier, and received after it.
void check_early(void) {
    unsigned char* data = allocate(rank == 1 ? (size_t)early_count * largest : largest);
    MPI_Request* requests = allocate(early_count * sizeof(MPI_Request));
    for (int number = 0; rank == 1 && number < early_count; ++number) {
        unsigned char* out = data + (size_t)number * largest;
        memcpy(out, &number, sizeof number);
        out[largest - 1] = 1;
        MPI_Isend(out, largest, MPI_BYTE, 0, 1, WORLD, &requests[number]);
    }
    MPI_Barrier(WORLD);
    for (int number = 0; rank == 0 && number < early_count; ++number)
        receive_numbered(data, largest, 1, number);
    if (rank == 1)
        wait_all(early_count, requests);
}

// Each rank receives two values, passes them on, and computes before its next call.
void check_pipeline(void) {
    for (int step = 0; step < 200; ++step) {
        for (int tag = 0; tag < 2; ++tag) {
            int value = step + tag;
            if (rank != 0)
                MPI_Recv(&value, 1, MPI_INT, left, tag, WORLD, MPI_STATUS_IGNORE);
            EXPECT(value == step + tag + rank);
            ++value;
            if (right != 0)
                MPI_Send(&value, 1, MPI_INT, right, tag, WORLD);
        }
        for (const double end = MPI_Wtime() + 200e-6; MPI_Wtime() < end;) {
        }
    }
}
