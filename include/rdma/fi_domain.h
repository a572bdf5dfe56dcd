/* Domains, and two things that they hold: address vectors and memory regions. */
#ifndef FI_DOMAIN_H
#define FI_DOMAIN_H

#include <string.h>

#include <rdma/fabric.h>
#include <rdma/fi_eq.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Elements and operations of atomics and collectives ---- */

#define FI_COLLECTIVE_OFFSET 256

enum fi_datatype {
    FI_INT8,
    FI_UINT8,
    FI_INT16,
    FI_UINT16,
    FI_INT32,
    FI_UINT32,
    FI_INT64,
    FI_UINT64,
    FI_FLOAT,
    FI_DOUBLE,
    FI_FLOAT_COMPLEX,
    FI_DOUBLE_COMPLEX,
    FI_LONG_DOUBLE,
    FI_LONG_DOUBLE_COMPLEX,
    FI_INT128,
    FI_UINT128,
    FI_FLOAT16,
    FI_BFLOAT16,
    FI_FLOAT8_E4M3,
    FI_FLOAT8_E5M2,
    FI_VOID = FI_COLLECTIVE_OFFSET
};

enum fi_op {
    FI_MIN,
    FI_MAX,
    FI_SUM,
    FI_PROD,
    FI_LOR,
    FI_LAND,
    FI_BOR,
    FI_BAND,
    FI_LXOR,
    FI_BXOR,
    FI_ATOMIC_READ,
    FI_ATOMIC_WRITE,
    FI_CSWAP,
    FI_CSWAP_NE,
    FI_CSWAP_LE,
    FI_CSWAP_LT,
    FI_CSWAP_GE,
    FI_CSWAP_GT,
    FI_MSWAP,
    FI_DIFF,
    FI_NOOP = FI_COLLECTIVE_OFFSET
};

enum fi_collective_op {
    FI_BARRIER,
    FI_BROADCAST,
    FI_ALLTOALL,
    FI_ALLREDUCE,
    FI_ALLGATHER,
    FI_REDUCE_SCATTER,
    FI_REDUCE,
    FI_SCATTER,
    FI_GATHER
};

/* ---- Domains. See fi_domain(3). ---- */

struct fi_atomic_attr;
struct fi_av_attr;
struct fi_collective_attr;
struct fid_av_set;

struct fi_ops_domain {
    size_t size;
    int (*av_open)(struct fid_domain* domain, struct fi_av_attr* attr, struct fid_av** av, void* context);
    int (*cq_open)(struct fid_domain* domain, struct fi_cq_attr* attr, struct fid_cq** cq, void* context);
    int (*endpoint)(struct fid_domain* domain, struct fi_info* info, struct fid_ep** ep, void* context);
    int (*scalable_ep)(struct fid_domain* domain, struct fi_info* info, struct fid_ep** sep, void* context);
    int (*cntr_open)(struct fid_domain* domain, struct fi_cntr_attr* attr, struct fid_cntr** cntr, void* context);
    int (*poll_open)(struct fid_domain* domain, struct fi_poll_attr* attr, struct fid_poll** set);
    int (*stx_ctx)(struct fid_domain* domain, struct fi_tx_attr* attr, struct fid_stx** stx, void* context);
    int (*srx_ctx)(struct fid_domain* domain, struct fi_rx_attr* attr, struct fid_ep** srx, void* context);
    int (*query_atomic)(struct fid_domain* domain, enum fi_datatype datatype, enum fi_op op,
                        struct fi_atomic_attr* attr, uint64_t flags);
    int (*query_collective)(struct fid_domain* domain, enum fi_collective_op coll, struct fi_collective_attr* attr,
                            uint64_t flags);
    int (*endpoint2)(struct fid_domain* domain, struct fi_info* info, struct fid_ep** ep, uint64_t flags,
                     void* context);
};

struct fid_domain {
    struct fid fid;
    struct fi_ops_domain* ops;
    struct fi_ops_mr* mr;
};

static inline int fi_domain(struct fid_fabric* fabric, struct fi_info* info, struct fid_domain** domain,
                            void* context) {
    return fabric->ops->domain(fabric, info, domain, context);
}

static inline int fi_domain2(struct fid_fabric* fabric, struct fi_info* info, struct fid_domain** domain,
                             uint64_t flags, void* context) {
    if (flags != 0 && !FI_CHECK_OP(fabric->ops, struct fi_ops_fabric, domain2))
        return -FI_ENOSYS;
    return flags != 0 ? fabric->ops->domain2(fabric, info, domain, flags, context)
                      : fi_domain(fabric, info, domain, context);
}

