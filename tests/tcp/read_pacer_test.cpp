#include "prov/tcp/read_pacer.hpp"

#include <criterion/criterion.h>

using namespace weft;
using namespace std::chrono_literals;

TestSuite(read_pacer, .timeout = 60);

namespace {

constexpr Time start{1s};

// Polls every `period` for 10 ms, and returns the share of polls that read. No read may be late.
double share_of_reads(tcp::ReadPacer& pacer, Clock::duration period) {
    double polls = 0, reads = 0;
    for (Time now = start, last_read = now; now < start + 10ms; now += period, ++polls) {
        if (pacer.step([&] { return now; })) {
            cr_assert(now - last_read <= std::min<Clock::duration>((now - start) / 64, 2us));
        } else {
            last_read = now;
            ++reads;
        }
    }
    return reads / polls;
}

} // namespace

Test(read_pacer, quick_polls_seldom_read) {
    tcp::ReadPacer pacer;
    cr_expect_lt(share_of_reads(pacer, 100ns), 0.06);
}

Test(read_pacer, slow_polls_always_read) {
    tcp::ReadPacer pacer;
    cr_expect_eq(share_of_reads(pacer, 2us), 1);
}

Test(read_pacer, traffic_ends_the_pauses) {
    tcp::ReadPacer pacer;
    share_of_reads(pacer, 100ns);
    pacer.reset();
    for (int poll = 0; poll != 64; ++poll)
        cr_assert(!pacer.step([] { return start + 10ms; }) && !pacer.is_pausing());
}
