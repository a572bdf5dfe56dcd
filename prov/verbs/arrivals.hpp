// Which of a link's packets the peer has read, by the peer's own word. That can come before the device's completion,
// which waits for an ACK that may be late or lost.
#pragma once

#include "prov/verbs/send_queue.hpp"

namespace weft::verbs {

class Arrivals {
public:
    // For each packet that spends a credit. `request` is its number in the send queue.
    void note_sent(uint64_t request) noexcept { requests_[++sent_ % requests_.size()] = request; }

    // The peer has read all but the last `unread` of them. One that the ring has lost has completed already.
    void note_read(unsigned unread) noexcept {
        if (unread < requests_.size())
            last_ = std::max(last_, requests_[(sent_ - unread) % requests_.size()]);
    }

    // The number of the last request that is known to have arrived.
    uint64_t last() const noexcept { return last_; }

private:
    std::array<uint64_t, SendQueue::max_depth> requests_{};
    uint64_t sent_ = 0;
    uint64_t last_ = 0;
};

} // namespace weft::verbs
