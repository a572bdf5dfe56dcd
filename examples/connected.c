/* A connection: the server accepts one client, prints its message, and ends when the client has left. */
#include "example.h"

/* Sleeps until the next event, which must be the expected one. */
static struct fi_info* await_event(struct fid_eq* eq, uint32_t expected) {
    struct fi_eq_cm_entry entry;
    struct fi_eq_err_entry error = {0};
    uint32_t event = 0;
    const ssize_t size = fi_eq_sread(eq, &event, &entry, sizeof entry, -1, 0);
    if (size == -FI_EAVAIL && fi_eq_readerr(eq, &error, 0) > 0)
        check(-error.err, "the connection failed");
    check(size, "fi_eq_sread");
    CHECK(event == expected ? 0 : -FI_EOPBADSTATE);
    return entry.info;
}

static void serve(struct network* net, struct fid_eq* eq) {
    struct fid_pep* listener = NULL;
    CHECK(fi_passive_ep(net->fabric, net->info, &listener, NULL));
    CHECK(fi_pep_bind(listener, &eq->fid, 0));
    CHECK(fi_listen(listener));
    print_port(&listener->fid);

    struct fi_info* request = await_event(eq, FI_CONNREQ);
    struct fid_ep* ep = open_endpoint(net, request, &eq->fid);
    fi_freeinfo(request);
    char text[256];
    POST(net->cq, fi_recv(ep, text, sizeof text, NULL, FI_ADDR_UNSPEC, NULL));
    CHECK(fi_accept(ep, NULL, 0));
    await_event(eq, FI_CONNECTED);

    printf("received: %.*s\n", (int)await_completion(net->cq).len, text);
    await_event(eq, FI_SHUTDOWN);
    CHECK(fi_close(&ep->fid));
    CHECK(fi_close(&listener->fid));
}

static void call(struct network* net, struct fid_eq* eq, const char* text) {
    struct fid_ep* ep = open_endpoint(net, net->info, &eq->fid);
    CHECK(fi_connect(ep, net->info->dest_addr, NULL, 0));
    await_event(eq, FI_CONNECTED);

    POST(net->cq, fi_send(ep, text, strlen(text), NULL, FI_ADDR_UNSPEC, NULL));
    await_completion(net->cq);
    CHECK(fi_shutdown(ep, 0));
    CHECK(fi_close(&ep->fid));
}

int main(int argc, char** argv) {
    if (argc != 3 && argc != 4) {
        fputs("usage: connected HOST PORT        listen; port 0 takes a free one\n"
              "       connected HOST PORT TEXT   connect and send\n",
              stderr);
        return 2;
    }
    const int server = argc == 3;
    struct network net = open_network(FI_EP_MSG, FI_MSG, argv[1], argv[2], server ? FI_SOURCE : 0);
    struct fi_eq_attr attr = {.wait_obj = FI_WAIT_UNSPEC};
    struct fid_eq* eq = NULL;
    CHECK(fi_eq_open(net.fabric, &attr, &eq, NULL));

    if (server)
        serve(&net, eq);
    else
        call(&net, eq, argv[3]);

    CHECK(fi_close(&eq->fid));
    close_network(&net);
    return 0;
}
