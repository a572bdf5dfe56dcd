// Sections that make traffic to be timed, counted or cut.
#include "check.h"

#include <stdio.h>
#include <unistd.h>

enum { window = 64 };

// Rank 0 sends `burst` messages, and rank 1 answers with `reply` bytes. Returns the seconds that one exchange takes.
static double time_exchanges(int size, int burst, int reply) {
    unsigned char* out = make_message(size, 0);
    unsigned char* in = allocate(size);
    double seconds = 0;
    for (int count = 1;; count *= 2) {
        const double start = MPI_Wtime();
        for (int i = 0; i < count && rank < 2; ++i) {
            MPI_Request requests[window];
            MPI_Status statuses[window];
            for (int j = 0; j < burst; ++j)
                if (rank == 0)
                    MPI_Isend(out, size, MPI_BYTE, 1, 1, WORLD, &requests[j]);
                else
                    MPI_Irecv(in, size, MPI_BYTE, 0, 1, WORLD, &requests[j]);
            MPI_Waitall(burst, requests, statuses);
            if (rank == 0)
                MPI_Recv(in, reply, MPI_BYTE, 1, 2, WORLD, MPI_STATUS_IGNORE);
            else
                MPI_Send(out, reply, MPI_BYTE, 0, 2, WORLD);
        }
        seconds = MPI_Wtime() - start;
        MPI_Bcast(&seconds, 1, MPI_DOUBLE, 0, WORLD);
        if (count > 1 && seconds > 0.1) {
            EXPECT(rank != 1 || holds(in, size, 0, 0));
            return seconds / count;
        }
    }
}

void measure_speed(void) {
    const double latency = time_exchanges(8, 1, 8) / 2;
    const double rate = window / time_exchanges(8, window, 1);
    const double bandwidth = (double)window * mib / time_exchanges(mib, window, 1);
    if (rank == 0)
        printf("speed: latency %.2f us, rate %.2f M/s, stream %.2f GB/s\n", latency * 1e6, rate / 1e6, bandwidth / 1e9);
}

// Sends 16 MiB to one rank, and gets as much from another.
static void exchange(int to, int from) {
    unsigned char* out = make_message(mib, 0);
    unsigned char* in = allocate(mib);
    for (int i = 0; i < 16; ++i) {
        MPI_Sendrecv(out, mib, MPI_BYTE, to, 1, in, mib, MPI_BYTE, from, 1, WORLD, MPI_STATUS_IGNORE);
        EXPECT(holds(in, mib, from, 0));
    }
}

// With two ranks on each host, in order, near traffic stays on its host, and far traffic all leaves it.
void exchange_near(void) {
    EXPECT(ranks % 2 == 0);
    exchange(rank ^ 1, rank ^ 1);
}

void exchange_far(void) {
    exchange((rank + 2) % ranks, (rank + ranks - 2) % ranks);
}

void exchange_forever(void) {
    for (int lap = 0;; lap = 1) {
        int token = -1;
        MPI_Sendrecv(&rank, 1, MPI_INT, right, 1, &token, 1, MPI_INT, left, 1, WORLD, MPI_STATUS_IGNORE);
        EXPECT(token == left);
        if (lap == 0) {
            MPI_Barrier(WORLD);
            if (rank == 0)
                printf("circling\n");
        }
        usleep(10000);
    }
}
