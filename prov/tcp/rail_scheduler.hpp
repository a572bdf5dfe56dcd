// Splits bulk data over rails. Each chunk goes where it will arrive soonest, by the rail's queue and the rate that it
// has been seen to deliver. No queue may be longer than a fixed time, so a wrong estimate costs little.
#pragma once

#include "prov/tcp/record.hpp"
#include "prov/tcp/socket.hpp"

namespace weft::tcp {

class RailScheduler {
public:
    struct Chunk {
        size_t rail;
        size_t size;
    };

    // Whether it is time to call measure() for each rail.
    bool wants_measurements(Time now) noexcept;
    // `queued` is what the rail has been given, and has yet to deliver.
    void measure(size_t rail, const SocketStatistics& statistics, size_t queued) noexcept;
    // The next chunk of the `left` bytes that remain of `total`, or nothing while the queues are full.
    std::optional<Chunk> choose(std::span<const size_t> queued, size_t left, size_t total, Time now) noexcept;
    // When to ask again after choose() has given nothing.
    Time next_deadline(Time now) const noexcept;

private:
    struct Rail {
        // Bytes per second.
        double rate() const noexcept;
        bool wants_trial(size_t queued, Time now) noexcept;

        // Sums in which old measurements fade.
        double bytes = 0;
        double seconds = 0;
        // Half of the least round trip.
        double delay = 0;
        std::optional<SocketStatistics> last;
        // The queue at the last measurement, and the chunks since.
        size_t given = 0;
        Time chosen_at{};
    };

    std::array<Rail, max_rails> rails_;
    Time measured_at_;
    Time chosen_at_;
};

} // namespace weft::tcp
