// What the self-checking MPI programs share: the ranks, and how a check fails.
#ifndef WEFT_MPI_JOB_H
#define WEFT_MPI_JOB_H

#include <mpi.h>
#include <stddef.h>

#define WORLD MPI_COMM_WORLD
#define COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define EXPECT(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))

enum { kib = 1 << 10, mib = 1 << 20 };

extern int rank, ranks, left, right;

_Noreturn void fail(const char* file, int line, const char* condition);

#endif
