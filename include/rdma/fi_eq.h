/* Learning what has happened: completion queues, counters, event queues, and ways to wait for them. */
#ifndef FI_EQ_H
#define FI_EQ_H

#include <poll.h>
#include <pthread.h>

#include <rdma/fabric.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Waiting. Timeouts are in milliseconds, and a negative one never ends. See fi_poll(3). ---- */

enum fi_wait_obj {
    FI_WAIT_NONE,
    FI_WAIT_UNSPEC,
    FI_WAIT_SET,
    FI_WAIT_FD,
    FI_WAIT_MUTEX_COND,
    FI_WAIT_YIELD,
    FI_WAIT_POLLFD
};

/* What FI_GETWAIT fills for FI_WAIT_MUTEX_COND. */
struct fi_mutex_cond {
    pthread_mutex_t* mutex;
    pthread_cond_t* cond;
};

/* What FI_GETWAIT fills for FI_WAIT_POLLFD. */
struct fi_wait_pollfd {
    uint64_t change_index;
    size_t nfds;
    struct pollfd* fd;
};

/* Returns 0 if it is safe to sleep on the objects' descriptors, and -FI_EAGAIN if they must be read first. */
static inline int fi_trywait(struct fid_fabric* fabric, struct fid** fids, int count) {
    return fabric->ops->trywait(fabric, fids, count);
}

/* ---- Completion queues. See fi_cq(3). ---- */

/* Each format's entry begins with the one before it. */
enum fi_cq_format {
    FI_CQ_FORMAT_UNSPEC,
    FI_CQ_FORMAT_CONTEXT,
    FI_CQ_FORMAT_MSG,
    FI_CQ_FORMAT_DATA,
    FI_CQ_FORMAT_TAGGED
};

struct fi_cq_entry {
    void* op_context;
};

struct fi_cq_msg_entry {
    void* op_context;
    uint64_t flags;
    size_t len;
};

struct fi_cq_data_entry {
    void* op_context;
    uint64_t flags;
    size_t len;
    void* buf;
    uint64_t data;
};

struct fi_cq_tagged_entry {
    void* op_context;
    uint64_t flags;
    size_t len;
    void* buf;
    uint64_t data;
    uint64_t tag;
};

struct fi_cq_err_entry {
    void* op_context;
    uint64_t flags;
    size_t len;
    void* buf;
    uint64_t data;
    uint64_t tag;
    size_t olen; /* bytes that didn't fit */
    int err;     /* positive */
    int prov_errno;
    void* err_data; /* the caller's buffer if it sets err_data_size, or else the provider's */
    size_t err_data_size;
    fi_addr_t src_addr;
};

enum fi_cq_wait_cond { FI_CQ_COND_NONE, FI_CQ_COND_THRESHOLD };

struct fi_cq_attr {
    size_t size;
    uint64_t flags;
    enum fi_cq_format format;
    enum fi_wait_obj wait_obj;
    int signaling_vector;
    enum fi_cq_wait_cond wait_cond;
    struct fid_wait* wait_set;
};

struct fi_ops_cq {
    size_t size;
    ssize_t (*read)(struct fid_cq* cq, void* entries, size_t count);
    ssize_t (*readfrom)(struct fid_cq* cq, void* entries, size_t count, fi_addr_t* sources);
    ssize_t (*readerr)(struct fid_cq* cq, struct fi_cq_err_entry* entry, uint64_t flags);
    ssize_t (*sread)(struct fid_cq* cq, void* entries, size_t count, const void* cond, int timeout);
    ssize_t (*sreadfrom)(struct fid_cq* cq, void* entries, size_t count, fi_addr_t* sources, const void* cond,
                         int timeout);
    int (*signal)(struct fid_cq* cq);
    const char* (*strerror)(struct fid_cq* cq, int prov_errno, const void* err_data, char* buf, size_t len);
};

struct fid_cq {
    struct fid fid;
    struct fi_ops_cq* ops;
};

/* Returns how many entries it read, -FI_EAGAIN for none, or -FI_EAVAIL if an error is next. */
static inline ssize_t fi_cq_read(struct fid_cq* cq, void* entries, size_t count) {
    return cq->ops->read(cq, entries, count);
}

