/* Endpoints' names, connections and multicast groups. See fi_cm(3). */
#ifndef FI_CM_H
#define FI_CM_H

#include <rdma/fi_endpoint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Membership of a multicast or collective group. */
struct fid_mc {
    struct fid fid;
    fi_addr_t fi_addr;
};

struct fi_ops_cm {
    size_t size;
    int (*setname)(fid_t fid, void* name, size_t len);
    int (*getname)(fid_t fid, void* name, size_t* len);
    int (*getpeer)(struct fid_ep* ep, void* name, size_t* len);
    int (*connect)(struct fid_ep* ep, const void* name, const void* data, size_t len);
    int (*listen)(struct fid_pep* pep);
    int (*accept)(struct fid_ep* ep, const void* data, size_t len);
    int (*reject)(struct fid_pep* pep, fid_t request, const void* data, size_t len);
    int (*shutdown)(struct fid_ep* ep, uint64_t flags);
    int (*join)(struct fid_ep* ep, const void* name, uint64_t flags, struct fid_mc** mc, void* context);
};

/* Sets `len` to the name's size, and returns -FI_ETOOSMALL if it didn't fit. */
static inline int fi_getname(fid_t fid, void* name, size_t* len) {
    return ((struct fid_ep*)fid)->cm->getname(fid, name, len);
}

static inline int fi_setname(fid_t fid, void* name, size_t len) {
    return ((struct fid_ep*)fid)->cm->setname(fid, name, len);
}

/* Requests then arrive on the event queue as FI_CONNREQ. */
static inline int fi_listen(struct fid_pep* pep) {
    return pep->cm->listen(pep);
}

static inline int fi_reject(struct fid_pep* pep, fid_t request, const void* data, size_t len) {
    return pep->cm->reject(pep, request, data, len);
}

/* Takes an endpoint that was opened with the request's fi_info. */
static inline int fi_accept(struct fid_ep* ep, const void* data, size_t len) {
    return ep->cm->accept(ep, data, len);
}

/* The outcome arrives on the event queue: FI_CONNECTED or an error. */
static inline int fi_connect(struct fid_ep* ep, const void* name, const void* data, size_t len) {
    return ep->cm->connect(ep, name, data, len);
}

static inline int fi_getpeer(struct fid_ep* ep, void* name, size_t* len) {
    return ep->cm->getpeer(ep, name, len);
}

static inline int fi_shutdown(struct fid_ep* ep, uint64_t flags) {
    return ep->cm->shutdown(ep, flags);
}

static inline int fi_join(struct fid_ep* ep, const void* name, uint64_t flags, struct fid_mc** mc, void* context) {
    if (!FI_CHECK_OP(ep->cm, struct fi_ops_cm, join))
        return -FI_ENOSYS;
    return ep->cm->join(ep, name, flags, mc, context);
}

/* The address that reaches the whole group. */
static inline fi_addr_t fi_mc_addr(struct fid_mc* mc) {
    return mc->fi_addr;
}

#ifdef __cplusplus
}
#endif

#endif
