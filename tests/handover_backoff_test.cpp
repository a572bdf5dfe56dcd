#include "prov/shm/handover_backoff.hpp"

#include <criterion/criterion.h>

using weft::shm::HandoverBackoff;

TestSuite(backoff, .timeout = 60);

namespace {

constexpr size_t size = 16 << 10;

// How many of 10,000 messages are handed over. `note` is told whether the one before was.
template <class Note>
int handovers(HandoverBackoff& backoff, Note note) {
    int count = 0;
    bool follows = false;
    for (int message = 0; message != 10000; ++message) {
        const bool allowed = backoff.allows();
        allowed ? note(follows) : backoff.note_cells(size);
        count += allowed ? 1 : 0;
        follows = allowed;
    }
    return count;
}

} // namespace

Test(backoff, a_buffer_that_is_rewritten_each_time_goes_through_cells) {
    HandoverBackoff backoff;
    cr_assert_lt(handovers(backoff, [&](bool) { backoff.note_slow(size); }), 100);
}

Test(backoff, a_reader_that_does_not_poll_is_seldom_waited_for) {
    HandoverBackoff backoff;
    cr_assert_lt(handovers(backoff, [&](bool) { backoff.note_refused(size); }), 200);
}

Test(backoff, handovers_resume_once_the_buffer_stops_changing) {
    HandoverBackoff backoff;
    handovers(backoff, [&](bool) { backoff.note_slow(size); });
    cr_assert_gt(handovers(backoff, [&](bool cached) { cached ? backoff.note_quick() : backoff.note_slow(size); }),
                 9700);
}

Test(backoff, a_far_reader_gets_three_copies_to_warm_its_cache_and_is_then_seldom_tried) {
    HandoverBackoff backoff;
    cr_assert_lt(handovers(backoff, [&](bool) { backoff.note_slow(size, true); }), 50);
    int copies = 0;
    const auto note = [&](bool follows) {
        copies = follows ? copies + 1 : 1;
        copies > 3 ? backoff.note_quick() : backoff.note_slow(size, true);
    };
    cr_assert_gt(handovers(backoff, note), 7000);
}
