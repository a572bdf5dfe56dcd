/* One endpoint writes, updates and reads memory that another has registered. The target posts nothing. */
#include <inttypes.h>

#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>

#include "example.h"

int main(void) {
    struct network net = open_network(FI_EP_RDM, FI_RMA | FI_ATOMIC, NULL, NULL, 0);
    struct fid_ep* ep = open_endpoint(&net, net.info, &net.av->fid);
    struct fid_ep* target = open_endpoint(&net, net.info, &net.av->fid);
    const struct name name = name_of(&target->fid);
    const fi_addr_t peer = insert_peer(&net, name.bytes);

    /* With no mr_mode bits in the hints, the program chooses the key, and peers address the region by offset. */
    uint64_t window[4] = {0};
    const uint64_t key = 42;
    const uint64_t offset = 2 * sizeof window[0];
    struct fid_mr* mr = NULL;
    CHECK(fi_mr_reg(net.domain, window, sizeof window, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, key, 0, &mr, NULL));

    uint64_t value = 100;
    POST(net.cq, fi_write(ep, &value, sizeof value, NULL, peer, offset, key, NULL));
    await_completion(net.cq);

    uint64_t old = 0;
    value = 5;
    POST(net.cq, fi_fetch_atomic(ep, &value, 1, NULL, &old, NULL, peer, offset, key, FI_UINT64, FI_SUM, NULL));
    await_completion(net.cq);
    printf("added 5 to %" PRIu64 "\n", old);

    const uint64_t expected = 105;
    value = 7;
    POST(net.cq, fi_compare_atomic(ep, &value, 1, NULL, &expected, NULL, &old, NULL, peer, offset, key, FI_UINT64,
                                   FI_CSWAP, NULL));
    await_completion(net.cq);
    printf("swapped out %" PRIu64 "\n", old);

    POST(net.cq, fi_read(ep, &old, sizeof old, NULL, peer, offset, key, NULL));
    await_completion(net.cq);
    printf("read %" PRIu64 "\n", old);

    CHECK(fi_close(&ep->fid));
    CHECK(fi_close(&target->fid));
    CHECK(fi_close(&mr->fid));
    close_network(&net);
    return 0;
}
