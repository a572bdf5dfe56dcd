// One-sided communication. Windows expose the program's own memory, so MPI can't serve them from a shared mapping.
#include "check.h"

#include <stdint.h>

// MPICH uses the provider's atomics only on a window that promises, in `operations`, which ones it will see.
static MPI_Win expose(void* memory, size_t size, const char* operations) {
    MPI_Info hints;
    MPI_Info_create(&hints);
    if (operations) {
        MPI_Info_set(hints, "which_accumulate_ops", operations);
        MPI_Info_set(hints, "disable_shm_accumulate", "true");
        MPI_Info_set(hints, "accumulate_noncontig_dtype", "false");
        MPI_Info_set(hints, "accumulate_max_bytes", "8");
    }
    MPI_Win window;
    MPI_Win_create(memory, (MPI_Aint)size, 1, hints, WORLD, &window);
    MPI_Info_free(&hints);
    return window;
}

static const int sizes[] = {1, 8, 5000, mib + 1};
enum { offset = 24, extent = offset + mib + 2 };

void check_fence(void) {
    unsigned char* memory = allocate(extent);
    MPI_Win window = expose(memory, extent, NULL);
    for (int i = 0; i < COUNT(sizes); ++i) {
        const int size = sizes[i];
        unsigned char* fetched = allocate(size);
        MPI_Win_fence(0, window);
        MPI_Put(make_message(size, i), size, MPI_BYTE, right, offset, size, MPI_BYTE, window);
        MPI_Win_fence(0, window);
        EXPECT(memory[offset - 1] == 0 && holds(memory + offset, size, left, i) && memory[offset + size] == 0);
        MPI_Get(fetched, size, MPI_BYTE, right, offset, size, MPI_BYTE, window);
        MPI_Win_fence(0, window);
        EXPECT(holds(fetched, size, rank, i));
    }
    MPI_Win_free(&window);
}

// Rank 0's counter, once every rank is done with it.
static int64_t final_count(MPI_Win window) {
    int64_t count = -1;
    MPI_Barrier(WORLD);
    MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
    MPI_Get(&count, 1, MPI_INT64_T, 0, 0, 1, MPI_INT64_T, window);
    MPI_Win_unlock(0, window);
    return count;
}

enum { turns = 10 };

void check_lock(void) {
    MPI_Win window = expose(allocate(extent), extent, NULL);
    for (int i = 0; i < COUNT(sizes); ++i) {
        unsigned char* fetched = allocate(sizes[i]);
        MPI_Win_lock(MPI_LOCK_SHARED, right, 0, window);
        MPI_Put(make_message(sizes[i], i), sizes[i], MPI_BYTE, right, offset, sizes[i], MPI_BYTE, window);
        MPI_Win_flush(right, window);
        MPI_Get(fetched, sizes[i], MPI_BYTE, right, offset, sizes[i], MPI_BYTE, window);
        MPI_Win_unlock(right, window);
        EXPECT(holds(fetched, sizes[i], rank, i));
    }
    // Increments that are not atomic, and so add up only if the lock excludes.
    for (int i = 0; i < turns; ++i) {
        int64_t count = 0;
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
        MPI_Get(&count, 1, MPI_INT64_T, 0, 0, 1, MPI_INT64_T, window);
        MPI_Win_flush(0, window);
        ++count;
        MPI_Put(&count, 1, MPI_INT64_T, 0, 0, 1, MPI_INT64_T, window);
        MPI_Win_unlock(0, window);
    }
    EXPECT(final_count(window) == (int64_t)turns * ranks);
    MPI_Win_free(&window);
}

static void accumulate_arrays(int count, const char* operations) {
    double* sums = allocate(count * sizeof *sums);
    double* terms = allocate(count * sizeof *terms);
    for (int i = 0; i < count; ++i)
        terms[i] = rank + i;
    MPI_Win window = expose(sums, count * sizeof *sums, operations);
    MPI_Win_fence(0, window);
    for (int target = 0; target < ranks; ++target)
        MPI_Accumulate(terms, count, MPI_DOUBLE, target, 0, count, MPI_DOUBLE, MPI_SUM, window);
    MPI_Win_fence(0, window);
    const int rank_total = ranks * (ranks - 1) / 2;
    for (int i = 0; i < count; ++i)
        EXPECT(sums[i] == rank_total + ranks * i);
    MPI_Win_free(&window);
}

// Large enough for an MPI that emulates windows to answer each request with a rendezvous.
static void fetch_arrays(void) {
    enum { count = 12500, size = count * sizeof(int64_t) };
    unsigned char* fetched = allocate(size);
    MPI_Win window = expose(make_message(size, 0), size, NULL);
    MPI_Win_fence(0, window);
    for (int i = 0; i < 3 * turns; ++i) {
        fetched[0] = ~fetched[0];
        MPI_Get_accumulate(NULL, 0, MPI_INT64_T, fetched, count, MPI_INT64_T, right, 0, count, MPI_INT64_T, MPI_NO_OP,
                           window);
        MPI_Win_fence(0, window);
        EXPECT(holds(fetched, size, right, 0));
    }
    MPI_Win_free(&window);
}

// Every ticket is drawn exactly once.
static void draw_tickets(const char* operations) {
    const int64_t one = 1;
    int* drawn = allocate(sizeof *drawn * turns * ranks);
    MPI_Win window = expose(allocate(sizeof one), sizeof one, operations);
    MPI_Win_lock_all(0, window);
    for (int i = 0; i < turns; ++i) {
        int64_t ticket = -1;
        MPI_Fetch_and_op(&one, &ticket, MPI_INT64_T, 0, 0, MPI_SUM, window);
        MPI_Win_flush(0, window);
        EXPECT(ticket >= 0 && ticket < (int64_t)turns * ranks);
        ++drawn[ticket];
    }
    MPI_Win_unlock_all(window);
    MPI_Allreduce(MPI_IN_PLACE, drawn, turns * ranks, MPI_INT, MPI_SUM, WORLD);
    for (int i = 0; i < turns * ranks; ++i)
        EXPECT(drawn[i] == 1);
    MPI_Win_free(&window);
}

void check_accumulate(void) {
    accumulate_arrays(1, "sum");
    accumulate_arrays(3000, NULL);
    fetch_arrays();
    draw_tickets("sum");
    draw_tickets(NULL);
}

void check_cas(void) {
    for (int hinted = 0; hinted < 2; ++hinted) {
        MPI_Win window = expose(allocate(sizeof(int64_t)), sizeof(int64_t), hinted ? "cswap" : NULL);
        MPI_Win_lock_all(0, window);
        int64_t guess = 0;
        for (int won = 0; won < turns;) {
            const int64_t next = guess + 1;
            int64_t found = -1;
            MPI_Compare_and_swap(&next, &guess, &found, MPI_INT64_T, 0, 0, window);
            MPI_Win_flush(0, window);
            EXPECT(found >= guess);
            won += found == guess;
            guess = found == guess ? next : found;
        }
        MPI_Win_unlock_all(window);
        EXPECT(final_count(window) == (int64_t)turns * ranks);
        MPI_Win_free(&window);
    }
}
