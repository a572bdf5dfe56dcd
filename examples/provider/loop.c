/*
 * "loop", a provider plugin that is as small as one can be and still carry a message. Its FI_EP_DGRAM endpoints reach
 * others in the same process, from one thread. Each holds one posted receive, and drops a datagram that finds none.
 */
#include <stdlib.h>
#include <string.h>

#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <rdma/providers/fi_log.h>
#include <rdma/providers/fi_prov.h>

enum { MAX_ENDPOINTS = 64, CQ_SIZE = 64 };

struct cq {
    struct fid_cq fid;
    size_t count;
    struct fi_cq_msg_entry entries[CQ_SIZE];
};

struct ep {
    struct fid_ep fid;
    struct cq* cq;
    fi_addr_t name;
    int posted;
    struct fi_cq_msg_entry receive;
    void* buffer;
};

static struct fi_provider provider;
/* An endpoint's name, and its fi_addr_t too, is its index here. */
static struct ep* endpoints[MAX_ENDPOINTS];

/* Callers do not check for empty slots. This fills those that return an error code. */
static ssize_t unsupported(void) {
    return -FI_ENOSYS;
}
#define NO ((void*)unsupported)

static int close_object(struct fid* fid) {
    free(fid);
    return 0;
}

static const struct fi_ops object_ops = {sizeof object_ops, close_object, NO, NO, NO, NO, NO};

static void* new_object(size_t size, size_t fclass, void* context) {
    struct fid* fid = calloc(1, size);
    if (fid)
        *fid = (struct fid){fclass, context, (struct fi_ops*)&object_ops};
    return fid;
}

/* Messages */

static ssize_t ep_recv(struct fid_ep* fid, void* buf, size_t len, void* desc, fi_addr_t from, void* context) {
    (void)desc, (void)from;
    struct ep* ep = (struct ep*)fid;
    if (ep->posted)
        return -FI_EAGAIN;
    ep->posted = 1;
    ep->buffer = buf;
    ep->receive = (struct fi_cq_msg_entry){context, FI_MSG | FI_RECV, len};
    return 0;
}

static ssize_t ep_send(struct fid_ep* fid, const void* buf, size_t len, void* desc, fi_addr_t to, void* context) {
    (void)desc;
    struct cq* cq = ((struct ep*)fid)->cq;
    if (cq->count == CQ_SIZE)
        return -FI_EAGAIN;
    cq->entries[cq->count++] = (struct fi_cq_msg_entry){context, FI_MSG | FI_SEND, 0};

    struct ep* peer = to < MAX_ENDPOINTS ? endpoints[to] : NULL;
    if (!peer || !peer->posted || len > peer->receive.len || peer->cq->count == CQ_SIZE) {
        FI_INFO(&provider, FI_LOG_EP_DATA, "dropped %zu bytes\n", len);
        return 0;
    }
    memcpy(peer->buffer, buf, len);
    peer->receive.len = len;
    peer->cq->entries[peer->cq->count++] = peer->receive;
    peer->posted = 0;
    return 0;
}

static ssize_t cq_read(struct fid_cq* fid, void* buf, size_t count) {
    struct cq* cq = (struct cq*)fid;
    if (cq->count == 0)
        return -FI_EAGAIN;
    count = count < cq->count ? count : cq->count;
    cq->count -= count;
    memcpy(buf, cq->entries, count * sizeof *cq->entries);
    memmove(cq->entries, cq->entries + count, cq->count * sizeof *cq->entries);
    return (ssize_t)count;
}

/* Addresses */

static int ep_getname(fid_t fid, void* addr, size_t* addrlen) {
    const size_t room = *addrlen;
    *addrlen = sizeof(fi_addr_t);
    if (room < *addrlen)
        return -FI_ETOOSMALL;
    memcpy(addr, &((struct ep*)fid)->name, *addrlen);
    return 0;
}

static int av_insert(struct fid_av* av, const void* addr, size_t count, fi_addr_t* out, uint64_t flags, void* context) {
    (void)av, (void)context;
    if (flags || !out)
        return -FI_EINVAL;
    memcpy(out, addr, count * sizeof *out);
    return (int)count;
}

/* Objects */

static int ep_close(struct fid* fid) {
    endpoints[((struct ep*)fid)->name] = NULL;
    return close_object(fid);
}

static int ep_bind(struct fid* fid, struct fid* other, uint64_t flags) {
    if (other->fclass == FI_CLASS_CQ && flags == (FI_TRANSMIT | FI_RECV))
        ((struct ep*)fid)->cq = (struct cq*)other;
    else if (other->fclass != FI_CLASS_AV)
        return -FI_EINVAL;
    return 0;
}

static int ep_control(struct fid* fid, int command, void* arg) {
    (void)arg;
    return command != FI_ENABLE ? -FI_ENOSYS : ((struct ep*)fid)->cq ? 0 : -FI_ENOCQ;
}

