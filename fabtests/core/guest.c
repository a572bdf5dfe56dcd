/*
 * usage: guest LIBRARY
 * The core as a guest in a process: it survives the failure of any one allocation, leaves nothing behind after dlclose,
 * and lets threads stay inside it during exit. This program replaces malloc, so it can't run under a sanitizer.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include <rdma/fabric.h>

#define REQUIRE(condition) ((condition) ? (void)0 : (printf("line %d: %s\n", __LINE__, #condition), exit(1)))

/* NOLINTBEGIN(bugprone-reserved-identifier) */
void* __libc_malloc(size_t);
void* __libc_calloc(size_t, size_t);
void* __libc_realloc(void*, size_t);
void __libc_free(void*);
/* NOLINTEND(bugprone-reserved-identifier) */

static atomic_long live_blocks;
/* The allocation that takes this to zero fails. */
static atomic_long countdown;

static int must_fail(void) {
    return countdown > 0 && --countdown == 0 && (errno = ENOMEM);
}

static void* counted(void* block) {
    live_blocks += block != NULL;
    return block;
}

void* malloc(size_t size) {
    return must_fail() ? NULL : counted(__libc_malloc(size));
}
void* calloc(size_t count, size_t size) {
    return must_fail() ? NULL : counted(__libc_calloc(count, size));
}
void* realloc(void* block, size_t size) {
    return !block ? malloc(size) : must_fail() ? NULL : __libc_realloc(block, size);
}

void free(void* block) {
    live_blocks -= block != NULL;
    __libc_free(block);
}

static const char* library_path;
static void* library;
#define CALL(name) ((__typeof__(name)*)dlsym(library, #name))

static int get_all(struct fi_info** list) {
    return CALL(fi_getinfo)(FI_VERSION(2, 6), "127.0.0.1", "7", 0, NULL, list);
}

/* Returns 0, or the error of the first call that failed. */
static int use_library(void) {
    struct fi_info* list = NULL;
    int error = get_all(&list);
    for (struct fi_info* entry = list; entry && !error; entry = entry->next) {
        struct fi_info* copy = CALL(fi_dupinfo)(entry);
        struct fid_fabric* fabric = NULL;
        error = copy ? CALL(fi_fabric)(copy->fabric_attr, &fabric, NULL) : -FI_ENOMEM;
        if (!error)
            REQUIRE(fi_close(&fabric->fid) == 0);
        CALL(fi_freeinfo)(copy);
    }
    CALL(fi_freeinfo)(list);
    struct fi_param* params = NULL;
    int count = 0;
    error = error ? error : CALL(fi_getparams)(&params, &count);
    CALL(fi_freeparams)(params);
    return error;
}

/* Returns whether the allocation of that number was reached. */
static int load_use_unload(long failing) {
    REQUIRE((library = dlopen(library_path, RTLD_NOW)));
    countdown = failing;
    const int error = use_library();
    const int reached = atomic_exchange(&countdown, 0) == 0;
    REQUIRE(error == 0 || (error == -FI_ENOMEM && reached));
    REQUIRE(use_library() == 0);
    REQUIRE(dlclose(library) == 0);
    REQUIRE(!dlopen(library_path, RTLD_NOW | RTLD_NOLOAD));
    /* The first call returns the last message, and the second frees it. */
    dlerror();
    dlerror();
    return reached;
}

static int lowest_free_descriptor(void) {
    const int fd = dup(STDOUT_FILENO);
    close(fd);
    return fd;
}

static void* keep_asking(void* counter) {
    for (;; ++*(atomic_int*)counter) {
        struct fi_info* list = NULL;
        if (get_all(&list) != 0)
            abort();
        CALL(fi_freeinfo)(list);
    }
    return NULL;
}

static atomic_int rounds;

/* Streams are flushed after every library's destructors. */
static ssize_t wait_for_more_rounds(void* cookie, const char* bytes, size_t size) {
    (void)cookie, (void)bytes;
    for (const int target = rounds + 20; rounds < target;)
        usleep(100);
    return (ssize_t)size;
}

static void exit_with_a_thread_inside(void) {
    pthread_t thread;
    REQUIRE((library = dlopen(library_path, RTLD_NOW)));
    REQUIRE(use_library() == 0);
    /* This is read once, so it shows only if exit takes the core's state from under the thread. */
    setenv("FI_PROVIDER", "nothing", 1);
    REQUIRE(pthread_create(&thread, NULL, keep_asking, &rounds) == 0);
    fputc('.', fopencookie(NULL, "w", (cookie_io_functions_t){.write = wait_for_more_rounds}));
    exit(0);
}

int main(int argc, char** argv) {
    REQUIRE(argc == 2);
    library_path = argv[1];
    setvbuf(stdout, NULL, _IONBF, 0);

    /* The loader and the unwinder keep a few blocks of their own from the first rounds. */
    load_use_unload(0);
    load_use_unload(1);
    const long blocks = live_blocks;
    const int descriptor = lowest_free_descriptor();
    long failing = 1;
    for (; load_use_unload(failing); ++failing) {
        if (live_blocks != blocks || lowest_free_descriptor() != descriptor) {
            printf("%ld blocks or a descriptor leaked when allocation %ld failed\n", live_blocks - blocks, failing);
            return 1;
        }
    }
    REQUIRE(failing > 100 && live_blocks == blocks);
    printf("survived the failure of each of %ld allocations\n", failing - 1);
    exit_with_a_thread_inside();
}
