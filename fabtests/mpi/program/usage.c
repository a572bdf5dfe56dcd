// Ordinary use of MPI that depends on how the job was launched. What these sections print must not depend on Weft.
#include "check.h"

#include <stdint.h>
#include <stdio.h>

#ifdef OPEN_MPI
#include <mpi-ext.h>
#endif

static MPI_Comm split_by_node(int* local_rank, int* local_ranks) {
    MPI_Comm node;
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &node);
    MPI_Comm_rank(node, local_rank);
    MPI_Comm_size(node, local_ranks);
    return node;
}

// Programs choose their GPU and their cores by the local rank.
void print_nodes(void) {
    int place[2];
    MPI_Comm node = split_by_node(&place[0], &place[1]);
    int(*places)[2] = allocate(ranks * sizeof place);
    MPI_Gather(place, 2, MPI_INT, places, 2, MPI_INT, 0, WORLD);
    for (int i = 0; rank == 0 && i < ranks; ++i)
        printf("rank %d is %d of %d on its node\n", i, places[i][0], places[i][1]);
    MPI_Comm_free(&node);
}

// Each rank reads its local neighbours' memory with plain loads.
void check_shared_window(void) {
    enum { size = 64 * kib };
    int local_rank = 0;
    int local_ranks = 0;
    MPI_Comm node = split_by_node(&local_rank, &local_ranks);
    unsigned char* memory = NULL;
    MPI_Win window;
    MPI_Win_allocate_shared(size, 1, MPI_INFO_NULL, node, (void*)&memory, &window);
    MPI_Win_fence(0, window);
    fill(memory, size, local_rank, 0);
    MPI_Win_fence(0, window);
    for (int owner = 0; owner < local_ranks; ++owner) {
        MPI_Aint length = 0;
        int unit = 0;
        MPI_Win_shared_query(window, owner, &length, &unit, (void*)&memory);
        EXPECT(length >= size && holds(memory, size, owner, 0));
    }
    if (rank == 0)
        printf("%d ranks share a window\n", local_ranks);
    MPI_Win_free(&window);
    MPI_Comm_free(&node);
}

// Every rank waits for its neighbour in each round, so ranks that share a core have to yield it.
void check_lock_rounds(void) {
    enum { rounds = 200 };
    int64_t* cell = allocate(sizeof *cell);
    MPI_Win window;
    MPI_Win_create(cell, sizeof *cell, 1, MPI_INFO_NULL, WORLD, &window);
    for (int64_t round = 1; round <= rounds; ++round) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, right, 0, window);
        MPI_Put(&round, 1, MPI_INT64_T, right, 0, 1, MPI_INT64_T, window);
        MPI_Win_unlock(right, window);
    }
    MPI_Win_free(&window);
    EXPECT(*cell == rounds);
}

// Revoking a communicator ends the receives that wait on it. The launcher has to turn fault tolerance on.
void check_revoke(void) {
#ifdef OMPI_HAVE_MPI_EXT_FTMPI
    MPI_Comm doomed;
    MPI_Comm_dup(WORLD, &doomed);
    MPI_Comm_set_errhandler(doomed, MPI_ERRORS_RETURN);
    MPI_Barrier(WORLD);
    if (rank == 0) {
        EXPECT(MPIX_Comm_revoke(doomed) == MPI_SUCCESS);
    } else {
        int kind = 0;
        MPI_Error_class(MPI_Recv(NULL, 0, MPI_BYTE, 0, 0, doomed, MPI_STATUS_IGNORE), &kind);
        EXPECT(kind == MPIX_ERR_REVOKED);
    }
#else
    fail(__FILE__, __LINE__, "this section needs Open MPI 5");
#endif
}