/* For fi_domain_bind: report registrations on the event queue. */
#define FI_REG_MR (1ULL << 59)

static inline int fi_domain_bind(struct fid_domain* domain, struct fid* eq, uint64_t flags) {
    return domain->fid.ops->bind(&domain->fid, eq, flags);
}

static inline int fi_wait_open(struct fid_fabric* fabric, struct fi_wait_attr* attr, struct fid_wait** set) {
    return fabric->ops->wait_open(fabric, attr, set);
}

static inline int fi_poll_open(struct fid_domain* domain, struct fi_poll_attr* attr, struct fid_poll** set) {
    return domain->ops->poll_open(domain, attr, set);
}

static inline int fi_cq_open(struct fid_domain* domain, struct fi_cq_attr* attr, struct fid_cq** cq, void* context) {
    return domain->ops->cq_open(domain, attr, cq, context);
}

static inline int fi_cntr_open(struct fid_domain* domain, struct fi_cntr_attr* attr, struct fid_cntr** cntr,
                               void* context) {
    return domain->ops->cntr_open(domain, attr, cntr, context);
}

/* ---- Address vectors turn endpoints' names into fi_addr_t. See fi_av(3). ---- */

#define FI_UNIVERSE (1ULL << 57)  /* a new set holds the whole vector */
#define FI_SYNC_ERR (1ULL << 58)  /* an insertion's context is an array of int, for each name's status */
#define FI_SYMMETRIC (1ULL << 59) /* every node has the same endpoints */

struct fi_av_attr {
    enum fi_av_type type;
    int rx_ctx_bits;
    size_t count; /* a hint */
    size_t ep_per_node;
    const char* name;
    void* map_addr;
    uint64_t flags;
};

/* The collectives that a set will be used for. */
#define FI_BARRIER_SET (1ULL << 40)
#define FI_BROADCAST_SET (1ULL << 41)
#define FI_ALLTOALL_SET (1ULL << 42)
#define FI_ALLREDUCE_SET (1ULL << 43)
#define FI_ALLGATHER_SET (1ULL << 44)
#define FI_REDUCE_SCATTER_SET (1ULL << 45)
#define FI_REDUCE_SET (1ULL << 46)
#define FI_SCATTER_SET (1ULL << 47)
#define FI_GATHER_SET (1ULL << 48)

struct fi_av_set_attr {
    size_t count;
    fi_addr_t start_addr;
    fi_addr_t end_addr; /* included */
    uint64_t stride;
    size_t comm_key_size;
    uint8_t* comm_key;
    uint64_t flags;
};

struct fi_ops_av {
    size_t size;
    int (*insert)(struct fid_av* av, const void* names, size_t count, fi_addr_t* peers, uint64_t flags, void* context);
    int (*insertsvc)(struct fid_av* av, const char* node, const char* service, fi_addr_t* peer, uint64_t flags,
                     void* context);
    int (*insertsym)(struct fid_av* av, const char* node, size_t node_count, const char* service, size_t service_count,
                     fi_addr_t* peers, uint64_t flags, void* context);
    int (*remove)(struct fid_av* av, fi_addr_t* peers, size_t count, uint64_t flags);
    int (*lookup)(struct fid_av* av, fi_addr_t peer, void* name, size_t* len);
    const char* (*straddr)(struct fid_av* av, const void* name, char* buf, size_t* len);
    int (*av_set)(struct fid_av* av, struct fi_av_set_attr* attr, struct fid_av_set** set, void* context);
    int (*insert_auth_key)(struct fid_av* av, const void* key, size_t key_size, fi_addr_t* handle, uint64_t flags);
    int (*lookup_auth_key)(struct fid_av* av, fi_addr_t handle, void* key, size_t* key_size);
    int (*set_user_id)(struct fid_av* av, fi_addr_t peer, fi_addr_t user_id, uint64_t flags);
};

struct fid_av {
    struct fid fid;
    struct fi_ops_av* ops;
};

static inline int fi_av_open(struct fid_domain* domain, struct fi_av_attr* attr, struct fid_av** av, void* context) {
    return domain->ops->av_open(domain, attr, av, context);
}

static inline int fi_av_bind(struct fid_av* av, struct fid* eq, uint64_t flags) {
    return av->fid.ops->bind(&av->fid, eq, flags);
}

