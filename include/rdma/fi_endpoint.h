/* Endpoints and untagged messages. See fi_endpoint(3) and fi_msg(3). */
#ifndef FI_ENDPOINT_H
#define FI_ENDPOINT_H

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Endpoints ---- */

/* Every kind of endpoint begins alike, so the calls that take a fid_t serve them all. */
struct fid_ep {
    struct fid fid;
    struct fi_ops_ep* ops;
    struct fi_ops_cm* cm;
    struct fi_ops_msg* msg;
    struct fi_ops_rma* rma;
    struct fi_ops_tagged* tagged;
    struct fi_ops_atomic* atomic;
    struct fi_ops_collective* collective;
};

/* A passive endpoint listens for connections. */
struct fid_pep {
    struct fid fid;
    struct fi_ops_ep* ops;
    struct fi_ops_cm* cm;
};

/* A transmit context that endpoints share. */
struct fid_stx {
    struct fid fid;
    struct fi_ops_ep* ops;
};

struct fi_ops_ep {
    size_t size;
    ssize_t (*cancel)(fid_t fid, void* context);
    int (*getopt)(fid_t fid, int level, int option, void* value, size_t* len);
    int (*setopt)(fid_t fid, int level, int option, const void* value, size_t len);
    int (*tx_ctx)(struct fid_ep* ep, int number, struct fi_tx_attr* attr, struct fid_ep** tx, void* context);
    int (*rx_ctx)(struct fid_ep* ep, int number, struct fi_rx_attr* attr, struct fid_ep** rx, void* context);
    ssize_t (*rx_size_left)(struct fid_ep* ep);
    ssize_t (*tx_size_left)(struct fid_ep* ep);
};

static inline int fi_endpoint(struct fid_domain* domain, struct fi_info* info, struct fid_ep** ep, void* context) {
    return domain->ops->endpoint(domain, info, ep, context);
}

static inline int fi_endpoint2(struct fid_domain* domain, struct fi_info* info, struct fid_ep** ep, uint64_t flags,
                               void* context) {
    if (flags != 0 && !FI_CHECK_OP(domain->ops, struct fi_ops_domain, endpoint2))
        return -FI_ENOSYS;
    return flags != 0 ? domain->ops->endpoint2(domain, info, ep, flags, context)
                      : fi_endpoint(domain, info, ep, context);
}

/* Attaches a queue, a counter, an address vector or a shared context, before fi_enable. */
static inline int fi_ep_bind(struct fid_ep* ep, struct fid* other, uint64_t flags) {
    return ep->fid.ops->bind(&ep->fid, other, flags);
}

static inline int fi_enable(struct fid_ep* ep) {
    return fi_control(&ep->fid, FI_ENABLE, NULL);
}

static inline int fi_ep_alias(struct fid_ep* ep, struct fid_ep** alias, uint64_t flags) {
    struct fid* opened = NULL;
    const int status = fi_alias(&ep->fid, &opened, flags);
    if (status == 0)
        *alias = (struct fid_ep*)opened;
    return status;
}

/* An operation that is cancelled in time completes with FI_ECANCELED. */
static inline ssize_t fi_cancel(fid_t fid, void* context) {
    return ((struct fid_ep*)fid)->ops->cancel(fid, context);
}

static inline ssize_t fi_tx_size_left(struct fid_ep* ep) {
    return ep->ops->tx_size_left(ep);
}

static inline ssize_t fi_rx_size_left(struct fid_ep* ep) {
    return ep->ops->rx_size_left(ep);
}

static inline int fi_passive_ep(struct fid_fabric* fabric, struct fi_info* info, struct fid_pep** pep, void* context) {
    return fabric->ops->passive_ep(fabric, info, pep, context);
}

static inline int fi_pep_bind(struct fid_pep* pep, struct fid* eq, uint64_t flags) {
    return pep->fid.ops->bind(&pep->fid, eq, flags);
}

/* ---- Scalable endpoints have many contexts; shared contexts have many endpoints. ---- */

static inline int fi_scalable_ep(struct fid_domain* domain, struct fi_info* info, struct fid_ep** sep, void* context) {
    return domain->ops->scalable_ep(domain, info, sep, context);
}

static inline int fi_scalable_ep_bind(struct fid_ep* sep, struct fid* other, uint64_t flags) {
    return fi_ep_bind(sep, other, flags);
}

static inline int fi_tx_context(struct fid_ep* ep, int number, struct fi_tx_attr* attr, struct fid_ep** tx,
                                void* context) {
    return ep->ops->tx_ctx(ep, number, attr, tx, context);
}

static inline int fi_rx_context(struct fid_ep* ep, int number, struct fi_rx_attr* attr, struct fid_ep** rx,
                                void* context) {
    return ep->ops->rx_ctx(ep, number, attr, rx, context);
}

static inline int fi_stx_context(struct fid_domain* domain, struct fi_tx_attr* attr, struct fid_stx** stx,
                                 void* context) {
    return domain->ops->stx_ctx(domain, attr, stx, context);
}

static inline int fi_srx_context(struct fid_domain* domain, struct fi_rx_attr* attr, struct fid_ep** srx,
                                 void* context) {
    return domain->ops->srx_ctx(domain, attr, srx, context);
}

/* ---- Options ---- */

/* The only level. */
enum { FI_OPT_ENDPOINT };

