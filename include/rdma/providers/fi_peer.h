/* How one provider, the owner, lends its objects to another, the peer. See fi_peer(3). */
#ifndef FI_PEER_H
#define FI_PEER_H

#include <stdbool.h>

#include <rdma/fabric.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_eq.h>
#include <rdma/providers/fi_log.h>
#include <rdma/providers/fi_prov.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The owner opens each of the peer's objects with FI_PEER, and passes a fi_peer_*_context as the context. */

struct fi_peer_domain_context {
    size_t size;
    struct fid_domain* domain;
};

struct fi_peer_eq_context {
    size_t size;
    struct fid_eq* eq;
};

/* ---- The peer reports completions to the owner's queue and counters. ---- */

struct fid_peer_cq {
    struct fid fid;
    struct fi_ops_cq_owner* owner_ops;
};

struct fi_peer_cq_context {
    size_t size;
    struct fid_peer_cq* cq;
};

struct fi_ops_cq_owner {
    size_t size;
    ssize_t (*write)(struct fid_peer_cq* cq, void* context, uint64_t flags, size_t len, void* buf, uint64_t cq_data,
                     uint64_t tag, fi_addr_t source);
    ssize_t (*writeerr)(struct fid_peer_cq* cq, const struct fi_cq_err_entry* entry);
};

struct fid_peer_cntr {
    struct fid fid;
    struct fi_ops_cntr_owner* owner_ops;
};

struct fi_peer_cntr_context {
    size_t size;
    struct fid_peer_cntr* cntr;
};

struct fi_ops_cntr_owner {
    size_t size;
    void (*inc)(struct fid_peer_cntr* cntr);
    void (*incerr)(struct fid_peer_cntr* cntr);
};

/* ---- The peer asks the owner about addresses. ---- */

struct fid_peer_av {
    struct fid fid;
    struct fi_ops_av_owner* owner_ops;
};

struct fi_peer_av_context {
    size_t size;
    struct fid_peer_av* av;
};

struct fi_ops_av_owner {
    size_t size;
    int (*query)(struct fid_peer_av* av, struct fi_av_attr* attr);
    fi_addr_t (*ep_addr)(struct fid_peer_av* av, struct fid_ep* ep);
};

struct fid_peer_av_set {
    struct fid fid;
    struct fi_ops_av_set_owner* owner_ops;
};

struct fi_peer_av_set_context {
    size_t size;
    struct fi_peer_av_set* av_set;
};

struct fi_ops_av_set_owner {
    size_t size;
    int (*members)(struct fid_peer_av_set* set, fi_addr_t* peers, size_t* count);
};

/* ---- The owner matches the messages that arrive at the peer. ---- */

struct fid_peer_srx {
    struct fid_ep ep_fid;
    struct fi_ops_srx_owner* owner_ops;
    struct fi_ops_srx_peer* peer_ops;
};

struct fi_peer_srx_context {
    size_t size;
    struct fid_peer_srx* srx;
};

/* A message that has arrived. */
struct fi_peer_match_attr {
    fi_addr_t addr;
    size_t msg_size;
    uint64_t tag;
};

/* The receive that it matched, or its place in the owner's queue of unexpected messages. */
struct fi_peer_rx_entry {
    struct fid_peer_srx* srx;
    fi_addr_t addr;
    size_t msg_size;
    uint64_t tag;
    uint64_t cq_data;
    uint64_t flags;
    void* context;
    size_t count;
    void** desc;
    void* peer_context;
    void* owner_context;
    struct iovec* iov;
};

/* When a get returns -FI_ENOENT, the peer queues the entry, and the owner starts or discards it later. */
struct fi_ops_srx_owner {
    size_t size;
    int (*get_msg)(struct fid_peer_srx* srx, struct fi_peer_match_attr* attr, struct fi_peer_rx_entry** entry);
    int (*get_tag)(struct fid_peer_srx* srx, struct fi_peer_match_attr* attr, struct fi_peer_rx_entry** entry);
    int (*queue_msg)(struct fi_peer_rx_entry* entry);
    int (*queue_tag)(struct fi_peer_rx_entry* entry);
    void (*foreach_unspec_addr)(struct fid_peer_srx* srx, fi_addr_t (*resolve)(struct fi_peer_rx_entry*));
    void (*free_entry)(struct fi_peer_rx_entry* entry);
};

struct fi_ops_srx_peer {
    size_t size;
    int (*start_msg)(struct fi_peer_rx_entry* entry);
    int (*start_tag)(struct fi_peer_rx_entry* entry);
    int (*discard_msg)(struct fi_peer_rx_entry* entry);
    int (*discard_tag)(struct fi_peer_rx_entry* entry);
};

/* ---- The peer sends through the owner's endpoint, with FI_PEER_TRANSFER. ---- */

struct fi_ops_transfer_peer {
    size_t size;
    ssize_t (*complete)(struct fid_ep* ep, struct fi_cq_tagged_entry* entry, fi_addr_t source);
    ssize_t (*comperr)(struct fid_ep* ep, struct fi_cq_err_entry* entry);
};

struct fi_peer_transfer_context {
    size_t size;
    struct fi_info* info;
    struct fid_ep* ep;
    struct fi_ops_transfer_peer* peer_ops;
};

#ifdef __cplusplus
}
#endif

#endif
