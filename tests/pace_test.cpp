#include "prov/shm/pace.hpp"

#include <criterion/criterion.h>

using weft::shm::HandoverPace;

TestSuite(pace, .timeout = 60);

namespace {

constexpr size_t size = 16 << 10;

// How many of 10,000 messages are handed over. `note` is told whether the one before was.
template <class Note>
int handovers(HandoverPace& pace, Note note) {
    int count = 0;
    bool follows = false;
    for (int message = 0; message != 10000; ++message) {
        const bool allowed = pace.allows();
        allowed ? note(follows) : pace.note_cells(size);
        count += allowed ? 1 : 0;
        follows = allowed;
    }
    return count;
}

} // namespace

Test(pace, a_buffer_that_is_rewritten_each_time_goes_through_cells) {
    HandoverPace pace;
    cr_assert_lt(handovers(pace, [&](bool) { pace.note_slow(size); }), 100);
}

Test(pace, a_reader_that_does_not_poll_is_seldom_waited_for) {
    HandoverPace pace;
    cr_assert_lt(handovers(pace, [&](bool) { pace.note_refused(size); }), 200);
}

Test(pace, handovers_resume_once_the_buffer_stops_changing) {
    HandoverPace pace;
    handovers(pace, [&](bool) { pace.note_slow(size); });
    cr_assert_gt(handovers(pace, [&](bool cached) { cached ? pace.note_quick() : pace.note_slow(size); }), 9700);
}
