#define _GNU_SOURCE
#include "check.h"

#include <link.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int rank, ranks, left, right;

struct section {
    const char* name;
    // A name that also selects it. Sections with none run only when named.
    const char* group;
    void (*run)(void);
};

static const struct section sections[] = {
    {"sizes", "messages", check_sizes},
    {"unexpected", "messages", check_unexpected},
    {"wildcards", "messages", check_wildcards},
    {"order", "messages", check_order},
    {"ssend", "messages", check_ssend},
    {"probe", "messages", check_probe},
    {"mprobe", "messages", check_mprobe},
    {"cancel", "messages", check_cancel},
    {"testsome", "messages", check_testsome},
    {"datatypes", "messages", check_datatypes},
    {"collectives", "messages", check_collectives},
    {"flood", "messages", check_flood},
    {"anyorder", "messages", check_anyorder},
    {"trunc", "messages", check_trunc},
    {"gather", "messages", check_gather},
    {"early", "messages", check_early},
    {"pipeline", "messages", check_pipeline},
    {"fence", "windows", check_fence},
    {"lock", "windows", check_lock},
    {"accumulate", "windows", check_accumulate},
    {"cas", "windows", check_cas},
    {"threads", NULL, check_threads},
    {"nodes", NULL, print_nodes},
    {"shared", NULL, check_shared_window},
    {"rounds", NULL, check_lock_rounds},
    {"revoke", NULL, check_revoke},
    {"speed", NULL, measure_speed},
    {"wrongtag", NULL, stall_on_tag},
    {"overflow", NULL, stall_on_budget},
    {"deadlock", NULL, stall_in_pairs},
    {"absent", NULL, stall_on_last_rank},
    {"stream", NULL, stream_forever},
    {"near", NULL, exchange_near},
    {"far", NULL, exchange_far},
    {"forever", NULL, exchange_forever},
};

static const char* running = "start";

void fail(const char* file, int line, const char* condition) {
    fprintf(stderr, "FAILED %s on rank %d: %s:%d: %s\n", running, rank, file, line, condition);
    MPI_Abort(WORLD, 1);
    exit(1);
}

struct block {
    struct block* next;
    max_align_t data[];
};

static struct block* blocks;

void* allocate(size_t size) {
    struct block* block = calloc(1, sizeof *block + size);
    EXPECT(block != NULL);
    block->next = blocks;
    blocks = block;
    return block->data;
}

static void free_blocks(void) {
    while (blocks) {
        struct block* next = blocks->next;
        free(blocks);
        blocks = next;
    }
}

static unsigned char byte_at(uint32_t index, uint32_t sender, uint32_t seed) {
    return (unsigned char)(((index + 1) * 2654435761U + sender * 0x3c6ef372U + seed * 0x7f4a7c15U) >> 24);
}

void fill(unsigned char* data, int size, int sender, int seed) {
    for (int i = 0; i < size; ++i)
        data[i] = byte_at(i, sender, seed);
}

unsigned char* make_message(int size, int seed) {
    unsigned char* data = allocate(size);
    fill(data, size, rank, seed);
    return data;
}

int holds(const unsigned char* data, int size, int sender, int seed) {
    int wrong = 0;
    for (int i = 0; i < size; ++i)
        wrong |= data[i] ^ byte_at(i, sender, seed);
    return !wrong;
}

int length_of(const MPI_Status* status) {
    int length = -1;
    MPI_Get_count(status, MPI_BYTE, &length);
    return length;
}

void wait_all(int count, MPI_Request* requests) {
    MPI_Waitall(count, requests, allocate(count * sizeof(MPI_Status)));
}

static int names(const char* word, const struct section* section) {
    return strcmp(word, section->name) == 0 || (section->group && strcmp(word, section->group) == 0);
}

// With no word that adds a section, both groups run. A word that starts with ^ removes sections.
static int is_selected(const struct section* section, char** words) {
    int any_added = 0;
    int added = 0;
    for (; *words; ++words) {
        if (**words == '^' && names(*words + 1, section))
            return 0;
        any_added |= **words != '^';
        added |= names(*words, section);
    }
    return any_added ? added : section->group != NULL;
}

static int is_known(const char* word) {
    for (int i = 0; i < COUNT(sections); ++i)
        if (names(word + (*word == '^'), &sections[i]))
            return 1;
    return 0;
}

static void print_usage(FILE* out, const char* program) {
    fprintf(out, "Usage: mpiexec -n RANKS %s [[^]SECTION | [^]GROUP]... [--seconds=N]\n", program);
    for (int i = 0; i < COUNT(sections); ++i)
        fprintf(out, "  %-12s %s\n", sections[i].name, sections[i].group ? sections[i].group : "(only when named)");
    fprintf(out, "With --seconds, the sections are repeated for that long.\n");
}

static int print_if_libfabric(struct dl_phdr_info* object, size_t size, void* unused) {
    (void)size;
    (void)unused;
    if (strstr(object->dlpi_name, "/libfabric.so"))
        printf("loaded %s\n", object->dlpi_name);
    return 0;
}

// Returns how many have passed.
static int run_sections(char** words) {
    int passed = 0;
    for (int i = 0; i < COUNT(sections); ++i) {
        if (!is_selected(&sections[i], words))
            continue;
        running = sections[i].name;
        sections[i].run();
        MPI_Barrier(WORLD);
        free_blocks();
        ++passed;
        if (rank == 0)
            printf("ok %s\n", running);
    }
    return passed;
}

int main(int argc, char** argv) {
    int wanted = MPI_THREAD_SINGLE;
    long seconds = 0;
    if (argc > 1 && strncmp(argv[argc - 1], "--seconds=", 10) == 0) {
        seconds = strtol(argv[--argc] + 10, NULL, 10);
        argv[argc] = NULL;
    }
    for (int i = 1; i < argc; ++i) {
        if (!is_known(argv[i])) {
            const int help = strcmp(argv[i], "--help") == 0;
            print_usage(help ? stdout : stderr, argv[0]);
            return help ? 0 : 2;
        }
        if (strcmp(argv[i], "threads") == 0)
            wanted = MPI_THREAD_MULTIPLE;
    }

    int provided = 0;
    MPI_Init_thread(&argc, &argv, wanted, &provided);
    setvbuf(stdout, NULL, _IOLBF, BUFSIZ);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    EXPECT(provided >= wanted);
    EXPECT(ranks >= 2);
    left = (rank + ranks - 1) % ranks;
    right = (rank + 1) % ranks;
    if (rank == 0)
        dl_iterate_phdr(print_if_libfabric, NULL);

    int passed = 0;
    const double end = MPI_Wtime() + (double)seconds;
    for (int again = 1; again;) {
        passed = run_sections(argv + 1);
        again = MPI_Wtime() < end;
        if (seconds != 0)
            MPI_Bcast(&again, 1, MPI_INT, 0, WORLD);
    }
    MPI_Finalize();
    if (rank == 0)
        printf("passed %d sections on %d ranks\n", passed, ranks);
    return 0;
}
