// When a waiter spins, and when the progress thread stands by.
#include "prov/util/state/spin_backoff.hpp"
#include "prov/util/state/standby.hpp"

#include <criterion/criterion.h>

using namespace weft;
using namespace std::chrono_literals;

TestSuite(spin_backoff, .timeout = 60);
TestSuite(standby, .timeout = 60);

namespace {

// Of so many waits, how many spin. Every `period`th spin fails.
int spins(SpinBackoff& backoff, int waits, int period) {
    int count = 0;
    while (waits-- != 0)
        if (backoff.allows())
            ++count % period == 0 ? backoff.note_failure() : backoff.note_success();
    return count;
}

// For how much of a second the thread stands by, if the program polls for `polling` out of every `cycle`. Also for how
// much of it that is while the program is not polling.
std::pair<Clock::duration, Clock::duration> standing_by(Clock::duration polling, Clock::duration cycle) {
    constexpr auto step = 25us;
    Standby standby;
    Clock::duration total{}, unattended{};
    int64_t polls = 0;
    for (Time now{1s}; now < Time{2s}; now += step) {
        const bool polled = now.time_since_epoch() % cycle < polling;
        polls += polled ? 25 : 0;
        standby.update(polls, now, 1);
        total += standby.is_on() ? step : 0us;
        unattended += standby.is_on() && !polled ? step : 0us;
    }
    return {total, unattended};
}

} // namespace

Test(spin_backoff, spins_while_that_pays_and_hardly_ever_otherwise) {
    SpinBackoff backoff;
    cr_expect_eq(spins(backoff, 10000, 100), 10000);
    cr_expect_lt(spins(backoff, 10000, 1), 100);
    cr_expect_lt(spins(backoff, 10000, 2), 200);
    cr_expect_gt(spins(backoff, 10000, 100), 9500);
}

Test(standby, lasts_while_the_program_polls) {
    cr_expect(standing_by(1ms, 1ms).first > 990ms);
    cr_expect(standing_by(0ms, 1ms).first == 0ms);
}

Test(standby, lasts_while_eight_endpoints_are_polled_in_turn) {
    for (const size_t endpoints : {1, 8}) {
        Standby standby;
        int on = 0;
        for (int polls = 0; polls != 2000; polls += 2) {
            standby.update(polls, Time{1s} + polls * 100us, endpoints);
            on += standby.is_on() ? 1 : 0;
        }
        cr_expect(endpoints == 8 ? on > 900 : on == 0);
    }
}

Test(standby, costs_little_to_a_program_that_polls_and_then_computes) {
    for (const Clock::duration polling : {50us, 300us, 3000us, 30000us})
        cr_expect(standing_by(polling, 2 * polling + 3ms).second < 50ms);
}
