#include "check.h"

static void check_movement(int size) {
    unsigned char* data = make_message(size, 1);
    MPI_Bcast(data, size, MPI_BYTE, ranks - 1, WORLD);
    EXPECT(holds(data, size, ranks - 1, 1));

    unsigned char* out = allocate((size_t)size * ranks);
    unsigned char* in = allocate((size_t)size * ranks);
    MPI_Allgather(make_message(size, 2), size, MPI_BYTE, in, size, MPI_BYTE, WORLD);
    for (int peer = 0; peer < ranks; ++peer) {
        EXPECT(holds(in + (size_t)peer * size, size, peer, 2));
        fill(out + (size_t)peer * size, size, rank, 10 + peer);
    }
    MPI_Alltoall(out, size, MPI_BYTE, in, size, MPI_BYTE, WORLD);
    for (int peer = 0; peer < ranks; ++peer)
        EXPECT(holds(in + (size_t)peer * size, size, peer, 10 + rank));
}

// `total` is the sum of the world ranks in `comm`.
static void check_sum(MPI_Comm comm, int count, int total) {
    int members = 0;
    MPI_Comm_size(comm, &members);
    int* values = allocate(count * sizeof *values);
    for (int i = 0; i < count; ++i)
        values[i] = rank + i;
    MPI_Request request;
    MPI_Iallreduce(MPI_IN_PLACE, values, count, MPI_INT, MPI_SUM, comm, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Allreduce(MPI_IN_PLACE, values, count, MPI_INT, MPI_SUM, comm);
    for (int i = 0; i < count; ++i)
        EXPECT(values[i] == members * (total + members * i));
}

void check_collectives(void) {
    MPI_Comm half;
    MPI_Comm_split(WORLD, rank % 2, rank, &half);
    int half_total = 0;
    for (int peer = rank % 2; peer < ranks; peer += 2)
        half_total += peer;
    for (int size = 1; size < mib; size *= 70) {
        check_movement(size);
        check_sum(WORLD, size, ranks * (ranks - 1) / 2);
        check_sum(half, size, half_total);
    }
    MPI_Comm_free(&half);
}