/* The insertions return how many names went in. */
static inline int fi_av_insert(struct fid_av* av, const void* names, size_t count, fi_addr_t* peers, uint64_t flags,
                               void* context) {
    return av->ops->insert(av, names, count, peers, flags, context);
}

static inline int fi_av_insertsvc(struct fid_av* av, const char* node, const char* service, fi_addr_t* peer,
                                  uint64_t flags, void* context) {
    return av->ops->insertsvc(av, node, service, peer, flags, context);
}

static inline int fi_av_insertsym(struct fid_av* av, const char* node, size_t node_count, const char* service,
                                  size_t service_count, fi_addr_t* peers, uint64_t flags, void* context) {
    return av->ops->insertsym(av, node, node_count, service, service_count, peers, flags, context);
}

static inline int fi_av_remove(struct fid_av* av, fi_addr_t* peers, size_t count, uint64_t flags) {
    return av->ops->remove(av, peers, count, flags);
}

static inline int fi_av_lookup(struct fid_av* av, fi_addr_t peer, void* name, size_t* len) {
    return av->ops->lookup(av, peer, name, len);
}

static inline const char* fi_av_straddr(struct fid_av* av, const void* name, char* buf, size_t* len) {
    return av->ops->straddr(av, name, buf, len);
}

/* Chooses the value that completions give as this peer's address. */
static inline int fi_av_set_user_id(struct fid_av* av, fi_addr_t peer, fi_addr_t user_id, uint64_t flags) {
    if (!FI_CHECK_OP(av->ops, struct fi_ops_av, set_user_id))
        return -FI_ENOSYS;
    return av->ops->set_user_id(av, peer, user_id, flags);
}

static inline int fi_av_insert_auth_key(struct fid_av* av, const void* key, size_t key_size, fi_addr_t* handle,
                                        uint64_t flags) {
    if (!FI_CHECK_OP(av->ops, struct fi_ops_av, insert_auth_key))
        return -FI_ENOSYS;
    return av->ops->insert_auth_key(av, key, key_size, handle, flags);
}

static inline int fi_av_lookup_auth_key(struct fid_av* av, fi_addr_t handle, void* key, size_t* key_size) {
    if (!FI_CHECK_OP(av->ops, struct fi_ops_av, lookup_auth_key))
        return -FI_ENOSYS;
    return av->ops->lookup_auth_key(av, handle, key, key_size);
}

/* The address of one receive context of a scalable endpoint. */
static inline fi_addr_t fi_rx_addr(fi_addr_t peer, int rx_index, int rx_ctx_bits) {
    return rx_ctx_bits > 0 ? peer | (fi_addr_t)rx_index << (64 - rx_ctx_bits) : peer;
}

/* The address of a peer within a peer group. */
static inline fi_addr_t fi_group_addr(fi_addr_t peer, uint32_t group_id) {
    return peer | (fi_addr_t)group_id << 32;
}

/* ---- Memory regions. See fi_mr(3). ---- */

#define FI_MR_DMABUF (1ULL << 40)
#define FI_MR_SINGLE_USE (1ULL << 41)
#define FI_HMEM_HOST_ALLOC (1ULL << 45)
#define FI_HMEM_DEVICE_ONLY (1ULL << 46)

/* Whose memory it is: the host's, or a kind of accelerator's. */
enum fi_hmem_iface { FI_HMEM_SYSTEM, FI_HMEM_CUDA, FI_HMEM_ROCR, FI_HMEM_ZE, FI_HMEM_NEURON, FI_HMEM_SYNAPSEAI };

struct fid_mr {
    struct fid fid;
    void* mem_desc;
    uint64_t key;
};

struct fi_mr_dmabuf {
    int fd;
    uint64_t offset;
    size_t len;
    void* base_addr;
};

struct fi_mr_auth_key {
    struct fid_av* av;
    fi_addr_t src_addr;
};

struct fi_mr_attr {
    __extension__ union {
        const struct iovec* mr_iov;
        const struct fi_mr_dmabuf* dmabuf; /* with FI_MR_DMABUF */
    };
    size_t iov_count;
    uint64_t access;
    uint64_t offset;
    uint64_t requested_key;
    void* context;
    size_t auth_key_size;
    uint8_t* auth_key;
    enum fi_hmem_iface iface;
    union {
        uint64_t reserved;
        int cuda;
        int neuron;
        int rocr;
        int synapseai;
        int ze;
    } device;
    void* hmem_data;
    size_t page_size;
    const struct fid_mr* base_mr;
    size_t sub_mr_cnt;
};