enum {
    FI_OPT_MIN_MULTI_RECV,
    FI_OPT_CM_DATA_SIZE,
    FI_OPT_BUFFERED_MIN,
    FI_OPT_BUFFERED_LIMIT,
    FI_OPT_SEND_BUF_SIZE,
    FI_OPT_RECV_BUF_SIZE,
    FI_OPT_TX_SIZE,
    FI_OPT_RX_SIZE,
    FI_OPT_FI_HMEM_P2P,
    FI_OPT_XPU_TRIGGER,
    FI_OPT_CUDA_API_PERMITTED,
    FI_OPT_SHARED_MEMORY_PERMITTED,
    FI_OPT_MAX_MSG_SIZE,
    FI_OPT_MAX_TAGGED_SIZE,
    FI_OPT_MAX_RMA_SIZE,
    FI_OPT_MAX_ATOMIC_SIZE,
    FI_OPT_INJECT_MSG_SIZE,
    FI_OPT_INJECT_TAGGED_SIZE,
    FI_OPT_INJECT_RMA_SIZE,
    FI_OPT_INJECT_ATOMIC_SIZE,
    FI_OPT_FIREWALL_ADDR
};

/* Values of FI_OPT_FI_HMEM_P2P. */
enum { FI_HMEM_P2P_ENABLED, FI_HMEM_P2P_REQUIRED, FI_HMEM_P2P_PREFERRED, FI_HMEM_P2P_DISABLED };

static inline int fi_getopt(fid_t fid, int level, int option, void* value, size_t* len) {
    return ((struct fid_ep*)fid)->ops->getopt(fid, level, option, value, len);
}

static inline int fi_setopt(fid_t fid, int level, int option, const void* value, size_t len) {
    return ((struct fid_ep*)fid)->ops->setopt(fid, level, option, value, len);
}

/* ---- Messages. Each call returns 0 once the operation is posted, or -FI_EAGAIN if it must be tried again. ---- */

struct fi_msg {
    const struct iovec* msg_iov;
    void** desc;
    size_t iov_count;
    fi_addr_t addr;
    void* context;
    uint64_t data; /* sent with FI_REMOTE_CQ_DATA */
};

struct fi_ops_msg {
    size_t size;
    ssize_t (*recv)(struct fid_ep* ep, void* buf, size_t len, void* desc, fi_addr_t source, void* context);
    ssize_t (*recvv)(struct fid_ep* ep, const struct iovec* iov, void** desc, size_t count, fi_addr_t source,
                     void* context);
    ssize_t (*recvmsg)(struct fid_ep* ep, const struct fi_msg* msg, uint64_t flags);
    ssize_t (*send)(struct fid_ep* ep, const void* buf, size_t len, void* desc, fi_addr_t dest, void* context);
    ssize_t (*sendv)(struct fid_ep* ep, const struct iovec* iov, void** desc, size_t count, fi_addr_t dest,
                     void* context);
    ssize_t (*sendmsg)(struct fid_ep* ep, const struct fi_msg* msg, uint64_t flags);
    ssize_t (*inject)(struct fid_ep* ep, const void* buf, size_t len, fi_addr_t dest);
    ssize_t (*senddata)(struct fid_ep* ep, const void* buf, size_t len, void* desc, uint64_t cq_data, fi_addr_t dest,
                        void* context);
    ssize_t (*injectdata)(struct fid_ep* ep, const void* buf, size_t len, uint64_t cq_data, fi_addr_t dest);
};

static inline ssize_t fi_send(struct fid_ep* ep, const void* buf, size_t len, void* desc, fi_addr_t dest,
                              void* context) {
    return ep->msg->send(ep, buf, len, desc, dest, context);
}

static inline ssize_t fi_senddata(struct fid_ep* ep, const void* buf, size_t len, void* desc, uint64_t cq_data,
                                  fi_addr_t dest, void* context) {
    return ep->msg->senddata(ep, buf, len, desc, cq_data, dest, context);
}

static inline ssize_t fi_sendv(struct fid_ep* ep, const struct iovec* iov, void** desc, size_t count, fi_addr_t dest,
                               void* context) {
    return ep->msg->sendv(ep, iov, desc, count, dest, context);
}

static inline ssize_t fi_sendmsg(struct fid_ep* ep, const struct fi_msg* msg, uint64_t flags) {
    return ep->msg->sendmsg(ep, msg, flags);
}

/* The buffer is free on return, and success writes no completion. */
static inline ssize_t fi_inject(struct fid_ep* ep, const void* buf, size_t len, fi_addr_t dest) {
    return ep->msg->inject(ep, buf, len, dest);
}

static inline ssize_t fi_injectdata(struct fid_ep* ep, const void* buf, size_t len, uint64_t cq_data, fi_addr_t dest) {
    return ep->msg->injectdata(ep, buf, len, cq_data, dest);
}

static inline ssize_t fi_recv(struct fid_ep* ep, void* buf, size_t len, void* desc, fi_addr_t source, void* context) {
    return ep->msg->recv(ep, buf, len, desc, source, context);
}

static inline ssize_t fi_recvv(struct fid_ep* ep, const struct iovec* iov, void** desc, size_t count, fi_addr_t source,
                               void* context) {
    return ep->msg->recvv(ep, iov, desc, count, source, context);
}

static inline ssize_t fi_recvmsg(struct fid_ep* ep, const struct fi_msg* msg, uint64_t flags) {
    return ep->msg->recvmsg(ep, msg, flags);
}

#ifdef __cplusplus
}
#endif

#endif
