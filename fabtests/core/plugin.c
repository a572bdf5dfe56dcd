/* A plugin for test_plugins.py, which sets its name, its versions and its bad habits with -D. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <rdma/providers/fi_log.h>
#include <rdma/providers/fi_prov.h>

#ifndef NAME
#define NAME "mock"
#endif
#ifndef VERSION
#define VERSION 1
#endif
#ifndef API
#define API FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION)
#endif

static struct fi_provider provider;

static void on_signal(int number) {
    _Exit(number);
}

__attribute__((constructor)) static void on_load(void) {
    puts("opened " NAME);
    if (getenv("MOCK_TAKES_SIGNALS")) {
        signal(SIGSEGV, on_signal);
        signal(SIGUSR1, SIG_IGN);
    }
}

static int getinfo(uint32_t version, const char* node, const char* service, uint64_t flags, const struct fi_info* hints,
                   struct fi_info** out) {
    (void)version, (void)node, (void)service, (void)flags, (void)hints;
    FI_INFO(&provider, FI_LOG_FABRIC, "asked\n");
    struct sigaction action;
    sigaction(SIGSEGV, NULL, &action);
    *out = fi_allocinfo();
    (*out)->fabric_attr->name = strdup(action.sa_handler == on_signal ? "taken" : "untouched");
    return 0;
}

static int fabric(struct fi_fabric_attr* attr, struct fid_fabric** out, void* context) {
    (void)attr, (void)out, (void)context;
    return -FI_ENOSYS;
}

static void cleanup(void) {
    puts("cleaned up " NAME);
}

FI_EXT_INI {
    provider = (struct fi_provider){FI_VERSION(VERSION, 0), API, {{0}}, NAME, getinfo, fabric, cleanup};
    fi_param_define(&provider, "knob", FI_PARAM_INT, "Version %d of a knob", VERSION);
    /* Some plugins look at the other providers while they are being loaded. */
    struct fi_info* others = NULL;
    fi_getinfo(FI_VERSION(1, 5), NULL, NULL, FI_PROV_ATTR_ONLY, NULL, &others);
    fi_freeinfo(others);
    return getenv("MOCK_DECLINES") ? NULL : &provider;
}