struct fi_mr_modify {
    uint64_t flags;
    struct fi_mr_attr attr;
};

struct fi_ops_mr {
    size_t size;
    int (*reg)(struct fid* domain, const void* buf, size_t len, uint64_t rights, uint64_t offset,
               uint64_t requested_key, uint64_t flags, struct fid_mr** mr, void* context);
    int (*regv)(struct fid* domain, const struct iovec* iov, size_t count, uint64_t rights, uint64_t offset,
                uint64_t requested_key, uint64_t flags, struct fid_mr** mr, void* context);
    int (*regattr)(struct fid* domain, const struct fi_mr_attr* attr, uint64_t flags, struct fid_mr** mr);
};

static inline int fi_mr_reg(struct fid_domain* domain, const void* buf, size_t len, uint64_t rights, uint64_t offset,
                            uint64_t requested_key, uint64_t flags, struct fid_mr** mr, void* context) {
    return domain->mr->reg(&domain->fid, buf, len, rights, offset, requested_key, flags, mr, context);
}

static inline int fi_mr_regv(struct fid_domain* domain, const struct iovec* iov, size_t count, uint64_t rights,
                             uint64_t offset, uint64_t requested_key, uint64_t flags, struct fid_mr** mr,
                             void* context) {
    return domain->mr->regv(&domain->fid, iov, count, rights, offset, requested_key, flags, mr, context);
}

static inline int fi_mr_regattr(struct fid_domain* domain, const struct fi_mr_attr* attr, uint64_t flags,
                                struct fid_mr** mr) {
    return domain->mr->regattr(&domain->fid, attr, flags, mr);
}

static inline int fi_mr_bind(struct fid_mr* mr, struct fid* other, uint64_t flags) {
    return mr->fid.ops->bind(&mr->fid, other, flags);
}

static inline int fi_mr_enable(struct fid_mr* mr) {
    return fi_control(&mr->fid, FI_ENABLE, NULL);
}

/* Says that other pages now lie behind these parts of the region. */
static inline int fi_mr_refresh(struct fid_mr* mr, const struct iovec* iov, size_t count, uint64_t flags) {
    struct fi_mr_modify change;
    memset(&change, 0, sizeof change);
    change.attr.mr_iov = iov;
    change.attr.iov_count = count;
    change.flags = flags;
    return fi_control(&mr->fid, FI_REFRESH, &change);
}

/* What local operations pass as `desc`. */
static inline void* fi_mr_desc(struct fid_mr* mr) {
    return mr->mem_desc;
}

/* What peers pass as `key`. */
static inline uint64_t fi_mr_key(struct fid_mr* mr) {
    return mr->key;
}

/* The key as bytes, which a peer gives to fi_mr_map_raw. */
static inline int fi_mr_raw_attr(struct fid_mr* mr, uint64_t* base_addr, uint8_t* raw_key, size_t* key_size,
                                 uint64_t flags) {
    struct fi_mr_raw_attr request = {flags, base_addr, raw_key, key_size};
    return fi_control(&mr->fid, FI_GET_RAW_MR, &request);
}

static inline int fi_mr_map_raw(struct fid_domain* domain, uint64_t base_addr, uint8_t* raw_key, size_t key_size,
                                uint64_t* key, uint64_t flags) {
    struct fi_mr_map_raw request = {flags, base_addr, raw_key, key_size, key};
    return fi_control(&domain->fid, FI_MAP_RAW_MR, &request);
}

static inline int fi_mr_unmap_key(struct fid_domain* domain, uint64_t key) {
    return fi_control(&domain->fid, FI_UNMAP_KEY, &key);
}

/* The value of device.ze. */
static inline int fi_hmem_ze_device(int driver, int device) {
    return device | (driver << 16);
}

/* For fi_set_ops: the program's own copies to and from an accelerator. */
#define FI_SET_OPS_HMEM_OVERRIDE "hmem_override_ops"

struct fi_hmem_override_ops {
    size_t size;
    ssize_t (*copy_from_hmem_iov)(void* to, size_t len, enum fi_hmem_iface iface, uint64_t device,
                                  const struct iovec* iov, size_t count, uint64_t offset);
    ssize_t (*copy_to_hmem_iov)(enum fi_hmem_iface iface, uint64_t device, const struct iovec* iov, size_t count,
                                uint64_t offset, const void* from, size_t len);
};

#ifdef __cplusplus
}
#endif

#endif