static inline ssize_t fi_cq_readfrom(struct fid_cq* cq, void* entries, size_t count, fi_addr_t* sources) {
    return cq->ops->readfrom(cq, entries, count, sources);
}

/* Like fi_cq_read, but waits. */
static inline ssize_t fi_cq_sread(struct fid_cq* cq, void* entries, size_t count, const void* cond, int timeout) {
    return cq->ops->sread(cq, entries, count, cond, timeout);
}

static inline ssize_t fi_cq_sreadfrom(struct fid_cq* cq, void* entries, size_t count, fi_addr_t* sources,
                                      const void* cond, int timeout) {
    return cq->ops->sreadfrom(cq, entries, count, sources, cond, timeout);
}

/* Ends another thread's wait. */
static inline int fi_cq_signal(struct fid_cq* cq) {
    return cq->ops->signal(cq);
}

static inline ssize_t fi_cq_readerr(struct fid_cq* cq, struct fi_cq_err_entry* entry, uint64_t flags) {
    /* A provider built before src_addr existed leaves it alone. */
    if (entry != NULL)
        entry->src_addr = FI_ADDR_NOTAVAIL;
    return cq->ops->readerr(cq, entry, flags);
}

static inline const char* fi_cq_strerror(struct fid_cq* cq, int prov_errno, const void* err_data, char* buf,
                                         size_t len) {
    return cq->ops->strerror(cq, prov_errno, err_data, buf, len);
}

/* ---- Counters: one value for successes and one for errors. See fi_cntr(3). ---- */

enum fi_cntr_events { FI_CNTR_EVENTS_COMP, FI_CNTR_EVENTS_BYTES };

struct fi_cntr_attr {
    enum fi_cntr_events events;
    enum fi_wait_obj wait_obj;
    struct fid_wait* wait_set;
    uint64_t flags;
};

struct fi_ops_cntr {
    size_t size;
    uint64_t (*read)(struct fid_cntr* cntr);
    uint64_t (*readerr)(struct fid_cntr* cntr);
    int (*add)(struct fid_cntr* cntr, uint64_t value);
    int (*set)(struct fid_cntr* cntr, uint64_t value);
    int (*wait)(struct fid_cntr* cntr, uint64_t threshold, int timeout);
    int (*adderr)(struct fid_cntr* cntr, uint64_t value);
    int (*seterr)(struct fid_cntr* cntr, uint64_t value);
};

struct fid_cntr {
    struct fid fid;
    struct fi_ops_cntr* ops;
};

static inline uint64_t fi_cntr_read(struct fid_cntr* cntr) {
    return cntr->ops->read(cntr);
}

static inline int fi_cntr_add(struct fid_cntr* cntr, uint64_t value) {
    return cntr->ops->add(cntr, value);
}

static inline int fi_cntr_set(struct fid_cntr* cntr, uint64_t value) {
    return cntr->ops->set(cntr, value);
}

/* Returns 0 at the threshold, -FI_EAVAIL if the errors change first, or -FI_ETIMEDOUT. */
static inline int fi_cntr_wait(struct fid_cntr* cntr, uint64_t threshold, int timeout) {
    return cntr->ops->wait(cntr, threshold, timeout);
}

static inline uint64_t fi_cntr_readerr(struct fid_cntr* cntr) {
    return cntr->ops->readerr(cntr);
}

static inline int fi_cntr_adderr(struct fid_cntr* cntr, uint64_t value) {
    if (!FI_CHECK_OP(cntr->ops, struct fi_ops_cntr, adderr))
        return -FI_ENOSYS;
    return cntr->ops->adderr(cntr, value);
}

static inline int fi_cntr_seterr(struct fid_cntr* cntr, uint64_t value) {
    if (!FI_CHECK_OP(cntr->ops, struct fi_ops_cntr, seterr))
        return -FI_ENOSYS;
    return cntr->ops->seterr(cntr, value);
}

/* ---- Event queues. See fi_eq(3). ---- */

enum { FI_NOTIFY, FI_CONNREQ, FI_CONNECTED, FI_SHUTDOWN, FI_MR_COMPLETE, FI_AV_COMPLETE, FI_JOIN_COMPLETE };

struct fi_eq_entry {
    fid_t fid;
    void* context;
    uint64_t data;
};

