/* A server that sleeps in epoll beside its other descriptors, and outlives its clients. It answers each request with
 * the same text in capitals, until SIGINT or SIGTERM. */
#include <ctype.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "example.h"

#define CHECK_SYSTEM(call) check((call) < 0 ? -errno : 0, #call)

/* The client says where the answer is to go. */
struct request {
    struct name client;
    char text[192];
};

/* Receives a request, sends the answer from the same memory, and starts again. */
struct slot {
    struct request request;
    fi_addr_t client;
};

static void await_request(struct network* net, struct fid_ep* ep, struct slot* slot) {
    if (slot->client != FI_ADDR_NOTAVAIL)
        CHECK(fi_av_remove(net->av, &slot->client, 1, 0));
    *slot = (struct slot){.client = FI_ADDR_NOTAVAIL};
    POST(net->cq, fi_recv(ep, &slot->request, sizeof slot->request, NULL, FI_ADDR_UNSPEC, slot));
}

/* Returns false if there is nobody to answer. */
static int answer(struct network* net, struct fid_ep* ep, struct slot* slot) {
    if (fi_av_insert(net->av, slot->request.client.bytes, 1, &slot->client, 0, NULL) != 1)
        return 0;
    char* text = slot->request.text;
    for (size_t i = 0; i < sizeof slot->request.text; ++i)
        text[i] = (char)toupper((unsigned char)text[i]);
    ssize_t status;
    while ((status = fi_send(ep, text, sizeof slot->request.text, NULL, slot->client, slot)) == -FI_EAGAIN)
        fi_cq_read(net->cq, NULL, 0);
    return status == 0;
}

static void handle_completions(struct network* net, struct fid_ep* ep) {
    struct fi_cq_tagged_entry done;
    ssize_t count;
    while ((count = fi_cq_read(net->cq, &done, 1)) != -FI_EAGAIN) {
        if (count == -FI_EAVAIL) {
            /* A client that has died, or sent too much, fails only its own operation. */
            struct fi_cq_err_entry error = {0};
            CHECK(fi_cq_readerr(net->cq, &error, 0));
            fprintf(stderr, "dropped a request: %s\n", fi_strerror(error.err));
            await_request(net, ep, error.op_context);
        } else if (CHECK(count) && ((done.flags & FI_SEND) || !answer(net, ep, done.op_context))) {
            await_request(net, ep, done.op_context);
        }
    }
}

static int serve(const char* host, const char* port) {
    sigset_t stop;
    sigemptyset(&stop);
    sigaddset(&stop, SIGINT);
    sigaddset(&stop, SIGTERM);
    CHECK_SYSTEM(sigprocmask(SIG_BLOCK, &stop, NULL));

    struct network net = open_network(FI_EP_RDM, FI_MSG, host, port, FI_SOURCE);
    struct fid_ep* ep = open_endpoint(&net, net.info, &net.av->fid);
    struct slot slots[16];
    for (size_t i = 0; i < sizeof slots / sizeof slots[0]; ++i) {
        slots[i].client = FI_ADDR_NOTAVAIL;
        await_request(&net, ep, &slots[i]);
    }

    int cq_fd, signal_fd, epoll_fd;
    CHECK(fi_control(&net.cq->fid, FI_GETWAIT, &cq_fd));
    CHECK_SYSTEM(signal_fd = signalfd(-1, &stop, 0));
    CHECK_SYSTEM(epoll_fd = epoll_create1(0));
    struct epoll_event event = {.events = EPOLLIN, .data.fd = signal_fd};
    CHECK_SYSTEM(epoll_ctl(epoll_fd, EPOLL_CTL_ADD, signal_fd, &event));
    event.data.fd = cq_fd;
    CHECK_SYSTEM(epoll_ctl(epoll_fd, EPOLL_CTL_ADD, cq_fd, &event));
    print_port(&ep->fid);

    while (event.data.fd != signal_fd) {
        handle_completions(&net, ep);
        /* The descriptor is only sure to wake us once fi_trywait has found nothing left to do. */
        struct fid* waited = &net.cq->fid;
        const int timeout = fi_trywait(net.fabric, &waited, 1) == 0 ? -1 : 0;
        if (epoll_wait(epoll_fd, &event, 1, timeout) < 0 && errno != EINTR)
            check(-errno, "epoll_wait");
    }

    close(epoll_fd);
    close(signal_fd);
    CHECK(fi_close(&ep->fid));
    close_network(&net);
    return 0;
}

static int ask(const char* host, const char* port, const char* text) {
    struct request request = {0};
    char reply[sizeof request.text];
    CHECK(snprintf(request.text, sizeof request.text, "%s", text) < (int)sizeof request.text ? 0 : -FI_EMSGSIZE);

    struct network net = open_network(FI_EP_RDM, FI_MSG, host, port, 0);
    struct fid_ep* ep = open_endpoint(&net, net.info, &net.av->fid);
    const fi_addr_t server = insert_peer(&net, net.info->dest_addr);
    request.client = name_of(&ep->fid);
    POST(net.cq, fi_recv(ep, reply, sizeof reply, NULL, FI_ADDR_UNSPEC, NULL));
    POST(net.cq, fi_send(ep, &request, sizeof request, NULL, server, NULL));
    await_completion(net.cq);
    await_completion(net.cq);
    printf("%.*s\n", (int)sizeof reply, reply);

    CHECK(fi_close(&ep->fid));
    close_network(&net);
    return 0;
}

int main(int argc, char** argv) {
    if (argc == 3)
        return serve(argv[1], argv[2]);
    if (argc == 4)
        return ask(argv[1], argv[2], argv[3]);
    fputs("usage: epoll_server HOST PORT        serve; port 0 takes a free one\n"
          "       epoll_server HOST PORT TEXT   be a client\n",
          stderr);
    return 2;
}
