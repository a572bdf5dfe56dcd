/* Reading and writing a peer's registered memory. See fi_rma(3). */
#ifndef FI_RMA_H
#define FI_RMA_H

#include <rdma/fabric.h>
#include <rdma/fi_endpoint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A piece of a peer's region. `addr` is an offset into it, or under FI_MR_VIRT_ADDR the peer's own pointer. */
struct fi_rma_iov {
    uint64_t addr;
    size_t len;
    uint64_t key;
};

/* The same, counted in elements. */
struct fi_rma_ioc {
    uint64_t addr;
    size_t count;
    uint64_t key;
};

struct fi_msg_rma {
    const struct iovec* msg_iov;
    void** desc;
    size_t iov_count;
    fi_addr_t addr;
    const struct fi_rma_iov* rma_iov;
    size_t rma_iov_count;
    void* context;
    uint64_t data;
};

struct fi_ops_rma {
    size_t size;
    ssize_t (*read)(struct fid_ep* ep, void* buf, size_t len, void* desc, fi_addr_t source, uint64_t offset,
                    uint64_t key, void* context);
    ssize_t (*readv)(struct fid_ep* ep, const struct iovec* iov, void** desc, size_t count, fi_addr_t source,
                     uint64_t offset, uint64_t key, void* context);
    ssize_t (*readmsg)(struct fid_ep* ep, const struct fi_msg_rma* msg, uint64_t flags);
    ssize_t (*write)(struct fid_ep* ep, const void* buf, size_t len, void* desc, fi_addr_t dest, uint64_t offset,
                     uint64_t key, void* context);
    ssize_t (*writev)(struct fid_ep* ep, const struct iovec* iov, void** desc, size_t count, fi_addr_t dest,
                      uint64_t offset, uint64_t key, void* context);
    ssize_t (*writemsg)(struct fid_ep* ep, const struct fi_msg_rma* msg, uint64_t flags);
    ssize_t (*inject)(struct fid_ep* ep, const void* buf, size_t len, fi_addr_t dest, uint64_t offset, uint64_t key);
    ssize_t (*writedata)(struct fid_ep* ep, const void* buf, size_t len, void* desc, uint64_t cq_data, fi_addr_t dest,
                         uint64_t offset, uint64_t key, void* context);
    ssize_t (*injectdata)(struct fid_ep* ep, const void* buf, size_t len, uint64_t cq_data, fi_addr_t dest,
                          uint64_t offset, uint64_t key);
};

static inline ssize_t fi_write(struct fid_ep* ep, const void* buf, size_t len, void* desc, fi_addr_t dest,
                               uint64_t offset, uint64_t key, void* context) {
    return ep->rma->write(ep, buf, len, desc, dest, offset, key, context);
}

/* Also writes a completion that holds `cq_data` at the target. */
static inline ssize_t fi_writedata(struct fid_ep* ep, const void* buf, size_t len, void* desc, uint64_t cq_data,
                                   fi_addr_t dest, uint64_t offset, uint64_t key, void* context) {
    return ep->rma->writedata(ep, buf, len, desc, cq_data, dest, offset, key, context);
}

static inline ssize_t fi_writev(struct fid_ep* ep, const struct iovec* iov, void** desc, size_t count, fi_addr_t dest,
                                uint64_t offset, uint64_t key, void* context) {
    return ep->rma->writev(ep, iov, desc, count, dest, offset, key, context);
}

static inline ssize_t fi_writemsg(struct fid_ep* ep, const struct fi_msg_rma* msg, uint64_t flags) {
    return ep->rma->writemsg(ep, msg, flags);
}

/* The buffer is free on return, and success writes no completion. */
static inline ssize_t fi_inject_write(struct fid_ep* ep, const void* buf, size_t len, fi_addr_t dest, uint64_t offset,
                                      uint64_t key) {
    return ep->rma->inject(ep, buf, len, dest, offset, key);
}

static inline ssize_t fi_inject_writedata(struct fid_ep* ep, const void* buf, size_t len, uint64_t cq_data,
                                          fi_addr_t dest, uint64_t offset, uint64_t key) {
    return ep->rma->injectdata(ep, buf, len, cq_data, dest, offset, key);
}

static inline ssize_t fi_read(struct fid_ep* ep, void* buf, size_t len, void* desc, fi_addr_t source, uint64_t offset,
                              uint64_t key, void* context) {
    return ep->rma->read(ep, buf, len, desc, source, offset, key, context);
}

static inline ssize_t fi_readv(struct fid_ep* ep, const struct iovec* iov, void** desc, size_t count, fi_addr_t source,
                               uint64_t offset, uint64_t key, void* context) {
    return ep->rma->readv(ep, iov, desc, count, source, offset, key, context);
}

static inline ssize_t fi_readmsg(struct fid_ep* ep, const struct fi_msg_rma* msg, uint64_t flags) {
    return ep->rma->readmsg(ep, msg, flags);
}

#ifdef __cplusplus
}
#endif

#endif
