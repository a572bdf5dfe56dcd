/* A process for fi_top to look at. It prints its endpoint's name, and then answers each command with a line. */
#include "examples/example.h"

#include <inttypes.h>
#include <poll.h>
#include <rdma/fi_profile.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

static struct network net;
static struct fid_ep* ep;
static struct fid_profile* profile;
static struct fid_mr* region;
static char payload[4 << 20];
static char landing[4 << 20];
static enum { polling, sleeping, computing } mode;
static uint64_t completions;

/* What is repeated at each poll. */
static struct job {
    enum { sends, injects, writes, peeks } kind;
    uint64_t peer, tag, size, count;
} job;

static ssize_t start_one(void) {
    static struct fi_context context;
    const struct fi_msg_tagged peek = {.addr = job.peer, .tag = job.tag, .context = &context};
    switch (job.kind) {
    case sends:
        return fi_tsend(ep, payload, job.size, NULL, job.peer, job.tag, NULL);
    case injects:
        return fi_tinject(ep, payload, job.size, job.peer, job.tag);
    case writes:
        return fi_writedata(ep, payload, job.size, NULL, 0, job.peer, 0, job.tag, NULL);
    default:
        CHECK(fi_trecvmsg(ep, &peek, FI_PEEK));
        return -FI_EAGAIN;
    }
}

static void progress(void) {
    for (ssize_t status; job.count != 0 && (status = start_one()) != -FI_EAGAIN; --job.count)
        CHECK(status);
    struct fi_cq_tagged_entry entry;
    struct fi_cq_err_entry error = {0};
    for (ssize_t count; (count = fi_cq_read(net.cq, &entry, 1)) != -FI_EAGAIN; completions += count == 1)
        if (count == -FI_EAVAIL)
            CHECK(fi_cq_readerr(net.cq, &error, 0));
}

static void await_command(void) {
    struct pollfd watched[] = {{STDIN_FILENO, POLLIN, 0}, {-1, POLLIN, 0}};
    if (mode == sleeping)
        CHECK(fi_control(&net.cq->fid, FI_GETWAIT, &watched[1].fd));
    while (mode != computing && watched[0].revents == 0) {
        struct fid* queue = &net.cq->fid;
        progress();
        if (mode == polling || fi_trywait(net.fabric, &queue, 1) == 0)
            poll(watched, 2, mode == polling ? 5 : -1);
    }
}

static void open_and_print_name(void) {
    net = open_network(FI_EP_RDM, FI_TAGGED | FI_DIRECTED_RECV | FI_RMA, NULL, NULL, 0);
    ep = open_endpoint(&net, net.info, &net.av->fid);
    const struct name name = name_of(&ep->fid);
    for (size_t i = 0; i != sizeof name.bytes; ++i)
        printf("%02x", (unsigned char)name.bytes[i]);
}

static void insert(const char* digits) {
    struct name name = {{0}};
    for (size_t i = 0; i != sizeof name.bytes; ++i)
        CHECK(sscanf(digits + 2 * i, "%2hhx", (unsigned char*)&name.bytes[i]) == 1 ? 0 : -FI_EINVAL);
    printf("%" PRIu64, insert_peer(&net, name.bytes));
}

static void print_profile(void) {
    struct fi_profile_desc variables[100];
    size_t count = 0;
    uint64_t value = 0;
    if (!profile)
        CHECK(fi_profile_open(&ep->fid, 0, &profile, NULL));
    CHECK(fi_profile_query_vars(profile, NULL, &count) == 0 && count <= 100 ? 0 : -FI_EIO);
    CHECK(fi_profile_query_vars(profile, variables, &count) == (ssize_t)count ? 0 : -FI_EIO);
    CHECK(fi_profile_read_u64(profile, UINT32_MAX, &value) == -FI_EINVAL ? 0 : -FI_EIO);
    for (size_t i = 0; i != count; ++i) {
        CHECK(fi_profile_read_u64(profile, variables[i].id, &value));
        printf("%s=%" PRIu64 " ", variables[i].name, value);
    }
}

/* The child closes what it has inherited, as exit handlers do, and opens an endpoint of its own. */
static void fork_child(void) {
    const pid_t child = fork();
    if (child != 0) {
        CHECK(child > 0 && waitpid(child, NULL, WUNTRACED) == child ? 0 : -FI_EIO);
        printf(" %d", child);
        return;
    }
    fi_close(&ep->fid);
    open_and_print_name();
    fflush(stdout);
    raise(SIGSTOP);
    _exit(0);
}

static void close_endpoint(void) {
    if (profile)
        CHECK(fi_profile_close(profile));
    CHECK(fi_close(&ep->fid));
    ep = NULL;
    mode = computing;
}

static void obey(const char* line) {
    char word[16] = "";
    uint64_t a = 0, b = 0, c = 0, d = 0;
    sscanf(line, "%15s %" SCNu64 " %" SCNu64 " %" SCNu64 " %" SCNu64, word, &a, &b, &c, &d);
    const char* const jobs[] = {"send", "inject", "write", "peek"};
    const char* const modes[] = {"poll", "sleep", "compute"};
    for (unsigned i = 0; i != sizeof jobs / sizeof *jobs; ++i)
        if (strcmp(word, jobs[i]) == 0)
            job = (struct job){i, a, b, c, d};
    for (unsigned i = 0; i != sizeof modes / sizeof *modes; ++i)
        if (strcmp(word, modes[i]) == 0)
            mode = i;
    if (strcmp(word, "recv") == 0)
        for (; d != 0; --d)
            CHECK(fi_trecv(ep, landing, sizeof landing, NULL, a, b, c, NULL));
    else if (strcmp(word, "insert") == 0)
        insert(line + sizeof "insert");
    else if (strcmp(word, "register") == 0) {
        CHECK(fi_mr_reg(net.domain, landing, sizeof landing, FI_REMOTE_WRITE, 0, a, 0, &region, NULL));
        printf("%" PRIu64, fi_mr_key(region));
    } else if (strcmp(word, "completions") == 0)
        printf("%" PRIu64, completions);
    else if (strcmp(word, "profile") == 0)
        print_profile();
    else if (strcmp(word, "freeze") == 0)
        fi_profile_start_reads(profile, 0);
    else if (strcmp(word, "thaw") == 0)
        fi_profile_end_reads(profile, 0);
    else if (strcmp(word, "reset") == 0)
        fi_profile_reset(profile, 0);
    else if (strcmp(word, "fork") == 0)
        fork_child();
    else if (strcmp(word, "close") == 0)
        close_endpoint();
}

int main(void) {
    for (size_t i = 0; i != sizeof payload; ++i)
        payload[i] = "PAYLOAD!"[i % 8];
    open_and_print_name();
    for (char line[512]; puts(""), fflush(stdout), await_command(), fgets(line, sizeof line, stdin);)
        obey(line);
    if (ep)
        close_endpoint();
    if (region)
        CHECK(fi_close(&region->fid));
    close_network(&net);
    return 0;
}