static int open_ep(struct fid_domain* domain, struct fi_info* info, struct fid_ep** out, void* context) {
    static const struct fi_ops fid_ops = {sizeof fid_ops, ep_close, ep_bind, ep_control, NO, NO, NO};
    static const struct fi_ops_ep ep_ops = {sizeof ep_ops, NO, NO, NO, NO, NO, NO, NO};
    static const struct fi_ops_cm cm_ops = {sizeof cm_ops, NO, ep_getname, NO, NO, NO, NO, NO, NO, NO};
    static const struct fi_ops_msg msg_ops = {sizeof msg_ops, ep_recv, NO, NO, ep_send, NO, NO, NO, NO, NO};
    (void)domain, (void)info;
    fi_addr_t name = 0;
    while (name < MAX_ENDPOINTS && endpoints[name])
        ++name;
    struct ep* ep = name < MAX_ENDPOINTS ? new_object(sizeof *ep, FI_CLASS_EP, context) : NULL;
    if (!ep)
        return -FI_ENOMEM;
    ep->fid.fid.ops = (struct fi_ops*)&fid_ops;
    ep->fid.ops = (struct fi_ops_ep*)&ep_ops;
    ep->fid.cm = (struct fi_ops_cm*)&cm_ops;
    ep->fid.msg = (struct fi_ops_msg*)&msg_ops;
    ep->name = name;
    endpoints[name] = ep;
    *out = &ep->fid;
    return 0;
}

static int open_cq(struct fid_domain* domain, struct fi_cq_attr* attr, struct fid_cq** out, void* context) {
    static const struct fi_ops_cq ops = {sizeof ops, cq_read, NO, NO, NO, NO, NO, NULL};
    (void)domain;
    if (attr->format != FI_CQ_FORMAT_MSG || attr->wait_obj != FI_WAIT_NONE)
        return -FI_ENOSYS;
    if (!(*out = new_object(sizeof(struct cq), FI_CLASS_CQ, context)))
        return -FI_ENOMEM;
    (*out)->ops = (struct fi_ops_cq*)&ops;
    return 0;
}

static int open_av(struct fid_domain* domain, struct fi_av_attr* attr, struct fid_av** out, void* context) {
    static const struct fi_ops_av ops = {sizeof ops, av_insert, NO, NO, NO, NO, NULL, NO, NO, NO, NO};
    (void)domain, (void)attr;
    if (!(*out = new_object(sizeof **out, FI_CLASS_AV, context)))
        return -FI_ENOMEM;
    (*out)->ops = (struct fi_ops_av*)&ops;
    return 0;
}

static int open_domain(struct fid_fabric* fabric, struct fi_info* info, struct fid_domain** out, void* context) {
    static const struct fi_ops_domain ops = {sizeof ops, open_av, open_cq, open_ep, NO, NO, NO, NO, NO, NO, NO, NO};
    (void)fabric, (void)info;
    if (!(*out = new_object(sizeof **out, FI_CLASS_DOMAIN, context)))
        return -FI_ENOMEM;
    (*out)->ops = (struct fi_ops_domain*)&ops;
    return 0;
}

/* The provider */

static int open_fabric(struct fi_fabric_attr* attr, struct fid_fabric** out, void* context) {
    static const struct fi_ops_fabric ops = {sizeof ops, open_domain, NO, NO, NO, NO, NO};
    (void)attr;
    if (!(*out = new_object(sizeof **out, FI_CLASS_FABRIC, context)))
        return -FI_ENOMEM;
    (*out)->ops = (struct fi_ops_fabric*)&ops;
    return 0;
}

static int getinfo(uint32_t version, const char* node, const char* service, uint64_t flags, const struct fi_info* hints,
                   struct fi_info** out) {
    (void)version, (void)flags;
    const uint64_t caps = FI_MSG | FI_SEND | FI_RECV | FI_LOCAL_COMM;
    size_t max_size = 4096;
    fi_param_get_size_t(&provider, "max_size", &max_size);

    /* A real provider checks every hint. */
    const struct fi_ep_attr* wanted = hints ? hints->ep_attr : NULL;
    if (node || service || (hints && hints->caps & ~caps) ||
        (wanted && ((wanted->type && wanted->type != FI_EP_DGRAM) || wanted->max_msg_size > max_size)))
        return -FI_ENODATA;

    /* The core fills in prov_name and the versions. */
    struct fi_info* info = fi_allocinfo();
    if (!info || !(info->fabric_attr->name = strdup("process")) || !(info->domain_attr->name = strdup("process"))) {
        fi_freeinfo(info);
        return -FI_ENOMEM;
    }
    info->caps = caps;
    info->ep_attr->type = FI_EP_DGRAM;
    info->ep_attr->max_msg_size = max_size;
    info->domain_attr->threading = FI_THREAD_DOMAIN;
    info->domain_attr->av_type = FI_AV_MAP;
    *out = info;
    return 0;
}

FI_EXT_INI {
    provider = (struct fi_provider){
        .version = FI_VERSION(1, 0),
        .fi_version = FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION),
        .name = "loop",
        .getinfo = getinfo,
        .fabric = open_fabric,
    };
    /* This is read from FI_LOOP_MAX_SIZE, and shown by fi_info -e. */
    fi_param_define(&provider, "max_size", FI_PARAM_SIZE_T, "Largest message in bytes (default: 4096)");
    return &provider;
}
