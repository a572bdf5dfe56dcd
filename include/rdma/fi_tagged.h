/* Messages that are matched to receives by a 64-bit tag. See fi_tagged(3). */
#ifndef FI_TAGGED_H
#define FI_TAGGED_H

#include <rdma/fabric.h>
#include <rdma/fi_endpoint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct fi_msg_tagged {
    const struct iovec* msg_iov;
    void** desc;
    size_t iov_count;
    fi_addr_t addr;
    uint64_t tag;
    uint64_t ignore; /* the bits of the tag that a receive doesn't compare */
    void* context;
    uint64_t data;
};

struct fi_ops_tagged {
    size_t size;
    ssize_t (*recv)(struct fid_ep* ep, void* buf, size_t len, void* desc, fi_addr_t source, uint64_t tag,
                    uint64_t ignore, void* context);
    ssize_t (*recvv)(struct fid_ep* ep, const struct iovec* iov, void** desc, size_t count, fi_addr_t source,
                     uint64_t tag, uint64_t ignore, void* context);
    ssize_t (*recvmsg)(struct fid_ep* ep, const struct fi_msg_tagged* msg, uint64_t flags);
    ssize_t (*send)(struct fid_ep* ep, const void* buf, size_t len, void* desc, fi_addr_t dest, uint64_t tag,
                    void* context);
    ssize_t (*sendv)(struct fid_ep* ep, const struct iovec* iov, void** desc, size_t count, fi_addr_t dest,
                     uint64_t tag, void* context);
    ssize_t (*sendmsg)(struct fid_ep* ep, const struct fi_msg_tagged* msg, uint64_t flags);
    ssize_t (*inject)(struct fid_ep* ep, const void* buf, size_t len, fi_addr_t dest, uint64_t tag);
    ssize_t (*senddata)(struct fid_ep* ep, const void* buf, size_t len, void* desc, uint64_t cq_data, fi_addr_t dest,
                        uint64_t tag, void* context);
    ssize_t (*injectdata)(struct fid_ep* ep, const void* buf, size_t len, uint64_t cq_data, fi_addr_t dest,
                          uint64_t tag);
};

static inline ssize_t fi_tsend(struct fid_ep* ep, const void* buf, size_t len, void* desc, fi_addr_t dest, uint64_t tag,
                               void* context) {
    return ep->tagged->send(ep, buf, len, desc, dest, tag, context);
}

static inline ssize_t fi_tsenddata(struct fid_ep* ep, const void* buf, size_t len, void* desc, uint64_t cq_data,
                                   fi_addr_t dest, uint64_t tag, void* context) {
    return ep->tagged->senddata(ep, buf, len, desc, cq_data, dest, tag, context);
}

static inline ssize_t fi_tsendv(struct fid_ep* ep, const struct iovec* iov, void** desc, size_t count, fi_addr_t dest,
                                uint64_t tag, void* context) {
    return ep->tagged->sendv(ep, iov, desc, count, dest, tag, context);
}

static inline ssize_t fi_tsendmsg(struct fid_ep* ep, const struct fi_msg_tagged* msg, uint64_t flags) {
    return ep->tagged->sendmsg(ep, msg, flags);
}

/* The buffer is free on return, and success writes no completion. */
static inline ssize_t fi_tinject(struct fid_ep* ep, const void* buf, size_t len, fi_addr_t dest, uint64_t tag) {
    return ep->tagged->inject(ep, buf, len, dest, tag);
}

static inline ssize_t fi_tinjectdata(struct fid_ep* ep, const void* buf, size_t len, uint64_t cq_data, fi_addr_t dest,
                                     uint64_t tag) {
    return ep->tagged->injectdata(ep, buf, len, cq_data, dest, tag);
}

static inline ssize_t fi_trecv(struct fid_ep* ep, void* buf, size_t len, void* desc, fi_addr_t source, uint64_t tag,
                               uint64_t ignore, void* context) {
    return ep->tagged->recv(ep, buf, len, desc, source, tag, ignore, context);
}

static inline ssize_t fi_trecvv(struct fid_ep* ep, const struct iovec* iov, void** desc, size_t count, fi_addr_t source,
                                uint64_t tag, uint64_t ignore, void* context) {
    return ep->tagged->recvv(ep, iov, desc, count, source, tag, ignore, context);
}

/* Also looks for a message with FI_PEEK, reserves it with FI_CLAIM, and drops it with FI_DISCARD. */
static inline ssize_t fi_trecvmsg(struct fid_ep* ep, const struct fi_msg_tagged* msg, uint64_t flags) {
    return ep->tagged->recvmsg(ep, msg, flags);
}

/* The layout FI_TAG_MPI: MPI's tag in the low 32 bits, then 8 bits that name the payload. */
#define FI_MPI_IGNORE_TAG UINT64_C(0x00ffffffff)
#define FI_MPI_IGNORE_PAYLOAD UINT64_C(0xff00000000)

static inline uint64_t fi_tag_mpi(int tag, uint8_t payload) {
    return (uint32_t)tag | (uint64_t)payload << 32;
}

#ifdef __cplusplus
}
#endif

#endif
