// Each of the library's driver calls fails in turn. That gives the right data, or an error that names the call.
#include "fabtests/faults/device.hpp"

#include <algorithm>

#include <sys/wait.h>

namespace weft::suite {
namespace {

std::string failed_call() {
    const char* name = DRIVER(stand_in_failed)();
    return name ? name : "";
}

std::string from_all_ranks(const std::string& mine) {
    std::string all;
    for (const std::string& each : gather(mine))
        all += each;
    return all;
}

// What such a call fails to give back can't be given back.
bool gives_back(const std::string& call) {
    const auto verbs = {"Destroy", "Unregister", "Close", "Release", "Unmap", "Free", "Pop"};
    return std::any_of(verbs.begin(), verbs.end(), [&](const char* verb) { return contains(call, verb); });
}

void check_nothing_leaked(const stand_in_resources& before) {
    const stand_in_resources after = DRIVER(stand_in_held)();
    CHECK_EQ(after.streams, before.streams);
    CHECK_EQ(after.events, before.events);
    CHECK_EQ(after.pinned_bytes, before.pinned_bytes);
    CHECK_EQ(after.imported_mappings, before.imported_mappings);
    CHECK_EQ(after.vmm_handles, before.vmm_handles);
    CHECK_EQ(after.vmm_reservations, before.vmm_reservations);
    CHECK_EQ(after.context_references, before.context_references);
    CHECK_EQ(after.stacked_contexts, before.stacked_contexts);
    CHECK_EQ(after.queued_copies, 0);
}

// Gives this rank's account of its error, or nothing.
std::string attempt(const Node& n, Transfer& one) {
    std::string error;
    const auto take_outcome = [&] {
        if (!std::exchange(one.posted, false))
            return false;
        const Completion end = outcome(&one.op);
        if (end.err)
            error = text("error %d: %s", end.err, end.error_text.c_str());
        return end.err == 0;
    };
    if (const int refusal = one.try_start(FI_DELIVERY_COMPLETE))
        error = text("refused with %d", refusal);
    // An operation whose counterpart was never posted ends with its endpoint.
    if (sum_over_ranks(!error.empty()) > 0)
        return error;
    const bool delivered = share(initiator() && take_outcome(), 0);
    // The message of a failed send may never come.
    if (one.posted && !delivered)
        fi_cancel(&n.ep->fid, &one.op);
    if (initiator() || !one.is_message() ? delivered : take_outcome())
        one.verify();
    return error;
}

// One life of an endpoint, in which the victim's nth call fails. False if it makes fewer.
bool fail_one_call(int victim, uint64_t nth, Operation operation, Span memory) {
    const stand_in_resources before = DRIVER(stand_in_held)();
    const size_t log_start = log_so_far().size();
    std::string error;
    DeviceNode n;
    {
        Transfer one(n, operation, memory, nth);
        note("%s of %zu bytes, call %zu of rank %d", name_of(operation), memory.size, static_cast<size_t>(nth), victim);
        DRIVER(stand_in_fail)(rank() == victim ? nth : 0, nullptr, the_library);
        error = attempt(n, one);
        n.ep.close();
    }
    n.close();
    discard_completions();
    const std::string mine = failed_call(), call = from_all_ranks(mine);
    DRIVER(stand_in_fail)(0, nullptr, nullptr);
    note("%s of %zu bytes, call %zu of rank %d, %s", name_of(operation), memory.size, static_cast<size_t>(nth), victim,
         call.c_str());
    const std::string logs = from_all_ranks(log_so_far().substr(log_start));
    const bool has_entry = rank() == victim && error.starts_with("error");
    if (!error.empty() && (call.empty() || !contains(has_entry ? error : logs, call)))
        fail({}, "%s does not name the call: %s", has_entry ? "the error entry" : "the log", error.c_str());
    if (!gives_back(mine))
        check_nothing_leaked(before);
    return !call.empty();
}

void sweep(Operation operation, std::initializer_list<std::pair<Allocator, size_t>> buffers) {
    // Notices are rate-limited unless a level is set.
    set_variable("FI_LOG_LEVEL", "warn");
    allow_devices();
    // With one query for each copy, every run makes much the same calls.
    DRIVER(stand_in_set_delay)(1, STAND_IN_NEVER);
    for (const auto& [allocator, size] : buffers) {
        for (const int victim : {0, 1}) {
            uint64_t nth = 1;
            while (fail_one_call(victim, nth, operation, Allocation(allocator, size)))
                ++nth;
            CHECK(nth > 1);
        }
    }
}

constexpr size_t rendezvous_size = 600 * kib;

} // namespace

// A process starts the driver only once, so each failure takes a child.
CASE(device_each_call_fails_at_the_start, .types = rdm, .ranks = 1) {
    set_variable("FI_HMEM", "cuda");
    set_variable("FI_LOG_LEVEL", "info");
    constexpr int no_call_failed = 3;
    const auto fail_call = DRIVER(stand_in_fail);
    uint64_t nth = 0;
    for (int status = 0; status == 0;) {
        const size_t log_start = log_so_far().size();
        note("call %zu", static_cast<size_t>(++nth));
        status = Child([&] {
                     fail_call(nth, nullptr, the_library);
                     const Info entry = query(hints_for({.caps = device_caps}));
                     if (failed_call().empty())
                         _exit(entry ? no_call_failed : 1);
                     CHECK(entry || contains(log_so_far().substr(log_start), failed_call()));
                 }).wait();
        CHECK(WIFEXITED(status) && WEXITSTATUS(status) != 1);
    }
    CHECK(nth > 1);
}

CASE(device_each_call_fails_in_a_send, .types = rdm, .time_limits = 4) {
    sweep(Operation::send, {{Allocator::classic, 100}, {Allocator::classic, rendezvous_size}});
}

CASE(device_each_call_fails_in_an_unexpected_send, .types = rdm, .time_limits = 4) {
    sweep(Operation::unexpected_send, {{Allocator::classic, 100}, {Allocator::pool, rendezvous_size}});
}

CASE(device_each_call_fails_in_a_send_of_virtual_memory, .types = rdm, .time_limits = 4) {
    require_shared_memory();
    sweep(Operation::send, {{Allocator::vmm_pieces, 2 * mib + 100}});
}

CASE(device_each_call_fails_in_a_write, .types = rdm, .time_limits = 4) {
    sweep(Operation::write, {{Allocator::classic, 100}, {Allocator::classic, rendezvous_size}});
}

CASE(device_each_call_fails_in_a_read, .types = rdm, .time_limits = 4) {
    sweep(Operation::read, {{Allocator::classic, 100}, {Allocator::classic, rendezvous_size}});
}

CASE(device_each_call_fails_in_an_atomic, .types = rdm, .time_limits = 4) {
    sweep(Operation::fetch_add, {{Allocator::classic, 16}});
}

} // namespace weft::suite
