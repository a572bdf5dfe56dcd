// Completes RMA reads whose target isn't polling, on links that can read its memory. A read is first sent as usual,
// since a target that polls answers sooner than the kernel would copy. If no answer comes it is made directly, and so
// are later reads for as long as that one stays unanswered.
#pragma once

#include "prov/util/engine/transmitter.hpp"

namespace weft {

class DirectReader {
public:
    // For a read that is about to be sent. Returns true if its data is in place instead.
    static bool try_now(Channel& channel, const Operation& operation) noexcept;

    void on_sent(Channel& channel) noexcept {
        if (channel.link->traits.direct_reads) {
            waiting_.include(channel);
            waits_ = 0;
        }
    }

    // Whether a target that polls would have answered by now. The second is called every few polls.
    bool is_due() const noexcept { return waits_ >= patience; }
    bool count_wait() noexcept { return !waiting_.empty() && ++waits_ >= patience; }
    // Completes the unanswered reads that it can. Returns whether there were any.
    bool take_over() noexcept;

private:
    // A few microseconds.
    static constexpr unsigned patience = 128;

    List<Channel, ReadingTag> waiting_;
    unsigned waits_ = 0;
};

} // namespace weft
