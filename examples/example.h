/* The set-up that the examples share. Any failure ends the program with a message. */
#ifndef EXAMPLE_H
#define EXAMPLE_H

#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

#define CHECK(call) check(call, #call)

/* Posts an operation. While there is no room for it, reading no entries from the queue lets the library make some. */
#define POST(cq, call)                                                                                                 \
    do {                                                                                                               \
        ssize_t status;                                                                                                \
        while ((status = (call)) == -FI_EAGAIN)                                                                        \
            fi_cq_read(cq, NULL, 0);                                                                                   \
        check(status, #call);                                                                                          \
    } while (0)

static inline ssize_t check(ssize_t result, const char* call) {
    if (result < 0) {
        fprintf(stderr, "%s: %s\n", call, fi_strerror((int)-result));
        exit(1);
    }
    return result;
}

/* What a program opens once. */
struct network {
    struct fi_info* info;
    struct fid_fabric* fabric;
    struct fid_domain* domain;
    struct fid_cq* cq;
    struct fid_av* av;
};

/* Opens the best provider that FI_PROVIDER allows. The address is the peer's or, with FI_SOURCE, our own. */
static inline struct network open_network(enum fi_ep_type type, uint64_t caps, const char* host, const char* port,
                                          uint64_t flags) {
    struct network net = {0};
    struct fi_info* hints = fi_allocinfo();
    CHECK(hints ? 0 : -FI_ENOMEM);
    hints->caps = caps;
    hints->addr_format = host ? FI_SOCKADDR : FI_FORMAT_UNSPEC;
    hints->ep_attr->type = type;
    hints->tx_attr->msg_order = FI_ORDER_SAS;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    CHECK(fi_getinfo(FI_VERSION(2, 0), host, port, flags, hints, &net.info));
    fi_freeinfo(hints);

    struct fi_cq_attr cq_attr = {.format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_FD};
    struct fi_av_attr av_attr = {.type = FI_AV_TABLE};
    CHECK(fi_fabric(net.info->fabric_attr, &net.fabric, NULL));
    CHECK(fi_domain(net.fabric, net.info, &net.domain, NULL));
    CHECK(fi_cq_open(net.domain, &cq_attr, &net.cq, NULL));
    if (type != FI_EP_MSG)
        CHECK(fi_av_open(net.domain, &av_attr, &net.av, NULL));
    return net;
}

static inline void close_network(struct network* net) {
    if (net->av)
        CHECK(fi_close(&net->av->fid));
    CHECK(fi_close(&net->cq->fid));
    CHECK(fi_close(&net->domain->fid));
    CHECK(fi_close(&net->fabric->fid));
    fi_freeinfo(net->info);
}

/* `peers` is the address vector or, for a connected endpoint, an event queue. */
static inline struct fid_ep* open_endpoint(struct network* net, struct fi_info* info, struct fid* peers) {
    struct fid_ep* ep = NULL;
    CHECK(fi_endpoint(net->domain, info, &ep, NULL));
    CHECK(fi_ep_bind(ep, peers, 0));
    CHECK(fi_ep_bind(ep, &net->cq->fid, FI_TRANSMIT | FI_RECV));
    CHECK(fi_enable(ep));
    return ep;
}

struct name {
    _Alignas(struct sockaddr_in6) char bytes[FI_NAME_MAX];
};

/* Real programs pass names to their peers through a launcher, a file or a socket. */
static inline struct name name_of(struct fid* endpoint) {
    struct name name = {{0}};
    size_t size = sizeof name.bytes;
    CHECK(fi_getname(endpoint, name.bytes, &size));
    return name;
}

static inline fi_addr_t insert_peer(struct network* net, const void* name) {
    fi_addr_t peer = FI_ADDR_NOTAVAIL;
    CHECK(fi_av_insert(net->av, name, 1, &peer, 0, NULL) == 1 ? 0 : -FI_EADDRNOTAVAIL);
    return peer;
}

static inline void print_port(struct fid* endpoint) {
    /* IPv4 and IPv6 keep the port in the same place. */
    struct sockaddr_in address;
    const struct name name = name_of(endpoint);
    memcpy(&address, name.bytes, sizeof address);
    printf("listening on port %u\n", ntohs(address.sin_port));
    fflush(stdout);
}

/* Sleeps until an operation completes, for ten seconds at most. */
static inline struct fi_cq_tagged_entry await_completion(struct fid_cq* cq) {
    struct fi_cq_tagged_entry entry;
    struct fi_cq_err_entry error = {0};
    const ssize_t count = fi_cq_sread(cq, &entry, 1, NULL, 10000);
    if (count == -FI_EAVAIL && fi_cq_readerr(cq, &error, 0) == 1)
        check(-error.err, fi_cq_strerror(cq, error.prov_errno, error.err_data, NULL, 0));
    check(count == -FI_EAGAIN ? -FI_ETIMEDOUT : count, "fi_cq_sread");
    return entry;
}

#endif
