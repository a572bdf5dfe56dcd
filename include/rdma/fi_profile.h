/* Reading a provider's internal variables and hearing of its events. See fi_profile(3). */
#ifndef FI_PROFILE_H
#define FI_PROFILE_H

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include <rdma/fi_domain.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Variables that any provider may offer. */
enum {
    FI_VAR_UNEXP_MSG_CNT,
    FI_VAR_UNEXP_MSG_QUEUE,
    FI_VAR_MSG_QUEUE_CNT,
    FI_VAR_CONNECTION_CNT,
    FI_VAR_CONN_REQUEST,
    FI_VAR_CONN_ACCEPT,
    FI_VAR_CONN_REJECT,
    FI_VAR_OFI_MEM
};

/* Events that any provider may offer. */
enum { FI_EVENT_UNEXP_MSG_RECVD, FI_EVENT_UNEXP_MSG_MATCHED };

enum fi_profile_type { fi_primitive_type, fi_defined_type };

/* Describes one variable or event. */
struct fi_profile_desc {
    uint32_t id;
    enum fi_profile_type datatype_sel; /* picks the member of `datatype` */
    union {
        enum fi_datatype primitive;
        enum fi_type defined;
    } datatype;
    uint64_t flags;
    size_t size;
    const char* name;
    const char* desc;
};

struct fid_profile {
    struct fid fid;
    struct fi_profile_ops* ops;
};

struct fi_profile_ops {
    size_t size;
    void (*reset)(struct fid_profile* profile, uint64_t flags);
    ssize_t (*query_vars)(struct fid_profile* profile, struct fi_profile_desc* list, size_t* count);
    ssize_t (*query_events)(struct fid_profile* profile, struct fi_profile_desc* list, size_t* count);
    ssize_t (*read_var)(struct fid_profile* profile, uint32_t id, void* value, size_t* len);
    int (*reg_callback)(struct fid_profile* profile, uint32_t id,
                        int (*callback)(struct fid_profile*, struct fi_profile_desc*, void*, size_t, void*),
                        void* context);
    void (*start_reads)(struct fid_profile* profile, uint64_t flags);
    void (*end_reads)(struct fid_profile* profile, uint64_t flags);
};

static inline int fi_profile_open(struct fid* fid, uint64_t flags, struct fid_profile** profile, void* context) {
    /* The provider answers with the address of the profile's `ops` member. */
    void* member = NULL;
    const int status = fi_open_ops(fid, "fi_profile_ops", flags, &member, context);
    if (status == 0)
        *profile = (struct fid_profile*)(void*)((char*)member - offsetof(struct fid_profile, ops));
    return status;
}

static inline int fi_profile_close(struct fid_profile* profile) {
    return fi_close(&profile->fid);
}

static inline ssize_t fi_profile_query_vars(struct fid_profile* profile, struct fi_profile_desc* list, size_t* count) {
    return profile->ops->query_vars(profile, list, count);
}

static inline ssize_t fi_profile_query_events(struct fid_profile* profile, struct fi_profile_desc* list,
                                              size_t* count) {
    return profile->ops->query_events(profile, list, count);
}

/* The callback gets the event, its parameter, that parameter's size, and `context`. */
static inline int fi_profile_register_callback(struct fid_profile* profile, uint32_t id,
                                               int (*callback)(struct fid_profile*, struct fi_profile_desc*, void*,
                                                               size_t, void*),
                                               void* context) {
    return profile->ops->reg_callback(profile, id, callback, context);
}

/* Reads up to fi_profile_end_reads all see the same moment. */
static inline void fi_profile_start_reads(struct fid_profile* profile, uint64_t flags) {
    profile->ops->start_reads(profile, flags);
}

static inline ssize_t fi_profile_read_u64(struct fid_profile* profile, uint32_t id, uint64_t* value) {
    size_t len = sizeof *value;
    const ssize_t status = profile->ops->read_var(profile, id, value, &len);
    return status < 0 ? status : 0;
}

static inline void fi_profile_end_reads(struct fid_profile* profile, uint64_t flags) {
    profile->ops->end_reads(profile, flags);
}

static inline void fi_profile_reset(struct fid_profile* profile, uint64_t flags) {
    profile->ops->reset(profile, flags);
}

#ifdef __cplusplus
}
#endif

#endif
