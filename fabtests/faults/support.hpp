// The means of making faults: processes, namespaces, filters, and a look at what the library holds and says.
#pragma once

#include "fabtests/faults/process.hpp"
#include "fabtests/harness/memory.hpp"

#include <initializer_list>

#include <sys/resource.h>

namespace weft::suite {

// The promised time in which a dead or refusing peer shows.
inline constexpr double notice_seconds = 5;

// Must come before this process first calls the library.
void set_variable(const char* name, const std::string& value);
// Sets the soft limit, or skips the case.
void set_descriptor_limit(rlim_t limit);
// What this rank has written to stderr so far.
std::string log_so_far();
// Requires a provider that uses the network, or one that does not.
void require_network(bool wanted = true);
void require_shared_memory();
// Checks that the error, or else the log, names the address.
void check_names(const Node& n, const std::string& name, const Completion& error, Where where = {});
// Messages of every protocol both ways, and RMA too if the node has it, between ranks 0 and 1.
void exercise(const Node& n);
// A send that is repeated until the peer confirms it, as after a restart that the sender may not have noticed.
void send_until_delivered(const Node& n, size_t size, uint64_t seed, Extra extra = {});

// The count that rank `from` passes, with no call of the library.
size_t share_idle(size_t count, int from);

// SIGKILL, from this rank to itself.
[[noreturn]] void die();

// A process forked from a rank. It can use the harness, except for barriers, and ends with its body.
class Child {
public:
    explicit Child(Callback<> body);
    Child(const Child&) = delete;
    ~Child() { kill(); }

    void kill();
    // Gives the wait status, making progress meanwhile.
    int wait(Where where = {});

private:
    pid_t pid_;
};

struct Usage {
    // These are read at once, from this process.
    Usage();
    // Waits until this process holds no more than it did then, give or take.
    void await_return(size_t heap_slack, Where where = {}) const;
    // The resident set, or under a sanitizer, whose own memory would drown it, the heap.
    [[nodiscard]] size_t memory() const;

    size_t descriptors, shared_mappings, heap, resident;
};

// Runs a shell command, and skips the case if it fails.
void shell(const std::string& command);
// For this thread, and any that it starts.
void drop_capabilities();
// All ranks move to one new host: a network with only loopback, and empty /dev/shm and /tmp.
void enter_private_host();
// Ranks 0 and 1 move to a host each, joined by a virtual cable.
void enter_two_hosts();
// Makes this host drop all packets that come, or stop doing so.
void drop_packets(bool drop);
// Each rank goes on as process 1 of a namespace of its own.
void enter_own_pid_namespace();
// From now on, these system calls get the seccomp action in every thread.
void filter_calls(std::initializer_list<long> calls, uint32_t action);

} // namespace weft::suite
