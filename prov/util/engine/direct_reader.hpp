// Completes RMA reads whose target isn't polling, on links that can read its memory. A read is first sent as usual,
// since a target that polls answers sooner than the kernel would copy. If no answer comes it is made directly and
// withdrawn. Later reads are made directly for as long as the target has yet to notice.
#pragma once

#include "prov/util/engine/transmitter.hpp"

namespace weft {

class DirectReader {
public:
    explicit DirectReader(Scheduler& scheduler) noexcept : scheduler_(scheduler) {}

    // For a read that is about to be sent. Returns true if its data is in place instead.
    static bool try_now(Channel& channel, const Operation& operation) noexcept;

    void on_sent(Channel& channel, Operation& operation) noexcept;

    // Whether a target that polls would have answered by now. The second is called every few polls.
    bool is_due() const noexcept { return waits_ >= most_waits; }
    bool count_wait() noexcept { return !waiting_.empty() && ++waits_ >= most_waits; }
    // Completes the unanswered reads that it can. Returns whether there were any.
    bool take_over() noexcept;

private:
    // A few microseconds.
    static constexpr unsigned most_waits = 128;

    Scheduler& scheduler_;
    List<Channel, ReadingTag> waiting_;
    unsigned waits_ = 0;
};

} // namespace weft
