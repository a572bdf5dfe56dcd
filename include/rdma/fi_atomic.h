/* Updating a peer's registered memory, each element atomically. Counts are of elements. See fi_atomic(3). */
#ifndef FI_ATOMIC_H
#define FI_ATOMIC_H

#include <rdma/fabric.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>

#ifdef __cplusplus
extern "C" {
#endif

struct fi_msg_atomic {
    const struct fi_ioc* msg_iov;
    void** desc;
    size_t iov_count;
    fi_addr_t addr;
    const struct fi_rma_ioc* rma_iov;
    size_t rma_iov_count;
    enum fi_datatype datatype;
    enum fi_op op;
    void* context;
    uint64_t data;
};

/* Where deferred work puts the old values. */
struct fi_msg_fetch {
    struct fi_ioc* msg_iov;
    void** desc;
    size_t iov_count;
};

/* What deferred work compares with. */
struct fi_msg_compare {
    const struct fi_ioc* msg_iov;
    void** desc;
    size_t iov_count;
};

struct fi_ops_atomic {
    size_t size;
    ssize_t (*write)(struct fid_ep* ep, const void* buf, size_t count, void* desc, fi_addr_t dest, uint64_t offset,
                     uint64_t key, enum fi_datatype datatype, enum fi_op op, void* context);
    ssize_t (*writev)(struct fid_ep* ep, const struct fi_ioc* iov, void** desc, size_t count, fi_addr_t dest,
                      uint64_t offset, uint64_t key, enum fi_datatype datatype, enum fi_op op, void* context);
    ssize_t (*writemsg)(struct fid_ep* ep, const struct fi_msg_atomic* msg, uint64_t flags);
    ssize_t (*inject)(struct fid_ep* ep, const void* buf, size_t count, fi_addr_t dest, uint64_t offset, uint64_t key,
                      enum fi_datatype datatype, enum fi_op op);
    ssize_t (*readwrite)(struct fid_ep* ep, const void* buf, size_t count, void* desc, void* result, void* result_desc,
                         fi_addr_t dest, uint64_t offset, uint64_t key, enum fi_datatype datatype, enum fi_op op,
                         void* context);
    ssize_t (*readwritev)(struct fid_ep* ep, const struct fi_ioc* iov, void** desc, size_t count,
                          struct fi_ioc* resultv, void** result_desc, size_t result_count, fi_addr_t dest,
                          uint64_t offset, uint64_t key, enum fi_datatype datatype, enum fi_op op, void* context);
    ssize_t (*readwritemsg)(struct fid_ep* ep, const struct fi_msg_atomic* msg, struct fi_ioc* resultv,
                            void** result_desc, size_t result_count, uint64_t flags);
    ssize_t (*compwrite)(struct fid_ep* ep, const void* buf, size_t count, void* desc, const void* compare,
                         void* compare_desc, void* result, void* result_desc, fi_addr_t dest, uint64_t offset,
                         uint64_t key, enum fi_datatype datatype, enum fi_op op, void* context);
    ssize_t (*compwritev)(struct fid_ep* ep, const struct fi_ioc* iov, void** desc, size_t count,
                          const struct fi_ioc* comparev, void** compare_desc, size_t compare_count,
                          struct fi_ioc* resultv, void** result_desc, size_t result_count, fi_addr_t dest,
                          uint64_t offset, uint64_t key, enum fi_datatype datatype, enum fi_op op, void* context);
    ssize_t (*compwritemsg)(struct fid_ep* ep, const struct fi_msg_atomic* msg, const struct fi_ioc* comparev,
                            void** compare_desc, size_t compare_count, struct fi_ioc* resultv, void** result_desc,
                            size_t result_count, uint64_t flags);
    int (*writevalid)(struct fid_ep* ep, enum fi_datatype datatype, enum fi_op op, size_t* max_count);
    int (*readwritevalid)(struct fid_ep* ep, enum fi_datatype datatype, enum fi_op op, size_t* max_count);
    int (*compwritevalid)(struct fid_ep* ep, enum fi_datatype datatype, enum fi_op op, size_t* max_count);
};

/* ---- Update. In each family, the call ending in "valid" returns 0 for a supported pair of datatype and op. ---- */

static inline int fi_atomicvalid(struct fid_ep* ep, enum fi_datatype datatype, enum fi_op op, size_t* max_count) {
    return ep->atomic->writevalid(ep, datatype, op, max_count);
}

static inline ssize_t fi_atomic(struct fid_ep* ep, const void* buf, size_t count, void* desc, fi_addr_t dest,
                                uint64_t offset, uint64_t key, enum fi_datatype datatype, enum fi_op op,
                                void* context) {
    return ep->atomic->write(ep, buf, count, desc, dest, offset, key, datatype, op, context);
}

static inline ssize_t fi_atomicv(struct fid_ep* ep, const struct fi_ioc* iov, void** desc, size_t count, fi_addr_t dest,
                                 uint64_t offset, uint64_t key, enum fi_datatype datatype, enum fi_op op,
                                 void* context) {
    return ep->atomic->writev(ep, iov, desc, count, dest, offset, key, datatype, op, context);
}

static inline ssize_t fi_atomicmsg(struct fid_ep* ep, const struct fi_msg_atomic* msg, uint64_t flags) {
    return ep->atomic->writemsg(ep, msg, flags);
}

static inline ssize_t fi_inject_atomic(struct fid_ep* ep, const void* buf, size_t count, fi_addr_t dest,
                                       uint64_t offset, uint64_t key, enum fi_datatype datatype, enum fi_op op) {
    return ep->atomic->inject(ep, buf, count, dest, offset, key, datatype, op);
}

/* ---- Update, and fetch the old values ---- */

static inline int fi_fetch_atomicvalid(struct fid_ep* ep, enum fi_datatype datatype, enum fi_op op, size_t* max_count) {
    return ep->atomic->readwritevalid(ep, datatype, op, max_count);
}

static inline ssize_t fi_fetch_atomic(struct fid_ep* ep, const void* buf, size_t count, void* desc, void* result,
                                      void* result_desc, fi_addr_t dest, uint64_t offset, uint64_t key,
                                      enum fi_datatype datatype, enum fi_op op, void* context) {
    return ep->atomic->readwrite(ep, buf, count, desc, result, result_desc, dest, offset, key, datatype, op, context);
}

static inline ssize_t fi_fetch_atomicv(struct fid_ep* ep, const struct fi_ioc* iov, void** desc, size_t count,
                                       struct fi_ioc* resultv, void** result_desc, size_t result_count, fi_addr_t dest,
                                       uint64_t offset, uint64_t key, enum fi_datatype datatype, enum fi_op op,
                                       void* context) {
    return ep->atomic->readwritev(ep, iov, desc, count, resultv, result_desc, result_count, dest, offset, key, datatype,
                                  op, context);
}

static inline ssize_t fi_fetch_atomicmsg(struct fid_ep* ep, const struct fi_msg_atomic* msg, struct fi_ioc* resultv,
                                         void** result_desc, size_t result_count, uint64_t flags) {
    return ep->atomic->readwritemsg(ep, msg, resultv, result_desc, result_count, flags);
}

/* ---- Compare, swap, and fetch the old values ---- */

static inline int fi_compare_atomicvalid(struct fid_ep* ep, enum fi_datatype datatype, enum fi_op op,
                                         size_t* max_count) {
    return ep->atomic->compwritevalid(ep, datatype, op, max_count);
}

static inline ssize_t fi_compare_atomic(struct fid_ep* ep, const void* buf, size_t count, void* desc,
                                        const void* compare, void* compare_desc, void* result, void* result_desc,
                                        fi_addr_t dest, uint64_t offset, uint64_t key, enum fi_datatype datatype,
                                        enum fi_op op, void* context) {
    return ep->atomic->compwrite(ep, buf, count, desc, compare, compare_desc, result, result_desc, dest, offset, key,
                                 datatype, op, context);
}

static inline ssize_t fi_compare_atomicv(struct fid_ep* ep, const struct fi_ioc* iov, void** desc, size_t count,
                                         const struct fi_ioc* comparev, void** compare_desc, size_t compare_count,
                                         struct fi_ioc* resultv, void** result_desc, size_t result_count,
                                         fi_addr_t dest, uint64_t offset, uint64_t key, enum fi_datatype datatype,
                                         enum fi_op op, void* context) {
    return ep->atomic->compwritev(ep, iov, desc, count, comparev, compare_desc, compare_count, resultv, result_desc,
                                  result_count, dest, offset, key, datatype, op, context);
}

static inline ssize_t fi_compare_atomicmsg(struct fid_ep* ep, const struct fi_msg_atomic* msg,
                                           const struct fi_ioc* comparev, void** compare_desc, size_t compare_count,
                                           struct fi_ioc* resultv, void** result_desc, size_t result_count,
                                           uint64_t flags) {
    return ep->atomic->compwritemsg(ep, msg, comparev, compare_desc, compare_count, resultv, result_desc, result_count,
                                    flags);
}

/* ---- Asking a domain. A flag picks the second or third family. ---- */

#define FI_FETCH_ATOMIC (1ULL << 58)
#define FI_COMPARE_ATOMIC (1ULL << 59)

struct fi_atomic_attr {
    size_t count; /* most elements in one operation */
    size_t size;  /* bytes in one element */
};

static inline int fi_query_atomic(struct fid_domain* domain, enum fi_datatype datatype, enum fi_op op,
                                  struct fi_atomic_attr* attr, uint64_t flags) {
    if (!FI_CHECK_OP(domain->ops, struct fi_ops_domain, query_atomic))
        return -FI_ENOSYS;
    return domain->ops->query_atomic(domain, datatype, op, attr, flags);
}

#ifdef __cplusplus
}
#endif

#endif
