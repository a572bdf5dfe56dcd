// What real adapters, their networks and older kernels do, and a soft device doesn't.
#include "fabtests/faults/support.hpp"
#include "fabtests/verbs/tap.hpp"

#include <deque>

namespace weft::suite {
namespace {

// More than a window and a send queue hold, from rank 0 to rank 1.
void stream(const Node& n, size_t size) {
    constexpr size_t count = 300;
    const Buffer buffer(n, count * size);
    std::deque<Op> ops(count);
    for (size_t i = 0; i < count; ++i) {
        const Span part = buffer.part(i * size, size);
        if (initiator())
            part.fill(i), n.send(&ops[i], part);
        else
            n.recv(&ops[i], part);
    }
    for (size_t i = 0; i < count; ++i)
        initiator() ? void(success(&ops[i])) : void(received(&ops[i], buffer.part(i * size, size), i));
}

} // namespace

CASE(adapter_that_reports_no_inline_data_gets_none) {
    use_profile("hfi1");
    const Node n;
    stream(n, 16);
    CHECK_EQ(tap.inline_size, 0);
}

CASE(adapter_gets_all_the_inline_data_that_it_takes, .types = rdm) {
    use_profile("bnxt_re");
    const Node n;
    stream(n, 48);
    CHECK_EQ(tap.inline_size, 96);
}

CASE(adapter_without_an_srq_works) {
    use_profile("irdma");
    const Node n({.caps = FI_MSG | FI_RMA});
    exercise(n);
    stream(n, 5000);
}

CASE(adapter_is_opened_once_for_all_queries, .types = rdm, .ranks = 1) {
    CHECK(advertised());
    const size_t opened = tap.devices_opened;
    CHECK(advertised());
    CHECK_EQ(tap.devices_opened, opened);
}

CASE(adapter_is_made_safe_for_fork_on_an_old_kernel, .types = rdm, .ranks = 1) {
    faults.no_copy_on_fork = true;
    const Node n({.stage = Stage::enabled});
    CHECK(tap.devices_opened != 0 && !tap.opened_before_fork_init);
}

CASE(device_takes_the_type_of_service_and_the_timers) {
    set_variable("FI_VERBS_TOS", "104");
    set_variable("FI_VERBS_ACK_TIMEOUT", "20");
    const Node n;
    n.round_trip();
    CHECK_EQ(tap.traffic_class, 104);
    CHECK_EQ(tap.ack_timeout, 20);
    CHECK_EQ(tap.rnr_timer, 12);
}

CASE(device_may_reorder_writes_except_to_regions, .types = rdm) {
    set_variable("FI_VERBS_RELAXED_ORDERING", initiator() ? "1" : "0");
    const Node n({.caps = FI_MSG | FI_RMA});
    n.round_trip(256 * kib);
    CHECK_EQ(tap.relaxed_registrations, initiator() ? tap.registrations : 0);
    const Tap before = tap;
    const Window window(n, 4 * kib);
    CHECK_EQ(tap.registrations, before.registrations + 1);
    CHECK_EQ(tap.relaxed_registrations, before.relaxed_registrations);
}

CASE(cache_says_that_the_kernel_is_too_old, .types = rdm) {
    faults.no_write_protection = true;
    const Node n;
    n.round_trip(256 * kib);
    CHECK(contains(log_so_far(), "userfaultfd lacks write protection"));
}

CASE(dial_repeats_a_path_query_that_times_out, .types = rdm) {
    const Node n;
    faults.route_timeouts = initiator() ? 2 : 0;
    n.round_trip();
    CHECK_EQ(faults.route_timeouts, 0);
}

CASE(dial_gives_a_silent_subnet_administrator_up, .types = rdm) {
    const Node n;
    faults.route_timeouts = 100;
    if (Op op; initiator()) {
        n.send(&op, {});
        CHECK(contains(failure(&op, FI_ETIMEDOUT).error_text, "subnet administrator"));
        CHECK_EQ(tap.route_queries, 3);
    }
}

} // namespace weft::suite
