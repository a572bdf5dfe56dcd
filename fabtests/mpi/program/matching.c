// The right receive gets each message, and probes and cancellations see the same queue.
#include "check.h"

#include <stdlib.h>

// Every rank sends to every rank, itself included, and all is received from any source with any tag.
void check_wildcards(void) {
    enum { each = 5, size = 200 };
    MPI_Request* sends = allocate(sizeof(MPI_Request) * ranks * each);
    for (int i = 0; i < ranks * each; ++i)
        MPI_Isend(make_message(size, i / ranks), size, MPI_BYTE, i % ranks, i / ranks, WORLD, &sends[i]);
    int* seen = allocate(ranks * sizeof *seen);
    for (int i = 0; i < ranks * each; ++i) {
        unsigned char data[size];
        MPI_Status status;
        MPI_Recv(data, size, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
        EXPECT(status.MPI_SOURCE >= 0 && status.MPI_SOURCE < ranks && status.MPI_TAG == seen[status.MPI_SOURCE]++);
        EXPECT(holds(data, size, status.MPI_SOURCE, status.MPI_TAG));
    }
    wait_all(ranks * each, sends);
}

// The oldest matching receive wins, whether it names its source and tag or not. The longer queue is one to hash.
void check_anyorder(void) {
    for (int count = 6; count <= 600; count *= 100) {
        int* values = allocate(count * sizeof *values);
        MPI_Request* receives = allocate(count * sizeof(MPI_Request));
        for (int i = 0; i < count; ++i)
            MPI_Irecv(&values[i], 1, MPI_INT, i % 3 ? left : MPI_ANY_SOURCE, i % 7 == 6 ? MPI_ANY_TAG : 1, WORLD,
                      &receives[i]);
        MPI_Barrier(WORLD);
        for (int i = 0; i < count; ++i)
            MPI_Send(&i, 1, MPI_INT, right, 1, WORLD);
        wait_all(count, receives);
        for (int i = 0; i < count; ++i)
            EXPECT(values[i] == i);
    }
}

static const int probed_sizes[] = {0, 12, 5000, 300000};

void check_probe(void) {
    int found = 1;
    MPI_Iprobe(MPI_ANY_SOURCE, 99, WORLD, &found, MPI_STATUS_IGNORE);
    EXPECT(!found);
    for (int i = 0; i < COUNT(probed_sizes); ++i) {
        const int size = probed_sizes[i];
        MPI_Request send;
        MPI_Status status;
        MPI_Isend(make_message(size, i), size, MPI_BYTE, right, i, WORLD, &send);
        MPI_Probe(i % 2 ? left : MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
        EXPECT(status.MPI_SOURCE == left && status.MPI_TAG == i && length_of(&status) == size);
        MPI_Iprobe(left, i, WORLD, &found, &status);
        EXPECT(found && length_of(&status) == size);
        unsigned char* data = allocate(size);
        MPI_Recv(data, size, MPI_BYTE, left, i, WORLD, MPI_STATUS_IGNORE);
        EXPECT(holds(data, size, left, i));
        MPI_Wait(&send, MPI_STATUS_IGNORE);
    }
}

// Messages are claimed in order, vanish from the queue, and are then received backwards.
void check_mprobe(void) {
    MPI_Request sends[COUNT(probed_sizes)];
    MPI_Message claimed[COUNT(probed_sizes)];
    for (int i = 0; i < COUNT(sends); ++i)
        MPI_Isend(make_message(probed_sizes[i], i), probed_sizes[i], MPI_BYTE, right, 1, WORLD, &sends[i]);
    for (int i = 0; i < COUNT(sends); ++i) {
        MPI_Status status;
        MPI_Mprobe(i % 2 ? left : MPI_ANY_SOURCE, 1, WORLD, &claimed[i], &status);
        EXPECT(status.MPI_SOURCE == left && length_of(&status) == probed_sizes[i]);
    }
    int found = 1;
    MPI_Iprobe(left, 1, WORLD, &found, MPI_STATUS_IGNORE);
    EXPECT(!found);
    for (int i = COUNT(sends) - 1; i >= 0; --i) {
        unsigned char* data = allocate(probed_sizes[i]);
        MPI_Mrecv(data, probed_sizes[i], MPI_BYTE, &claimed[i], MPI_STATUS_IGNORE);
        EXPECT(holds(data, probed_sizes[i], left, i));
    }
    wait_all(COUNT(sends), sends);
}

// A cancelled receive takes no message, and the one behind it does.
void check_cancel(void) {
    for (int wildcard = 0; wildcard < 2; ++wildcard) {
        int values[2] = {-1, -1};
        MPI_Request receives[2];
        for (int i = 0; i < 2; ++i)
            MPI_Irecv(&values[i], 1, MPI_INT, wildcard ? MPI_ANY_SOURCE : left, 1, WORLD, &receives[i]);
        MPI_Status status;
        int cancelled = 0;
        MPI_Cancel(&receives[0]);
        MPI_Wait(&receives[0], &status);
        MPI_Test_cancelled(&status, &cancelled);
        EXPECT(cancelled);
        MPI_Barrier(WORLD);
        MPI_Send(&rank, 1, MPI_INT, right, 1, WORLD);
        MPI_Wait(&receives[1], MPI_STATUS_IGNORE);
        EXPECT(values[0] == -1 && values[1] == left);
    }
}

// What one slot of the request array is doing.
struct task {
    int tag;
    unsigned char* incoming; // null for a send
};

static int size_for_tag(int tag) {
    return tag % 16 == 15 ? 50000 : tag * 37 % 2000;
}

static void shuffle(MPI_Request* requests, struct task* tasks, int count, unsigned* seed) {
    for (int i = count - 1; i > 0; --i) {
        const int j = rand_r(seed) % (i + 1);
        const MPI_Request request = requests[i];
        const struct task task = tasks[i];
        requests[i] = requests[j];
        tasks[i] = tasks[j];
        requests[j] = request;
        tasks[j] = task;
    }
}

// Each round restarts every persistent receive so far, adds more, and sends to them all synchronously.
void check_testsome(void) {
    enum { rounds = 8, growth = 16, most = 2 * rounds * growth };
    MPI_Request requests[most];
    struct task tasks[most];
    int count = 0;
    unsigned seed = rank + 1;
    for (int round = 0; round < rounds; ++round) {
        for (int tag = round * growth; tag < (round + 1) * growth; ++tag) {
            tasks[count] = (struct task){tag, allocate(size_for_tag(tag))};
            MPI_Recv_init(tasks[count].incoming, size_for_tag(tag), MPI_BYTE, left, tag, WORLD, &requests[count]);
            tasks[count + 1] = (struct task){tag, NULL};
            requests[count + 1] = MPI_REQUEST_NULL;
            count += 2;
        }
        shuffle(requests, tasks, count, &seed);
        for (int i = 0; i < count; ++i) {
            const int tag = tasks[i].tag;
            if (tasks[i].incoming)
                MPI_Start(&requests[i]);
            else
                MPI_Issend(make_message(size_for_tag(tag), round * most + tag), size_for_tag(tag), MPI_BYTE, right, tag,
                           WORLD, &requests[i]);
        }
        for (int unfinished = count; unfinished > 0;) {
            int finished = 0;
            int indices[most];
            MPI_Status statuses[most];
            MPI_Testsome(count, requests, &finished, indices, statuses);
            EXPECT(finished != MPI_UNDEFINED);
            for (int i = 0; i < finished; ++i) {
                const struct task* task = &tasks[indices[i]];
                if (!task->incoming)
                    continue;
                EXPECT(statuses[i].MPI_TAG == task->tag && length_of(&statuses[i]) == size_for_tag(task->tag));
                EXPECT(holds(task->incoming, size_for_tag(task->tag), left, round * most + task->tag));
            }
            unfinished -= finished;
            if (finished > 0)
                shuffle(requests, tasks, count, &seed);
        }
    }
    for (int i = 0; i < count; ++i)
        if (tasks[i].incoming)
            MPI_Request_free(&requests[i]);
}