/* The entry of FI_CONNREQ, FI_CONNECTED and FI_SHUTDOWN. */
__extension__ struct fi_eq_cm_entry {
    fid_t fid;
    struct fi_info* info; /* of a request; the reader frees it */
    uint8_t data[];
};

struct fi_eq_err_entry {
    fid_t fid;
    void* context;
    uint64_t data;
    int err;
    int prov_errno;
    void* err_data;
    size_t err_data_size;
};

struct fi_eq_attr {
    size_t size;
    uint64_t flags;
    enum fi_wait_obj wait_obj;
    int signaling_vector;
    struct fid_wait* wait_set;
};

struct fi_ops_eq {
    size_t size;
    ssize_t (*read)(struct fid_eq* eq, uint32_t* event, void* buf, size_t len, uint64_t flags);
    ssize_t (*readerr)(struct fid_eq* eq, struct fi_eq_err_entry* entry, uint64_t flags);
    ssize_t (*write)(struct fid_eq* eq, uint32_t event, const void* buf, size_t len, uint64_t flags);
    ssize_t (*sread)(struct fid_eq* eq, uint32_t* event, void* buf, size_t len, int timeout, uint64_t flags);
    const char* (*strerror)(struct fid_eq* eq, int prov_errno, const void* err_data, char* buf, size_t len);
};

struct fid_eq {
    struct fid fid;
    struct fi_ops_eq* ops;
};

static inline int fi_eq_open(struct fid_fabric* fabric, struct fi_eq_attr* attr, struct fid_eq** eq, void* context) {
    return fabric->ops->eq_open(fabric, attr, eq, context);
}

/* Reads one event and returns its size. */
static inline ssize_t fi_eq_read(struct fid_eq* eq, uint32_t* event, void* buf, size_t len, uint64_t flags) {
    return eq->ops->read(eq, event, buf, len, flags);
}

static inline ssize_t fi_eq_sread(struct fid_eq* eq, uint32_t* event, void* buf, size_t len, int timeout,
                                  uint64_t flags) {
    return eq->ops->sread(eq, event, buf, len, timeout, flags);
}

static inline ssize_t fi_eq_readerr(struct fid_eq* eq, struct fi_eq_err_entry* entry, uint64_t flags) {
    return eq->ops->readerr(eq, entry, flags);
}

static inline const char* fi_eq_strerror(struct fid_eq* eq, int prov_errno, const void* err_data, char* buf,
                                         size_t len) {
    return eq->ops->strerror(eq, prov_errno, err_data, buf, len);
}

/* Queues an event of the program's own. */
static inline ssize_t fi_eq_write(struct fid_eq* eq, uint32_t event, const void* buf, size_t len, uint64_t flags) {
    return eq->ops->write(eq, event, buf, len, flags);
}

/* ---- Wait sets and poll sets, for programs written to API 1.x ---- */

struct fi_wait_attr {
    enum fi_wait_obj wait_obj;
    uint64_t flags;
};

struct fi_ops_wait {
    size_t size;
    int (*wait)(struct fid_wait* set, int timeout);
};

struct fid_wait {
    struct fid fid;
    struct fi_ops_wait* ops;
};

static inline int fi_wait(struct fid_wait* set, int timeout) {
    return set->ops->wait(set, timeout);
}

struct fi_poll_attr {
    uint64_t flags;
};

struct fi_ops_poll {
    size_t size;
    int (*poll)(struct fid_poll* set, void** contexts, int count);
    int (*poll_add)(struct fid_poll* set, struct fid* member, uint64_t flags);
    int (*poll_del)(struct fid_poll* set, struct fid* member, uint64_t flags);
};

struct fid_poll {
    struct fid fid;
    struct fi_ops_poll* ops;
};

static inline int fi_poll_add(struct fid_poll* set, struct fid* member, uint64_t flags) {
    return set->ops->poll_add(set, member, flags);
}

static inline int fi_poll_del(struct fid_poll* set, struct fid* member, uint64_t flags) {
    return set->ops->poll_del(set, member, flags);
}

/* Gives the contexts of the members that may have something to read. */
static inline int fi_poll(struct fid_poll* set, void** contexts, int count) {
    return set->ops->poll(set, contexts, count);
}

#ifdef __cplusplus
}
#endif

#endif
