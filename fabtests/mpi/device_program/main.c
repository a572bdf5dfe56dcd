// Runs every section. On the stand-in driver, it also prints who copied the section's bytes, summed over the ranks.
#include "check.h"

#include "fabtests/device/stand_in.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#pragma weak stand_in_calls
#pragma weak stand_in_copied
#pragma weak stand_in_reset_counts

int rank, ranks, left, right;

static const struct {
    const char* name;
    void (*run)(void);
} sections[] = {
    {"pairings", check_pairings},   {"unexpected", check_unexpected},
    {"kinds", check_kinds},         {"reuse", check_reuse},
    {"large", check_large},         {"in_flight", check_in_flight},
    {"datatypes", check_datatypes}, {"collectives", check_collectives},
};

static const char* running = "start";
static uint64_t payload;

void fail(const char* file, int line, const char* condition) {
    fprintf(stderr, "FAILED %s on rank %d: %s:%d: %s\n", running, rank, file, line, condition);
    // The launcher ends the other ranks. MPI may not have started.
    _Exit(1);
}

void count_payload(enum kind kind, size_t size) {
    payload += kind == host_memory ? 0 : size;
}

static uint64_t copied(enum stand_in_direction direction, const char* caller) {
    return stand_in_copied(direction, caller).bytes;
}

static void print_counts(void) {
    const char* const weft = "libfabric";
    const char* const mpi = "mca_accelerator_cuda";
    const char* const names[] = {"payload", "staged", "direct", "opens", "by_mpi"};
    const uint64_t own[] = {
        payload,
        copied(STAND_IN_HTOD, weft) + copied(STAND_IN_DTOH, weft),
        copied(STAND_IN_DTOD, weft),
        stand_in_calls("cuIpcOpenMemHandle_v2", weft),
        copied(STAND_IN_HTOD, mpi) + copied(STAND_IN_DTOH, mpi) + copied(STAND_IN_DTOD, mpi),
    };
    stand_in_reset_counts();
    payload = 0;
    uint64_t sums[COUNT(own)];
    MPI_Allreduce(own, sums, COUNT(own), MPI_UINT64_T, MPI_SUM, WORLD);
    for (int i = 0; rank == 0 && i < COUNT(own); ++i)
        printf(" %s=%" PRIu64, names[i], sums[i]);
}

int main(int argc, char** argv) {
    const char* local_rank = getenv("OMPI_COMM_WORLD_LOCAL_RANK");
    start_device(local_rank ? (int)strtol(local_rank, NULL, 10) : 0);
    MPI_Init(&argc, &argv);
    setvbuf(stdout, NULL, _IOLBF, BUFSIZ);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    EXPECT(ranks >= 2);
    left = (rank + ranks - 1) % ranks;
    right = (rank + 1) % ranks;

    for (int i = 0; i < COUNT(sections); ++i) {
        running = sections[i].name;
        sections[i].run();
        MPI_Barrier(WORLD);
        free_buffers();
        if (rank == 0)
            printf("ok %s", running);
        if (stand_in_copied)
            print_counts();
        if (rank == 0)
            printf("\n");
    }
    MPI_Finalize();
    if (rank == 0)
        printf("passed %d sections on %d ranks\n", COUNT(sections), ranks);
    return 0;
}
