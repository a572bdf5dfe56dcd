// Messages of every size arrive whole, in order, whenever their receives are posted.
#include "check.h"

#include <pthread.h>
#include <string.h>

// One size for each protocol that a provider is likely to have.
static const int mixed_sizes[] = {0, 8, 100, 3000, 9000, 70000, mib + 3};

static void receive_checked(int size, int tag, int seed) {
    unsigned char* data = allocate(size + 1);
    MPI_Status status;
    MPI_Recv(data, size + 1, MPI_BYTE, left, tag, WORLD, &status);
    EXPECT(length_of(&status) == size && holds(data, size, left, seed) && data[size] == 0);
}

void check_sizes(void) {
    unsigned char* out = allocate(8 * mib + 1);
    unsigned char* in = allocate(8 * mib + 2);
    for (int power = 1; power <= 8 * mib; power *= 2) {
        for (int size = power - 1; size <= power + 1; ++size) {
            MPI_Status status;
            fill(out, size, rank, size);
            in[size] = 0xee;
            MPI_Sendrecv(out, size, MPI_BYTE, right, 1, in, size + 1, MPI_BYTE, left, 1, WORLD, &status);
            EXPECT(length_of(&status) == size && holds(in, size, left, size) && in[size] == 0xee);
        }
    }
}

void check_unexpected(void) {
    MPI_Request sends[COUNT(mixed_sizes)];
    for (int i = 0; i < COUNT(sends); ++i)
        MPI_Isend(make_message(mixed_sizes[i], i), mixed_sizes[i], MPI_BYTE, right, i, WORLD, &sends[i]);
    MPI_Barrier(WORLD);
    for (int i = COUNT(sends) - 1; i >= 0; --i)
        receive_checked(mixed_sizes[i], i, i);
    wait_all(COUNT(sends), sends);
}

// A small message never overtakes a large one with the same tag.
void check_order(void) {
    MPI_Request sends[40];
    for (int i = 0; i < COUNT(sends); ++i) {
        const int size = mixed_sizes[i * 3 % COUNT(mixed_sizes)];
        MPI_Isend(make_message(size, i), size, MPI_BYTE, right, 1, WORLD, &sends[i]);
    }
    for (int i = 0; i < COUNT(sends); ++i)
        receive_checked(mixed_sizes[i * 3 % COUNT(mixed_sizes)], 1, i);
    wait_all(COUNT(sends), sends);
}

void check_ssend(void) {
    for (int i = 0; i < COUNT(mixed_sizes); ++i) {
        MPI_Request send;
        int done = 0;
        MPI_Issend(make_message(mixed_sizes[i], i), mixed_sizes[i], MPI_BYTE, right, 1, WORLD, &send);
        MPI_Barrier(WORLD);
        MPI_Test(&send, &done, MPI_STATUS_IGNORE);
        EXPECT(!done);
        MPI_Barrier(WORLD);
        receive_checked(mixed_sizes[i], 1, i);
        MPI_Wait(&send, MPI_STATUS_IGNORE);
    }
}

// Blocks with gaps, sent from one layout into another.
void check_datatypes(void) {
    static const int shapes[][2] = {{2, 16}, {3, 40000}, {5000, 24}};
    for (int i = 0; i < COUNT(shapes); ++i) {
        const int count = shapes[i][0];
        const int length = shapes[i][1];
        MPI_Datatype sent;
        MPI_Datatype received;
        MPI_Type_vector(count, length, length + 3, MPI_BYTE, &sent);
        MPI_Type_vector(count, length, length + 5, MPI_BYTE, &received);
        MPI_Type_commit(&sent);
        MPI_Type_commit(&received);
        unsigned char* out = allocate((size_t)count * (length + 3));
        unsigned char* in = allocate((size_t)count * (length + 5));
        for (int block = 0; block < count; ++block)
            fill(out + (size_t)block * (length + 3), length, rank, block);
        MPI_Sendrecv(out, 1, sent, right, 1, in, 1, received, left, 1, WORLD, MPI_STATUS_IGNORE);
        for (int block = 0; block < count; ++block, in += length + 5)
            EXPECT(holds(in, length, left, block) && in[length] == 0);
        MPI_Type_free(&sent);
        MPI_Type_free(&received);
    }
}

