/* Tagged messages between two endpoints of one process: the tag, not the order of arrival, picks the receive. */
#include <rdma/fi_tagged.h>

#include "example.h"

int main(void) {
    struct network net = open_network(FI_EP_RDM, FI_TAGGED, NULL, NULL, 0);
    struct fid_ep* sender = open_endpoint(&net, net.info, &net.av->fid);
    struct fid_ep* receiver = open_endpoint(&net, net.info, &net.av->fid);
    const struct name name = name_of(&receiver->fid);
    const fi_addr_t peer = insert_peer(&net, name.bytes);

    /* Small messages can be injected: the buffer is free at once, and no completion follows. */
    POST(net.cq, fi_tinject(sender, "first", sizeof "first", peer, 0x11));
    POST(net.cq, fi_tinject(sender, "second", sizeof "second", peer, 0x22));

    /* Ask for tag 0x22 exactly, and then for any tag from 0x10 to 0x1f. */
    const struct { uint64_t tag, ignore; } wanted[] = {{0x22, 0}, {0x10, 0x0f}};
    for (int i = 0; i < 2; ++i) {
        char text[16];
        POST(net.cq,
             fi_trecv(receiver, text, sizeof text, NULL, FI_ADDR_UNSPEC, wanted[i].tag, wanted[i].ignore, text));
        const struct fi_cq_tagged_entry done = await_completion(net.cq);
        printf("tag %#x: %s\n", (unsigned)done.tag, (const char*)done.op_context);
    }

    CHECK(fi_close(&sender->fid));
    CHECK(fi_close(&receiver->fid));
    close_network(&net);
    return 0;
}
