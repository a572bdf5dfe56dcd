/* Passes small tagged messages between two endpoints of one process, for callgrind to count what measured() does. */
#include "examples/example.h"

#include <rdma/fi_tagged.h>

struct pair {
    struct fid_cq* cq;
    struct fid_ep* sender;
    struct fid_ep* receiver;
    fi_addr_t to;
};

static void pass(const struct pair* pair, uint64_t count) {
    for (uint64_t sent = 0; sent < count; ++sent) {
        uint64_t received = UINT64_MAX;
        struct fi_cq_tagged_entry entry;
        CHECK(fi_trecv(pair->receiver, &received, sizeof received, NULL, FI_ADDR_UNSPEC, 7, 0xff00, NULL));
        POST(pair->cq, fi_tinject(pair->sender, &sent, sizeof sent, pair->to, 7));
        while (fi_cq_read(pair->cq, &entry, 1) == -FI_EAGAIN) {
        }
        CHECK(received == sent ? 0 : -FI_EIO);
    }
}

__attribute__((noinline)) void measured(const struct pair* pair, uint64_t count) {
    pass(pair, count);
}

int main(int argc, char** argv) {
    CHECK(argc == 2 ? 0 : -FI_EINVAL);
    const uint64_t count = strtoull(argv[1], NULL, 10);
    struct network net = open_network(FI_EP_RDM, FI_TAGGED, NULL, NULL, 0);
    /* A program that polls has no wait object. */
    struct fi_cq_attr polled = {.format = FI_CQ_FORMAT_TAGGED};
    CHECK(fi_close(&net.cq->fid));
    CHECK(fi_cq_open(net.domain, &polled, &net.cq, NULL));

    struct pair pair = {.cq = net.cq};
    pair.sender = open_endpoint(&net, net.info, &net.av->fid);
    pair.receiver = open_endpoint(&net, net.info, &net.av->fid);
    const struct name name = name_of(&pair.receiver->fid);
    pair.to = insert_peer(&net, name.bytes);
    pass(&pair, count);
    measured(&pair, count);

    CHECK(fi_close(&pair.sender->fid));
    CHECK(fi_close(&pair.receiver->fid));
    close_network(&net);
    return 0;
}
