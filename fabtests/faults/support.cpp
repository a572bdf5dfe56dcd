#include "fabtests/faults/support.hpp"

#include <algorithm>
#include <csignal>

#include <malloc.h>
#include <sys/wait.h>

// Defined only by a sanitizer's runtime, whose allocator mallinfo2 cannot see.
extern "C" [[gnu::weak]] size_t __sanitizer_get_current_allocated_bytes();

namespace weft::suite {

void set_variable(const char* name, const std::string& value) {
    OK(setenv(name, value.c_str(), 1));
}

void set_descriptor_limit(rlim_t limit) {
    rlimit limits{};
    OK(getrlimit(RLIMIT_NOFILE, &limits));
    if (limits.rlim_max < limit)
        skip(text("the hard limit on open files is below %zu", static_cast<size_t>(limit)));
    limits.rlim_cur = limit;
    OK(setrlimit(RLIMIT_NOFILE, &limits));
}

std::string log_so_far() {
    return read_file("/proc/self/fd/2");
}

void require_network(bool wanted) {
    const Info all = advertised();
    if (!all || (all->addr_format != FI_ADDR_STR) != wanted)
        not_advertised(wanted ? "network addresses" : "local addresses");
}

void require_shared_memory() {
    if (job().provider != "shm" && job().provider != "auto")
        not_advertised("shared memory");
}

void check_names(const Node& n, const std::string& name, const Completion& error, Where where) {
    char line[256];
    size_t size = sizeof line;
    const std::string full = fi_av_straddr(n.av, name.data(), line, &size);
    std::string address = full.substr(full.find("://") + 3);
    // Logs leave a private name's secret out.
    if (full.starts_with("fi_auto://"))
        address.resize(address.find('/'));
    if (!contains(error.error_text + log_so_far(), address))
        fail(where, "neither the error (%s) nor the log names %s", error.error_text.c_str(), address.c_str());
}

void exercise(const Node& n) {
    for (const size_t size : {size_t{8}, 5 * kib, 100 * kib, 4 * mib})
        n.round_trip(std::min(size, n.max_size()));
    if (!(n.info->caps & FI_RMA))
        return;
    const Window window(n, 2 * mib);
    if (initiator())
        n.write_and_read_back(window, window.peer, 1);
    meet();
    if (rank() < 2)
        window.verify(1);
}

void send_until_delivered(const Node& n, size_t size, uint64_t seed, Extra extra) {
    const Buffer buffer(n, size, seed);
    extra.flags |= FI_DELIVERY_COMPLETE;
    Op op;
    UNTIL(n.send(&op, buffer, extra), outcome(&op).err == 0);
}

size_t share_idle(size_t count, int from) {
    const Driving none;
    return share(count, from);
}

void die() {
    expect_death();
    raise(SIGKILL);
    _exit(1);
}

Child::Child(Callback<> body) : pid_(fork()) {
    CHECK(pid_ >= 0);
    if (pid_ > 0)
        return;
    leave_ranks();
    const Driving none;
    body();
    _exit(0);
}

void Child::kill() {
    if (!pid_)
        return;
    ::kill(pid_, SIGKILL);
    waitpid(std::exchange(pid_, 0), nullptr, 0);
}

int Child::wait(Where where) {
    int status = 0;
    for (Waiting waiting("a child to end", where); waitpid(pid_, &status, WNOHANG) == 0;)
        waiting.turn();
    pid_ = 0;
    return status;
}

Usage::Usage() : descriptors(directory("/proc/self/fd").size()) {
    {
        const std::vector<Mapping> all = mappings();
        shared_mappings = std::count_if(all.begin(), all.end(), [](const Mapping& each) { return each.shared(); });
    }
    malloc_trim(0);
    resident = std::stoul(status_field(read_file("/proc/self/status"), "VmRSS")) * kib;
    const struct mallinfo2 totals = mallinfo2();
    heap = __sanitizer_get_current_allocated_bytes ? __sanitizer_get_current_allocated_bytes()
                                                   : totals.uordblks + totals.hblkhd;
}

size_t Usage::memory() const {
    return __sanitizer_get_current_allocated_bytes ? heap : resident;
}

// The slack in descriptors and mappings is for a link that was down when the first reading was taken.
void Usage::await_return(size_t heap_slack, Where where) const {
    constexpr size_t slack = 6;
    for (Waiting waiting("resources to be released", where);; waiting.turn()) {
        const Usage later;
        if (later.descriptors <= descriptors + slack && later.shared_mappings <= shared_mappings + slack &&
            later.heap <= heap + heap_slack)
            return;
        note("from %zu to %zu descriptors, %zu to %zu shared mappings, %zu to %zu bytes of heap", descriptors,
             later.descriptors, shared_mappings, later.shared_mappings, heap, later.heap);
    }
}

} // namespace weft::suite
