/* Handing objects to the library or between providers, and providers' own options. See fi_open(3). */
#ifndef FI_EXT_H
#define FI_EXT_H

#include <stdbool.h>

#include <rdma/fabric.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_eq.h>
#include <rdma/providers/fi_log.h>
#include <rdma/providers/fi_prov.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Export and import ---- */

struct fi_fid_export {
    struct fid** fid;
    uint64_t flags;
    void* context;
};

static inline int fi_export_fid(struct fid* fid, uint64_t flags, struct fid** exported, void* context) {
    struct fi_fid_export request = {exported, flags, context};
    return fi_control(fid, FI_EXPORT_FID, &request);
}

static inline int fi_import_fid(struct fid* fid, struct fid* exported, uint64_t flags) {
    return fid->ops->bind(fid, exported, flags);
}

/* Imports `fid` into the library's object of this name. */
static inline int fi_import(uint32_t version, const char* name, void* attr, size_t attr_len, uint64_t flags,
                            struct fid* fid, void* context) {
    struct fid* importer = NULL;
    int status = fi_open(version, name, attr, attr_len, flags, &importer, context);
    if (status == 0) {
        status = fi_import_fid(importer, fid, flags);
        fi_close(importer);
    }
    return status;
}

/* ---- The program's own logger, imported into "logging" ---- */

/* Tells `enabled` and `ready` that FI_LOG_PROV leaves this provider out. */
#define FI_LOG_PROV_FILTERED (1ULL << 0)

struct fi_ops_log {
    size_t size;
    int (*enabled)(const struct fi_provider* provider, enum fi_log_level level, enum fi_log_subsys subsys,
                   uint64_t flags);
    int (*ready)(const struct fi_provider* provider, enum fi_log_level level, enum fi_log_subsys subsys, uint64_t flags,
                 uint64_t* next_time);
    void (*log)(const struct fi_provider* provider, enum fi_log_level level, enum fi_log_subsys subsys,
                const char* function, int line, const char* text);
};

struct fid_logging {
    struct fid fid;
    struct fi_ops_log* ops;
};

static inline int fi_import_log(uint32_t version, uint64_t flags, struct fid_logging* logger) {
    logger->ops->size = sizeof *logger->ops;
    logger->fid.fclass = FI_CLASS_LOG;
    return fi_import(version, "logging", NULL, 0, flags, &logger->fid, logger);
}

/* ---- The program's own watch over unmapped memory, imported into "mr_cache" ---- */

struct fid_mem_monitor {
    struct fid fid;
    struct fi_ops_mem_monitor* export_ops; /* set by the program */
    struct fi_ops_mem_notify* import_ops;  /* set by the library */
};

struct fi_ops_mem_monitor {
    size_t size;
    int (*start)(struct fid_mem_monitor* monitor);
    void (*stop)(struct fid_mem_monitor* monitor);
    int (*subscribe)(struct fid_mem_monitor* monitor, const void* buf, size_t len);
    void (*unsubscribe)(struct fid_mem_monitor* monitor, const void* buf, size_t len);
    bool (*valid)(struct fid_mem_monitor* monitor, const void* buf, size_t len);
};

struct fi_ops_mem_notify {
    size_t size;
    void (*notify)(struct fid_mem_monitor* monitor, const void* buf, size_t len);
};

/* ---- Options of single providers count up from the negated prefix. ---- */

#define FI_PROV_SPECIFIC_TCP 0x07cb0000
#define FI_PROV_SPECIFIC_EFA 0x0efa0000

enum {
    FI_OPT_EFA_RNR_RETRY = -FI_PROV_SPECIFIC_EFA,
    FI_OPT_EFA_EMULATED_READ,
    FI_OPT_EFA_EMULATED_WRITE,
    FI_OPT_EFA_EMULATED_ATOMICS,
    FI_OPT_EFA_USE_DEVICE_RDMA,
    FI_OPT_EFA_SENDRECV_IN_ORDER_ALIGNED_128_BYTES,
    FI_OPT_EFA_WRITE_IN_ORDER_ALIGNED_128_BYTES,
    FI_OPT_EFA_HOMOGENEOUS_PEERS,
    FI_OPT_EFA_USE_UNSOLICITED_WRITE_RECV
};

#ifdef __cplusplus
}
#endif

#endif
