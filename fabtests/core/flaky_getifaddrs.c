// Preloaded, it makes the first three calls of getifaddrs fail as they do when many ranks start at once.
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <dlfcn.h>
#include <errno.h>
#include <ifaddrs.h>
#include <stddef.h>

int getifaddrs(struct ifaddrs** list) { // NOLINT(readability-inconsistent-declaration-parameter-name)
    static int calls;
    if (calls++ < 3) {
        errno = ECONNREFUSED;
        return -1;
    }
    int (*real)(struct ifaddrs**) = NULL;
    *(void**)&real = dlsym(RTLD_NEXT, "getifaddrs");
    return real(list);
}