// Unmatched messages must not hold up the barrier that follows them.
void check_flood(void) {
    enum { count = 3000 };
    MPI_Request* sends = allocate(count * sizeof(MPI_Request));
    for (int i = 0; i < count; ++i) {
        const int size = i % 50 ? 40 : 100000;
        MPI_Isend(make_message(size, i), size, MPI_BYTE, right, i % 7, WORLD, &sends[i]);
    }
    MPI_Barrier(WORLD);
    for (int i = 0; i < count; ++i)
        receive_checked(i % 50 ? 40 : 100000, i % 7, i);
    wait_all(count, sends);
}

static void truncate_one(int size, int expected) {
    const int room = size / 2;
    unsigned char* in = allocate(size);
    MPI_Request send;
    MPI_Request receive;
    int result = MPI_SUCCESS;
    if (expected) {
        MPI_Irecv(in, room, MPI_BYTE, left, 1, WORLD, &receive);
        MPI_Barrier(WORLD);
    }
    MPI_Isend(make_message(size, 0), size, MPI_BYTE, right, 1, WORLD, &send);
    if (expected) {
        result = MPI_Wait(&receive, MPI_STATUS_IGNORE);
    } else {
        MPI_Probe(left, 1, WORLD, MPI_STATUS_IGNORE);
        result = MPI_Recv(in, room, MPI_BYTE, left, 1, WORLD, MPI_STATUS_IGNORE);
    }
    int error_class = MPI_SUCCESS;
    MPI_Error_class(result, &error_class);
    EXPECT(error_class == MPI_ERR_TRUNCATE);
    EXPECT(memcmp(in + room, allocate(size - room), size - room) == 0);
    EXPECT(MPI_Wait(&send, MPI_STATUS_IGNORE) == MPI_SUCCESS);

    EXPECT(MPI_Sendrecv(make_message(size, 1), size, MPI_BYTE, right, 1, in, size, MPI_BYTE, left, 1, WORLD,
                        MPI_STATUS_IGNORE) == MPI_SUCCESS);
    EXPECT(holds(in, size, left, 1));
}

// A short receive fails, writes nothing past its end, and leaves the next message intact.
void check_trunc(void) {
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    for (int i = 1; i < COUNT(mixed_sizes); ++i) {
        truncate_one(mixed_sizes[i], 1);
        truncate_one(mixed_sizes[i], 0);
    }
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

struct worker {
    pthread_t thread;
    int tag;
    unsigned char out[70000];
    unsigned char in[70000];
};

static void* work(void* argument) {
    struct worker* worker = argument;
    for (int i = 0; i < 18; ++i) {
        const int size = mixed_sizes[i % (COUNT(mixed_sizes) - 1)];
        fill(worker->out, size, rank, worker->tag + i);
        MPI_Sendrecv(worker->out, size, MPI_BYTE, right, worker->tag, worker->in, size, MPI_BYTE, left, worker->tag,
                     WORLD, MPI_STATUS_IGNORE);
        EXPECT(holds(worker->in, size, left, worker->tag + i));
    }
    return NULL;
}

void check_threads(void) {
    enum { count = 3 };
    struct worker* workers = allocate(count * sizeof *workers);
    for (int i = 0; i < count; ++i) {
        workers[i].tag = 100 * i;
        EXPECT(pthread_create(&workers[i].thread, NULL, work, &workers[i]) == 0);
    }
    for (int i = 0; i < count; ++i)
        EXPECT(pthread_join(workers[i].thread, NULL) == 0);
}
