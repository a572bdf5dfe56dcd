// Jobs that never end, for fi_top to explain.
#include "check.h"

#include <stdio.h>
#include <unistd.h>

// In one write, since the ranks share their output.
static void announce(void) {
    char line[32];
    const int size = snprintf(line, sizeof line, "stalling %d\n", getpid());
    EXPECT(write(STDOUT_FILENO, line, size) == size);
}

static void receive(int source, int tag) {
    int value = 0;
    MPI_Recv(&value, 1, MPI_INT, source, tag, WORLD, MPI_STATUS_IGNORE);
    EXPECT(!"a message that nobody sent");
}

// Rank 1 sends rank 0 so many messages, none of which it wants.
static void send_other_tag(int count) {
    announce();
    if (rank == 0)
        receive(1, 0x51);
    for (int i = 0; rank == 1 && i < count; ++i)
        MPI_Send(&i, 1, MPI_INT, 0, 0x52, WORLD);
    receive(MPI_ANY_SOURCE, 0x53);
}

void stall_on_tag(void) {
    send_other_tag(1000);
}

void stall_on_budget(void) {
    send_other_tag(100000);
}

void stall_in_pairs(void) {
    EXPECT(ranks % 2 == 0);
    announce();
    receive(rank ^ 1, 1);
}

void stall_on_last_rank(void) {
    announce();
    while (rank == ranks - 1)
        pause();
    MPI_Barrier(WORLD);
}

// Large messages, so that a link uses all its rails.
void stream_forever(void) {
    unsigned char* out = make_message(mib, 0);
    unsigned char* in = allocate(mib);
    for (announce();; usleep(10000))
        MPI_Sendrecv(out, mib, MPI_BYTE, right, 1, in, mib, MPI_BYTE, left, 1, WORLD, MPI_STATUS_IGNORE);
}
